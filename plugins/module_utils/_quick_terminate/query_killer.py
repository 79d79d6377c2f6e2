"""The fallback without a fence: kills the non-retryable queries that have tasks on a failed worker."""

from __future__ import annotations

from collections.abc import Collection

from .._agent.daemon import AgentRuntime
from .._engine.api import AccessDeniedError
from .._engine.client import EngineClient
from .._engine.queries import Query
from .background_task import BackgroundTask
from .monitored_worker import WorkerFailure
from .retry_predictor import NO_RETRY, QUERY_STATES_WITH_TASKS, RetryPredictor
from .topics import QuickTerminateTopic

_FAST_POLL_DURATION_SECONDS = 45.0
"""The coordinator assigns new tasks to a failed worker until its heartbeats or announcements time out."""
_FAST_POLL_INTERVAL_SECONDS, _SLOW_POLL_INTERVAL_SECONDS = 1.0, 30.0


class QueryKiller:
    def __init__(self, engine: EngineClient, retry_predictor: RetryPredictor, runtime: AgentRuntime) -> None:
        self.background_task: BackgroundTask[WorkerFailure] = BackgroundTask(
            QuickTerminateTopic.QUERY_KILL, self.kill_affected_queries
        )
        self._engine, self._retry_predictor, self._runtime = engine, retry_predictor, runtime
        self._killed_counter = runtime.metrics.register_counter(
            "queries_killed_total", "Queries killed because fencing is unavailable."
        )
        self._failures: Collection[WorkerFailure] = ()
        self._skipped_query_ids: set[str] = set()

    def kill_affected_queries(self, failures: Collection[WorkerFailure]) -> float:
        """Check each running query once, and return the delay before the next check."""
        if failures != self._failures:
            self._failures, self._skipped_query_ids = failures, set()
        access_errors = []
        for query in self._engine.list_queries(QUERY_STATES_WITH_TASKS):
            try:
                if query.query_id not in self._skipped_query_ids:
                    self._kill_query_if_affected(query)
            except AccessDeniedError as error:  # Permissions can differ between queries.
                access_errors.append(error)
        if access_errors:
            raise access_errors[0]
        seconds_since_failure = self._runtime.clock.monotonic() - max(failure.detected_at for failure in failures)
        return (
            _FAST_POLL_INTERVAL_SECONDS
            if seconds_since_failure < _FAST_POLL_DURATION_SECONDS
            else _SLOW_POLL_INTERVAL_SECONDS
        )

    def _kill_query_if_affected(self, query: Query) -> None:
        placement = self._engine.get_task_placement(query.query_id)
        failure = next((failure for failure in self._failures if failure.affects_placement(placement)), None)
        if failure is None:
            if placement.is_complete:
                self._skipped_query_ids.add(query.query_id)
        elif self._retry_predictor.get_retry_delay(query) != NO_RETRY:
            self._skipped_query_ids.add(query.query_id)
            self._runtime.log.record_decision(
                f"Query {query} has tasks on lost worker {failure.worker}. Not killed: the engine may retry it."
            )
        # The worker may have recovered or been replaced while the queries were being read.
        elif failure in self.background_task.items and self._engine.kill_query(query.query_id, failure.message):
            self._killed_counter.inc()
            self._runtime.log.record_decision(
                f"Killed query {query}: it has tasks on lost worker {failure.worker} and is not retryable."
            )
