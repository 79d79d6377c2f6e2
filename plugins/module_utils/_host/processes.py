"""List the engine processes of this host from /proc."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_MAIN_CLASS = re.compile(r"(io\.trino|io\.prestosql|com\.facebook\.presto)\.server\.(Trino|Presto)Server")
_PARENT_FIELD, _START_TICKS_FIELD = 1, 19


class EngineProcess(NamedTuple):
    pid: int
    started_at: float
    system_properties: Mapping[str, str]
    config_path: str
    install_dir: str | None
    unit: str | None


def list_engine_processes() -> Iterator[EngineProcess]:
    for proc_directory in Path("/proc").glob("[0-9]*"):
        try:
            process = _read_engine_process(proc_directory)
        except OSError:  # The process has exited.
            continue
        if process:
            yield process


def list_process_chain(pid: int) -> dict[int, str]:
    """Return the command names of process `pid` and its ancestors except PID 1, by PID, starting with `pid`."""
    chain = {}
    with contextlib.suppress(OSError):  # The chain ends at a process that has exited.
        while pid > 1:
            head, _, fields = os.fsdecode(Path(f"/proc/{pid}/stat").read_bytes()).rpartition(")")
            chain[pid] = head.partition("(")[2]
            pid = int(fields.split()[_PARENT_FIELD])
    return chain


def _read_engine_process(proc_directory: Path) -> EngineProcess | None:
    arguments = os.fsdecode((proc_directory / "cmdline").read_bytes()).rstrip("\0").split("\0")
    if not any(map(_MAIN_CLASS.fullmatch, arguments)):
        return None
    properties = dict(argument[2:].partition("=")[::2] for argument in arguments if argument.startswith("-D"))
    if "config" not in properties:
        return None
    libraries = [entry for argument in arguments for entry in argument.split(":") if entry.endswith("/lib/*")]
    # The command name in parentheses may contain spaces, so fields are counted from its end.
    start_ticks = int((proc_directory / "stat").read_bytes().rpartition(b")")[2].split()[_START_TICKS_FIELD])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")
    unit = re.search(r"/([^/\n]+\.service)$", (proc_directory / "cgroup").read_text(), re.MULTILINE)
    return EngineProcess(
        pid=int(proc_directory.name),
        started_at=time.time() - age,
        system_properties=properties,
        config_path=_resolve_process_path(proc_directory, properties["config"]),
        install_dir=_resolve_process_path(proc_directory, libraries[0].removesuffix("/lib/*")) if libraries else None,
        unit=unit[1] if unit else None,
    )


def _resolve_process_path(proc_directory: Path, path: str) -> str:
    return path if os.path.isabs(path) else os.path.join(os.readlink(proc_directory / "cwd"), path)
