"""Prepare a worker for drains: grant the shutdown permission, and stop systemd from restarting it afterwards."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from .._common.files import lock_parent_directory, read_file, write_file
from .._common.secrets import mask_text
from .._host.local_node import LocalNode
from .._host.processes import list_process_chain
from .._host.systemd import NO_RESTART_DROP_IN, SystemdUnit, run_systemctl
from .access_control import plan_shutdown_permission

_STATUS_PRESERVING_WRAPPERS = ("su", "runuser", "sudo")


@dataclass
class DrainSetupResult:
    changes: dict[Path, tuple[bytes, bytes]] = field(default_factory=dict)
    """Each file's content before and after; empty if the file does not exist."""
    warnings: list[str] = field(default_factory=list)

    def build_diffs(self) -> list[dict[str, str]]:
        def format_content(content: bytes) -> str:
            return mask_text(content.decode(errors="replace"))

        return [
            {
                "before_header": str(path),
                "after_header": str(path),
                "before": format_content(before),
                "after": format_content(after),
            }
            for path, (before, after) in self.changes.items()
        ]


def set_up_drain(
    node: LocalNode, shutdown_user: str | None, stay_down: bool | None, dry_run: bool = False
) -> DrainSetupResult:
    """Apply `shutdown_user` and `stay_down`, each unless it is None. A coordinator is never drained or changed."""
    result = DrainSetupResult()
    if node.is_coordinator:
        return result
    _grant_shutdown_permission(node, shutdown_user or None, result, dry_run)
    if stay_down is not None and node.unit:
        _configure_no_restart_drop_in(node, node.unit, stay_down, result, dry_run)
    elif stay_down and node.process:
        result.warnings.append(
            "No systemd unit runs this engine, so a restart after a drain cannot be prevented. "
            "Set `service` (ebbtide_service) to the unit, or configure your supervisor not to restart after exit "
            "status 0 and set node_config_stay_down to false."
        )
    return result


def _grant_shutdown_permission(node: LocalNode, user: str | None, result: DrainSetupResult, dry_run: bool) -> None:
    with contextlib.nullcontext() if dry_run else lock_parent_directory(str(node.config_path)):
        grant = plan_shutdown_permission(node, user)
        result.warnings += grant.blocked_reasons
        for path, content in grant.files.items():
            before = read_file(str(path))
            result.changes[path] = (before or b"", content)
            if not dry_run:
                # A new file gets the owner and mode of config.properties, so that the engine can read it.
                write_file(str(path), content, reference_path=str(node.config_path) if before is None else None)


def _configure_no_restart_drop_in(
    node: LocalNode, unit: SystemdUnit, enabled: bool, result: DrainSetupResult, dry_run: bool
) -> None:
    path = unit.no_restart_drop_in_path
    before, after = read_file(str(path)) or b"", NO_RESTART_DROP_IN if enabled else b""
    # An interrupted run may have written the drop-in without reloading systemd.
    if before == after and not (enabled and unit.restarts_clean_exit):
        return
    if enabled and os.geteuid() != 0:
        if unit.restarts_clean_exit:
            result.warnings.append(
                f"{unit.name} would restart a drained worker, and only root can prevent that. "
                "Set ebbtide_become to true, or add RestartPreventExitStatus=0 to the unit."
            )
        return
    if enabled and unit.restarts_clean_exit and _may_lose_exit_status(node, unit):
        result.warnings.append(
            f"The engine is not the main process of {unit.name}. That process must exit with the engine's status, as "
            "only status 0 is not restarted. Use `exec` and no pipe, or set PIDFile in a forking unit."
        )
    result.changes[path] = (before, after)
    if dry_run:
        return
    if enabled:
        path.parent.mkdir(exist_ok=True)
        write_file(str(path), after, mode=0o644)
    else:
        path.unlink()
        with contextlib.suppress(OSError):  # The directory may contain other drop-ins.
            os.rmdir(path.parent)
    run_systemctl("daemon-reload")


def _may_lose_exit_status(node: LocalNode, unit: SystemdUnit) -> bool:
    if node.process is None or node.process.pid == unit.main_pid:
        return False
    return list_process_chain(node.process.pid).get(unit.main_pid) not in _STATUS_PRESERVING_WRAPPERS
