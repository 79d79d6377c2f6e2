"""Apply or validate all settings of one node, for the role node_config and for a boot bundle."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypedDict

from .._common.errors import EbbtideError
from .._common.problems import InvalidSettings
from .._host.local_node import LocalNode
from .access_control import validate_access_rules
from .drain_setup import set_up_drain
from .file_edit import EditPlanner, FactsT, FileEditResult, RequestT, edit_file
from .trino.exchange_manager import EXCHANGE_MANAGER_FILE_NAME, needs_default_exchange_manager
from .trino.properties_planner import plan_properties_edit
from .trino.request import PropertiesRequest

if TYPE_CHECKING:
    from .emrfs.emrfs_planner import EmrfsEditRequest

# Every node reads these at startup. Whether it reads other files depends on its role and its settings.
_ALWAYS_READ_FILES = ("node.properties", "log.properties", EXCHANGE_MANAGER_FILE_NAME, "access-control.properties")


class NodeConfigRequest(TypedDict):
    """The output of `compile_node_config`. Boot bundles store it in plan.json, so the keys are a stored format."""

    coordinator: PropertiesRequest
    """For config.properties on a coordinator. A boot bundle stores None for the role that the node does not have."""
    worker: PropertiesRequest
    exchange_manager: PropertiesRequest | None
    emrfs: EmrfsEditRequest | None
    emrfs_path: str
    shutdown_user: str | None
    """The user who is granted the shutdown permission on a worker."""
    stay_down: bool


@dataclass
class NodeConfigResult:
    changed_paths: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """The alternative to each `node_failure` option for which the engine has no property."""
    diffs: list[dict[str, str]] = field(default_factory=list)


def apply_node_config(
    node: LocalNode, request: NodeConfigRequest, *, dry_run: bool, backup: bool = False, diff: bool = False
) -> NodeConfigResult:
    """Edit the node's configuration files, then prepare a worker for drains.

    Call it with `dry_run` first: a dry run raises the errors of all files, and a real run stops at the first.
    """
    result, errors = NodeConfigResult(), []
    for path, edit_result, notes in _edit_files(node, request, dry_run, backup, diff):
        edit = edit_result.edit
        # A dry run reports a missing directory as a warning, but here no earlier task will create it.
        problems = [
            replace(problem, severity="error") if problem.key == "path" else problem for problem in edit.problems
        ]
        if any(problem.is_error for problem in problems):
            errors.append(f"{path} was not changed. {InvalidSettings(problems)}")
            if not dry_run:
                break
        result.warnings += [f"{path}: {problem}" for problem in problems]
        result.notes += notes
        if edit_result.changed:
            result.changed_paths.append(path)
            headers = {"before_header": path, "after_header": path}
            result.diffs.append({**headers, "before": edit.before, "after": edit.after})
    if errors:
        raise EbbtideError("\n".join(errors))
    # The new settings may name other access control files.
    drain_setup = set_up_drain(node.reload_settings(), request["shutdown_user"], request["stay_down"], dry_run)
    result.changed_paths += map(str, drain_setup.changes)
    result.warnings += drain_setup.warnings
    result.diffs += drain_setup.build_diffs() if diff else ()
    return result


def list_startup_errors(node: LocalNode, request: NodeConfigRequest) -> list[str]:
    """Return the errors in the node's current files that would fail the engine's next start. Writes nothing."""
    config_request = _adapt_request_to_node(request["coordinator" if node.is_coordinator else "worker"], node)
    errors = []
    for path in node.list_properties_files():
        if path != node.config_path and path.parent.name != "catalog" and path.name not in _ALWAYS_READ_FILES:
            continue
        try:
            edit = edit_file(str(path), plan_properties_edit, config_request, dry_run=True).edit
            errors += [f"{path}: {problem}" for problem in edit.errors]
        except EbbtideError as error:
            errors.append(str(error))
    try:
        validate_access_rules(node)
    except EbbtideError as error:
        errors.append(str(error))
    return list(dict.fromkeys(errors))


def _adapt_request_to_node(request: PropertiesRequest, node: LocalNode, diff: bool = False) -> PropertiesRequest:
    install_dir = str(node.installation.install_dir) if node.installation else None
    # On the node, config.properties determines the role.
    return {**request, "install_dir": install_dir, "coordinator": None, "diff": diff}


def _edit_files(
    node: LocalNode, request: NodeConfigRequest, dry_run: bool, backup: bool, diff: bool
) -> Iterator[tuple[str, FileEditResult[object], list[str]]]:
    """Edit one file per iteration, and yield its path, result and notes.

    exchange-manager.properties is first, because the validation of config.properties reads it.
    """

    def copy_config_access(temporary_path: str) -> None:
        status = node.config_path.stat()
        os.chown(temporary_path, status.st_uid, status.st_gid)
        shutil.copymode(node.config_path, temporary_path)

    def apply_edit(path: str, planner: EditPlanner[RequestT, FactsT], file_request: RequestT) -> FileEditResult[FactsT]:
        before_replace = None if os.path.exists(path) else copy_config_access
        return edit_file(path, planner, file_request, dry_run=dry_run, backup=backup, before_replace=before_replace)

    if request["exchange_manager"]:
        path = str(node.etc_dir / EXCHANGE_MANAGER_FILE_NAME)
        exchange_request = _adapt_request_to_node(request["exchange_manager"], node, diff)
        is_default = exchange_request.get("is_default_exchange_manager")
        if not is_default or needs_default_exchange_manager(path, exchange_request):
            yield path, apply_edit(path, plan_properties_edit, exchange_request), []

    config_request = _adapt_request_to_node(request["coordinator" if node.is_coordinator else "worker"], node, diff)
    config_result = apply_edit(str(node.config_path), plan_properties_edit, config_request)
    yield str(node.config_path), config_result, config_result.edit.facts["notes"]

    if request["emrfs"]:
        # Imported here, because Ansible compiles each import on every module run and most nodes have no EMRFS settings.
        from .emrfs.emrfs_planner import plan_emrfs_edit

        path = request["emrfs_path"]
        emrfs_request: EmrfsEditRequest = {**request["emrfs"], "diff": diff}
        yield path, apply_edit(path, plan_emrfs_edit, emrfs_request), []
