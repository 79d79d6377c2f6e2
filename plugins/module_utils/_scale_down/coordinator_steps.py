"""The steps of worker_pool that run on the coordinator's host, one per module invocation.

The controller calls them through `ResizeJob.run_step`. Arguments and results cross as JSON, so their types are limited
to JSON values and TypedDicts.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from .._cloud.pool import Instance, PoolState
from .._common.errors import EbbtideError
from .._common.files import lock_parent_directory
from .._common.http import HttpError
from .._common.retry import poll_until_timeout
from .._drain.desired_state import summarize_progress
from .._drain.manager import DrainManager
from .._drain.preconditions import DrainBlockedError
from .._drain.selection import select_workers
from .._drain.store import DrainRecord, LeaseUnavailableError
from .._drain.waiting import retry_until_lease_acquired, wait_until_drained
from .._engine.nodes import UNRESPONSIVE, Node
from .final_shutdown import request_final_shutdown
from .instance_mapping import InstanceMapper
from .worker_discovery import discover_workers, get_query_seconds_by_worker

_POLL_REQUEST_TIMEOUT_SECONDS = 2.0


class StepCall(TypedDict):
    """The value of the module option `step`."""

    name: str
    arguments: Mapping[str, object]


class PoolWorker(TypedDict):
    url: str
    node_id: str
    state: str
    instance_id: str
    """Empty if the worker's instance is not in the pool."""
    drain_owner: str
    """Empty if the worker has no drain record."""
    is_marked_for_removal: bool
    is_reversible: bool
    query_seconds: float
    cpu_load: float


class DrainTarget(TypedDict):
    url: str
    node_id: str
    instance_name: str


class WorkerDiscovery(TypedDict):
    workers: list[PoolWorker]
    named_urls: list[str]
    """The URLs of the workers that `worker_names` refers to."""
    coordinator_instance_id: str | None
    has_possible_workers: bool
    """Whether an unmatched worker could run on an instance of the pool."""
    drain_keys: list[str]
    """Identifies the current drains, so that `start_drains` can detect a concurrent run."""


class DrainStartResult(TypedDict):
    is_started: bool
    blocked_reason: str
    """Why the drains must wait. Empty if they started, or if a concurrent run invalidated the plan."""


