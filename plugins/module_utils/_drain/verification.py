"""Verify that stopping a worker cannot fail a query. docs/drain.md explains why the steps are sufficient.

`verify_drain` decides from a `CoordinatorSnapshot`, and changes neither the cluster nor the store.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Callable, NamedTuple, TypeVar

from .._common.http import HttpError, InvalidResponseError
from .._common.name_lists import format_name_list
from .._engine.api import AccessDeniedError, HttpStatusError, QueryFailedError
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, DOWN, DRAIN_STATES, DRAINED, SHUTTING_DOWN, UNRESPONSIVE, Node
from .._engine.queries import STARTED_STATES, WAITING_STATES, Query, TaskPlacement
from .._engine.versions import EngineVersion
from .store import DrainRecord

_Result = TypeVar("_Result")

SCHEDULER_VIEW_LAG_SECONDS = 10.0
"""The maximum age of the scheduler's view: the coordinator polls every 5 s and applies each result a round later."""
NODE_LIST_CACHE_SECONDS = 5.0
"""How long a query's scheduler caches its node list."""
PLACEMENT_STABILIZATION_SECONDS = 5.0
"""How long a query must have no task on the worker, because a stage's tasks are created one at a time."""
_COUNT_COMPARISON_ATTEMPTS = 3
_MIN_ASSIGNING_AGE = 2.0
_SQL_RETRY_DELAY = 30.0
_TRANSACTION_CHECK_INTERVAL = 5.0


class SchedulerView:
    """Reads which nodes the coordinator schedules on: by SQL if a query can run, else from its node counts."""

    def __init__(self, engine: EngineClient) -> None:
        self._engine = engine
        self._sql_backoff_until = self._next_states_query_time = self._next_transaction_check_time = float("-inf")
        self._sql_error = ""

    def run_sql(self, sql: str) -> list[Any]:
        """Like `EngineClient.run_sql`, but fail immediately for 30 s after a statement timed out or was denied."""
        return self._call_with_backoff(lambda: self._engine.run_sql(sql))

    def _call_with_backoff(self, run_statement: Callable[[], _Result]) -> _Result:
        if self._engine.clock.monotonic() < self._sql_backoff_until:
            raise HttpError(self._sql_error)
        try:
            return run_statement()
        except (QueryFailedError, InvalidResponseError):
            raise  # Specific to this statement.
        except (HttpError, AccessDeniedError) as error:
            self._sql_backoff_until, self._sql_error = self._engine.clock.monotonic() + _SQL_RETRY_DELAY, str(error)
            raise

    def get_node_states(self) -> dict[str, str] | None:
        """Return the scheduler's state of each node by URL, or None if it cannot be determined now."""
        if self._engine.clock.monotonic() >= max(self._sql_backoff_until, self._next_states_query_time):
            try:
                states = self._call_with_backoff(self._engine.get_node_states)
                return {member.url: state for member, state in states.items()}
            except (HttpError, AccessDeniedError):
                self._next_states_query_time = self._engine.clock.monotonic() + _SQL_RETRY_DELAY
        try:
            return self._infer_states_from_counts()
        except AccessDeniedError:
            return None

    def _infer_states_from_counts(self) -> dict[str, str] | None:
        """Return the workers' own states if the coordinator's counts match them, which shows that it is up to date."""
        counts = self._engine.get_node_counts()
        if counts is None:
            return None
        coordinator = self._engine.get_coordinator()
        states = {
            worker.url: worker.state
            for worker in self._engine.list_workers()
            if not coordinator.is_incompatible_with(worker)
        }
        active_count = sum(state == ACTIVE for state in states.values())
        draining_count = sum(state in DRAIN_STATES for state in states.values())
        return states if counts.active_count == active_count + 1 and counts.draining_count >= draining_count else None

    def verify_transactions_visible(self) -> bool:
        """Return True if each transaction that is open now either ends during this call or has a visible query.

        Every query runs in a transaction from its creation until its workers are done, and the list of transactions
        is not filtered by user. Ids are compared, not counts, so the result is independent of the query rate. False
        is inconclusive: SQL may be unavailable, or a client may hold a transaction open with no query in it.
        """
        clock = self._engine.clock
        if clock.monotonic() < max(self._sql_backoff_until, self._next_transaction_check_time):
            return False
        try:
            unmatched_ids = self._call_with_backoff(self._engine.list_transaction_ids)
            unmatched_ids -= {query.transaction_id for query in self._engine.list_queries()}
            unmatched_ids &= self._call_with_backoff(self._engine.list_transaction_ids)
        except (HttpError, AccessDeniedError):
            self._next_transaction_check_time = clock.monotonic() + _SQL_RETRY_DELAY
            return False
        if unmatched_ids:
            self._next_transaction_check_time = clock.monotonic() + _TRANSACTION_CHECK_INTERVAL
        return not unmatched_ids


