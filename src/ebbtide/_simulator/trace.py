"""Reads a query history. docs/simulate.md describes the formats."""

import gzip
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ebbtide._simulator import field_parsing
from ebbtide._simulator.columns import PER_TASK_CPU_COLUMN
from ebbtide._simulator.records import InvalidRow, TraceRecord, read_records
from ebbtide._simulator.workload import SimulatedQuery, Workload, estimate_duration

MAX_ROWS = 10_000_000
MAX_DAYS = 400
MAX_CPU_SECONDS = 1e10
_SECONDS_PER_DAY = 86400
_MAX_REPORTED_INVALID_ROWS = 10
_NULL_VALUES = ("", "null", "\\n")
_MIN_QUERY_SECONDS = 0.001
_MIN_CPU_SECONDS = 1e-6
_MIN_EPOCH_TIMESTAMP = 1e9


@dataclass(frozen=True)
class Trace:
    workload: Workload
    warnings: list[str]
    """Messages about skipped rows."""


def read_trace(
    path: Path,
    zone: tzinfo = UTC,
    skip_bad_rows: bool = False,
    report_progress: Callable[[], object] = lambda: None,
) -> Trace:
    """Read the trace at `path`, calling `report_progress` per row. `zone` applies to timestamps without a zone."""
    builder = _TraceBuilder(zone)
    try:
        # A replaced byte is either in an unused column or makes its row invalid, so it cannot alter a value.
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            builder.add_records(read_records(file), report_progress)
        return builder.build_trace(skip_bad_rows)
    except (OSError, EOFError, zlib.error) as error:
        raise EbbtideError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except EbbtideError as error:
        raise EbbtideError(f"{path}: {error}") from None


@dataclass(slots=True)
class _QueryEntry:
    line_number: int
    arrival_time: float
    duration: float | None
    cpu_by_task: dict[str, float]


