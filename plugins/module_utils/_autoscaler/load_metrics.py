"""Collects the engine's load over REST. It runs no SQL, so it works with no workers and with a full queue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._common.http import Request, Response, Transport, parse_host_and_port, send_request
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, UNRESPONSIVE, ClusterMember, Node
from .._engine.queries import Query
from .policies.base import Load, ScaleDownCandidate

WORKER_REQUEST_TIMEOUT_SECONDS = 2.0
WORKER_SAMPLE_SIZE = 200
"""The number of active workers polled per cycle. A larger cluster is polled round-robin."""
_WAITING_STATE = "WAITING_FOR_RESOURCES"
_MIN_WAIT_SECONDS = 1.0
_MAX_PLACEMENT_QUERIES = 50
_INTERNAL_QUERY_SOURCE = "ebbtide"


class QueryCountingTransport:
    """Counts the autoscaler's own SQL queries, so that they are not measured as load.

    It also limits the timeout of each GET to a worker, so that an unresponsive worker cannot delay a scale-up.
    """

    def __init__(self, coordinator_url: str, transport: Transport = send_request) -> None:
        self._coordinator_prefix, self._transport = f"{coordinator_url}/", transport
        self.query_count = 0

    def __call__(self, request: Request, /) -> Response:
        if request.method == "GET" and not request.url.startswith(self._coordinator_prefix):
            request = request._replace(timeout=min(request.timeout, WORKER_REQUEST_TIMEOUT_SECONDS))
        response = self._transport(request)
        self.query_count += request.url.endswith("/v1/statement") and response.status == 200
        return response


class LoadSnapshot(NamedTuple):
    coordinator: Node
    workers: Sequence[Node]
    queries: Sequence[Query]
    load: Load
    has_new_workers: bool
    """Whether a worker process has started since the previous snapshot."""
    warning: str = ""
    """Why `load` may be underestimated."""


class LoadCollector:
    """`transport` must be the transport of `engine`."""

    def __init__(self, engine: EngineClient, transport: QueryCountingTransport) -> None:
        self._engine, self._transport = engine, transport
        self._workers: dict[ClusterMember, Node] = {}
        """Ordered from least to most recently polled."""
        self._unresponsive_members: set[ClusterMember] = set()
        self._coordinator: Node | None = None
        self._waiting_query_ids: set[str] = set()
        self._admitted_count = 0
        self._hidden_count = 0

    def collect_snapshot(self, draining_urls: Collection[str] = ()) -> LoadSnapshot:
        """Poll the coordinator, a sample of the active workers, and always the workers at `draining_urls`."""
        coordinator = self._engine.get_coordinator()
        polled_workers, has_new_workers = self._poll_workers(draining_urls)
        workers = [worker for worker in self._workers.values() if not worker.is_coordinator]
        # In this order, a query that starts or ends between the calls is not counted as hidden.
        submitted_count = self._engine.get_query_counter("Submitted")
        listed_queries = self._engine.list_queries()
        completed_count = self._engine.get_query_counter("Completed")
        hidden_count = self._count_hidden_queries(submitted_count - completed_count - len(listed_queries))
        queries = [query for query in listed_queries if query.source != _INTERNAL_QUERY_SOURCE]
        running_queries = [query for query in queries if query.is_started]
        unblocked_queries = [query for query in running_queries if not query.fully_blocked]
        active_workers = [worker for worker in workers if worker.state == ACTIVE]
        waiting_count = self._count_waiting_queries(queries, bool(active_workers))
        load = Load(
            busy_cores=_estimate_busy_cores(workers, polled_workers),
            running_queries=len(running_queries) + (hidden_count if active_workers else 0),
            waiting_queries=waiting_count + (0 if active_workers else hidden_count),
            started_queries=self._count_admitted_queries(coordinator, submitted_count, queries),
            runnable_drivers=sum(query.running_drivers + query.queued_drivers for query in unblocked_queries),
            running_drivers=sum(query.running_drivers for query in unblocked_queries),
            memory_used=_compute_ratio(
                sum(worker.reserved_bytes for worker in active_workers),
                sum(worker.memory_bytes for worker in active_workers),
            ),
        )
        unresponsive_names = [
            member.node_id or member.url for member in self._unresponsive_members if member.url not in draining_urls
        ]
        warning = f"{min(unresponsive_names)} is unresponsive" if unresponsive_names else ""
        return LoadSnapshot(coordinator, workers, queries, load, has_new_workers, warning)

    def is_cluster_idle(self) -> bool:
        """Return whether the coordinator currently counts no unfinished query of any user."""
        return self._engine.count_unfinished_queries() <= 0

    def build_candidates(self, workers: Mapping[str, Node], queries: Sequence[Query]) -> list[ScaleDownCandidate]:
        """Return the drain cost of `workers`, which is keyed by instance name.

        Query details are large, so only those of the oldest `_MAX_PLACEMENT_QUERIES` are fetched.
        """
        running_queries = (query for query in queries if query.is_started)
        oldest_queries = sorted(running_queries, key=lambda query: -query.elapsed_seconds)[:_MAX_PLACEMENT_QUERIES]
        placements = self._engine.get_task_placements(oldest_queries)
        query_counts: Counter[str] = Counter()
        max_ages: dict[str, float] = {}
        for query in reversed(oldest_queries):
            urls = {task.url for task in placements[query.query_id].tasks if not task.is_done}
            hosts = {parse_host_and_port(url)[0] for url in urls}
            query_counts.update(hosts)
            max_ages.update(dict.fromkeys(hosts, query.elapsed_seconds))
        return [
            ScaleDownCandidate(name, query_counts[node.host], max_ages.get(node.host, 0.0), node.cpu_load, node.uptime)
            for name, node in workers.items()
        ]

    def _poll_workers(self, draining_urls: Collection[str]) -> tuple[list[Node], bool]:
        """Return the workers that were polled, and whether any has a new process."""
        members = self._engine.list_members()
        member_set = set(members)
        previous = {member: worker for member, worker in self._workers.items() if member in member_set}
        active_members = [
            member for member, worker in previous.items() if worker.state == ACTIVE and member.url not in draining_urls
        ]
        responsive_members = [member for member in active_members if member not in self._unresponsive_members]
        self._workers = {member: previous[member] for member in responsive_members[WORKER_SAMPLE_SIZE:]}
        due_members = [member for member in members if member not in self._workers]
        responses = dict(zip(due_members, self._engine.probe_nodes(due_members)))
        self._unresponsive_members = {member for member, worker in responses.items() if worker.state == UNRESPONSIVE}
        self._workers.update(responses)
        # While the coordinator lists it, an unresponsive worker still receives tasks, so keep its last status.
        self._workers.update(
            {member: previous[member] for member in self._unresponsive_members.intersection(active_members)}
        )
        has_new_workers = any(
            worker.process and not (member in previous and worker.process.is_same_process(previous[member].process))
            for member, worker in responses.items()
        )
        return [worker for worker in responses.values() if not worker.is_coordinator], has_new_workers

    def _count_hidden_queries(self, unlisted_count: int) -> int:
        """Count the queries that access control hides. A new query is briefly unlisted, so two cycles must agree."""
        previous_count, self._hidden_count = self._hidden_count, max(unlisted_count, 0)
        return min(previous_count, self._hidden_count)

    def _count_waiting_queries(self, queries: Sequence[Query], has_active_worker: bool) -> int:
        """Count the queries that wait for workers. Every query passes through that state, so it must persist."""
        waiting_queries = [query for query in queries if query.state == _WAITING_STATE]
        previous_ids, self._waiting_query_ids = self._waiting_query_ids, {query.query_id for query in waiting_queries}
        return sum(
            query.query_id in previous_ids or (not has_active_worker and query.elapsed_seconds >= _MIN_WAIT_SECONDS)
            for query in waiting_queries
        )

    def _count_admitted_queries(self, coordinator: Node, submitted_count: int, queries: Sequence[Query]) -> int:
        """Count the queries admitted since the previous snapshot, or 0 if the coordinator has restarted."""
        queued_count = sum(not query.is_started and query.state != _WAITING_STATE for query in queries)
        admitted_count = submitted_count - queued_count - self._transport.query_count
        previous, self._coordinator = self._coordinator, coordinator
        if not (previous and coordinator.process and coordinator.process.is_same_process(previous.process)):
            self._admitted_count = admitted_count
        new_count = max(admitted_count - self._admitted_count, 0)
        self._admitted_count += new_count
        return new_count


def _estimate_busy_cores(workers: Sequence[Node], polled_workers: Sequence[Node]) -> float:
    """Extrapolate the mean CPU utilization of the active `polled_workers` to all active `workers`."""
    sample = [worker for worker in polled_workers if worker.state == ACTIVE]
    sample = sample or [worker for worker in workers if worker.state == ACTIVE]
    utilization = _compute_ratio(
        sum(worker.cpu_load * worker.processors for worker in sample), sum(worker.processors for worker in sample)
    )
    return sum(worker.processors * (utilization if worker.state == ACTIVE else worker.cpu_load) for worker in workers)


def _compute_ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0
