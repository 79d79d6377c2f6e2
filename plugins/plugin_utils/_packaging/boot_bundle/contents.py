"""Validate the options of `boot_bundle` and build the files that the script embeds."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from ....module_utils._agent.settings import split_secrets
from ....module_utils._common import schema
from ....module_utils._common.errors import EbbtideError
from ....module_utils._common.problems import Problem, raise_on_errors
from ....module_utils._common.secrets import MASK
from ....module_utils._config.emrfs import emrfs_planner
from ....module_utils._config.node_config import NodeConfigRequest
from ....module_utils._config.node_info import build_node_info
from ....module_utils._config.trino import properties_planner
from ....module_utils._config.trino.exchange_manager import EXCHANGE_MANAGER_FILE_NAME as EXCHANGE_MANAGER_FILE
from ....module_utils._install.boot.plan import FORMAT_VERSION, PLAN_FILE_NAME, AgentPlan, BootPlan, RolePlan
from ....module_utils._install.deployment import AgentDeployment, plan_deployment
from ....module_utils._install.release import MIN_GLIBC_VERSION, TargetPlatform
from ..._requests.node_config_compiler import NODE_ROLES, compile_node_config
from ..._schemas import find_violations_with_jsonschema
from ..artifact import collect_agent_files, compute_revision, write_artifact
from ..wheels import fetch_wheels, list_wheel_identifiers

CODE_ARCHIVE_NAME = "code.zip"

_DEFAULT_PYTHON_VERSIONS = {"emr": "3.9", "dataproc": "3.11", "cloud_init": "3.11"}
_BUNDLE_OPTIONS = ("kind", "python", "machine", "wheelhouse")
_SECRET_HINT = "Write ${ENV:NAME} instead, or set it after boot with ebbtide.trino.configure."


@dataclass
class BundleContents:
    files: dict[str, bytes] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def build_bundle_contents(options_by_role: Mapping[str, Mapping[str, Any]]) -> BundleContents:
    """Build the plan and the artifacts. Bundle-wide options, such as `kind`, are taken from the coordinator's."""
    options = options_by_role["coordinator"]
    contents = BundleContents({CODE_ARCHIVE_NAME: _build_artifact([], options)})
    plan = BootPlan(format_version=FORMAT_VERSION, roles={}, agents={})
    settings = {role: compile_node_config(options_by_role[role]["node_config"]) for role in NODE_ROLES}
    problems = (
        problem
        for role in NODE_ROLES
        for problem in _validate_settings(settings[role], role, options_by_role[role]["node_config"], options["kind"])
    )
    contents.warnings += map(str, raise_on_errors(dict.fromkeys(problems)))
    for role in NODE_ROLES:
        role_options = {**options_by_role[role], **{name: options[name] for name in _BUNDLE_OPTIONS}}
        plan["roles"][role] = role_plan = _build_role_plan(role, role_options, settings[role])
        for name, agent_settings in role_options["agents"].items():
            if (name == "watch-notices") == (role == "worker") and (
                agent := _package_agent(name, agent_settings, role_plan["platform"], role_options, contents)
            ):
                plan["agents"][name] = agent
    contents.files[PLAN_FILE_NAME] = json.dumps(plan, sort_keys=True).encode()
    return contents


def _build_role_plan(role: str, options: Mapping[str, Any], settings: NodeConfigRequest) -> RolePlan:
    connection_schema = schema.load_schema("connection")
    connection, _ = split_secrets(connection_schema, options["connection"])
    # A misspelt `password` key is not recognized as a secret, so unknown keys must be rejected.
    credentials = {key: value for key, value in connection.items() if key != "coordinator_url"}
    schema.validate_settings(connection_schema, credentials, find_violations_with_jsonschema)
    # The other role's request was not scanned for secrets, and a node never reads it.
    role_settings = {**settings, **{other: None for other in NODE_ROLES if other != role}}
    return RolePlan(
        platform=options["platform"] or (None if options["kind"] == "cloud_init" else options["kind"]),
        install_dir=options["install_dir"],
        config_path=options["config_path"],
        service=options["service"] and f"{options['service'].removesuffix('.service')}.service",
        connection=connection,
        settings=cast(NodeConfigRequest, role_settings),
    )