class CoordinatorSnapshot:
    """The coordinator's state for one poll, shared by all drains. Each value is fetched on first use."""

    def __init__(self, engine: EngineClient, view: SchedulerView) -> None:
        self._engine, self._view = engine, view
        self._placements: dict[str, TaskPlacement] = {}
        self.coordinator = engine.get_coordinator()
        # Read before any lazy value is fetched, so this is a lower bound on their fetch times.
        self.monotonic_time, self.wall_time = engine.clock.monotonic(), engine.clock.time()

    def read_monotonic_clock(self) -> float:
        """Return an upper bound on the fetch time of every value read so far."""
        return self._engine.clock.monotonic()

    @cached_property
    def member_urls(self) -> set[str]:
        return {member.url for member in self._engine.list_members()}

    @cached_property
    def _node_states(self) -> dict[str, str] | None:
        return self._view.get_node_states()

    def is_unschedulable(self, worker: Node) -> bool | None:
        """Return whether the scheduler assigns no new work to `worker`, or None if that cannot be determined now.

        A running worker that the coordinator cannot reach does not count: on reconnection it is initially assumed
        active.
        """
        if self.coordinator.is_incompatible_with(worker):
            return True
        if self._node_states is None:
            return None
        state = self._node_states.get(worker.url)
        return state != ACTIVE if worker.state == DOWN else state in DRAIN_STATES

    @cached_property
    def queries(self) -> dict[str, Query]:
        """The visible queries that have left the queue, by id."""
        return {query.query_id: query for query in self._engine.list_queries(STARTED_STATES)}

    def list_pinned_queries(self) -> list[Query]:
        """Return the queries with unassigned pinned splits, which would fail if the scheduler dropped a worker now."""
        is_trino = self.coordinator.engine_version.engine == "trino"
        # Every query assigns splits briefly, so counting the youngest would block drains forever on a busy cluster.
        old_ids = {query.query_id for query in self.queries.values() if query.elapsed_seconds >= _MIN_ASSIGNING_AGE}
        candidates = [
            query for query in self.queries.values() if query.query_id in old_ids or (is_trino and not query.scheduled)
        ]
        return [
            self.queries[query_id]
            for query_id, placement in self.get_task_placements(candidates).items()
            if placement.has_pinned_splits or (placement.assigning_pinned_splits and query_id in old_ids)
        ]

    def get_task_placements(self, queries: Iterable[Query]) -> dict[str, TaskPlacement]:
        query_ids = [query.query_id for query in queries]
        missing_ids = [query_id for query_id in query_ids if query_id not in self._placements]
        self._placements.update(
            zip(missing_ids, self._engine.map_in_parallel(self._fetch_task_placement, missing_ids, limit=4))
        )
        return {query_id: self._placements[query_id] for query_id in query_ids}

    def _fetch_task_placement(self, query_id: str) -> TaskPlacement:
        try:
            return self._engine.get_task_placement(query_id)
        except (InvalidResponseError, HttpStatusError, AccessDeniedError):
            # An incomplete placement blocks the drain until the query ends.
            return TaskPlacement()

    @cached_property
    def visibility_error(self) -> str:
        """Empty if every unfinished query is verified to be visible, else the reason."""
        return describe_hidden_queries(self._engine, self._view)


def describe_hidden_queries(engine: EngineClient, view: SchedulerView | None = None) -> str:
    """Return "" if every query that is unfinished now is visible to our user or ends during this call, else why not.

    Comparing counts needs no SQL, but fails when queries start or end meanwhile. So transactions are compared first
    if the counters changed during the listing. Pass the same `view` to repeated calls, to rate-limit that SQL.
    """
    try:
        initial_counters = _read_query_counters(engine)
        before = {query.query_id for query in engine.list_queries()}
        is_busy = _read_query_counters(engine) != initial_counters
    except (AccessDeniedError, HttpError) as error:
        return f"the coordinator's count or list of queries cannot be read: {error}"
    if is_busy and (view or SchedulerView(engine)).verify_transactions_visible():
        return ""
    return _compare_query_counts(engine, before)


def _read_query_counters(engine: EngineClient) -> tuple[int, int]:
    return engine.get_query_counter("Submitted"), engine.get_query_counter("Completed")


