"""Predicts whether the engine would retry a query after a task failure, and after what delay."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._common.errors import EbbtideError
from .._common.parsing import parse_duration
from .._engine.client import EngineClient
from .._engine.nodes import Node, ProcessIdentity
from .._engine.queries import Query
from .._host.local_node import read_settings
from .._host.processes import list_engine_processes

NO_RETRY = math.inf
_TRINO_DEFAULT_RETRY_DELAY = "10s"
_TRINO_POLICY_PATTERN = re.compile(rb'"retryPolicy"\s*:\s*"(\w+)"')
_PRESTO_MAX_EXECUTION_TIME = "5m"
# A parsed query description can take hundreds of megabytes. The query's statistics precede those of its stages.
_PRESTO_STATISTICS_PATTERN = re.compile(
    rb'"queryStats".*?"executionTime"\s*:\s*"(?P<time>[^"]+)".*?"outputPositions"\s*:\s*(?P<rows>\d+)', re.DOTALL
)
_PRESTO_ATTEMPT_PATTERN = re.compile(rb'"query"\s*:\s*"-- retry query \w+; attempt: (\d+)')
_MAX_STARTUP_SECONDS = 60
QUERY_STATES_WITH_TASKS = ("STARTING", "RUNNING", "FINISHING")


class RetryPredictor:
    def __init__(self, engine: EngineClient, config_path: str | None) -> None:
        self._engine, self._config_path = engine, config_path
        self._process: ProcessIdentity | None = None
        self._defaults: Mapping[str, str] | None = None
        self._query_list_lock = threading.Lock()
        self._queries: Mapping[str, Query] = {}
        self._listed_at = -math.inf

    @property
    def is_default_limit_unknown(self) -> bool:
        """True on Presto if config.properties could not be used. Its API does not expose the default retry limit."""
        return self._defaults is None and self._process is not None and self._engine.engine_version.engine == "presto"

    def read_defaults(self, coordinator: Node) -> None:
        """Read config.properties once per coordinator process, because later edits do not affect that process."""
        if self._process is None or not self._process.is_same_process(coordinator.process):
            self._defaults = coordinator.process and _read_effective_properties(coordinator.process, self._config_path)
            self._process = coordinator.process

    def get_retry_delay(self, query: Query) -> float:
        """Return the seconds from a task failure to the retry, or `NO_RETRY`. If unknown, 0, so the query is not
        killed.
        """
        with suppress(EbbtideError, ValueError):
            if self._engine.engine_version.engine == "presto":
                return NO_RETRY if self._get_presto_limit(query) == 0 else 0
            if self._get_trino_policy(query) == "NONE":
                return NO_RETRY
            delay = query.session.get("retry_initial_delay") or self._get_default(
                "retry-initial-delay", _TRINO_DEFAULT_RETRY_DELAY
            )
            return parse_duration(delay or _TRINO_DEFAULT_RETRY_DELAY)
        return 0

    def get_retry_delay_by_id(self, query_id: str) -> float:
        # A finished or hidden query can have any session properties, so assume that it is retryable.
        unknown_query = Query(query_id, "", retry_policy="QUERY", session={"query_retry_limit": "1"})
        return self.get_retry_delay(self._find_query(query_id) or unknown_query)

    def predict_retry(self, query_id: str, has_output: bool = False) -> bool | None:
        """Return whether the engine would retry the query if a task failed now, or None if that is unknown.

        `has_output` means that the coordinator has received pages, which the statistics of a lost task may not show.
        """
        if query := self._find_query(query_id):
            with suppress(EbbtideError, ValueError):
                if self._engine.engine_version.engine == "presto":
                    return not has_output and self._predict_presto_retry(query)
                return self._get_trino_policy(query) != "NONE"
        return None

    def _find_query(self, query_id: str) -> Query | None:
        """Return the running query `query_id`. Concurrent callers share one request for the query list."""
        requested_at = self._engine.clock.monotonic()
        with self._query_list_lock, suppress(EbbtideError):
            if query_id not in self._queries and self._listed_at < requested_at:
                self._listed_at = self._engine.clock.monotonic()
                self._queries = {query.query_id: query for query in self._engine.list_queries(QUERY_STATES_WITH_TASKS)}
        return self._queries.get(query_id)

    def _get_trino_policy(self, query: Query) -> str:
        return (
            query.retry_policy or self._get_default("retry-policy", "NONE") or self._fetch_retry_policy(query)
        ).upper()

    def _get_presto_limit(self, query: Query) -> int | None:
        limit = query.session.get("query_retry_limit") or self._get_default("per-query-retry-limit", "0")
        return None if limit is None else int(limit)

    def _predict_presto_retry(self, query: Query) -> bool | None:
        """Presto retries no query that has produced rows, has run for too long, or has used up its attempts."""
        limit = self._get_presto_limit(query)
        if not limit:
            return None if limit is None else False
        description = self._read_description(query)
        statistics, attempt = (
            _PRESTO_STATISTICS_PATTERN.search(description),
            _PRESTO_ATTEMPT_PATTERN.search(description),
        )
        if statistics is None:
            return None
        max_execution_time = (
            query.session.get("query_retry_max_execution_time")
            or self._get_default("per-query-retry-max-execution-time", _PRESTO_MAX_EXECUTION_TIME)
            or _PRESTO_MAX_EXECUTION_TIME
        )
        return (
            int(statistics["rows"]) == 0
            and parse_duration(statistics["time"].decode()) < parse_duration(max_execution_time)
            and (int(attempt[1]) if attempt else 0) < limit
        )

    def _read_description(self, query: Query) -> bytes:
        return self._engine.call_coordinator("GET", f"/v1/query/{query.query_id}").body

    def _get_default(self, key: str, built_in_default: str) -> str | None:
        return None if self._defaults is None else self._defaults.get(key, built_in_default)

    def _fetch_retry_policy(self, query: Query) -> str:
        match = _TRINO_POLICY_PATTERN.search(self._read_description(query))
        return match[1].decode() if match else "NONE"


def _read_effective_properties(coordinator: ProcessIdentity, config_path: str | None) -> Mapping[str, str] | None:
    """Return the coordinator's properties, or None unless the file belongs to it and is unchanged since its start."""
    node_id, start_time, tolerance = coordinator
    # The engine's uptime starts some seconds after its process does.
    matching_processes = [
        process
        for process in list_engine_processes()
        if process.system_properties.get("node.id") == node_id
        and -tolerance < start_time - process.started_at < tolerance + _MAX_STARTUP_SECONDS
    ]
    process = matching_processes[0] if len(matching_processes) == 1 else None
    path = config_path or (process and process.config_path)
    with suppress(OSError, EbbtideError):
        if path and Path(path).stat().st_mtime < start_time + tolerance:
            return {**read_settings(Path(path)), **(process.system_properties if process else {})}
    return None
