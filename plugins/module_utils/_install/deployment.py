"""Build the installer's input from a node's facts and the requested settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict
from urllib.parse import urlsplit

from .._agent.paths import AgentPaths
from .._agent.settings import FORMAT_VERSION, merge_settings, split_secrets
from .._common import schema
from .._common.schema_validation import Validator, find_violations
from .._config.node_info import NodeInfo

AGENT_NAMES = ("watch-notices", "quick-terminate", "autoscale")
YARN_PORT = 8088
_COORDINATOR_ONLY_OPTIONS = ("password", "jwt", "client_cert", "client_key")
_AWS_REQUIREMENT, _GOOGLE_REQUIREMENT = "boto3>=1.34", "google-auth[requests]>=2.28"
_HTTP2_REQUIREMENT, _NETLINK_REQUIREMENT, _CRYPTOGRAPHY_REQUIREMENT = "h2>=4.1", "pyroute2>=0.9.8", "cryptography>=42"
ALL_REQUIREMENTS = (
    _AWS_REQUIREMENT,
    _GOOGLE_REQUIREMENT,
    _HTTP2_REQUIREMENT,
    _NETLINK_REQUIREMENT,
    _CRYPTOGRAPHY_REQUIREMENT,
)


class AgentDeployment(TypedDict):
    """The installer's input. It is sent to the node as JSON."""

    name: str
    settings: dict[str, Any]
    """The content of the settings file, as defined by schemas/NAME.json."""
    secrets: dict[str, Any]
    requirements: list[str]
    engine_unit: str | None


def plan_deployment(
    name: str,
    node: NodeInfo,
    requested: Mapping[str, Any],
    connection: Mapping[str, Any],
    validator: Validator = find_violations,
) -> AgentDeployment:
    """Merge `requested` over the settings derived from `node` and validate them.

    The only default that is stored is `metrics_port`, because other programs read it to reach the agent.
    """
    agent_schema = schema.load_schema(name)
    agent_connection = {
        key: value
        for key, value in connection.items()
        if name != "watch-notices" or key not in _COORDINATOR_ONLY_OPTIONS
    }
    settings, secrets = split_secrets(agent_schema, merge_settings({"connection": agent_connection}, requested))
    if reserved_keys := {"state_dir", "secrets_file"} & settings.keys():
        raise schema.InvalidSettingsError(
            f"The installer sets {' and '.join(sorted(reserved_keys))} of {name}. Remove it from the settings."
        )
    derived, _ = split_secrets(agent_schema, _derive_settings_from_node(name, node, settings))
    settings = {**derived, **settings}
    try:
        validated = schema.validate_settings(agent_schema, merge_settings(settings, secrets), validator)
    except schema.InvalidSettingsError as error:
        raise schema.InvalidSettingsError(f"Invalid settings for {name}; nothing was changed: {error}") from None
    settings.update(format_version=FORMAT_VERSION, metrics_port=validated["metrics_port"])
    if secrets:
        settings["secrets_file"] = AgentPaths(name).secrets_file.name
    return AgentDeployment(
        name=name,
        settings=settings,
        secrets=secrets,
        requirements=_list_requirements(name, validated),
        engine_unit=node["service"],
    )


def _derive_settings_from_node(name: str, node: NodeInfo, requested: Mapping[str, Any]) -> dict[str, Any]:
    derived: dict[str, Any] = {"coordinator_url": node["coordinator_url"], "engine_config": node["config_path"]}
    if name == "watch-notices":
        # The state is under /run, so that a stop and start of the instance discards the notice.
        derived.update(
            state_dir=str(AgentPaths(name).runtime_directory), platform=node["platform"], worker_url=node["url"]
        )
    if name == "autoscale" and (required_workers := (node.get("required_workers") or "").strip()).isdecimal():
        # The agent's user may not be able to read config.properties, and Presto's API does not expose the value.
        derived["required_workers"] = int(required_workers)
    if name == "autoscale" and node.get("emr"):
        derived["pool"] = {"provider": "emr", "cluster": node["emr"]["cluster_id"], "region": node["emr"]["region"]}
    if name == "quick-terminate" and (sources := _choose_default_status_sources(node, requested)):
        derived["witnesses"] = sources
    return derived


def _choose_default_status_sources(node: NodeInfo, requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default of `witnesses`. The agent detects an omitted region, project or Dataproc cluster."""
    sources: dict[str, Any] = {}
    if node["platform"] in ("emr", "dataproc"):
        host = urlsplit(node["coordinator_url"] or requested.get("coordinator_url") or "").hostname or "localhost"
        sources["yarn"] = {"url": f"http://{f'[{host}]' if ':' in host else host}:{YARN_PORT}"}
    if node["platform"] in ("emr", "ec2"):
        sources["ec2"] = {"region": (node.get("emr") or {}).get("region")}
    if node["platform"] == "dataproc":
        sources["compute"] = {}
    return sources


def _list_requirements(name: str, settings: Mapping[str, Any]) -> list[str]:
    if name == "autoscale":
        return [_GOOGLE_REQUIREMENT if settings["pool"]["provider"] == "dataproc" else _AWS_REQUIREMENT]
    if name == "quick-terminate":
        sources = settings.get("witnesses", {})
        is_needed_by_requirement = {
            _HTTP2_REQUIREMENT: True,
            _NETLINK_REQUIREMENT: True,
            _CRYPTOGRAPHY_REQUIREMENT: "shared_secret" in settings.get("internal_tls", {}),
            _AWS_REQUIREMENT: "emr" in sources or "ec2" in sources,
            _GOOGLE_REQUIREMENT: "compute" in sources,
        }
        return [requirement for requirement, is_needed in is_needed_by_requirement.items() if is_needed]
    return []
