"""The boot bundle's stages: `arm` when the script runs, `configure` before the engine starts, then `finish`."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from ..._common.clock import Clock
from ..._common.errors import EbbtideError
from ..._config.drain_setup import set_up_drain
from ..._config.node_config import apply_node_config
from ..._config.node_info import build_node_info
from ..._host.local_node import LocalNode, find_node, require_configured_node, require_node
from ..._host.systemd import DEFAULT_ENGINE_UNITS, list_loaded_units, run_systemctl
from .hook import BUNDLE_DIRECTORY, FINISH_UNIT, add_hook, remove_hook
from .plan import PLAN_FILE_NAME, RolePlan, migrate_plan

_IDLE_POLL_INTERVAL_SECONDS = 2.0


def main(arguments: Sequence[str]) -> int:
    stage, *unit = arguments
    plan = json.loads((BUNDLE_DIRECTORY / PLAN_FILE_NAME).read_bytes())
    try:
        BootStageRunner(plan, *unit).run_stage(stage)
    except EbbtideError as error:
        _log_message(str(error))
        return 1
    return 0


def _log_message(message: str) -> None:
    print(f"ebbtide boot: {message}", flush=True)


class BootStageRunner:
    def __init__(self, plan: Mapping[str, Any], unit: str | None = None) -> None:
        self._plan = migrate_plan(plan)
        self._unit = unit
        self._last_drain_error = ""

    def run_stage(self, stage: str) -> None:
        {"arm": self._run_arm_stage, "configure": self._run_configure_stage, "finish": self._run_finish_stage}[stage]()

    def _get_role_plan(self, node: LocalNode) -> RolePlan:
        return self._plan["roles"]["coordinator" if node.is_coordinator else "worker"]

    def _find_node(self) -> LocalNode | None:
        """The roles can have different paths, and only the node's config.properties determines its role."""
        worker, coordinator = (
            (plan["install_dir"], plan["config_path"], self._unit or plan["service"])
            for plan in (self._plan["roles"]["worker"], self._plan["roles"]["coordinator"])
        )
        # On a coordinator the workers' paths need not exist. If neither role's do, the second search reports it.
        with contextlib.suppress(EbbtideError):
            node = find_node(*worker)
            if worker == coordinator or (node and not node.is_coordinator):
                return node
        return find_node(*coordinator)

    def _find_running_node(self) -> LocalNode | None:
        try:
            node = self._find_node()
        except EbbtideError:  # For example, `install_dir` does not exist yet.
            return None
        return node if node and node.process else None

    def _run_arm_stage(self) -> None:
        services = [plan["service"] for plan in self._plan["roles"].values()]
        list_loaded_units(*filter(None, services))  # Raises for an invalid unit name.
        add_hook(
            dict.fromkeys(unit for service in services for unit in ([service] if service else DEFAULT_ENGINE_UNITS))
        )
        if self._find_running_node():
            run_systemctl("start", "--no-block", FINISH_UNIT)
            _log_message(f"The engine is already running. The remaining stages log to journalctl -u {FINISH_UNIT}.")
        else:
            _log_message("The settings and agents will be applied when the engine starts.")

    def _run_configure_stage(self) -> None:
        node = require_configured_node(self._find_node())
        settings = self._get_role_plan(node)["settings"]
        try:
            apply_node_config(node, settings, dry_run=True)
        except EbbtideError as error:
            # The autoscaler removes this worker whether or not its settings are valid.
            set_up_drain(node, None, settings["stay_down"])
            raise EbbtideError(f"The engine's configuration files were not changed. {error}") from error
        applied = apply_node_config(node, settings, dry_run=False)
        for message in (*applied.warnings, *(f"Changed {path}." for path in applied.changed_paths)):
            _log_message(message)

    def _run_finish_stage(self) -> None:
        node = require_node(self._find_node())
        # An engine that started before the bundle ran has skipped `configure`, and needs a restart afterwards.
        try:
            self._run_configure_stage()
        except EbbtideError as error:
            _log_message(str(error))
        remove_hook()
        restarted = self._restart_engine_if_safe(only_while_starting=True)
        self._install_agents(node)
        for artifact in BUNDLE_DIRECTORY.glob("*.zip"):
            artifact.unlink()
        if not restarted:
            _log_message("Restart deferred: the engine already accepts tasks. Waiting until no query depends on it.")
            while not self._restart_engine_if_safe(only_while_starting=False):
                Clock().sleep(_IDLE_POLL_INTERVAL_SECONDS)
        shutil.rmtree(BUNDLE_DIRECTORY / "code")

    def _install_agents(self, node: LocalNode) -> None:
        # Imported lazily, because the import time of `configure` delays the start of the engine.
        from ..deployment import plan_deployment
        from ..installer import install_agent

        node_info = build_node_info(node, self._get_role_plan(node)["platform"])
        for name, agent in self._plan["agents"].items():
            if (name == "watch-notices") == node.is_coordinator:
                continue
            try:
                deployment = plan_deployment(name, node_info, agent["settings"], agent["connection"])
                install_agent(deployment, agent["revision"], BUNDLE_DIRECTORY / agent["artifact"])
            except EbbtideError as error:
                _log_message(f"Cannot install {name}: {error}")
            else:
                _log_message(f"Installed and started {name}.")

    def _restart_engine_if_safe(self, only_while_starting: bool) -> bool:
        """Return False if the caller should retry later, and True if the restart is done, unneeded or impossible."""
        from ..._common.http import HttpError
        from ..._drain.selection import UnknownWorkerError
        from .restart import drain_worker, is_cluster_idle, is_engine_starting

        node = self._find_running_node()
        if node is None or not build_node_info(node)["restart_needed"]:
            return True
        if node.unit is None:
            _log_message("The engine has no systemd unit. Restart it manually to apply its settings.")
            return True
        connection = self._get_role_plan(node)["connection"]
        if not is_engine_starting(node, connection):
            if only_while_starting:
                return False
            is_busy = not is_cluster_idle(node, connection)
            if is_busy and node.is_coordinator:
                return False
            try:
                if not node.is_coordinator:
                    # A cluster scales up because it is busy, so a new worker cannot wait until it is idle.
                    drain_worker(node, connection, 1 if is_busy else 0, _log_message)
            except EbbtideError as error:
                # These clear when the coordinator lists this worker, another worker joins, or the cluster is idle.
                if is_busy or isinstance(error, (HttpError, UnknownWorkerError)):
                    if str(error) != self._last_drain_error:
                        self._last_drain_error = str(error)
                        _log_message(f"Drain blocked, will retry: {error}")
                    return False
                _log_message(f"Restart skipped, because the drain failed: {error} Run ebbtide.trino.rolling_restart.")
                return True
        run_systemctl("restart", "--no-block", node.unit.name)
        _log_message(f"Restarted {node.unit.name} to apply its settings.")
        return True