def _validate_settings(
    compiled: Mapping[str, Any], role: str, node_config: Mapping[str, Any], kind: str
) -> list[Problem]:
    # There is no node to inspect, so `kind` is the best indication of the distribution.
    distribution = {} if node_config.get("distribution") or kind == "cloud_init" else {"distribution": kind}
    # Without `engine`, report only what is invalid for both engines. The node validates again with its jars.
    engines = [node_config["engine"]] if node_config.get("engine") else ["trino", "presto"]
    # A node that lacks the exchange manager for its retry policy would reject all its settings at boot.
    request = compiled[role] | distribution | {"siblings": {EXCHANGE_MANAGER_FILE: {}, **compiled[role]["siblings"]}}
    config_edits = [
        properties_planner.plan_properties_edit(None, None, request | {"engine": engine}) for engine in engines
    ]
    edits: list[tuple[Any, Any]] = [(compiled[role], min(config_edits, key=lambda edit: len(edit.errors)))]
    if compiled["exchange_manager"]:
        edits.append(
            (
                compiled["exchange_manager"],
                properties_planner.plan_properties_edit(None, None, compiled["exchange_manager"]),
            )
        )
    problems = [error for _, edit in edits for error in edit.errors]
    if compiled["emrfs"]:
        edits.append((compiled["emrfs"], emrfs_planner.plan_emrfs_edit(None, None, compiled["emrfs"])))
        problems += edits[-1][1].problems
    for request, edit in edits:
        for key in edit.secret_keys:
            masked_value = edit.facts["properties"][key]
            # Only a part of a URL can be harmless although it is not on the allow-list.
            is_overruled = key in request["overrule"] and masked_value != MASK
            cause = "a secret, which anyone who can read the bundle would see"
            fix = (
                _SECRET_HINT
                if masked_value == MASK
                else f"{_SECRET_HINT} If the masked part is harmless, overrule the key."
            )
            problems.append(Problem(key, masked_value, cause, fix, "warning" if is_overruled else "error"))
    return problems


def _package_agent(
    name: str, settings: Mapping[str, Any], platform: str | None, options: Mapping[str, Any], contents: BundleContents
) -> AgentPlan | None:
    # `coordinator_url` is the coordinator's role_options view, often localhost. A worker uses its discovery.uri.
    settings = {"coordinator_url": None if name == "watch-notices" else options["coordinator_url"], **settings}
    deployment = _plan_placeholder_deployment(name, settings, platform, options["connection"])
    if deployment["secrets"] and name == "watch-notices":
        raise EbbtideError(
            "watch-notices would need worker_password or internal_secret, and a bundle must not contain secrets. "
            "Let workers accept worker_user without a password, or set quick_terminate_state to absent for the bundle."
        )
    if deployment["secrets"]:
        contents.warnings.append(
            f"{name} needs a secret, so it is omitted. Run ebbtide.trino.install_agents on the coordinator instead."
        )
        return None
    wheel_identifiers = list_wheel_identifiers(deployment["requirements"], _get_wheelhouse(options))
    artifact = f"{name}.zip" if deployment["requirements"] else CODE_ARCHIVE_NAME
    if deployment["requirements"]:
        contents.files[artifact] = _build_artifact(deployment["requirements"], options)
    return {
        "settings": settings,
        "connection": deployment["settings"]["connection"],
        "artifact": artifact,
        "revision": compute_revision(collect_agent_files(), wheel_identifiers),
    }


def _plan_placeholder_deployment(
    name: str, settings: Mapping[str, Any], platform: str | None, connection: Mapping[str, Any]
) -> AgentDeployment:
    """Plan the deployment for a placeholder node. At boot it is planned again with the real addresses."""
    # A node of unknown platform may be on EC2, where the default instance status source needs boto3.
    node = build_node_info(None, platform or "ec2")
    node["url"], node["coordinator_url"] = "http://node", "http://coordinator"
    node["emr"] = {"cluster_id": "j-0", "region": "us-east-1"} if platform == "emr" else {}
    return plan_deployment(name, node, settings, connection, find_violations_with_jsonschema)


def _get_wheelhouse(options: Mapping[str, Any]) -> Path | None:
    return Path(options["wheelhouse"]) if options["wheelhouse"] else None


def _build_artifact(requirements: list[str], options: Mapping[str, Any]) -> bytes:
    target = TargetPlatform(
        options["python"] or _DEFAULT_PYTHON_VERSIONS[options["kind"]], options["machine"], MIN_GLIBC_VERSION
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "agent.zip")
        write_artifact(
            path, collect_agent_files(), fetch_wheels(requirements, target, Path(directory), _get_wheelhouse(options))
        )
        return path.read_bytes()