@dataclass
class _TraceBuilder:
    time_zone: tzinfo
    entries: dict[object, _QueryEntry] = field(default_factory=dict)
    invalid_rows: list[InvalidRow] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def add_records(self, rows: Iterable[TraceRecord | InvalidRow], report_progress: Callable[[], object]) -> None:
        for row_number, row in enumerate(rows, 1):
            if row_number > MAX_ROWS:
                raise EbbtideError(f"the trace exceeds {MAX_ROWS:,} rows; simulate a shorter period")
            report_progress()
            try:
                if isinstance(row, InvalidRow):
                    raise field_parsing.InvalidFieldError(row.reason)
                self._add_record(row, row_number)
            except field_parsing.InvalidFieldError as error:
                self.counts["bad"] += 1
                if len(self.invalid_rows) < _MAX_REPORTED_INVALID_ROWS:
                    self.invalid_rows.append(InvalidRow(row.line_number, str(error)))

    def _add_record(self, record: TraceRecord, row_number: int) -> None:
        columns = record.columns
        if "arrival" in columns:
            arrival, cpu = _get_field_seconds(record, "arrival"), _get_field_seconds(record, "cpu")
        else:
            # A query that never reached a worker has no tasks to join with.
            arrival, cpu = (
                self._parse_timestamp(record, "created"),
                _get_field_seconds(record, "cpu") if _get_field_text(record, "cpu") else 0.0,
            )
        if cpu > MAX_CPU_SECONDS:
            raise field_parsing.InvalidFieldError(
                f"{cpu:.3g} CPU-seconds are above the limit of {MAX_CPU_SECONDS:.0e}; check the unit"
            )
        duration = self._parse_query_duration(record)
        query_id, task_id = (
            "" if "arrival" in columns else _get_field_text(record, "query_id"),
            _get_field_text(record, "task_id"),
        )
        entry = self.entries.setdefault(
            (query_id, arrival) if query_id else row_number, _QueryEntry(record.line_number, arrival, None, {})
        )
        if task_id in entry.cpu_by_task:
            if not task_id and columns["cpu"].name == PER_TASK_CPU_COLUMN:
                raise EbbtideError(
                    f"lines {entry.line_number} and {record.line_number} have the same query_id. If they are "
                    f"tasks, add the column task_id; if they are duplicates, rename {PER_TASK_CPU_COLUMN} to cpu_ms"
                )
            self.counts["repeated"] += 1
        # Overlapping exports list a query while it runs and again after it ends, so keep the larger CPU time.
        entry.cpu_by_task[task_id] = max(cpu, entry.cpu_by_task.get(task_id, 0.0))
        entry.duration = duration or entry.duration

    def _parse_query_duration(self, record: TraceRecord) -> float | None:
        if _get_field_text(record, "duration"):
            duration = _get_field_seconds(record, "duration")
        elif _get_field_text(record, "started") and _get_field_text(record, "ended"):
            duration = self._parse_timestamp(record, "ended") - self._parse_timestamp(record, "started")
        else:
            return None
        if not -1 < duration < MAX_DAYS * _SECONDS_PER_DAY:
            raise field_parsing.InvalidFieldError(f"the query duration of {duration:.0f}s is out of range")
        return max(duration, _MIN_QUERY_SECONDS)

    def _parse_timestamp(self, record: TraceRecord, field_name: str) -> float:
        return _parse_field(record, field_name, partial(field_parsing.parse_timestamp, zone=self.time_zone))

    def build_trace(self, skip_bad_rows: bool) -> Trace:
        warnings = []
        if invalid_count := self.counts["bad"]:
            listing = "".join(f"\n  line {row.line_number}: {row.reason}" for row in self.invalid_rows)
            listing += f"\n  and {invalid_count - _MAX_REPORTED_INVALID_ROWS:,} more" * (
                invalid_count > _MAX_REPORTED_INVALID_ROWS
            )
            if not self.entries:
                raise EbbtideError(f"all rows are invalid:{listing}")
            if not skip_bad_rows:
                raise EbbtideError(
                    f"{_format_count(invalid_count, 'invalid row')}; correct them, or pass --skip-bad-rows:{listing}"
                )
            warnings.append(f"Skipped {_format_count(invalid_count, 'invalid row')}:{listing}")
        entries_with_cpu = [
            entry for entry in self.entries.values() if sum(entry.cpu_by_task.values()) >= _MIN_CPU_SECONDS
        ]
        if not entries_with_cpu:
            raise EbbtideError("the trace contains no query that used CPU")
        if no_cpu_count := len(self.entries) - len(entries_with_cpu):
            warnings.append(f"Skipped {_format_count(no_cpu_count, 'row')} with no CPU time.")
        if duplicate_count := self.counts["repeated"]:
            warnings.append(f"Skipped {_format_count(duplicate_count, 'duplicate row')}.")
        return Trace(self._build_workload(entries_with_cpu), warnings)

    def _build_workload(self, entries: list[_QueryEntry]) -> Workload:
        first, last = (
            min(entries, key=lambda entry: entry.arrival_time),
            max(entries, key=lambda entry: entry.arrival_time),
        )
        if (days := (last.arrival_time - first.arrival_time) / _SECONDS_PER_DAY) > MAX_DAYS:
            raise EbbtideError(
                f"lines {first.line_number} and {last.line_number} are {days:,.0f} days apart, "
                f"and the limit is {MAX_DAYS}; check their times and the unit"
            )
        # Relative arrival times start at midnight on a Monday, so that schedules can be evaluated.
        origin = (
            datetime(2024, 1, 1, tzinfo=self.time_zone).timestamp()
            if first.arrival_time < _MIN_EPOCH_TIMESTAMP
            else 0.0
        )
        totals = ((entry, sum(entry.cpu_by_task.values())) for entry in entries)
        return Workload.from_queries(
            SimulatedQuery(origin + entry.arrival_time, cpu, entry.duration or estimate_duration(cpu))
            for entry, cpu in totals
        )


def _get_field_text(record: TraceRecord, field_name: str) -> str:
    column = record.columns.get(field_name)
    text = record.cells[column.column_index] if column else ""
    return "" if text.lower() in _NULL_VALUES else text


def _get_field_seconds(record: TraceRecord, field_name: str) -> float:
    return _parse_field(
        record, field_name, partial(field_parsing.parse_seconds_field, unit=record.columns[field_name].unit_seconds)
    )


def _parse_field(record: TraceRecord, field_name: str, parse: Callable[[str], float]) -> float:
    column = record.columns[field_name]
    text = record.cells[column.column_index]
    try:
        return parse(text)
    except field_parsing.InvalidFieldError as error:
        raise field_parsing.InvalidFieldError(
            f"{column.name} {text[:40]!r} {error}" if text else f"{column.name} is empty"
        ) from None


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
