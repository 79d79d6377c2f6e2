"""The paths of an installed agent. Agents share no file, so each can be upgraded and removed independently."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .._common.state_file import SHARED_STATE_DIRECTORY

SYSTEMD_UNIT_DIRECTORY = Path("/etc/systemd/system")
CODE_ROOT = Path("/opt/ebbtide")
SETTINGS_ROOT = Path("/etc/ebbtide")
STATE_ROOT = SHARED_STATE_DIRECTORY
RUNTIME_ROOT = Path("/run/ebbtide")
DRAIN_STATE_DIRECTORY = STATE_ROOT / "drains"
"""The lease and the drain records, which the autoscaler shares with playbooks."""
ENGINE_DROP_IN_NAME = "ebbtide-notice.conf"
STAY_DOWN_MARKER_NAME = "stay-down"
"""The engine's unit does not start while this file exists in the state directory of watch-notices."""


class AgentPaths(NamedTuple):
    name: str

    @property
    def user(self) -> str:
        return f"ebbtide-{self.name}"

    @property
    def unit_name(self) -> str:
        return f"ebbtide-{self.name}.service"

    @property
    def unit_file(self) -> Path:
        return SYSTEMD_UNIT_DIRECTORY / self.unit_name

    @property
    def code_directory(self) -> Path:
        return CODE_ROOT / self.name

    @property
    def launcher(self) -> Path:
        return self.code_directory / "ebbtide"

    @property
    def incomplete_install_marker(self) -> Path:
        """Exists from the first file change until the restart, so that the next run completes an interrupted one."""
        return self.code_directory / "unfinished"

    @property
    def settings(self) -> Path:
        return SETTINGS_ROOT / f"{self.name}.json"

    @property
    def secrets_file(self) -> Path:
        return SETTINGS_ROOT / f"{self.name}.secrets.json"

    @property
    def state_directory(self) -> Path:
        return STATE_ROOT / self.name

    @property
    def runtime_directory(self) -> Path:
        return RUNTIME_ROOT / self.name