def _compare_query_counts(engine: EngineClient, before: set[str]) -> str:
    """Compare the coordinator's count of unfinished queries with the list. `before` has an earlier listing's ids.

    A query that is listed both before and after the count is included in it. If their number equals the count, no query
    is hidden. Queries that start or end meanwhile can only make the comparison fail.
    """
    for _ in range(_COUNT_COMPARISON_ATTEMPTS):
        try:
            count = engine.count_unfinished_queries()
        except (AccessDeniedError, HttpError) as error:
            return f"the coordinator's count of queries cannot be read: {error}"
        # Running queries are the likeliest to end, so they are listed first.
        after = {query.query_id for query in engine.list_queries(("RUNNING", *WAITING_STATES, *STARTED_STATES))}
        if len(before & after) == count:
            return ""
        before = after
    return f"the coordinator counts {count} unfinished queries, and {engine.api.connection.user} sees {len(before)}"


class VerificationResult(NamedTuple):
    record: DrainRecord
    phase: str
    """One of requesting, noticing, settling, queries, hidden, silent, replaced or drained, as `trino_worker` reports.
    """
    reason: str
    blocking_queries: tuple[Query, ...] = ()


def verify_drain(
    record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot, reverify: bool
) -> VerificationResult:
    """Advance the verification of `record`. With `reverify`, repeat the final check of a verified drain.

    `worker` must be the recorded process in one of `DRAIN_STATES`, or be DOWN or UNRESPONSIVE.
    """
    if worker.state == UNRESPONSIVE:
        return _verify_unresponsive_worker(record, worker, snapshot, reverify)
    if worker.state == DOWN and record.verification:
        return VerificationResult(record, "drained", record.verification)
    if worker.state == DOWN and _is_exit_conclusive(record):
        return _create_drained_result(record, snapshot, "the worker exited after SHUTTING_DOWN")
    if not (record.coordinator and record.coordinator.is_same_process(snapshot.coordinator.process)):
        # A restarted coordinator assumes that every worker is active until it has polled it.
        record = _restart_verification(record, snapshot)._replace(is_drained_state_suspect=True)
    if record.verification and record.tracked_queries == {}:
        return (
            _reverify_drain(record, worker, snapshot)
            if reverify
            else VerificationResult(record, "drained", record.verification)
        )
    record = record._replace(verification="")
    if (
        max(record.verification_started_at, record.unschedulable_at or 0) > snapshot.monotonic_time
    ):  # This host has rebooted.
        record = record.reset_verification(snapshot.monotonic_time)
    if _is_drained_state_reliable(record, worker, snapshot) and not _has_active_tasks(worker, snapshot):
        return _create_drained_result(record, snapshot, "the worker reports DRAINED")
    return _advance_verification(record, worker, snapshot)


def _verify_unresponsive_worker(
    record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot, reverify: bool
) -> VerificationResult:
    # The worker may have restarted and accepted tasks between two polls.
    if (
        record.verification
        and worker.url not in snapshot.member_urls
        and not (reverify and _has_active_tasks(worker, snapshot))
    ):
        return VerificationResult(record, "drained", "the worker was verified as drained, and has left the cluster")
    # The coordinator may be unable to reach it too, and then assumes that it is active on reconnection.
    record = record.reset_verification(snapshot.monotonic_time)._replace(
        is_drained_state_suspect=record.is_drained_state_suspect or record.state == DRAINED
    )
    return VerificationResult(
        record, "silent", f"the worker is unresponsive, so the drain cannot be verified: {worker.error}"
    )


def _is_exit_conclusive(record: DrainRecord) -> bool:
    return record.state == SHUTTING_DOWN and not EngineVersion.from_string(record.version).exits_with_tasks_running


def _is_drained_state_reliable(record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot) -> bool:
    # With a short grace period, the worker reports DRAINED while the coordinator still assigns tasks.
    is_view_current = (
        snapshot.monotonic_time - record.verification_started_at >= SCHEDULER_VIEW_LAG_SECONDS + NODE_LIST_CACHE_SECONDS
    )
    return worker.state == DRAINED and is_view_current and not record.is_drained_state_suspect


def needs_drain_restart(result: VerificationResult) -> bool:
    """Return whether the drain waits for a DRAINED state that cannot be trusted until the worker enters it again.

    A worker stays DRAINED even when a restarted coordinator sends it tasks. A worker that is marked for removal is
    excluded, because it must not be active even briefly.
    """
    record = result.record
    is_stale = result.phase == "hidden" and record.state == DRAINED and record.is_drained_state_suspect
    return (
        is_stale
        and record.marked_for_removal_at is None
        and not EngineVersion.from_string(record.version).reports_drained_early
    )


