"""The decisions of a cycle: the target size, the plan that reaches it, and the instances to remove.

Nothing here changes the pool or a worker.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from .._agent.daemon import AgentRuntime
from .._cloud.pool import Instance, Pool, PoolState
from .._common.state_file import CorruptStateFileError, StateFile
from .._drain.manager import DrainManager
from .._engine.nodes import ACTIVE, DOWN, DRAIN_STATES, Node
from .._scale_down.candidates import RemovalCandidate, select_removal_candidates
from .._scale_down.instance_mapping import InstanceMapper
from .cloud_cpu import CloudCpuCollector
from .cluster_state import ClusterState, InstanceWithWorkers
from .load_metrics import LoadSnapshot
from .policies.base import Observation, Policy, PolicyState, ScaleDownCandidate
from .policies.factory import decode_policy_state, encode_policy_state
from .state import ScaleDownRequest
from .topics import AutoscalerTopic

POLICY_SAVE_INTERVAL_SECONDS = 60.0
DEAD_ENGINE_TIMEOUT_SECONDS = 180.0
"""How long an instance must have had no active worker before refused connections verify that it is idle."""
FOREIGN_DRAIN_TIMEOUT_SECONDS = 24 * 3600.0
"""How long another owner's drain record protects an instance."""
_ENGINE_START_SECONDS = 120.0

NEVER_JOINED_REASON = "no worker joined within join_timeout"
DEAD_ENGINE_REASON = "the coordinator no longer lists a usable worker on it"


class Recommendation(NamedTuple):
    target: int
    reason: str
    min_size: int
    max_size: int
    warning: str
    """Why the load may be underestimated. If not empty, it blocks a scale-down."""


class Recommender:
    """Runs the policy, and stores its state in policy.json."""

    def __init__(
        self,
        policy: Policy,
        runtime: AgentRuntime,
        state_file: StateFile,
        read_query_wait_timeout: Callable[[], float | None],
        cloud_cpu_collector: CloudCpuCollector | None,
    ) -> None:
        self._policy, self._runtime, self._state_file = policy, runtime, state_file
        self._read_query_wait_timeout, self._cloud_cpu_collector = read_query_wait_timeout, cloud_cpu_collector
        self._policy_state: PolicyState = {}
        self._saved_at = -math.inf
        self._cpu_by_instance: Mapping[str, float] = {}

    def load_state(self) -> None:
        with suppress(CorruptStateFileError):
            self._policy_state = self._state_file.read(lambda fields: decode_policy_state(dict(fields["memory"]))) or {}

    def save_state(self) -> None:
        self._saved_at = self._runtime.clock.monotonic()
        with self._runtime.catch_errors(AutoscalerTopic.POLICY_STATE):
            self._state_file.write({"memory": encode_policy_state(self._policy_state)})

    def recommend_size(self, snapshot: LoadSnapshot, cluster: ClusterState) -> Recommendation:
        load, warning = snapshot.load, snapshot.warning
        if self._cloud_cpu_collector:
            cpu = self._cloud_cpu_collector.get_snapshot([member.instance for member in cluster.active_instances])
            load, warning = load._replace(average_cpu=cpu.mean), warning or cpu.warning
            self._cpu_by_instance = cpu.cpu_by_instance
        core_counts = [node.processors for _, nodes in cluster.active_instances for node in nodes if node.processors]
        now = self._runtime.clock.time()
        min_size, max_size = self._policy.bounds.get_size_range(now)
        observation = Observation(
            time=now,
            active_count=len(cluster.active_instances),
            load=load,
            provisioning_count=cluster.provisioning_count,
            draining_count=len(cluster.draining_instances),
            worker_cores=fmean(core_counts) if core_counts else None,
            unmanaged_cores=sum(worker.processors for worker in cluster.unmanaged_workers if worker.state == ACTIVE),
            boot_times=cluster.boot_times,
            query_wait_timeout=None if min_size else self._get_query_wait_timeout(),
        )
        self._runtime.log.debug(f"Policy input: {observation}, min_size={min_size}, max_size={max_size}")
        # Clear the state first, so that a state on which the policy raises cannot fail every later cycle.
        previous_state, self._policy_state = self._policy_state, {}
        target, reason, self._policy_state = self._policy.compute_target(observation, previous_state)
        if self._runtime.clock.monotonic() - self._saved_at >= POLICY_SAVE_INTERVAL_SECONDS:
            self.save_state()
        return Recommendation(target, reason, min_size, max_size, warning)

    def rank_candidates(self, candidates: Sequence[ScaleDownCandidate]) -> list[str]:
        """Return the instance names of `candidates` in the policy's order of preference for removal."""
        candidates = [
            candidate._replace(cpu_utilization=self._cpu_by_instance.get(candidate.name, candidate.cpu_utilization))
            for candidate in candidates
        ]
        return [candidate.name for candidate in self._policy.rank_candidates(candidates)]

    def _get_query_wait_timeout(self) -> float | None:
        with self._runtime.catch_errors(AutoscalerTopic.SCALE_TO_ZERO):
            return self._read_query_wait_timeout()
        # A timeout of 0 makes the policy keep the last worker.
        return 0.0