class CoordinatorSteps:
    def __init__(self, drain_manager: DrainManager) -> None:
        self._drain_manager, self._engine = drain_manager, drain_manager.engine

    def discover_workers(
        self,
        *,
        instances: Sequence[Mapping[str, Any]],
        cluster_instances: Sequence[Mapping[str, Any]],
        worker_names: Sequence[str],
        include_load: bool,
    ) -> WorkerDiscovery:
        """Match the cluster's workers to `instances`, without changing anything. Instances are from `to_dict`."""
        pool = PoolState("the pool", len(instances), tuple(map(Instance.from_dict, instances)))
        records = self._drain_manager.get_records()
        mapper = InstanceMapper(self._engine, lambda: map(Instance.from_dict, cluster_instances))
        mapping = discover_workers(self._engine, mapper, pool, records)
        query_seconds = get_query_seconds_by_worker(self._engine) if include_load else {}

        def describe_worker(node: Node, instance: Instance | None) -> PoolWorker:
            record = self._find_current_record(records, node, instance)
            can_reactivate = not node.process or node.engine_version.can_reactivate
            return PoolWorker(
                url=node.url,
                node_id=node.node_id,
                state=node.state,
                instance_id=instance.id if instance else "",
                drain_owner=record.owner if record else "",
                is_marked_for_removal=record is not None and record.marked_for_removal_at is not None,
                is_reversible=record.is_reversible if record else can_reactivate,
                query_seconds=query_seconds.get(node.url, 0.0),
                cpu_load=node.cpu_load,
            )

        instances_by_name = {instance.name: instance for instance in pool.instances}
        workers = [
            describe_worker(node, instances_by_name[name])
            for name, nodes in mapping.workers_by_instance.items()
            for node in nodes
        ]
        workers += [describe_worker(node, None) for node in mapping.unmatched_workers]
        coordinator_instance = mapper.find_coordinator_instance(pool, self._engine.get_coordinator())
        removed_instance_names = {record.instance_name for record in records.values()}
        names = [name for name in worker_names if name not in removed_instance_names]
        return WorkerDiscovery(
            workers=workers,
            named_urls=[node.url for node in select_workers(self._engine, names, records)] if names else [],
            coordinator_instance_id=coordinator_instance.id if coordinator_instance else None,
            has_possible_workers=bool(mapping.possible_workers),
            drain_keys=_list_drain_keys(records),
        )

    def check_preconditions(
        self, *, targets: Sequence[DrainTarget], min_workers: int, take_over: bool, force: bool
    ) -> None:
        """Raise the errors that `start_drains` would, for check mode."""
        nodes = self._engine.map_in_parallel(
            lambda target: self._engine.probe_node(target["url"], target["node_id"]), targets
        )
        self._drain_manager.check_preconditions(nodes, min_workers, take_over, force)

    def start_drains(
        self,
        *,
        targets: Sequence[DrainTarget],
        drain_keys: Sequence[str],
        min_workers: int,
        take_over: bool,
        force: bool,
    ) -> DrainStartResult:
        """Drain `targets`, unless that is blocked or another drain has started since `drain_keys` was read."""
        store, nodes = self._drain_manager.store, _build_nodes(targets)
        # `edit_state` creates the store's directory and locks it, so this step locks the parent directory.
        with store.edit_state():
            store_directory = os.path.dirname(store.path)
        with lock_parent_directory(store_directory):
            if not set(_list_drain_keys(self._drain_manager.get_records())) <= set(drain_keys):
                return DrainStartResult(is_started=False, blocked_reason="")
            try:
                retry_until_lease_acquired(
                    self._engine.clock, lambda: self._drain_manager.start_drains(nodes, min_workers, take_over, force)
                )
            except DrainBlockedError as error:
                return DrainStartResult(is_started=False, blocked_reason=str(error))
        with store.edit_state() as state:
            for target in targets:
                if record := state.records.get(target["url"]):
                    state.records[target["url"]] = record._replace(instance_name=target["instance_name"])
        return DrainStartResult(is_started=True, blocked_reason="")

    def wait_for_drains(self, *, targets: Sequence[DrainTarget], timeout: float) -> str:
        """Return a summary of the unfinished drains, or an empty string immediately after verifying all of them."""
        drains = wait_until_drained(self._drain_manager, _build_nodes(targets), timeout, for_removal=True)
        if aborted_drains := [drain for drain in drains if drain.is_aborted]:
            raise EbbtideError(f"Removal aborted. {summarize_progress(aborted_drains)}")
        return summarize_progress([drain for drain in drains if not drain.is_drained])

    def shut_down_workers(self, *, urls: Sequence[str]) -> list[str]:
        """Make the drains irreversible. Return the URLs of the workers that exit immediately."""
        return request_final_shutdown(self._drain_manager, urls)

    def keep_workers_drained(self, *, urls: Sequence[str], seconds: float) -> list[str]:
        """For `seconds`, immediately drain each worker that restarts. Return the URLs of those workers."""
        # A request to a deleted instance times out, which must not delay polling the others.
        connection = self._engine.api.connection
        connection.request_timeout = min(connection.request_timeout, _POLL_REQUEST_TIMEOUT_SECONDS)
        for _ in poll_until_timeout(self._engine.clock, seconds):
            with contextlib.suppress(HttpError, LeaseUnavailableError):
                self._drain_manager.poll_drains(urls)
        return sorted(self._drain_manager.changed_urls)

    def clear_removal_marks(self, *, urls: Sequence[str]) -> None:
        """Stop the records from applying to new processes at `urls`. They remain, so a rerun can resolve the names."""
        with self._drain_manager.store.edit_state() as state:
            for url in urls:
                if (record := state.records.get(url)) and record.owner == self._drain_manager.owner:
                    state.records[url] = record._replace(marked_for_removal_at=None)

    def _find_current_record(
        self, records: Mapping[str, DrainRecord], node: Node, instance: Instance | None
    ) -> DrainRecord | None:
        record = records.get(node.url)
        if record is None or not record.matches_node(node, self._engine.clock.time()):
            return None
        # An unresponsive node may be known only by its address, which an earlier instance may have had.
        launch_time = (instance.started or 0) if instance else 0
        return record if node.process or record.created_at >= launch_time else None


_STEPS: tuple[Callable[..., object], ...] = (
    CoordinatorSteps.discover_workers,
    CoordinatorSteps.check_preconditions,
    CoordinatorSteps.start_drains,
    CoordinatorSteps.wait_for_drains,
    CoordinatorSteps.shut_down_workers,
    CoordinatorSteps.keep_workers_drained,
    CoordinatorSteps.clear_removal_marks,
)


def execute_step(drain_manager: DrainManager, call: StepCall) -> object:
    for step in _STEPS:
        if step.__name__ == call["name"]:
            return step(CoordinatorSteps(drain_manager), **call["arguments"])
    raise EbbtideError(f"Unknown step {call['name']!r}. The option step is internal; do not set it in a playbook.")


def _build_nodes(targets: Sequence[DrainTarget]) -> list[Node]:
    return [Node(target["url"], target["node_id"], UNRESPONSIVE) for target in targets]


def _list_drain_keys(records: Mapping[str, DrainRecord]) -> list[str]:
    return sorted(f"{url} {record.created_at}" for url, record in records.items())
