"""Plans which instances worker_pool removes. It does no I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from ...module_utils._cloud.errors import PoolBusyError
from ...module_utils._cloud.pool import Instance, InstancePhase, Pool, PoolState
from ...module_utils._common.name_lists import format_name_list
from ...module_utils._engine.nodes import ACTIVE, DOWN, UNRESPONSIVE
from ...module_utils._scale_down.candidates import RemovalCandidate, select_removal_candidates
from ...module_utils._scale_down.coordinator_steps import DrainTarget, PoolWorker, WorkerDiscovery
from .errors import CoordinatorRemovalError, UnverifiableInstanceError, WorkerNotInPoolError


def get_worker_name(worker: PoolWorker) -> str:
    return worker["node_id"] or worker["url"]


class PlannedRemoval(NamedTuple):
    instance: Instance
    workers: tuple[PoolWorker, ...]
    """Empty if no worker could be identified on the instance."""

    @property
    def is_verifiable(self) -> bool:
        return bool(self.workers) and all(
            worker["drain_owner"] or worker["state"] != UNRESPONSIVE for worker in self.workers
        )

    @property
    def is_reversible(self) -> bool:
        return all(worker["is_reversible"] for worker in self.workers)

    @property
    def is_marked_for_removal(self) -> bool:
        return any(worker["is_marked_for_removal"] for worker in self.workers)

    @property
    def is_terminating(self) -> bool:
        return self.instance.phase is InstancePhase.LEAVING

    @property
    def drain_owners(self) -> set[str]:
        return {worker["drain_owner"] for worker in self.workers if worker["drain_owner"]}

    def __str__(self) -> str:
        if not self.workers:
            return f"Remove {self.instance.name} without verifying that it is idle."
        warning = "" if self.is_reversible else " This drain cannot be undone."
        worker_names = format_name_list(map(get_worker_name, self.workers))
        return f"Drain {worker_names}, then remove {self.instance.name}.{warning}"

    def to_dict(self) -> dict[str, Any]:
        """Return an element of the result field `chosen`."""
        workers = [{"node_id": worker["node_id"], "url": worker["url"]} for worker in self.workers]
        return {**self.instance.to_dict(), "workers": workers}


def list_drain_targets(removals: Iterable[PlannedRemoval]) -> list[DrainTarget]:
    return [
        DrainTarget(url=worker["url"], node_id=worker["node_id"], instance_name=removal.instance.name)
        for removal in removals
        for worker in removal.workers
    ]


def list_worker_urls(removals: Iterable[PlannedRemoval]) -> list[str]:
    return [worker["url"] for removal in removals for worker in removal.workers]


class RemovalPlanner:
    """Selects instances that `pool` allows to be removed. With `force`, they need not be verifiable."""

    def __init__(self, pool: Pool, state: PoolState, discovery: WorkerDiscovery, force: bool) -> None:
        self._pool, self._state, self._discovery, self._force = pool, state, discovery, force
        workers_by_instance = defaultdict(list)
        for worker in discovery["workers"]:
            workers_by_instance[worker["instance_id"]].append(worker)
        self._removals_by_id = {
            instance.id: PlannedRemoval(instance, tuple(workers_by_instance[instance.id]))
            for instance in state.instances
        }

    def select_by_name(self, names: Iterable[str]) -> list[PlannedRemoval]:
        """Select the instances in `names`, and those of the workers that the discovery resolved the other names to."""
        workers = [worker for worker in self._discovery["workers"] if worker["url"] in self._discovery["named_urls"]]
        if unmanaged_names := [
            get_worker_name(worker) for worker in workers if not worker["instance_id"] and not _is_removed(worker)
        ]:
            raise WorkerNotInPoolError(
                f"No instance of {self._state.name} runs {format_name_list(unmanaged_names)}. A pool excludes core and "
                "primary nodes, and static hosts that are unreachable or have no systemd unit. Check the pool options."
            )
        instance_ids = [instance.id for instance in map(self._state.find_instance, names) if instance]
        instance_ids += [worker["instance_id"] for worker in workers if worker["instance_id"]]
        removals = [self._removals_by_id[instance_id] for instance_id in dict.fromkeys(instance_ids)]
        self._check_removal([removal.instance for removal in removals if not removal.is_terminating])
        return removals

    def select_for_size(
        self, size: int, preferred_names: Collection[str], owner: str, take_over: bool
    ) -> list[PlannedRemoval]:
        """Select the instances above `size`, and the terminating ones that an earlier run of `owner` drained."""
        remaining = [removal for removal in self._removals_by_id.values() if not removal.is_terminating]
        if (
            unmarked_count := sum(not removal.is_marked_for_removal for removal in remaining)
        ) > self._state.target_size:
            raise PoolBusyError(
                f"An external scale-down of {self._state.name} from {unmarked_count} to {self._state.target_size} "
                "instances is in progress. Retry after it has finished."
            )
        preferred_ids = {instance.id for instance in map(self._state.find_instance, preferred_names) if instance}
        candidates = [
            RemovalCandidate(
                removal.instance,
                runs_coordinator=removal.instance.id == self._discovery["coordinator_instance_id"],
                is_marked_for_removal=removal.is_marked_for_removal,
                is_draining=bool(removal.drain_owners),
                is_preferred=removal.instance.id in preferred_ids,
                is_verifiable=removal.is_verifiable,
            )
            for removal in sorted(remaining, key=_get_drain_cost)
            # An instance that another owner is draining counts as removed.
            if take_over or removal.drain_owners <= {owner}
        ]
        instances = select_removal_candidates(candidates, max(0, len(candidates) - size), self._check_removal)
        return [self._removals_by_id[instance.id] for instance in instances] + [
            removal
            for removal in self._removals_by_id.values()
            if removal.is_terminating and removal.drain_owners == {owner}
        ]

    def _check_removal(self, instances: Sequence[Instance]) -> None:
        for instance in instances:
            if instance.id == self._discovery["coordinator_instance_id"]:
                raise CoordinatorRemovalError(f"Cannot remove {instance.name}: it runs the coordinator.")
        names = [instance.name for instance in instances if not self._removals_by_id[instance.id].is_verifiable]
        if names and not self._force:
            raise UnverifiableInstanceError(
                f"Cannot verify that {format_name_list(names)} in {self._state.name} is idle: no worker of this "
                "cluster responds there. If it is booting, wait until its worker has joined. Otherwise check that the "
                "pool belongs to this coordinator, or set force."
            )
        if instances:
            self._pool.check_removal(self._state, instances)


def _is_removed(worker: PoolWorker) -> bool:
    """Return whether `worker`, which is on no instance of the pool, was drained and removed by an earlier run."""
    return bool(worker["drain_owner"]) and worker["state"] in (DOWN, UNRESPONSIVE)


def _get_drain_cost(removal: PlannedRemoval) -> tuple[bool, int, float, str]:
    return (
        any(worker["state"] == ACTIVE for worker in removal.workers),
        round(sum(worker["query_seconds"] for worker in removal.workers)),
        sum(worker["cpu_load"] for worker in removal.workers),
        removal.instance.name,
    )
