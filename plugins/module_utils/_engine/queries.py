"""Queries and task placements, parsed from the coordinator's responses in bounded memory."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable, NamedTuple

from .._common.http import MAX_RESPONSE_BYTES, InvalidResponseError, parse_host_and_port
from .._common.parsing import parse_data_size, parse_duration
from .connection import normalize_base_url

_FIRST_ITEM_PATTERN = re.compile(r"\s*\[\s*(?=\{)")
_NEXT_ITEM_PATTERN = re.compile(r"\s*,\s*(?=\{)")
_EMPTY_ARRAY_PATTERN = re.compile(r"\s*\[\s*\]\s*")
_ARRAY_END_PATTERN = re.compile(r"\s*\]\s*")
_MAX_ITEM_COUNT = 1_000_000

WAITING_STATES = ("WAITING_FOR_PREREQUISITES", "QUEUED", "WAITING_FOR_RESOURCES")
"""A query in one of these states has not been planned, so it has no cached node list."""
STARTED_STATES = ("DISPATCHING", "PLANNING", "STARTING", "RUNNING", "FINISHING")
_QUERY_ID_PATTERN = re.compile(r"[\w.-]{1,200}", re.ASCII)
_COMPLETED_TASK_STATES = ("FINISHED", "CANCELED")
_FAILED_TASK_STATES = ("FAILED", "ABORTED")
# A task stays in these until its drivers have stopped, or for minutes if its node is lost.
_FAILING_TASK_STATES = ("FAILING", "ABORTING")
# Each split of these connectors can run on one node only, which is chosen when the query starts.
_PINNED_SPLIT_CONNECTORS = ("atop", "jmx", "localfile", "local_file", "memory", "system", "$system", "tpcds", "tpch")
_PINNED_MARKER = object()


class Query(NamedTuple):
    """A query's summary. Its SQL is omitted, because it can contain secrets."""

    query_id: str
    state: str
    user: str = ""
    source: str = ""
    resource_group: str = ""
    retry_policy: str | None = None
    """NONE, QUERY or TASK; None if the engine does not report it, as on Presto."""
    session: Mapping[str, str] = {}
    """The system properties that the session sets."""
    elapsed_seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_bytes: int = 0
    running_drivers: int = 0
    queued_drivers: int = 0
    fully_blocked: bool = False
    scheduled: bool = False
    """Whether every stage has started."""
    transaction_id: str = ""
    query_type: str = ""
    """Such as SELECT, or INSERT, which includes CREATE TABLE AS."""

    @property
    def is_started(self) -> bool:
        return self.state not in WAITING_STATES

    def __str__(self) -> str:
        return f"{self.query_id} ({self.user}, {self.elapsed_seconds:.0f} s)"


class Task(NamedTuple):
    url: str
    """The normalized URL of the node that runs the task."""
    node_id: str
    state: str

    @property
    def is_done(self) -> bool:
        """A task is not done until its output has been read completely."""
        return self.state in _COMPLETED_TASK_STATES + _FAILED_TASK_STATES


@dataclass(frozen=True)
class TaskPlacement:
    """The locations of a query's tasks. The coordinator reports them, even for a worker that has failed."""

    tasks: tuple[Task, ...] = ()
    is_complete: bool = False
    """Every stage has been assigned its nodes, and no task has failed and may be retried."""
    has_pinned_splits: bool = False
    """A stage without tasks reads splits that are pinned to nodes. Only Trino enumerates splits that early."""
    assigning_pinned_splits: bool = False
    """A stage has tasks and is still assigning pinned splits, as when the nodes' split queues are full."""
    output_catalog: str = ""
    """The catalog that the query writes to, if any."""

    def uses_node(self, url: str, node_id: str = "") -> bool:
        """Return whether the node with `url` or `node_id` has a task that is not done."""
        host, port = parse_host_and_port(url)
        return not self._active_node_keys.isdisjoint((node_id, (host, port), (host, None)))

    @cached_property
    def _active_node_keys(self) -> set[object]:
        node_keys: set[object] = set()
        for url, node_id in {(task.url, task.node_id) for task in self.tasks if not task.is_done}:
            host, port = parse_host_and_port(url)
            # Without a node id, match any port: Presto may identify a task by its Thrift port.
            node_keys.update((node_id, (host, port)) if node_id else [(host, None)])
        return node_keys