class ScalingPlan(NamedTuple):
    requests_to_reactivate: Sequence[ScaleDownRequest] = ()
    scale_up_size: int = 0
    """The pool size to request, or 0 for no scale-up."""
    drain_count: int = 0
    retry_scale_up: bool = False
    cancel_scale_up: bool = False
    """Whether to lower the target size by the instances that the cloud could not provision."""
    blocked_reason: str = ""
    """Why the plan does not reach the target."""


def build_plan(
    target: int, max_size: int, cluster: ClusterState, pool: PoolState, *, scale_down_blocked_reason: str, is_idle: bool
) -> ScalingPlan:
    """Return the steps towards `target` workers. `max_size` counts every instance; `is_idle` means no query runs."""
    target = max(target, pool.min_size)
    max_size = max_size if pool.max_size is None else min(max_size, pool.max_size)
    deficit = target - len(cluster.active_instances) - cluster.provisioning_count
    if deficit > 0:
        return _plan_scale_up(deficit, max_size, cluster, pool)
    # Provisioning instances may never join, so they do not count towards the surplus.
    surplus = max(len(cluster.active_instances) - target, 0)
    blocked_reason = (scale_down_blocked_reason or _get_pool_blocked_reason(target, cluster, pool)) if surplus else ""
    # If an instance launches just as the target size is lowered, the cloud terminates any one, so no query may run.
    cancel_scale_up = bool(cluster.unfulfilled_count) and is_idle and not scale_down_blocked_reason
    return ScalingPlan(
        drain_count=0 if blocked_reason else surplus, cancel_scale_up=cancel_scale_up, blocked_reason=blocked_reason
    )


def _plan_scale_up(deficit: int, max_size: int, cluster: ClusterState, pool: PoolState) -> ScalingPlan:
    reactivations = cluster.reversible_requests[:deficit]
    desired_size = cluster.instance_count + cluster.upcoming_count + deficit - len(reactivations)
    size = min(desired_size, max_size)
    blocked_reason = ""
    if desired_size > max_size:
        usable_count = len(cluster.active_instances) + len(cluster.provisioning_instances) + len(reactivations)
        unusable_count = cluster.instance_count - usable_count
        blocked_reason = f"the maximum is {max_size} instances, and {unusable_count} are draining or unready"
    if size > max(cluster.target_size, cluster.instance_count):
        return ScalingPlan(reactivations, size, blocked_reason=blocked_reason)
    if cluster.unfulfilled_count and size > cluster.instance_count:
        blocked_reason = f"the cloud has not provisioned {cluster.unfulfilled_count} requested instances"
        return ScalingPlan(reactivations, retry_scale_up=bool(pool.failure), blocked_reason=blocked_reason)
    return ScalingPlan(reactivations, blocked_reason=blocked_reason)


def _get_pool_blocked_reason(target: int, cluster: ClusterState, pool: PoolState) -> str:
    if pool.all_or_nothing and (target or cluster.provisioning_count):
        return f"{pool.name} can only scale down to zero"
    if cluster.instance_count > cluster.target_size:
        return f"the cloud is scaling down from {cluster.instance_count} to {cluster.target_size} instances"
    return ""


def list_drainable_instances(cluster: ClusterState, excluded_names: Collection[str]) -> list[InstanceWithWorkers]:
    """Return the active instances with exactly one worker. A second worker would be terminated without a drain."""
    excluded_names = {*excluded_names, *cluster.protected_names}
    return [
        member for member in cluster.active_instances if len(member.workers) == 1 and member.name not in excluded_names
    ]