def _advance_verification(record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot) -> VerificationResult:
    if record.unschedulable_at is None:
        if (
            snapshot.monotonic_time - record.verification_started_at < SCHEDULER_VIEW_LAG_SECONDS
            or not snapshot.is_unschedulable(worker)
        ):
            return VerificationResult(
                record, "noticing", "waiting for the coordinator to stop scheduling on the worker"
            )
        record = record._replace(unschedulable_at=snapshot.read_monotonic_clock())
    if snapshot.monotonic_time - (record.unschedulable_at or 0) < NODE_LIST_CACHE_SECONDS:
        return VerificationResult(record, "settling", "waiting for the scheduler's cached node lists to expire")
    record = record._replace(tracked_queries=_update_tracked_queries(record, worker, snapshot))
    if record.tracked_queries:
        return _create_blocked_result(record, snapshot)
    if snapshot.visibility_error:
        return VerificationResult(
            record, "hidden", f"waiting for the worker to report DRAINED or exit, because {snapshot.visibility_error}"
        )
    return _run_final_check(
        record, worker, snapshot, "the coordinator no longer schedules on the worker, and no query can use it"
    )


def _update_tracked_queries(
    record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot
) -> dict[str, float | None]:
    """Of the queries that had started when the last stale node list expired, return those that may use `worker`."""
    tracked_queries = dict.fromkeys(snapshot.queries) if record.tracked_queries is None else record.tracked_queries
    remaining = {query_id: since for query_id, since in tracked_queries.items() if query_id in snapshot.queries}
    # A recent query is likely to end before it could be excluded, so its placement is not fetched.
    stable_queries = [
        query
        for query in map(snapshot.queries.__getitem__, remaining)
        if query.elapsed_seconds >= PLACEMENT_STABILIZATION_SECONDS
    ]
    for query_id, placement in snapshot.get_task_placements(stable_queries).items():
        absent_since = remaining[query_id]
        if not placement.is_complete or placement.uses_node(worker.url, record.node_id):
            remaining[query_id] = None
        elif absent_since is None:
            remaining[query_id] = snapshot.read_monotonic_clock()
        elif snapshot.monotonic_time - absent_since >= PLACEMENT_STABILIZATION_SECONDS:
            del remaining[query_id]
    return remaining


def _reverify_drain(record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot) -> VerificationResult:
    if _is_drained_state_reliable(record, worker, snapshot) and not _has_active_tasks(worker, snapshot):
        return _create_drained_result(record, snapshot, record.verification)
    return _run_final_check(record, worker, snapshot, record.verification)


def _run_final_check(
    record: DrainRecord, worker: Node, snapshot: CoordinatorSnapshot, verification: str
) -> VerificationResult:
    """Detect whether the coordinator has treated `worker` as active again, now or since the previous poll."""
    if snapshot.is_unschedulable(worker) is None:
        return VerificationResult(
            record, "noticing", "the scheduler's node states are unavailable from both SQL and node counts"
        )
    if not snapshot.is_unschedulable(worker) or _has_active_tasks(worker, snapshot):
        reason = "the coordinator may have scheduled on the worker again, so verification restarts"
        return VerificationResult(_restart_verification(record, snapshot), "noticing", reason)
    return _create_drained_result(record, snapshot, verification)


def _has_active_tasks(worker: Node, snapshot: CoordinatorSnapshot) -> bool:
    placements = snapshot.get_task_placements(snapshot.queries.values()).values()
    return any(placement.uses_node(worker.url, worker.node_id) for placement in placements)


def _restart_verification(record: DrainRecord, snapshot: CoordinatorSnapshot) -> DrainRecord:
    return record.reset_verification(snapshot.monotonic_time)._replace(
        coordinator=snapshot.coordinator.process, verification=""
    )


def _create_drained_result(record: DrainRecord, snapshot: CoordinatorSnapshot, verification: str) -> VerificationResult:
    return VerificationResult(
        record._replace(tracked_queries={}, verification=verification, verified_at=snapshot.wall_time),
        "drained",
        verification,
    )


def _create_blocked_result(record: DrainRecord, snapshot: CoordinatorSnapshot) -> VerificationResult:
    queries = sorted(
        map(snapshot.queries.__getitem__, record.tracked_queries or ()), key=lambda query: -query.elapsed_seconds
    )
    return VerificationResult(record, "queries", f"waiting for {format_name_list(map(str, queries))}", tuple(queries))
