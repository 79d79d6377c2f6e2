"""Splits a trace into records. The format is CSV, JSON Lines or a JSON document."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ebbtide._simulator.columns import Columns, find_columns, normalize_column_name

MAX_LINE = 256 * 2**20
"""In characters. It also limits a JSON document, which is parsed as a whole."""
_CHUNK_SIZE = 2**20
_MAX_PREAMBLE_LINES = 30
_MAX_HEADER_LENGTH = 100_000
_DELIMITERS = ",;\t|"
_JSON_SEPARATOR_PATTERN = re.compile(r"[\s,\[\]]*")
_DECIMAL_PATTERN = re.compile(r"\d+([.,])\d+([eE][-+]?\d+)?")
_GROUPED_DIGITS_PATTERN = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_EVENT_COLUMNS = ("query_id", "created", "started", "end", "cpu_s")
_REQUIRED_COLUMNS_MESSAGE = "a trace needs arrival_s and cpu_s, or created and cpu_ms"


class TraceRecord(NamedTuple):
    line_number: int
    columns: Columns
    cells: Sequence[str]


class InvalidRow(NamedTuple):
    line_number: int
    reason: str


def read_records(file: TextIO) -> Iterator[TraceRecord | InvalidRow]:
    lines = _read_lines(file)
    head = list(islice(lines, _MAX_PREAMBLE_LINES))
    first_line = next((line.strip() for line in head if line.strip()), None)
    if first_line is None:
        raise EbbtideError("the file is empty")
    if first_line.startswith("{") and first_line.endswith("}"):
        return _parse_json_lines(chain(head, lines))
    if re.match(r"\{|\[\s*(\{|\]|$)", first_line):
        # Read in chunks, because read(MAX_LINE) would allocate that much memory for any file.
        chunks = islice(iter(lambda: file.read(_CHUNK_SIZE), ""), MAX_LINE // _CHUNK_SIZE)
        return _parse_json_document("".join(chain(head, chunks)))
    return _parse_table(head, lines)


def _read_lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise EbbtideError(f"a line exceeds {MAX_LINE >> 20} MB; write one query on each line")
        yield line


def _parse_table(head: list[str], rest: Iterator[str]) -> Iterator[TraceRecord | InvalidRow]:
    start, delimiter, header, columns = _find_header(head)
    csv.field_size_limit(MAX_LINE)
    reader = csv.reader(chain(head[start:], rest), delimiter=delimiter, skipinitialspace=True, strict=True)
    decimal_separators: set[str] = set()
    while True:
        line = start + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield InvalidRow(line, f"the row is not valid CSV ({error}); check its quotes")
            continue
        # Skip blank rows, separator lines, comments, and the repeated headers of appended exports.
        if not "".join(cells).strip("-+=") or cells[0].startswith("# ") or _is_header(cells, header):
            continue
        if any(cells[len(header) :]) or len(cells) <= max(column.column_index for column in columns.values()):
            yield InvalidRow(line, f"the row has {len(cells)} fields, and the header has {len(header)}")
        elif delimiter == ";" and (ambiguity := _normalize_decimal_separator(cells, columns, decimal_separators)):
            yield InvalidRow(line, f"{ambiguity}; use one decimal separator and no thousands separator")
        else:
            yield TraceRecord(line, columns, cells)


def _find_header(head: list[str]) -> tuple[int, str, list[str], Columns]:
    """Return the header's line number, the delimiter, the normalized column names and the recognized columns."""
    for line_number, line in enumerate(head, 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                names = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
                if columns := find_columns(tuple(names)):
                    return line_number, delimiter, [normalize_column_name(name) for name in names], columns
    first_line = next(line.strip() for line in head if line.strip())
    if "\0" in first_line:
        raise EbbtideError("the file is not UTF-8 text; save it as CSV or JSON in UTF-8")
    raise EbbtideError(
        f"no header was found: {_REQUIRED_COLUMNS_MESSAGE}, and the file starts with {first_line[:80]!r}. "
        "Trino's CLI writes a header with --output-format CSV_HEADER; JSON must start on the first line"
    )


def _is_header(cells: list[str], header: list[str]) -> bool:
    return not cells[0][:1].isdigit() and all(
        normalize_column_name(cell) == name for cell, name in zip(cells, header, strict=False)
    )


def _normalize_decimal_separator(cells: list[str], columns: Columns, decimal_separators: set[str]) -> str:
    """Replace decimal commas in `cells`, as used by semicolon-separated exports.

    Return a description of any ambiguity, or an empty string. `decimal_separators` accumulates across rows.
    """
    for column in columns.values():
        if match := _DECIMAL_PATTERN.fullmatch(cells[column.column_index]):
            if decimal_separators - {match[1]}:
                return "the file has both . and , in numbers"
            if (column.unit_seconds or 1) < 1 and _GROUPED_DIGITS_PATTERN.fullmatch(match[0]):
                return f"{column.name} {match[0]!r} may contain a thousands separator or a decimal point"
            decimal_separators.add(match[1])
            cells[column.column_index] = match[0].replace(",", ".")
    return ""


def _parse_json_lines(lines: Iterator[str]) -> Iterator[TraceRecord | InvalidRow]:
    for line_number, line in enumerate(lines, 1):
        yield from _parse_json_objects(line, line_number)


def _parse_json_document(text: str) -> Iterator[TraceRecord | InvalidRow]:
    if len(text) >= MAX_LINE:
        raise EbbtideError(f"the JSON document exceeds {MAX_LINE >> 20} MB; write one event on each line")
    for record in _parse_json_objects(text, 1):
        if isinstance(record, _InvalidJsonRow):
            raise EbbtideError(f"line {record.line_number}: {record.reason}")
        yield record


class _InvalidJsonRow(InvalidRow):
    """A JSON syntax error. Parsing cannot resume after it, so in a document it cannot be skipped."""


def _parse_json_objects(text: str, line: int) -> Iterator[TraceRecord | InvalidRow]:
    """Parse concatenated JSON objects, optionally enclosed in an array. `text` starts at line number `line`."""
    decode, end, counted_until = json.JSONDecoder().raw_decode, 0, 0
    while (separator := _JSON_SEPARATOR_PATTERN.match(text, end)) and (start := separator.end()) < len(text):
        line += text.count("\n", counted_until, start)
        counted_until = start
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            error_position = min(error.pos, len(text.rstrip()))
            yield _InvalidJsonRow(line + text.count("\n", start, error_position), f"invalid JSON ({error.msg})")
            return
        except RecursionError, ValueError:
            yield _InvalidJsonRow(line, "the JSON is nested too deeply or has a number with too many digits")
            return
        if record := _parse_json_record(value, line):
            yield record


def _parse_json_record(value: Any, line: int) -> TraceRecord | InvalidRow | None:
    """Return the record for a row object or query-completed event, or None for any other listener event."""
    if isinstance(value, dict):
        value = value.get("eventPayload", value)  # The Kafka listener's envelope.
    if not isinstance(value, dict):
        return InvalidRow(line, "the value is not a JSON object")
    names, cells = tuple(value), list(value.values())
    metadata, statistics = value.get("metadata"), value.get("statistics")
    if isinstance(metadata, dict) and isinstance(statistics, dict):
        times = [value.get(name) for name in ("createTime", "executionStartTime", "endTime")]
        names, cells = _EVENT_COLUMNS, [metadata.get("queryId"), *times, statistics.get("cpuTime", "missing")]
    elif "createTime" in value and value.keys() & {"metadata", "taskId"}:
        return None
    if not (columns := find_columns(names)):
        return InvalidRow(line, f"the object is not a query-completed event or a row: {_REQUIRED_COLUMNS_MESSAGE}")
    return TraceRecord(line, columns, ["" if cell is None else str(cell).strip() for cell in cells])
