"""The drain procedure. Each step is short and saves its progress, so any later run or process can resume it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from .._common.http import HttpError
from .._engine.api import AccessDeniedError
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, DRAIN_STATES, ClusterMember, Node
from .._engine.queries import Query
from . import preconditions
from .capacity import WorkerRequirement, WorkerRequirementReader, find_coordinator_config
from .store import DrainRecord, DrainStore, LeaseUnavailableError, get_cluster_key
from .verification import CoordinatorSnapshot, SchedulerView, VerificationResult, needs_drain_restart, verify_drain

_VERIFICATION_TTL_SECONDS = 2.0
_RECORD_RETENTION_SECONDS = 24 * 3600.0


class DrainProgress(NamedTuple):
    url: str
    node_id: str
    phase: str
    """A `VerificationResult.phase`, or another of the phases that `trino_worker` documents."""
    reason: str
    blocking_queries: tuple[Query, ...] = ()
    is_reversible: bool = False
    is_marked_for_removal: bool = False
    elapsed_seconds: float = 0.0
    """From the start of the drain to its latest verification if it is drained, else to now."""

    @property
    def is_drained(self) -> bool:
        return self.phase == "drained"

    @property
    def is_aborted(self) -> bool:
        """Whether the drain can no longer complete: the worker was replaced, or the drain canceled or taken over."""
        return self.phase in ("replaced", "released")

    def __str__(self) -> str:
        return f"{self.node_id or self.url}: {self.reason}"


class DrainManager:
    """Manages the drains of one `owner`, identified by worker URL.

    `HttpError`, `LeaseUnavailableError` and `DrainBlockedError` are retryable.
    """

    def __init__(
        self,
        engine: EngineClient,
        store: DrainStore,
        owner: str,
        engine_config: str | None = None,
        required_workers: int | None = None,
    ) -> None:
        """`engine_config` is the coordinator's config.properties, for when its process is not visible on this host.

        `required_workers` is the value of query-manager.required-workers if neither that file nor SQL gives it.
        """
        self._engine_config, self._required_workers = engine_config, required_workers
        self._requirement_reader: WorkerRequirementReader | None = None
        self.engine, self.store, self.owner = engine, store, owner
        self.scheduler_view = SchedulerView(engine)
        self.changed_urls: set[str] = set()
        """The URLs of the workers whose state this manager has changed."""
        self._clock = engine.clock

    def get_records(self) -> dict[str, DrainRecord]:
        """Return this cluster's records of all owners, by worker URL."""
        cluster = get_cluster_key(self.engine.get_coordinator())
        return {url: record for url, record in self.store.read_state().records.items() if record.cluster == cluster}

    def get_required_workers(self, queries: Iterable[Query]) -> WorkerRequirement:
        """Return how many usable workers the coordinator needs, given its unfinished `queries`."""
        return self._get_requirement_reader().read_requirement(queries)

    def _get_requirement_reader(self) -> WorkerRequirementReader:
        coordinator, reader = self.engine.get_coordinator(), self._requirement_reader
        if not (reader and coordinator.process and coordinator.process.is_same_process(reader.coordinator.process)):
            config = find_coordinator_config(coordinator, self._engine_config)
            reader = WorkerRequirementReader(
                self.engine, self.scheduler_view, coordinator, config, self._required_workers
            )
            self._requirement_reader = reader
        return reader

    def _create_snapshot(self) -> preconditions.PreconditionSnapshot:
        return preconditions.PreconditionSnapshot(self.engine, self.scheduler_view, self._get_requirement_reader())

    def check_preconditions(
        self, workers: Sequence[Node], min_workers: int = 1, take_over: bool = False, force: bool = False
    ) -> None:
        """Raise the precondition and permission errors that `start_drains` would, without changing anything."""
        snapshot = self._create_snapshot()
        preconditions.check_drain(snapshot, workers, self.get_records(), self.owner, min_workers, take_over, force)
        preconditions.check_reachability(self.engine, workers)

    def start_drains(
        self, workers: Sequence[Node], min_workers: int = 1, take_over: bool = False, force: bool = False
    ) -> None:
        """Request a drain of all `workers`, or of none if a precondition fails. Drains in progress are unaffected.

        `force` skips the checks for pinned splits, the coordinator's required workers and memory tables.
        """
        members = [ClusterMember(worker.url, worker.node_id) for worker in workers]
        snapshot = self._create_snapshot()

        def admit_workers() -> list[Node]:
            nodes = self.engine.probe_nodes(members)
            preconditions.check_drain(snapshot, nodes, self.get_records(), self.owner, min_workers, take_over, force)
            return nodes

        # Fill the snapshot before taking the lease, which SQL or reading many large queries could outlast.
        if not force:
            admit_workers()
        pinned_queries = [] if force else CoordinatorSnapshot(self.engine, self.scheduler_view).list_pinned_queries()
        with self.store.acquire_lease(self.owner):
            workers = admit_workers()
            preconditions.check_reachability(self.engine, workers)
            coordinator, now = self.engine.get_coordinator(), self._clock.time()
            if pinned_queries:
                preconditions.check_pinned_queries(workers, self.get_records(), now, pinned_queries)
            self._prune_records(now)
            with self.store.edit_state() as stored:
                for worker in workers:
                    record = stored.records.get(worker.url)
                    if record is None or not record.matches_node(worker, now):
                        record = DrainRecord(worker.url, worker.node_id, get_cluster_key(coordinator), self.owner, now)
                        record = record._replace(
                            verification_started_at=self._clock.monotonic(), coordinator=coordinator.process
                        )
                    stored.records[worker.url] = record._replace(owner=self.owner)
            self._send_drain_requests(workers)

    def poll_drains(self, urls: Iterable[str] | None = None) -> list[DrainProgress]:
        """Advance the drains of `urls`, by default all of this owner's. A restarted worker is drained again."""
        return self._advance_drains(urls, reverify=False)

    def reverify_drains(self, urls: Iterable[str]) -> list[DrainProgress]:
        """Like `poll_drains`, but repeat the final check of each verified drain."""
        return self._advance_drains(urls, reverify=True)

    def mark_for_removal(self, urls: Iterable[str]) -> list[DrainProgress]:
        """Just before removal, verify the drains again and mark the drained workers to prevent reactivation."""
        progress = self.reverify_drains(urls)
        with self.store.acquire_lease(self.owner), self.store.edit_state() as stored:
            for index, drain in enumerate(progress):
                record = stored.records.get(drain.url)
                if record is None or record.owner != self.owner or (drain.is_drained and not record.verification):
                    progress[index] = _create_released_progress(drain.url, record)
                elif drain.is_drained:
                    stored.records[drain.url] = record._replace(marked_for_removal_at=self._clock.time())
                    progress[index] = drain._replace(is_marked_for_removal=True)
        return progress

    def activate_workers(self, urls: Iterable[str], take_over: bool = False) -> None:
        """Cancel the drains of all `urls`, or of none if a check fails. The coordinator notices within 10 s."""
        with self.store.acquire_lease(self.owner):
            workers = self.engine.probe_nodes(map(ClusterMember, urls))
            preconditions.check_activation(workers, self.get_records(), self.owner, take_over)
            draining_workers = [worker for worker in workers if worker.process and worker.state != ACTIVE]
            # Clear the verifications first, so that none survives a crash for a worker that has been active since.
            with self.store.edit_state() as stored:
                for worker in draining_workers:
                    stored.reactivation_times[worker.url] = self._clock.time()
                    if record := stored.records.get(worker.url):
                        stored.records[worker.url] = record._replace(
                            state="", verification="", marked_for_removal_at=None
                        )
            self.engine.map_in_parallel(lambda worker: self.engine.set_state(worker, ACTIVE), draining_workers)
            self.changed_urls.update(worker.url for worker in draining_workers)
            with self.store.edit_state() as stored:
                for worker in workers:
                    if worker.process:
                        stored.records.pop(worker.url, None)

    def delete_records(self, urls: Iterable[str]) -> None:
        """Delete this owner's records of `urls`, once their instances no longer exist."""
        with self.store.edit_state() as stored:
            for url in urls:
                if url in stored.records and stored.records[url].owner == self.owner:
                    del stored.records[url]

    def _advance_drains(self, urls: Iterable[str] | None, reverify: bool) -> list[DrainProgress]:
        records = self.get_records()
        requested_urls = [url for url in records if records[url].owner == self.owner] if urls is None else list(urls)
        owned_records = self._filter_owned_records(records, requested_urls)
        workers = self.engine.probe_nodes(ClusterMember(url, record.node_id) for url, record in owned_records.items())
        if any(_needs_drain_request(owned_records[worker.url], worker) for worker in workers):
            with contextlib.suppress(LeaseUnavailableError), self.store.acquire_lease(self.owner):
                self._send_drain_requests(workers)
            records = self.get_records()
            owned_records = self._filter_owned_records(records, owned_records)
        results = self._verify_drains(owned_records, workers, reverify) if owned_records else {}
        saved_urls = self._save_results(owned_records, results)
        for worker in workers:
            if worker.url in saved_urls and needs_drain_restart(results[worker.url]):
                self._restart_drain(worker, results[worker.url].record)
        now = self._clock.time()
        return [
            _create_progress(results[url], now)
            if url in saved_urls
            else _create_conflict_progress(url, records, self.owner)
            for url in requested_urls
        ]

    def _filter_owned_records(self, records: Mapping[str, DrainRecord], urls: Iterable[str]) -> dict[str, DrainRecord]:
        return {url: records[url] for url in urls if url in records and records[url].owner == self.owner}

    def _verify_drains(
        self, owned_records: Mapping[str, DrainRecord], workers: Sequence[Node], reverify: bool
    ) -> dict[str, VerificationResult]:
        snapshot = CoordinatorSnapshot(self.engine, self.scheduler_view)
        results = {}
        for worker in (worker for worker in workers if worker.url in owned_records):
            record = owned_records[worker.url]
            if _is_worker_replaced(record, worker):
                reason = f"another node, {worker.node_id}, now responds at {worker.url}"
                results[worker.url] = VerificationResult(record._replace(verification=""), "replaced", reason)
            elif _needs_drain_request(record, worker):
                results[worker.url] = VerificationResult(
                    record._replace(verification=""), "requesting", "sending the drain request"
                )
            else:
                needs_recheck = (
                    reverify and not 0 <= snapshot.wall_time - record.verified_at < _VERIFICATION_TTL_SECONDS
                )
                record = record._replace(state=worker.state) if worker.process else record
                results[worker.url] = verify_drain(record, worker, snapshot, needs_recheck)
        return results

    def _save_results(
        self, original_records: Mapping[str, DrainRecord], results: Mapping[str, VerificationResult]
    ) -> set[str]:
        """Save each result whose record is still as in `original_records`, and return those URLs."""
        if not results:
            return set()
        with self.store.edit_state() as stored:
            unchanged_urls = {url for url in results if stored.records.get(url) == original_records[url]}
            stored.records.update({url: results[url].record for url in unchanged_urls})
        return unchanged_urls

    def _send_drain_requests(self, workers: Sequence[Node]) -> None:
        """Send the state change to this owner's `workers` that need it. The caller must hold the lease."""
        with self.store.edit_state() as stored:
            owned_records = self._filter_owned_records(stored.records, (worker.url for worker in workers))
            pending_workers = [
                worker
                for worker in workers
                if worker.url in owned_records and _needs_drain_request(owned_records[worker.url], worker)
            ]
            # Clear the verifications first, so that none survives a crash for a worker that has been active since.
            for worker in pending_workers:
                stored.records[worker.url] = owned_records[worker.url]._replace(state="", verification="")
        states = self.engine.map_in_parallel(self._request_drain, pending_workers)
        coordinator, now = self.engine.get_coordinator(), self._clock.time()
        with self.store.edit_state() as stored:
            for worker, state in zip(pending_workers, states):
                record = owned_records[worker.url]
                is_same_process = bool(record.process and record.process.is_same_process(worker.process))
                was_reactivated = is_same_process or stored.reactivation_times.get(worker.url, 0) > now - worker.uptime
                stored.records[worker.url] = record.reset_verification(self._clock.monotonic())._replace(
                    node_id=worker.node_id,
                    process=worker.process if state else record.process,
                    version=worker.version,
                    state=state,
                    coordinator=coordinator.process,
                    verification="",
                    is_drained_state_suspect=was_reactivated and worker.engine_version.reports_drained_early,
                )

    def _restart_drain(self, worker: Node, record: DrainRecord) -> None:
        """Set `worker` to ACTIVE and immediately to DRAINING, so that it waits for its tasks again.

        After a crash between the two requests, the next poll finds it active and repeats the second. If the first
        fails, `record` is unchanged and the drain keeps waiting for the coordinator's queries.
        """
        with (
            contextlib.suppress(LeaseUnavailableError, HttpError, AccessDeniedError),
            self.store.acquire_lease(self.owner),
        ):
            if self.get_records().get(worker.url) == record:
                self.engine.set_state(worker, ACTIVE)
                self._send_drain_requests([worker._replace(state=ACTIVE)])

    def _request_drain(self, worker: Node) -> str:
        try:
            state = self.engine.request_drain(worker)
        except HttpError:
            # For example, the worker is still starting. The next poll retries.
            return ""
        if state != worker.state:
            self.changed_urls.add(worker.url)
        return state

    def _prune_records(self, now: float) -> None:
        cluster = get_cluster_key(self.engine.get_coordinator())
        member_urls = {member.url for member in self.engine.list_members()}
        with self.store.edit_state() as stored:
            for url, record in list(stored.records.items()):
                if (
                    record.cluster == cluster
                    and url not in member_urls
                    and now - record.created_at > _RECORD_RETENTION_SECONDS
                ):
                    del stored.records[url]
            stored.reactivation_times = {
                url: reactivated_at
                for url, reactivated_at in stored.reactivation_times.items()
                if now - reactivated_at < _RECORD_RETENTION_SECONDS
            }