class _TableReference(NamedTuple):
    catalog: str


def parse_query(entry: Any) -> Query:
    session, stats = entry["session"], entry["queryStats"]
    properties = {name: str(value) for name, value in (session.get("systemProperties") or {}).items()}
    # The id is interpolated into URLs and messages.
    if not _QUERY_ID_PATTERN.fullmatch(entry["queryId"]):
        raise ValueError(f"{entry['queryId']!r} is not a valid query id")
    return Query(
        entry["queryId"],
        str(entry["state"]),
        user=str(session.get("user", "")),
        source=str(session.get("source") or ""),
        resource_group=".".join(entry.get("resourceGroupId") or ()),
        retry_policy=entry.get("retryPolicy") or properties.get("retry_policy", "").upper() or None,
        session=properties,
        elapsed_seconds=parse_duration(stats["elapsedTime"]),
        cpu_seconds=parse_duration(stats.get("totalCpuTime", "0s")),
        memory_bytes=parse_data_size(stats.get("totalMemoryReservation", "0B")),
        running_drivers=int(stats.get("runningDrivers", 0)),
        queued_drivers=int(stats.get("queuedDrivers", 0)),
        fully_blocked=bool(stats.get("fullyBlocked")),
        scheduled=bool(entry.get("scheduled")),
        transaction_id=str(session.get("transactionId") or ""),
        query_type=str(entry.get("queryType") or ""),
    )


class JsonArrayParser:
    """Parses a JSON array of objects incrementally, in memory that depends only on the largest object.

    Each object is passed to `handle_item`. The array is known to be complete only once `close` has returned.
    """

    def __init__(
        self,
        description: str,
        handle_item: Callable[[Any], None],
        batch_size: int = 2**22,
        max_item_size: int = MAX_RESPONSE_BYTES,
    ) -> None:
        """`description` names the array in errors. The sizes are in characters."""
        self._description, self._handle_item = description, handle_item
        self._batch_size, self._max_item_size = batch_size, max_item_size
        self._text_decoder, self._json_decoder = codecs.getincrementaldecoder("utf-8")("replace"), json.JSONDecoder()
        self._chunks: list[str] = []
        self._item_count = 0
        self._characters_until_parse = batch_size

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(self._text_decoder.decode(chunk))
        self._characters_until_parse -= len(self._chunks[-1])
        if self._characters_until_parse > 0:
            return
        remainder = self._parse_complete_items()
        if len(remainder) > self._max_item_size:
            raise InvalidResponseError(
                f"an entry of {self._description} is larger than the limit of {self._max_item_size} bytes"
            )
        # An incomplete item is parsed again only after its size has doubled, which keeps the total time linear.
        self._characters_until_parse = max(self._batch_size, min(len(remainder), self._max_item_size - len(remainder)))

    def close(self) -> None:
        remainder = self._parse_complete_items()
        if not (_ARRAY_END_PATTERN if self._item_count else _EMPTY_ARRAY_PATTERN).fullmatch(remainder):
            raise InvalidResponseError(f"{self._description} is not a complete JSON array of objects")

    def _parse_complete_items(self) -> str:
        """Handle the complete items in the buffer, and return the text that remains in it."""
        text, index = "".join(self._chunks), 0
        self._chunks.clear()
        while separator := (_NEXT_ITEM_PATTERN if self._item_count else _FIRST_ITEM_PATTERN).match(text, index):
            try:
                item, index = self._json_decoder.raw_decode(text, separator.end())
            except (ValueError, RecursionError):
                break  # Incomplete, or malformed, which `close` reports.
            self._item_count += 1
            if self._item_count > _MAX_ITEM_COUNT:
                raise InvalidResponseError(f"{self._description} has more than {_MAX_ITEM_COUNT} entries")
            self._handle_item(item)
        self._chunks.append(text[index:])
        return self._chunks[0]


class _PinnedScans(NamedTuple):
    plan_node_ids: list[str]


