"""Versioned JSON files that must survive a crash, and the directory that holds them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .errors import EbbtideError
from .files import read_file, write_file

FORMAT_VERSION = 1
SHARED_STATE_DIRECTORY = Path("/var/lib/ebbtide")

_Content = TypeVar("_Content")


class CorruptStateFileError(EbbtideError):
    pass


class UnsupportedFormatError(EbbtideError):
    """The file was written by a newer release."""


def resolve_state_directory(agent_name: str = "") -> Path:
    """Return the directory of the agent `agent_name`, or without a name the one that holds the drain records.

    The root is EBBTIDE_STATE_DIR, else the shared directory, else the user's own if the shared one cannot be used.
    Drain records that exist are always shared, even with a user who cannot write them, because they hold a lease.
    """
    if root := os.environ.get("EBBTIDE_STATE_DIR"):
        return Path(root, agent_name)
    shared = SHARED_STATE_DIRECTORY / agent_name
    is_usable = os.access(shared, os.W_OK) if agent_name else shared.exists()
    if is_usable or os.access(SHARED_STATE_DIRECTORY.parent, os.W_OK):
        return shared
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "ebbtide", agent_name)


def check_format_version(path: str | Path, version: int, max_version: int) -> None:
    if version > max_version:
        raise UnsupportedFormatError(
            f"{path} has format_version {version}, but this release reads at most {max_version}. "
            "Upgrade the collection and the agents together."
        )


def parse_state(
    path: str | Path, content: bytes, max_version: int, parse: Callable[[dict[str, Any]], _Content], recovery: str
) -> _Content:
    """Return `parse` of the JSON fields in `content`. `recovery` tells the user what deleting a corrupt file does."""
    try:
        fields = json.loads(content)
        check_format_version(path, fields.pop("format_version"), max_version)
        return parse(fields)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise CorruptStateFileError(f"{path} is damaged ({error!r:.120}). Delete it: {recovery}.") from None


class StateFile:
    """One JSON file that is replaced atomically and flushed to disk. The constructor does no I/O."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_written_content: bytes | None = None

    def read(self, parse: Callable[[dict[str, Any]], _Content]) -> _Content | None:
        """Return `parse` of the fields, or None without a file. Raise `CorruptStateFileError` if `parse` fails."""
        content = self._read_bytes()
        if content is None:
            return None
        return parse_state(self.path, content, FORMAT_VERSION, parse, "the agent then starts with an empty state")

    def write(self, fields: Mapping[str, Any]) -> None:
        """Write and flush `fields`, unless they equal those of the previous write."""
        content = json.dumps({"format_version": FORMAT_VERSION, **fields}).encode() + b"\n"
        if content != self._last_written_content:
            self._last_written_content = None
            self._write_bytes(content)
            self._last_written_content = content

    def _read_bytes(self) -> bytes | None:
        return read_file(str(self.path))

    def _write_bytes(self, content: bytes) -> None:
        # The existing file may be owned by root, and the agent's user cannot preserve that owner.
        write_file(str(self.path), content, mode=0o644, inherit_metadata=False)