def _is_worker_replaced(record: DrainRecord, worker: Node) -> bool:
    """Return whether another node has the record's URL. It may be a new instance, which must not be drained."""
    return worker.process is not None and record.node_id not in ("", worker.node_id)


def _needs_drain_request(record: DrainRecord, worker: Node) -> bool:
    if worker.process is None or _is_worker_replaced(record, worker):
        return False
    return worker.state not in DRAIN_STATES or not record.state or not worker.process.is_same_process(record.process)


def _create_progress(result: VerificationResult, now: float) -> DrainProgress:
    record = result.record
    return DrainProgress(
        record.url,
        record.node_id,
        result.phase,
        result.reason,
        result.blocking_queries,
        record.is_reversible,
        record.marked_for_removal_at is not None,
        (record.verified_at if result.phase == "drained" else now) - record.created_at,
    )


def _create_released_progress(url: str, record: DrainRecord | None) -> DrainProgress:
    reason = f"{record.owner} has taken over the drain" if record else "another run canceled the drain"
    return DrainProgress(url, record.node_id if record else "", "released", reason)


def _create_conflict_progress(url: str, records: Mapping[str, DrainRecord], owner: str) -> DrainProgress:
    record = records.get(url)
    if record is None or record.owner != owner:
        return _create_released_progress(url, record)
    return DrainProgress(
        url, record.node_id, "noticing", "another run updated the drain record", (), record.is_reversible
    )
