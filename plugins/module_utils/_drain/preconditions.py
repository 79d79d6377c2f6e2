"""Checks that reject a drain or a reactivation before anything has changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from .._common.errors import EbbtideError
from .._common.http import HttpError, TlsError
from .._common.name_lists import format_name_list
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, DRAIN_STATES, SHUTTING_DOWN, UNRESPONSIVE, Node
from .._engine.queries import Query
from .capacity import (
    REQUIRED_WORKERS_PROPERTY,
    MemoryTableFinder,
    WorkerRequirement,
    WorkerRequirementReader,
    is_worker_usable,
)
from .store import DrainRecord
from .verification import SchedulerView

_PROBE_BATCH_SIZE = 32


class PreconditionError(EbbtideError):
    pass


class IrreversibleDrainError(PreconditionError):
    """The worker is SHUTTING_DOWN, so it cannot be reactivated."""


class NotAWorkerError(PreconditionError):
    """The selected node is the coordinator."""


class DrainOwnershipError(PreconditionError):
    """Another owner has the drain, and `take_over` is not set."""


class MarkedForRemovalError(PreconditionError):
    """The worker is marked for removal, and `take_over` is not set."""


class MinWorkersError(PreconditionError):
    """The drain would leave `remaining_count` usable workers, which is fewer than `min_workers`."""

    def __init__(self, names: str, remaining_count: int, min_workers: int) -> None:
        super().__init__(
            f"Draining {names} would leave {remaining_count} active workers, and min_workers is {min_workers}. "
            "Only workers that the coordinator schedules on count, which excludes other versions and environments. "
            "Drain fewer, add workers first, or lower min_workers."
        )
        self.remaining_count, self.min_workers = remaining_count, min_workers


class RequiredWorkersError(PreconditionError):
    """The drain would leave fewer workers than the coordinator requires, or that count is unknown."""


class MemoryDataError(PreconditionError):
    """A catalog of the memory connector holds data that the drain would lose, or cannot be checked."""


class DrainBlockedError(EbbtideError):
    """Starting a drain now would fail `queries`, which have unassigned pinned splits. It can be retried."""

    def __init__(self, queries: Sequence[Query]) -> None:
        # Elapsed times are omitted, so that repeated log messages are identical and can be deduplicated.
        names = format_name_list(query.query_id for query in sorted(queries, key=lambda query: -query.elapsed_seconds))
        super().__init__(f"no drain can start until the splits that are pinned to workers are assigned for {names}")
        self.queries = tuple(queries)


class PreconditionSnapshot:
    """The coordinator's state for one admission. Each value is fetched on first use, and most of them need SQL."""

    def __init__(self, engine: EngineClient, view: SchedulerView, reader: WorkerRequirementReader) -> None:
        self.engine, self.coordinator = engine, reader.coordinator
        self._view, self._reader = view, reader

    @cached_property
    def scheduler_states(self) -> dict[str, str] | None:
        return self._view.get_node_states()

    @cached_property
    def requirement(self) -> WorkerRequirement:
        return self._reader.read_requirement(self.engine.list_queries())

    @cached_property
    def memory_data_at_risk(self) -> str:
        return MemoryTableFinder(self.engine, self._view, self._reader.config).describe_data_at_risk()


def check_drain(
    snapshot: PreconditionSnapshot,
    workers: Sequence[Node],
    records: Mapping[str, DrainRecord],
    owner: str,
    min_workers: int,
    take_over: bool,
    force: bool,
) -> None:
    """Raise `PreconditionError` unless `workers` may be drained. `force` skips required workers and memory tables."""
    if min_workers < 0:
        raise PreconditionError(f"min_workers is {min_workers}. It must be 0 or more.")
    now = snapshot.engine.clock.time()
    removes_capacity = False
    for worker in workers:
        reject_coordinator(worker)
        record = records.get(worker.url)
        if record and record.matches_node(worker, now):
            _check_owner(worker, record, owner, take_over)
        elif worker.state in (ACTIVE, UNRESPONSIVE) and not snapshot.coordinator.is_incompatible_with(worker):
            removes_capacity = True
    if not removes_capacity:
        return
    _check_remaining_capacity(snapshot, workers, records, min_workers, force)
    if not force and snapshot.memory_data_at_risk:
        raise MemoryDataError(
            f"Draining {_format_worker_names(workers)} is refused, because a memory table is lost with any worker that "
            f"stores part of it. {snapshot.memory_data_at_risk} To accept the loss, set force."
        )


def check_reachability(engine: EngineClient, workers: Sequence[Node]) -> None:
    engine.map_in_parallel(lambda worker: _check_worker_reachability(engine, worker), workers)