class _PlacementParser:
    """A JSON `object_hook`. It sees each object after its children, and replaces it by a small marker or None."""

    def __init__(self) -> None:
        self._tasks: list[Task] = []
        self._stages_placed: list[bool] = []
        self._has_pinned_splits = self._has_open_table = False
        self._output_catalog = ""
        # Plan node ids of table scans with pinned splits. Presto's plan precedes the tasks of its stage.
        self._next_stage_scan_ids: list[str] = []
        self._running_scan_ids: set[str] = set()
        self._assigned_scan_ids: set[str] = set()

    def reduce_object(self, item: dict[str, Any]) -> object:
        if isinstance(item.get("output"), _TableReference):
            self._output_catalog = item["output"].catalog
        if "taskStatus" in item:
            self._add_task(item)
        elif "tasks" in item and "state" in item:
            self._add_stage(item)
        elif (marker := self._reduce_table(item)) is not None:
            return marker
        return item if "self" in item and "state" in item else None

    def _reduce_table(self, item: dict[str, Any]) -> object:
        # Trino describes a stage's tables in a map by plan node id.
        if self._has_open_table and _PINNED_MARKER in item.values():
            self._has_open_table = False
            return _PinnedScans([node_id for node_id, table in item.items() if table is _PINNED_MARKER])
        if "tableName" in item and "predicate" in item and _get_connector_name(item) in _PINNED_SPLIT_CONNECTORS:
            self._has_open_table = True
            return _PINNED_MARKER
        # Presto names the connector only in the plan, as `table.connectorHandle.@type` of a scan node.
        if item.get("@type") in _PINNED_SPLIT_CONNECTORS or item.get("connectorHandle") is _PINNED_MARKER:
            return _PINNED_MARKER
        if item.get("table") is _PINNED_MARKER and "id" in item:
            self._next_stage_scan_ids.append(str(item["id"]))
        elif "schema" in item and "table" in item:
            return _TableReference(str(item.get("catalogName") or item.get("connectorId") or ""))
        return None

    def _add_task(self, item: dict[str, Any]) -> None:
        status = item["taskStatus"]
        url = normalize_base_url(status["self"].partition("/v1/")[0].replace("thrift://", "http://"))
        self._tasks.append(Task(url, str(status.get("nodeId") or item.get("nodeId") or ""), str(status["state"])))
        self._assigned_scan_ids.update(item.get("noMoreSplits") or ())

    def _add_stage(self, item: dict[str, Any]) -> None:
        table_scan_ids = item["tables"].plan_node_ids if isinstance(item.get("tables"), _PinnedScans) else []
        is_placed = bool(item["tasks"]) or item["state"] in _COMPLETED_TASK_STATES
        self._stages_placed.append(is_placed)
        self._has_pinned_splits = self._has_pinned_splits or (not is_placed and bool(table_scan_ids))
        if item["tasks"] and item["state"] not in _COMPLETED_TASK_STATES + _FAILED_TASK_STATES:
            self._running_scan_ids.update(table_scan_ids, self._next_stage_scan_ids)
        self._next_stage_scan_ids = []

    def get_placement(self) -> TaskPlacement:
        has_failed_task = any(task.state in _FAILED_TASK_STATES + _FAILING_TASK_STATES for task in self._tasks)
        return TaskPlacement(
            tuple(self._tasks),
            is_complete=bool(self._stages_placed) and all(self._stages_placed) and not has_failed_task,
            has_pinned_splits=self._has_pinned_splits,
            assigning_pinned_splits=bool(self._running_scan_ids - self._assigned_scan_ids),
            output_catalog=self._output_catalog,
        )


def parse_placement(body: bytes) -> TaskPlacement:
    """Collect stages and tasks at any depth of `body`, which covers all three layouts of the response.

    Everything else is discarded while parsing: a large query's statistics would take hundreds of megabytes.
    """
    parser = _PlacementParser()
    try:
        json.loads(body, object_hook=parser.reduce_object)
    except RecursionError:
        raise InvalidResponseError("the query info is nested too deeply to parse") from None
    return parser.get_placement()


def _get_connector_name(table: Mapping[str, Any]) -> object:
    """Older versions report only the catalog, which is usually named after its connector."""
    return table.get("connectorName") or str(table["tableName"]).partition(".")[0]
