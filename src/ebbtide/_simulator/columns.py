"""Maps a trace's column names to the fields that the simulator reads."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError

_SECONDS_BY_UNIT = {
    "s": 1.0,
    "sec": 1.0,
    "secs": 1.0,
    "seconds": 1.0,
    "ms": 0.001,
    "millis": 0.001,
    "milliseconds": 0.001,
}
_UNIT_PATTERN = f"(?:_(?P<unit>{'|'.join(_SECONDS_BY_UNIT)}))?"
_COLUMN_PATTERNS = {
    "arrival": re.compile(f"arrival(?:_time)?{_UNIT_PATTERN}"),
    "created": re.compile("created(?:_at)?|create_time"),
    "cpu": re.compile(f"(?:(?:total|sum|task|query|split)_)*cpu(?:_time)?{_UNIT_PATTERN}"),
    "duration": re.compile(f"duration{_UNIT_PATTERN}"),
    "started": re.compile("started|execution_start_time"),
    "ended": re.compile("end|ended|end_time"),
    "query_id": re.compile("query_id"),
    "task_id": re.compile("task_id"),
}
PER_TASK_CPU_COLUMN = "split_cpu_time_ms"


class Column(NamedTuple):
    column_index: int
    name: str
    unit_seconds: float | None


Columns = dict[str, Column]
"""Keyed by field name, as in `_COLUMN_PATTERNS`."""


def normalize_column_name(name: str) -> str:
    """Return `name` in snake case: `CPU (ms)` and `cpuMs` both become `cpu_ms`."""
    return "_".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


@lru_cache(maxsize=64)
def find_columns(names: Sequence[str]) -> Columns | None:
    """Return the recognized columns of `names`, or None if the arrival time or the CPU time is missing."""
    columns: Columns = {}
    conflicts = []
    for index, name in enumerate(map(normalize_column_name, names)):
        for field_name, pattern in _COLUMN_PATTERNS.items():
            if match := pattern.fullmatch(name):
                column = Column(index, name, _SECONDS_BY_UNIT.get(match.groupdict().get("unit") or ""))
                # A join of queries and tasks has two `created` and `end` columns; the first is the query's.
                if columns.setdefault(field_name, column) != column and field_name in ("arrival", "cpu"):
                    conflicts.append(f"{columns[field_name].name} and {name}")
    if "cpu" not in columns or not columns.keys() & {"arrival", "created"}:
        return None
    if conflicts:
        raise EbbtideError(f"the columns {conflicts[0]} specify the same field; remove or rename one of them")
    return columns