def check_pinned_queries(
    workers: Sequence[Node], records: Mapping[str, DrainRecord], now: float, pinned_queries: Sequence[Query]
) -> None:
    """Raise `DrainBlockedError` if one of `workers` is active, unless it restarted after being marked for removal.

    Such a worker's instance is about to be deleted, so it must stop accepting tasks even if `pinned_queries` fail.
    """
    for worker in workers:
        record = records.get(worker.url)
        if worker.state == ACTIVE and not (
            record and record.marked_for_removal_at is not None and record.matches_node(worker, now)
        ):
            raise DrainBlockedError(pinned_queries)


def check_activation(workers: Sequence[Node], records: Mapping[str, DrainRecord], owner: str, take_over: bool) -> None:
    for worker in workers:
        reject_coordinator(worker)
        if worker.state == SHUTTING_DOWN:
            cause = (
                "SHUTTING_DOWN is final" if worker.engine_version.can_reactivate else "that requires Trino 468 or later"
            )
            raise IrreversibleDrainError(
                f"The drain of {worker.name} ({worker.engine_version.engine.title()} {worker.version}) "
                f"cannot be undone: {cause}. Wait until it is drained, then restart it."
            )
        record = records.get(worker.url)
        if (
            record
            and worker.state in DRAIN_STATES
            and worker.process
            and worker.process.is_same_process(record.process)
        ):
            _check_owner(worker, record, owner, take_over)
            if record.marked_for_removal_at is not None and not take_over:
                raise MarkedForRemovalError(
                    f"{worker.name} is marked for removal, so its instance may be deleted at any time. "
                    "If that removal has failed, set take_over."
                )


def reject_coordinator(node: Node) -> None:
    if node.is_coordinator:
        raise NotAWorkerError(f"{node.name} at {node.url} is the coordinator. Only workers can be drained.")


def _check_owner(worker: Node, record: DrainRecord, owner: str, take_over: bool) -> None:
    if record.owner != owner and not take_over:
        raise DrainOwnershipError(
            f"{worker.name} is being drained by {record.owner}. Exclude it, or set take_over to transfer the drain "
            f"to {owner}."
        )


def _check_remaining_capacity(
    snapshot: PreconditionSnapshot,
    removal_candidates: Sequence[Node],
    records: Mapping[str, DrainRecord],
    min_workers: int,
    force: bool,
) -> None:
    if force and min_workers == 0:
        return
    names = _format_worker_names(removal_candidates)
    remaining = _iterate_remaining_workers(snapshot, removal_candidates, records)
    remaining_count = len(list(islice(remaining, max(min_workers, 1))))
    if remaining_count < min_workers:
        raise MinWorkersError(names, remaining_count, min_workers)
    # With min_workers=0 the caller may empty the cluster: queries then wait for workers whatever count is required.
    if force or remaining_count == 0:
        return
    requirement = snapshot.requirement
    remaining_count += len(list(islice(remaining, max(requirement.worker_count - remaining_count, 0))))
    if remaining_count < requirement.worker_count:
        raise RequiredWorkersError(
            f"Draining {names} would leave {remaining_count} active workers, and "
            f"{requirement.source} requires {requirement.worker_count}, so queries would wait and then fail. "
            "Drain fewer, add workers first, or set force."
        )
    if requirement.error:
        raise RequiredWorkersError(
            f"Draining {names} is refused, because {REQUIRED_WORKERS_PROPERTY} is unknown. {requirement.error}"
        )


def _iterate_remaining_workers(
    snapshot: PreconditionSnapshot, removal_candidates: Sequence[Node], records: Mapping[str, DrainRecord]
) -> Iterator[Node]:
    """Yield the usable workers that stay. They are probed in batches, because the coordinator's view lags."""
    engine = snapshot.engine
    now, candidate_urls = engine.clock.time(), {worker.url for worker in removal_candidates}
    other_members = [member for member in engine.list_members() if member.url not in candidate_urls]
    if not all(member.node_id for member in other_members):
        # A list without node ids does not identify a second coordinator. `list_workers` raises if there is one.
        engine.list_workers()
    for index in range(0, len(other_members), _PROBE_BATCH_SIZE):
        for node in engine.probe_nodes(other_members[index : index + _PROBE_BATCH_SIZE]):
            is_draining = node.url in records and records[node.url].matches_node(node, now)
            if not is_draining and is_worker_usable(snapshot.coordinator, node, snapshot.scheduler_states):
                yield node


def _format_worker_names(workers: Sequence[Node]) -> str:
    return format_name_list(worker.name for worker in workers)


def _check_worker_reachability(engine: EngineClient, worker: Node) -> None:
    """Raise for a missing permission or a TLS error, which are permanent. Other HTTP errors may be transient."""
    try:
        if worker.state == UNRESPONSIVE:
            engine.read_node(worker.url)
        elif worker.process and worker.state not in DRAIN_STATES:
            engine.check_shutdown_permission(worker)
    except TlsError:
        raise
    except HttpError:
        return
