"""The status of a cluster and its drains as JSON-compatible data, for the modules and `ebbtide status`."""

from __future__ import annotations

from collections import Counter
from typing import TypedDict, cast

from .._common.http import HttpError
from .._engine.api import AccessDeniedError
from .._engine.client import EngineClient
from .._engine.nodes import Node
from .._engine.queries import Query
from .manager import DrainManager, DrainProgress
from .store import DrainRecord
from .verification import describe_hidden_queries


class QueryStatus(TypedDict):
    query_id: str
    state: str
    user: str
    source: str
    resource_group: str
    retry_policy: str | None
    elapsed_s: float
    cpu_s: float
    memory_bytes: int


class DrainStatus(TypedDict):
    owner: str
    age_s: float
    proven: bool
    removing: bool


class DrainProgressStatus(TypedDict):
    node_id: str
    url: str
    phase: str
    reason: str
    queries: list[QueryStatus]
    reversible: bool
    removing: bool
    seconds: float


class NodeStatus(TypedDict):
    node_id: str
    url: str
    host: str
    state: str
    error: str
    version: str
    uptime_s: float
    processors: int
    cpu_load: float
    memory_bytes: int
    reserved_bytes: int


class _RequiredWorkerFields(NodeStatus):
    reversible: bool
    drain: DrainStatus | None


class WorkerStatus(_RequiredWorkerFields, total=False):
    queries: list[str]
    may_drain: bool
    refusal: str


class _RequiredClusterFields(TypedDict):
    engine: str
    version: str
    environment: str
    coordinator: NodeStatus
    workers: list[WorkerStatus]
    worker_states: dict[str, int]


class ClusterStatus(_RequiredClusterFields, total=False):
    """The result of `trino_cluster_info`, which documents each key."""

    queries: list[QueryStatus]
    sees_all_queries: bool
    blind_spot: str


def build_cluster_status(
    manager: DrainManager, include_queries: bool = True, include_permissions: bool = False
) -> ClusterStatus:
    engine = manager.engine
    coordinator, workers, records = engine.get_coordinator(), engine.list_workers(), manager.get_records()
    workers, now = sorted(workers, key=lambda worker: worker.name), engine.clock.time()
    status: ClusterStatus = {
        "engine": coordinator.engine_version.engine,
        "version": coordinator.version,
        "environment": coordinator.environment,
        "coordinator": _serialize_node(coordinator),
        "workers": [_serialize_worker(worker, records.get(worker.url), now) for worker in workers],
        "worker_states": dict(Counter(worker.state for worker in workers)),
    }
    if include_permissions:
        errors = engine.map_in_parallel(lambda worker: _get_permission_error(engine, worker), workers)
        for row, error in zip(status["workers"], errors):
            row["may_drain"], row["refusal"] = not error, error
    if include_queries:
        _add_queries(engine, status)
    return status


def _add_queries(engine: EngineClient, status: ClusterStatus) -> None:
    """Add the unfinished queries to `status`, and to each of its workers the ids of those that use it."""
    queries = engine.list_queries()
    placements = engine.get_task_placements(queries)
    for row in status["workers"]:
        row["queries"] = [
            query_id for query_id, placement in placements.items() if placement.uses_node(row["url"], row["node_id"])
        ]
    visibility_error = describe_hidden_queries(engine)
    status["queries"] = list(map(serialize_query, queries))
    status["sees_all_queries"], status["blind_spot"] = not visibility_error, visibility_error


def _get_permission_error(engine: EngineClient, worker: Node) -> str:
    if worker.process is None:
        return worker.error
    try:
        engine.check_shutdown_permission(worker)
    except (AccessDeniedError, HttpError) as error:
        return str(error)
    return ""


def _serialize_node(node: Node) -> NodeStatus:
    return {
        "node_id": node.node_id,
        "url": node.url,
        "host": node.host,
        "state": node.state,
        "error": node.error,
        "version": node.version,
        "uptime_s": round(node.uptime, 1),
        "processors": node.processors,
        "cpu_load": round(node.cpu_load, 3),
        "memory_bytes": node.memory_bytes,
        "reserved_bytes": node.reserved_bytes,
    }


def _serialize_worker(worker: Node, record: DrainRecord | None, now: float) -> WorkerStatus:
    drain = _serialize_drain(record, now) if record and record.matches_node(worker, now) else None
    row: _RequiredWorkerFields = {
        **_serialize_node(worker),
        "reversible": worker.engine_version.can_reactivate,
        "drain": drain,
    }
    return cast(WorkerStatus, row)


def _serialize_drain(record: DrainRecord, now: float) -> DrainStatus:
    return {
        "owner": record.owner,
        "age_s": round(now - record.created_at, 1),
        "proven": bool(record.verification),
        "removing": record.marked_for_removal_at is not None,
    }


def serialize_query(query: Query) -> QueryStatus:
    return {
        "query_id": query.query_id,
        "state": query.state,
        "user": query.user,
        "source": query.source,
        "resource_group": query.resource_group,
        "retry_policy": query.retry_policy,
        "elapsed_s": round(query.elapsed_seconds, 1),
        "cpu_s": round(query.cpu_seconds, 1),
        "memory_bytes": query.memory_bytes,
    }


def serialize_progress(progress: DrainProgress) -> DrainProgressStatus:
    return {
        "node_id": progress.node_id,
        "url": progress.url,
        "phase": progress.phase,
        "reason": progress.reason,
        "queries": list(map(serialize_query, progress.blocking_queries)),
        "reversible": progress.is_reversible,
        "removing": progress.is_marked_for_removal,
        "seconds": round(progress.elapsed_seconds, 1),
    }
