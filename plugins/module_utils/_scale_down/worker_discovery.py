"""Discovers the workers on each instance of a pool, for worker_pool. A timeout never counts as an idle instance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from .._cloud.pool import InstancePhase, PoolState
from .._drain.store import DrainRecord
from .._engine.client import EngineClient
from .._engine.nodes import DOWN, ClusterMember, Node
from .instance_mapping import InstanceMapper, WorkerMapping

JOIN_TIMEOUT_SECONDS = 900.0
"""For how long after an instance started its worker may still join."""


def discover_workers(
    engine: EngineClient, mapper: InstanceMapper, pool: PoolState, records: Mapping[str, DrainRecord]
) -> WorkerMapping:
    """Map the listed workers, drained workers that have exited, and engines that are dead.

    An instance that is missing from `workers_by_instance` may run a worker that cannot be identified.
    """
    listed_workers = engine.list_workers()
    mapping = mapper.map_workers(pool, listed_workers)
    workers = defaultdict(list, {name: list(nodes) for name, nodes in mapping.workers_by_instance.items()})

    listed_urls = {worker.url for worker in listed_workers}
    exited_workers = [
        (instance, ClusterMember(url, record.node_id))
        for url, record in records.items()
        if url not in listed_urls and (instance := mapper.find_record_instance(pool, record))
    ]
    for (instance, _), worker in zip(exited_workers, engine.probe_nodes(member for _, member in exited_workers)):
        workers[instance.name].append(worker)

    # If no worker matches, the pool may belong to another cluster.
    if mapping.workers_by_instance:
        booted_before = engine.clock.time() - JOIN_TIMEOUT_SECONDS
        empty_instances = [
            instance
            for instance in pool.remaining_instances
            if instance.name not in workers
            and instance.name not in mapping.possible_workers
            and instance.phase is InstancePhase.RUNNING
            and (instance.started or 0) < booted_before
        ]
        responses = mapper.probe_instances(empty_instances)
        workers.update({name: nodes for name, nodes in responses.items() if _are_all_down(nodes)})
    return mapping._replace(workers_by_instance=dict(workers))


def _are_all_down(nodes: list[Node]) -> bool:
    return all(node.state == DOWN for node in nodes)


def get_query_seconds_by_worker(engine: EngineClient) -> dict[str, float]:
    """Return the total age of the queries on each worker, by URL. A query's age predicts its remaining time."""
    queries = engine.list_queries()
    ages = {query.query_id: query.elapsed_seconds for query in queries}
    totals: dict[str, float] = defaultdict(float)
    for query_id, placement in engine.get_task_placements(queries).items():
        for url in {task.url for task in placement.tasks if not task.is_done}:
            totals[url] += ages[query_id]
    return dict(totals)
