"""Find the operating system user that the engine runs as, which needs read permission on its files."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from collections.abc import Iterator
from pathlib import Path

from .._common.errors import EbbtideError
from .._common.files import read_file
from .._common.properties_file import parse_properties
from .processes import EngineProcess, list_engine_processes
from .systemd import DEFAULT_ENGINE_UNITS, list_loaded_units, run_systemctl

_DEFAULT_ACCOUNTS = ("trino", "presto")
_EFFECTIVE_UID = re.compile(r"^Uid:\s+\d+\s+(\d+)", re.MULTILINE)


def find_config_directory(path: str) -> Path:
    """Return the directory of the config.properties that belongs to the same engine as the file `path`."""
    directory = Path(os.path.abspath(path)).parent
    return directory.parent if directory.name == "catalog" else directory


def find_engine_uid(path: str) -> int | None:
    """Return the UID of the engine that reads the file `path`, or None if it cannot be determined."""
    return next(_list_candidate_uids(find_config_directory(path)), None)


def _list_candidate_uids(config_directory: Path) -> Iterator[int]:
    """Yield candidates, the most reliable first. UID 0 is accepted only from a process that reads the directory."""
    processes = list(list_engine_processes())
    for process in processes:
        with contextlib.suppress(OSError):  # The process has exited.
            if _reads_directory(process, config_directory):
                yield _get_process_uid(process)
    for find_uids in (_list_unit_uids, lambda: _list_data_directory_uids(config_directory), _list_account_uids):
        yield from filter(None, find_uids())
    # For a file outside the configuration directory, such as emrfs-site.xml. An engine in a container cannot read it.
    for process in processes:
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{process.pid}/ns/pid", "/proc/self/ns/pid"):
                yield from filter(None, [_get_process_uid(process)])


def _reads_directory(process: EngineProcess, directory: Path) -> bool:
    """In a container the directory has another path, and on EMR the engine reads it through the link `etc`."""
    process_directory = os.path.dirname(process.config_path)
    for candidate in (
        f"/proc/{process.pid}/root{process_directory}",
        f"/proc/{process.pid}/cwd/etc",
        process_directory,
    ):
        with contextlib.suppress(OSError):
            if os.path.samefile(candidate, directory):
                return True
    return False


def _get_process_uid(process: EngineProcess) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
    return int(_EFFECTIVE_UID.findall(status)[0])


def _list_unit_uids() -> Iterator[int]:
    for unit in list_loaded_units(*DEFAULT_ENGINE_UNITS):
        user = run_systemctl("show", "--property=User", unit.name).strip().partition("=")[2]
        yield from [int(user)] if user.isdecimal() else _list_account_uids((user,))


def _list_data_directory_uids(config_directory: Path) -> Iterator[int]:
    """Yield the owner of `node.data-dir`, which is normally the engine's user, because the engine writes to it."""
    with contextlib.suppress(EbbtideError, OSError, KeyError, ValueError):
        settings = parse_properties(read_file(str(config_directory / "node.properties")) or b"")
        yield os.stat(settings["node.data-dir"]).st_uid


def _list_account_uids(names: tuple[str, ...] = _DEFAULT_ACCOUNTS) -> Iterator[int]:
    for name in names:
        with contextlib.suppress(KeyError):
            yield pwd.getpwnam(name).pw_uid
