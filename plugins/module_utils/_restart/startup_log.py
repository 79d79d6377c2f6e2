"""Extract the error that an engine logged during startup, with secrets masked."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .._common.errors import EbbtideError
from .._common.process import CommandError, run_command
from .._common.secrets import MASK, contains_secret, is_secret, mask_text
from .._host.local_node import LocalNode, read_settings
from .._host.systemd import SystemdUnit, run_systemctl
from .local_engine import expand_references

_MAX_LOG_BYTES = 256 * 1024
_MAX_LINES, _MAX_LINE_LENGTH, _MAX_JOURNAL_LINES = 25, 500, 3000
_JOURNAL_TIMEOUT = 30
_OUTPUT_FILE_PATTERN = re.compile(r"^Standard(?:Output|Error)\s*=\s*(?:append|file|truncate):(.+?)\s*$", re.MULTILINE)
_RECORD_START_PATTERN = re.compile(r'\d{4}-\d\d-\d\dT\S+\s+([A-Z]+)\s|\{.*?"level"\s*:\s*"([A-Z]+)"')
_QUOTED_VALUE_PATTERN = re.compile(r"""((?:value|string:) ['"]).*(['"] for |['"]$)""")
_STACK_FRAME_PATTERN = re.compile(r"\s*(at \S+\(|\.\.\. \d+ more)")


class SecretMasker(NamedTuple):
    """Masks `values` wherever they occur, because an error may quote a value without its key."""

    values: Sequence[str]
    has_unresolved_reference: bool
    """A secret is a reference with an unknown value, so every value that the engine quotes is masked."""

    def mask_line(self, line: str) -> str:
        for value in self.values:
            line = line.replace(value, MASK)
        return mask_text(_QUOTED_VALUE_PATTERN.sub(rf"\1{MASK}\2", line) if self.has_unresolved_reference else line)


def get_log_offsets(node: LocalNode, unit: SystemdUnit) -> dict[str, int]:
    """Return the current size of each possible log file, so that only later output is read."""
    return {str(path): path.stat().st_size if path.is_file() else 0 for path in _list_log_paths(node, unit)}


def _list_log_paths(node: LocalNode, unit: SystemdUnit) -> Iterator[Path]:
    settings = {**node.settings, **(node.process.system_properties if node.process else {})}
    locations = [settings[key] for key in ("log.path", "log.output-file") if key in settings]
    yield from map(node.resolve_path, (*locations, "var/log/server.log", "var/log/launcher.log"))
    yield from map(Path, _OUTPUT_FILE_PATTERN.findall(run_systemctl("cat", unit.name)))
    if node.process is None:
        return
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # The process has exited.
            target = Path(os.readlink(f"/proc/{node.process.pid}/fd/{descriptor}"))
            if target.is_absolute():
                yield target


def read_startup_logs(unit: SystemdUnit, offsets: Mapping[str, int], start_time: float) -> dict[str, str]:
    """Return unmasked text by source: each file after its offset, and the journal from epoch time `start_time`."""
    logs = {path: read_log_file(Path(path), offset) for path, offset in offsets.items()}
    return {**logs, f"journalctl -u {unit.name}": _read_journal(unit, start_time)}


def describe_startup_error(logs: Mapping[str, str], masker: SecretMasker) -> str:
    excerpts = {
        source: "\n".join(masker.mask_line(line)[:_MAX_LINE_LENGTH] for line in _extract_error(text))
        for source, text in logs.items()
    }
    return "\n".join(f"{source}:\n{text}" for source, text in excerpts.items() if text) or "The engine logged no error."


def _extract_error(log: str) -> list[str]:
    """Return the last ERROR record of `log` without stack frames, or else the last lines outside any record.

    Other records are omitted, because they list every property.
    """
    error_lines: list[str] = []
    other_lines: list[str] = []
    current_lines = other_lines
    for line in log.splitlines():
        if record := _RECORD_START_PATTERN.match(line):
            if "ERROR" not in record.groups():
                current_lines = other_lines
                continue
            current_lines = error_lines = []
        if line.strip() and not _STACK_FRAME_PATTERN.match(line):
            current_lines.append(line)
    return error_lines[:_MAX_LINES] or other_lines[-_MAX_LINES:]


def read_log_file(path: Path, offset: int) -> str:
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            start_offset = offset if offset <= size else 0  # A smaller file was rotated or truncated.
            file.seek(max(start_offset, size - _MAX_LOG_BYTES))
            if file.tell() > start_offset:
                file.readline()  # A partial line could contain a secret without its key.
            return file.read(_MAX_LOG_BYTES).decode(errors="replace")
    except OSError as error:
        return f"Cannot read the file: {error.strerror}."


def _read_journal(unit: SystemdUnit, start_time: float) -> str:
    options = (f"--unit={unit.name}", f"--since=@{int(start_time)}", f"--lines={_MAX_JOURNAL_LINES}", "--output=cat")
    try:
        result = run_command(["journalctl", "--quiet", *options], _JOURNAL_TIMEOUT, check=False)
    except CommandError as error:
        return f"Cannot read the journal: {error}"
    return result.stdout or result.stderr


def collect_secrets(node: LocalNode, environment: Mapping[str, str]) -> SecretMasker:
    """Return the secrets in the node's properties files, with references expanded from `environment`."""
    values: set[str] = set()
    has_unresolved_reference = False
    for path in node.list_properties_files():
        with contextlib.suppress(EbbtideError):  # The engine cannot have quoted a file that does not parse.
            for key, raw_value in read_settings(path).items():
                value = expand_references(raw_value, environment)
                has_unresolved_reference |= is_secret(key) and "${" in value
                if contains_secret(key, value.strip()):
                    values.update(filter(None, map(str.strip, value.splitlines())))
    return SecretMasker(sorted(values, key=len, reverse=True), has_unresolved_reference)
