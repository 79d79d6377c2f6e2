"""Parse Java properties files as the engines do, and edit them while preserving all other bytes.

The engines load ISO-8859-1, in which one character is one byte, so every file survives a round trip.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .errors import EbbtideError

ENCODING = "iso-8859-1"
BYTE_ORDER_MARK = "\xef\xbb\xbf"
MAX_LINE_COUNT = 250_000

_LINE = re.compile(r"([ \t\f]*)([^\r\n]*)(\r\n|\r|\n|)")
_KEY_SEPARATOR_VALUE = re.compile(r"([^\\=: \t\f]*(?:\\.[^\\=: \t\f]*)*)([ \t\f]*[=:]?[ \t\f]*)(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_ESCAPE_SEQUENCES = {char: "\\" + letter for letter, char in _CONTROL_CHARACTERS.items()} | {
    char: "\\" + char for char in "\\ =:#!"
}
_UNSAFE_IN_KEY = re.compile(r"[^!-~]|[\\=:#!]")
_UNSAFE_IN_VALUE = re.compile(r"[^ -~]|\\|^[ =:]")
_JAVA_WHITESPACE = "".join(map(chr, range(33)))


class MalformedPropertiesError(EbbtideError):
    """Java would not load the content as a properties file."""


class PropertyEntry(NamedTuple):
    """One key and value. `text[start:end]` is its source text, without the final line terminator."""

    key: str
    value: str
    line_number: int
    start: int
    end: int
    prefix: str
    """The indent, key and separator as they appear in the file."""
    newline: str
    has_unterminated_continuation: bool
    """The file ends in a line continuation, so an appended line would become part of this value."""


class PropertiesDocument:
    def __init__(self, content: bytes) -> None:
        if b"\0" in content:
            raise MalformedPropertiesError(
                "The file contains NUL bytes, so it is UTF-16 or binary, and the engine cannot read it. "
                "Save it as ASCII or ISO-8859-1."
            )
        if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINE_COUNT:
            raise MalformedPropertiesError(f"The file exceeds the limit of {MAX_LINE_COUNT:,} lines. Check the path.")
        self.text = content.decode(ENCODING)
        self.entries = list(_parse_entries(self.text))
        self.values = {entry.key: entry.value for entry in self.entries}

    @property
    def settings(self) -> dict[str, str]:
        """The effective settings: the last value of each key, with whitespace trimmed."""
        return {key: trim_whitespace(value) for key, value in self.values.items()}

    def apply_changes(self, changes: Mapping[str, str | None]) -> bytes:
        """Return the new content. A value replaces its key's last entry or is appended; None removes the key."""
        last_entries = {entry.key: entry for entry in self.entries}
        pieces, position = [], 0
        for entry in self.entries:
            if entry.key not in changes:
                continue
            value = changes[entry.key]
            if value is None:
                pieces.append(self.text[position : entry.start])
                position = entry.end + len(entry.newline)
            elif entry is last_entries[entry.key]:
                pieces += [self.text[position : entry.start], entry.prefix, _escape_text(value, _UNSAFE_IN_VALUE)]
                position = entry.end
        text = "".join([*pieces, self.text[position:]])
        added = {key: value for key, value in changes.items() if value is not None and key not in last_entries}
        return (self._append_entries(text, added, changes) if added else text).encode(ENCODING)

    def _append_entries(self, text: str, added: Mapping[str, str], changes: Mapping[str, str | None]) -> str:
        first_line_end = re.search(r"\r\n|\r|\n", self.text)
        newline = first_line_end[0] if first_line_end else "\n"
        if text.removeprefix(BYTE_ORDER_MARK) and not text.endswith(("\r", "\n")):
            text += newline
        if self.entries and self.entries[-1].has_unterminated_continuation and self.entries[-1].key not in changes:
            text += "\r" if text.endswith("\r") else newline
        return text + "".join(format_property_line(key, value) + newline for key, value in added.items())


def parse_properties(content: bytes) -> dict[str, str]:
    return PropertiesDocument(content).settings


def format_property_line(key: str, value: str) -> str:
    return f"{_escape_text(key, _UNSAFE_IN_KEY)}={_escape_text(value, _UNSAFE_IN_VALUE)}"


def trim_whitespace(value: str) -> str:
    return value.strip(_JAVA_WHITESPACE)


def _parse_entries(text: str) -> Iterator[PropertyEntry]:
    parts: list[str] = []
    first_line = start = 0
    indent = ""
    content_start = len(BYTE_ORDER_MARK) if text.startswith(BYTE_ORDER_MARK) else 0
    for line_number, match in enumerate(_LINE.finditer(text, content_start), 1):
        body, newline = match[2], match[3]
        if not parts:
            if body in ("", "\\") or body[0] in "#!":
                continue
            first_line, start, indent = line_number, match.start(), match[1]
        continues = body.endswith("\\") and (len(body) - len(body.rstrip("\\"))) % 2 == 1
        parts.append(body[:-1] if continues else body)
        if continues and match.end() < len(text):
            continue
        key, value, prefix = _split_logical_line("".join(parts), first_line)
        yield PropertyEntry(key, value, first_line, start, match.end(2), indent + prefix, newline, continues)
        parts = []


def _split_logical_line(logical_line: str, line_number: int) -> tuple[str, str, str]:
    key, separator, value = _KEY_SEPARATOR_VALUE.findall(logical_line)[0]
    return _unescape_text(key, line_number), _unescape_text(value, line_number), key + (separator or "=")


def _unescape_text(text: str, line_number: int) -> str:
    def decode_escape(match: re.Match[str]) -> str:
        if match[1] == "u":
            raise MalformedPropertiesError(
                f"Line {line_number} has \\u without four hexadecimal digits, so the engine cannot read the file. "
                "Write a backslash as \\\\."
            )
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _CONTROL_CHARACTERS.get(match[1], match[1])

    if "\\" not in text:
        return text
    # Java writes a character beyond U+FFFF as two escapes.
    return _ESCAPE.sub(decode_escape, text).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _escape_text(text: str, unsafe_pattern: re.Pattern[str]) -> str:
    def encode_character(match: re.Match[str]) -> str:
        code_units = match[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).upper().split()
        return _ESCAPE_SEQUENCES.get(match[0]) or "".join("\\u" + unit for unit in code_units)

    return unsafe_pattern.sub(encode_character, text)