def select_instances_to_drain(
    ranked_members: Sequence[InstanceWithWorkers], count: int, cluster: ClusterState, pool: Pool, pool_state: PoolState
) -> list[InstanceWithWorkers]:
    """Select up to `count` of `ranked_members` that `pool` allows to be removed along with the draining instances."""
    members_by_id = {member.instance.id: member for member in ranked_members}
    draining_instances = [member.instance for member in cluster.draining_instances]
    excluded_ids = {*members_by_id, *(instance.id for instance in draining_instances)}

    def check_removal(instances: Sequence[Instance]) -> None:
        if instances:
            pool.check_removal(pool_state, [*draining_instances, *instances])

    instances = select_removal_candidates(
        [RemovalCandidate(member.instance) for member in ranked_members],
        count,
        check_removal,
        retained_instances=[instance for instance in pool_state.remaining_instances if instance.id not in excluded_ids],
    )
    return [members_by_id[instance.id] for instance in instances]


class IdleInstances(NamedTuple):
    without_worker: Sequence[tuple[InstanceWithWorkers, str]] = ()
    """Instances that can be removed without a drain, each with the reason."""
    with_orphaned_drain: Sequence[InstanceWithWorkers] = ()
    """Instances whose only worker is in a drain that has no owner. Completing that drain makes them removable."""


class IdleInstanceFinder:
    """Finds instances that would otherwise leak, because they have no active worker and no scale-down request."""

    def __init__(self, mapper: InstanceMapper, drain_manager: DrainManager, join_timeout: float) -> None:
        self._mapper, self._drain_manager, self._join_timeout = mapper, drain_manager, join_timeout

    def find_idle_instances(self, cluster: ClusterState, pool: PoolState, pool_has_joined: bool) -> IdleInstances:
        """Unless `pool_has_joined`, the pool may be another cluster's, so only new instances are considered."""
        min_seconds = min(DEAD_ENGINE_TIMEOUT_SECONDS, self._join_timeout)
        candidates = [(member, NEVER_JOINED_REASON) for member in cluster.unregistered_instances]
        candidates += [
            (member, DEAD_ENGINE_REASON)
            for member in (cluster.unready_instances if pool_has_joined else ())
            if cluster.inactive_seconds[member.name] >= min_seconds
        ]
        if not candidates:
            return IdleInstances()
        protected_names = {*cluster.protected_names, *self._list_foreign_drains(pool)}
        candidates = [(member, reason) for member, reason in candidates if member.name not in protected_names]
        responses = self._mapper.probe_instances([member.instance for member, _ in candidates if not member.workers])

        without_worker, with_orphaned_drain = [], []
        for member, reason in candidates:
            is_timed_out = cluster.inactive_seconds[member.name] >= self._join_timeout
            if not member.workers and _is_idle(responses.get(member.name, ()), is_timed_out):
                without_worker.append((member, reason))
            elif is_timed_out and len(member.workers) == 1 and member.workers[0].state in DRAIN_STATES:
                with_orphaned_drain.append(member)
        return IdleInstances(without_worker, with_orphaned_drain)

    def _list_foreign_drains(self, pool: PoolState) -> list[str]:
        """Return the names of the instances that another owner started to drain recently."""
        created_after = self._drain_manager.engine.clock.time() - FOREIGN_DRAIN_TIMEOUT_SECONDS
        return [
            instance.name
            for record in self._drain_manager.get_records().values()
            if record.owner != self._drain_manager.owner
            and record.created_at > created_after
            and (instance := self._mapper.find_record_instance(pool, record))
        ]


def _is_idle(responses: Sequence[Node], is_timed_out: bool) -> bool:
    """`responses` come from the worker ports of an instance on which the coordinator uses no worker."""
    if responses and all(node.state == DOWN for node in responses):
        return True
    # An engine that responds may be about to join, or may still run tasks although it no longer announces itself.
    is_in_use = any(
        node.process and (node.is_coordinator or node.reserved_bytes or node.uptime < _ENGINE_START_SECONDS)
        for node in responses
    )
    return is_timed_out and not is_in_use
