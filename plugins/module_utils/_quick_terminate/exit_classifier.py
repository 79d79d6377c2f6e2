"""Distinguishes the exit of a drained worker, which needs no action, from an exit with unfinished tasks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from .._common.errors import EbbtideError
from .._drain.store import DrainRecord, DrainStore
from .._drain.verification import describe_hidden_queries
from .._engine.client import EngineClient
from .background_task import BackgroundTask
from .fencing.worker_stub import NODE_POLL_INTERVAL_SECONDS
from .monitored_worker import MonitoredWorker, WorkerFailure
from .topics import QuickTerminateTopic

_CLASSIFICATION_TIMEOUT_SECONDS = 15.0


class ExitClassifier:
    """An exit that cannot be classified counts as unplanned, because fencing a dead worker harms no query."""

    def __init__(self, engine: EngineClient, drain_store: DrainStore) -> None:
        self.background_task: BackgroundTask[WorkerFailure] = BackgroundTask(
            QuickTerminateTopic.EXIT_CLASSIFICATION, self.classify_exits
        )
        self._planned_by_failure: WeakKeyDictionary[WorkerFailure, bool] = WeakKeyDictionary()
        self._engine, self._drain_store = engine, drain_store

    def is_planned_exit(self, failure: WorkerFailure) -> bool | None:
        """Return whether the worker exited with no work left, or None until `background_task` has classified it."""
        if not failure.exit_expected:
            return False
        if self._engine.clock.monotonic() - failure.detected_at > _CLASSIFICATION_TIMEOUT_SECONDS:
            self._planned_by_failure.setdefault(failure, False)
        return self._planned_by_failure.get(failure)

    def apply_drain_records(self, workers: Iterable[MonitoredWorker]) -> None:
        """Set `draining_since` from this host's drain records, unless the worker has reported ACTIVE since.

        The records also cover workers whose state the agent cannot poll.
        """
        records = self._read_drain_records()
        for worker in workers:
            record = records.get(worker.url)
            if (
                record
                and record.state
                and record.created_at >= worker.started_at
                and record.verification_started_at > worker.reported_active_at
            ):
                worker.draining_since = worker.draining_since or record.verification_started_at

    def classify_exits(self, failures: Collection[WorkerFailure]) -> float:
        """Classify those of `failures` that can be decided now, and return the delay before the next attempt."""
        records, now = self._read_drain_records(), self._engine.clock.monotonic()
        unverified = set()
        for failure in failures:
            record = records.get(failure.worker.url)
            if record and record.verification and record.verified_at >= failure.worker.started_at:
                self._planned_by_failure.setdefault(failure, True)
            elif failure not in self._planned_by_failure:
                unverified.add(failure)
        try:
            idle_exits = self._select_idle_exits(unverified, now)
        except EbbtideError:
            idle_exits = set()
        for failure in unverified:
            # The scheduler can assign a new query to the worker until it has polled the worker's state.
            if failure not in idle_exits or _get_drain_duration(failure, now) > 2 * NODE_POLL_INTERVAL_SECONDS:
                self._planned_by_failure.setdefault(failure, failure in idle_exits)
        return 1.0

    def _select_idle_exits(self, failures: Collection[WorkerFailure], now: float) -> set[WorkerFailure]:
        idle_exits = set(failures)
        for query in sorted(
            self._engine.list_queries() if idle_exits else (), key=lambda query: -query.elapsed_seconds
        ):
            if idle_exits and query.is_started:
                placement = self._engine.get_task_placement(query.query_id)
                idle_exits -= {
                    failure
                    for failure in idle_exits
                    # A stage that has not started may use any node that was active when its query started.
                    if failure.affects_placement(placement)
                    or (not placement.is_complete and query.elapsed_seconds > _get_drain_duration(failure, now))
                }
        return set() if idle_exits and describe_hidden_queries(self._engine) else idle_exits

    def _read_drain_records(self) -> Mapping[str, DrainRecord]:
        with suppress(EbbtideError):  # The exit is then classified from the coordinator's query list.
            return self._drain_store.read_state().records
        return {}


def _get_drain_duration(failure: WorkerFailure, now: float) -> float:
    return now - (failure.worker.draining_since or -math.inf)
