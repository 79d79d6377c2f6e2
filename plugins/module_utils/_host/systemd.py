"""Query the engine's systemd unit, including whether it would restart a drained worker."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .._common.errors import EbbtideError
from .._common.process import run_command

DEFAULT_ENGINE_UNITS = ("trino-server.service", "trino.service", "presto-server.service", "presto.service")
NO_RESTART_DROP_IN = b"""\
# Written by ebbtide.trino: a drained worker exits cleanly, and must not rejoin the cluster.
[Service]
RestartPreventExitStatus=0
"""

_UNIT_NAME = re.compile(r"\w[\w:.@\\-]*", re.ASCII)
_ABSOLUTE_PATH = re.compile(r"""(?<=[\s="'])/[^\s;:"'*]+""")
_UNIT_PROPERTIES = "Id,LoadState,MainPID,Restart,RestartPreventExitStatus"
_SYSTEMCTL_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class SystemdUnit:
    name: str
    main_pid: int
    restarts_clean_exit: bool

    @property
    def no_restart_drop_in_path(self) -> Path:
        return Path("/etc/systemd/system") / f"{self.name}.d" / "ebbtide-stay-down.conf"


def run_systemctl(*arguments: str, timeout: float = _SYSTEMCTL_TIMEOUT_SECONDS) -> str:
    return run_command(["systemctl", *arguments], timeout).stdout


def list_loaded_units(*names: str) -> list[SystemdUnit]:
    """Return the units among `names` that systemd has loaded; none on a host without systemd."""
    for name in names:
        if not _UNIT_NAME.fullmatch(name):
            raise EbbtideError(f"{name!r} is not the name of a systemd unit. Write it as in 'trino.service'.")
    if not Path("/run/systemd/system").is_dir():
        return []
    blocks = run_systemctl("show", f"--property={_UNIT_PROPERTIES}", *names).strip().split("\n\n")
    return [_parse_unit(fields) for fields in map(_parse_properties, blocks) if fields.get("LoadState") == "loaded"]


def get_unit_properties(unit: SystemdUnit, *names: str) -> dict[str, str]:
    return _parse_properties(run_systemctl("show", f"--property={','.join(names)}", unit.name))


def _parse_properties(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.splitlines())


def list_command_paths(unit: SystemdUnit) -> list[Path]:
    """Return the absolute paths in the unit's ExecStart and WorkingDirectory, with symlinks unresolved."""
    text = run_systemctl("show", "--property=ExecStart,WorkingDirectory", unit.name)
    return list(dict.fromkeys(map(Path, _ABSOLUTE_PATH.findall(text))))


def _parse_unit(fields: dict[str, str]) -> SystemdUnit:
    restarts = fields.get("Restart") in ("always", "on-success")
    prevented = "0" in fields.get("RestartPreventExitStatus", "").split()
    return SystemdUnit(fields["Id"], int(fields.get("MainPID", 0)), restarts and not prevented)
