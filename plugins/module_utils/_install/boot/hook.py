"""Hook the boot bundle into the engine's systemd unit. On EMR the bundle runs before the engine is installed."""

from __future__ import annotations

import contextlib
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from ..._agent.paths import SYSTEMD_UNIT_DIRECTORY
from ..._common.files import write_file
from ..._host.systemd import run_systemctl

BUNDLE_DIRECTORY = Path("/opt/ebbtide-boot")
FINISH_UNIT = "ebbtide-boot.service"

_DROP_IN_NAME = "ebbtide-boot.conf"
_CONFIGURE_TIMEOUT_SECONDS = 45


def format_stage_command(*arguments: str) -> str:
    return shlex.join([sys.executable, "-IS", str(BUNDLE_DIRECTORY / "boot.py"), *arguments])


def add_hook(engine_units: Iterable[str]) -> None:
    """Run the stage `configure` just before the engine's process starts, and `finish` while the engine boots.

    `configure` cannot install the agents: the worker's agent is ordered after the engine, so it would deadlock.
    """
    engine_units = list(engine_units)
    finish_unit = f"""\
[Unit]
Description=Install the ebbtide agents on a new node
After={" ".join(engine_units)}

[Service]
ExecStart={format_stage_command("finish")}
"""
    # The leading dash and the timeout prevent a failure of this stage from blocking the engine.
    drop_in = f"""\
[Unit]
Wants={FINISH_UNIT}

[Service]
ExecStartPre=-+/usr/bin/timeout {_CONFIGURE_TIMEOUT_SECONDS} {format_stage_command("configure", "%n")}
"""
    write_file(str(SYSTEMD_UNIT_DIRECTORY / FINISH_UNIT), finish_unit.encode(), mode=0o644)
    for unit in engine_units:
        (SYSTEMD_UNIT_DIRECTORY / f"{unit}.d").mkdir(exist_ok=True)
        write_file(str(SYSTEMD_UNIT_DIRECTORY / f"{unit}.d" / _DROP_IN_NAME), drop_in.encode(), mode=0o644)
    run_systemctl("daemon-reload")


def remove_hook() -> None:
    """Remove the hook, so that a later start of the engine does not revert a playbook's changes."""
    for drop_in in SYSTEMD_UNIT_DIRECTORY.glob(f"*.d/{_DROP_IN_NAME}"):
        drop_in.unlink()
        with contextlib.suppress(OSError):  # The directory may contain other drop-ins.
            drop_in.parent.rmdir()
    (SYSTEMD_UNIT_DIRECTORY / FINISH_UNIT).unlink(missing_ok=True)
    run_systemctl("daemon-reload")
