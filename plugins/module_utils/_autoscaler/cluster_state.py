"""The observed state of the pool: the cached cloud state, each instance's category, and its drain permission."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._cloud.pool import Instance, Pool, PoolState
from .._common.clock import Clock
from .._common.http import HttpError
from .._engine.api import AccessDeniedError
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, DRAINED, DRAINING, Node, ProcessIdentity
from .._scale_down.instance_mapping import WorkerMapping
from .state import AutoscalerState, ScaleDownRequest, ScaleDownStep, get_instance_key
from .topics import AutoscalerTopic

STABLE_REFRESH_INTERVAL_SECONDS = 60.0
RESIZING_REFRESH_INTERVAL_SECONDS = 15.0
_EMR_INSTANCES_PER_SECOND, _DEFAULT_INSTANCES_PER_SECOND = 20, 200
"""EMR lists 50 instances per call, and allows one such call every two seconds."""

SCHEDULING_DELAY_SECONDS = 15.0
"""A worker reports ACTIVE about this long before the coordinator schedules on it."""
REJOIN_TIMEOUT_SECONDS = 60.0
"""How long a worker may be inactive, as in a restart, before a replacement is requested."""
_STABLE_UPTIME_SECONDS = 60.0
_MAX_LAUNCH_DELAY_SECONDS = 120.0
_MAX_SCALE_UP_TIMES = 50

PERMISSION_RECHECK_SECONDS = 60.0
_PERMISSION_RETRY_SECONDS = 15.0
_MAX_PERMISSION_CHECKS_PER_CYCLE = 200


class PoolStateCache:
    """The last `PoolState`, refreshed within the cloud's rate limits.

    `open_pool` is called on first use, because resolving credentials can call the metadata service.
    """

    def __init__(
        self,
        open_pool: Callable[[], Pool],
        provider: str | None,
        clock: Clock,
        run_with_backoff: Callable[[AutoscalerTopic, Callable[[], None]], None],
    ) -> None:
        self._open_pool, self._clock, self._run_with_backoff = open_pool, clock, run_with_backoff
        self._instances_per_second = _EMR_INSTANCES_PER_SECOND if provider == "emr" else _DEFAULT_INSTANCES_PER_SECOND
        self._pool: Pool | None = None
        self.state: PoolState | None = None
        self._refreshed_at = -math.inf
        self._cluster_instances: Sequence[Instance] = ()
        self._cluster_refreshed_at = -math.inf
        self._age_in_cycles = math.inf
        self._is_invalidated = True

    @property
    def pool(self) -> Pool:
        self._pool = self._pool or self._open_pool()
        return self._pool

    @property
    def is_current(self) -> bool:
        """Whether `state` was read in this cycle, and has not been invalidated."""
        return self._age_in_cycles == 0 and not self._is_invalidated

    @property
    def is_recent(self) -> bool:
        """Like `is_current`, but includes the previous cycle: a slow read makes its cycle's load metrics stale."""
        return self._age_in_cycles <= 1 and not self._is_invalidated

    def invalidate_cache(self) -> None:
        self._is_invalidated = True

    def refresh_if_due(self, is_resizing: bool) -> None:
        """Call once per cycle. If the read fails, `state` is unchanged."""
        self._age_in_cycles += 1
        interval = RESIZING_REFRESH_INTERVAL_SECONDS if is_resizing else STABLE_REFRESH_INTERVAL_SECONDS
        min_interval = len(self.state.instances) / self._instances_per_second if self.state else 0
        if self._clock.monotonic() - self._refreshed_at >= max(0 if self._is_invalidated else interval, min_interval):
            self._run_with_backoff(AutoscalerTopic.POOL_STATE, self._refresh_state)

    def list_cluster_instances(self) -> Sequence[Instance]:
        """Return the cluster's instances in any role, cached for `STABLE_REFRESH_INTERVAL_SECONDS`."""
        if self._clock.monotonic() - self._cluster_refreshed_at >= STABLE_REFRESH_INTERVAL_SECONDS:
            self._run_with_backoff(AutoscalerTopic.CLUSTER_INSTANCES, self._refresh_cluster_instances)
        return self._cluster_instances

    def _refresh_cluster_instances(self) -> None:
        self._cluster_instances = list(self.pool.list_cluster_instances())
        self._cluster_refreshed_at = self._clock.monotonic()

    def _refresh_state(self) -> None:
        self.state = self.pool.get_state()
        self._refreshed_at, self._age_in_cycles, self._is_invalidated = self._clock.monotonic(), 0, False


class InstanceWithWorkers(NamedTuple):
    instance: Instance
    workers: Sequence[Node]
    """Excludes workers whose port refuses connections."""

    @property
    def name(self) -> str:
        return self.instance.name


@dataclass
class ClusterState:
    """Each instance whose deletion the cloud has not accepted is in exactly one of the first six lists."""

    active_instances: list[InstanceWithWorkers] = field(default_factory=list)
    provisioning_instances: list[InstanceWithWorkers] = field(default_factory=list)
    draining_instances: list[InstanceWithWorkers] = field(default_factory=list)
    overdue_instances: list[InstanceWithWorkers] = field(default_factory=list)
    """No worker joined within `join_timeout` of the launch, but the instance has been observed for less time."""
    unregistered_instances: list[InstanceWithWorkers] = field(default_factory=list)
    """Observed for `join_timeout` without a worker ever joining."""
    unready_instances: list[InstanceWithWorkers] = field(default_factory=list)
    """The worker has exited, or another owner has drained it."""
    target_size: int = 0
    upcoming_count: int = 0
    """Requested instances that do not exist yet."""
    unfulfilled_count: int = 0
    """Replaces `upcoming_count` once the cloud reports a failure or `join_timeout` passes."""
    reversible_requests: list[ScaleDownRequest] = field(default_factory=list)
    workers_by_instance: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    possible_workers: Mapping[str, Sequence[Node]] = field(default_factory=dict)
    coordinator_instance: str | None = None
    """The name of the instance that runs the coordinator, if it is in the pool."""
    inactive_seconds: dict[str, float] = field(default_factory=dict)
    """For how long each instance, by name, has been observed without an active worker."""
    unmanaged_workers: list[Node] = field(default_factory=list)
    unmatched_instances: list[InstanceWithWorkers] = field(default_factory=list)
    """Instances without a worker that are kept because an unmatched worker could run on them."""
    boot_times: list[float] = field(default_factory=list)

    @property
    def instance_count(self) -> int:
        usable = (self.active_instances, self.provisioning_instances, self.draining_instances)
        unusable = (self.overdue_instances, self.unregistered_instances, self.unready_instances)
        return sum(map(len, usable + unusable))

    @property
    def protected_names(self) -> set[str]:
        """The instances that must not be removed without a drain, although they may have no matched worker."""
        return {*self.possible_workers, *filter(None, [self.coordinator_instance])}

    @property
    def provisioning_count(self) -> int:
        return len(self.provisioning_instances) + self.upcoming_count


class _ActivityPeriod(NamedTuple):
    """An uninterrupted period in which an instance was observed with, or without, an active worker."""

    is_active: bool
    started_at: float
    is_first_boot: bool


class ClusterStateRegistry:
    """Builds each cycle's `ClusterState`, and keeps the monotonic timers that the categories depend on."""

    def __init__(self, clock: Clock, join_timeout: float) -> None:
        self._clock, self._join_timeout = clock, join_timeout
        self._activity_periods: dict[str, _ActivityPeriod] = {}
        self._below_target_since: float | None = None
        self._last_target_size = 0
        self._scale_up_times: list[float] = []
        self._launch_times: dict[str, float] = {}
        self._last_pool_state: PoolState | None = None
        self._pool_observed_at = -math.inf

    def reset_activity_periods(self) -> None:
        """Restart the timers, so that a coordinator outage does not count as inactivity of the instances."""
        self._activity_periods = {}

    def update_state(self, mapping: WorkerMapping, pool: PoolState, state: AutoscalerState) -> ClusterState:
        """Classify the instances of `pool`, and update `state.joined_instance_keys`."""
        cluster = ClusterState(
            target_size=state.get_expected_target_size(pool),
            workers_by_instance=mapping.workers_by_instance,
            possible_workers=mapping.possible_workers,
            unmanaged_workers=list(mapping.unmatched_workers),
        )
        members = [
            InstanceWithWorkers(instance, cluster.workers_by_instance.get(instance.name, ()))
            for instance in pool.remaining_instances
        ]
        state.joined_instance_keys = {
            key
            for instance, workers in members
            if (key := get_instance_key(instance)) in state.joined_instance_keys or workers
        }
        self._update_launch_times(pool)
        previous_periods, self._activity_periods = self._activity_periods, {}
        for member in members:
            if request := state.find_scale_down_request(member.instance):
                _classify_scale_down_request(cluster, member, request)
            else:
                previous_period = previous_periods.get(get_instance_key(member.instance))
                period = self._get_activity_period(member, previous_period, state)
                self._classify_instance(cluster, member, period, state)
        self._count_missing_instances(cluster, pool)
        return cluster

    def _update_launch_times(self, pool: PoolState) -> None:
        """Convert launch times to the monotonic clock. The previous read bounds them, even if the date is wrong."""
        if pool is self._last_pool_state:
            return
        now, wall_time = self._clock.monotonic(), self._clock.time()
        ages = {
            get_instance_key(instance): max(wall_time - instance.started, 0)
            for instance in pool.remaining_instances
            if instance.started
        }
        self._launch_times = {
            key: self._launch_times.get(key, max(now - age, self._pool_observed_at)) for key, age in ages.items()
        }
        self._last_pool_state, self._pool_observed_at = pool, now

    def _get_activity_period(
        self, member: InstanceWithWorkers, previous_period: _ActivityPeriod | None, state: AutoscalerState
    ) -> _ActivityPeriod:
        active_workers = [worker for worker in member.workers if worker.state == ACTIVE]
        is_active, now = bool(active_workers), self._clock.monotonic()
        if previous_period and previous_period.is_active == is_active:
            return previous_period
        if previous_period:
            return previous_period._replace(is_active=is_active, started_at=now)
        is_stable = is_active and active_workers[0].uptime > _STABLE_UPTIME_SECONDS
        is_first_boot = get_instance_key(member.instance) not in state.joined_instance_keys
        return _ActivityPeriod(is_active, -math.inf if is_stable else now, is_first_boot)

    def _classify_instance(
        self, cluster: ClusterState, member: InstanceWithWorkers, period: _ActivityPeriod, state: AutoscalerState
    ) -> None:
        key, started = get_instance_key(member.instance), member.instance.started
        now, launched_at = self._clock.monotonic(), self._launch_times.get(key)
        period_seconds = now - period.started_at
        self._activity_periods[key] = period
        if period.is_active and period_seconds >= SCHEDULING_DELAY_SECONDS:
            cluster.active_instances.append(member)
            if period.is_first_boot and launched_at is not None:
                self._activity_periods[key] = period._replace(is_first_boot=False)
                cluster.boot_times.append(now - self._get_request_time(launched_at))
        elif period.is_active:
            cluster.provisioning_instances.append(member)
        elif key in state.joined_instance_keys or (started and started < state.adopted_at - self._join_timeout):
            may_rejoin = period_seconds < REJOIN_TIMEOUT_SECONDS
            category = cluster.provisioning_instances if may_rejoin else cluster.unready_instances
            _classify_inactive_instance(cluster, member, period_seconds, category)
        elif (period_seconds if launched_at is None else now - launched_at) < self._join_timeout:
            cluster.provisioning_instances.append(member)
        else:
            may_join = period_seconds < self._join_timeout
            category = cluster.overdue_instances if may_join else cluster.unregistered_instances
            _classify_inactive_instance(cluster, member, period_seconds, category)

    def _get_request_time(self, launched_at: float) -> float:
        """Return the time of the scale-up that caused the launch, or `launched_at` if there was none."""
        times = (time for time in self._scale_up_times if 0 <= launched_at - time < _MAX_LAUNCH_DELAY_SECONDS)
        return max(times, default=launched_at)

    def _count_missing_instances(self, cluster: ClusterState, pool: PoolState) -> None:
        now, missing_count = self._clock.monotonic(), max(cluster.target_size - cluster.instance_count, 0)
        is_scaled_up = cluster.target_size > self._last_target_size
        if is_scaled_up:
            self._scale_up_times = [*self._scale_up_times[-_MAX_SCALE_UP_TIMES:], now]
        if not missing_count or self._below_target_since is None or is_scaled_up:
            self._below_target_since = now if missing_count else None
        self._last_target_size = cluster.target_size
        if missing_count and (pool.failure or now - (self._below_target_since or now) > self._join_timeout):
            cluster.unfulfilled_count = missing_count
        else:
            cluster.upcoming_count = missing_count


def _classify_scale_down_request(cluster: ClusterState, member: InstanceWithWorkers, request: ScaleDownRequest) -> None:
    if request.step is ScaleDownStep.REACTIVATE:
        cluster.provisioning_instances.append(member)
    elif request.accepted_at is None:
        cluster.draining_instances.append(member)
        is_reversible = any(worker.state in (DRAINING, DRAINED) for worker in member.workers)
        if request.step is ScaleDownStep.DRAIN and is_reversible:
            cluster.reversible_requests.append(request)


def _classify_inactive_instance(
    cluster: ClusterState, member: InstanceWithWorkers, inactive_seconds: float, category: list[InstanceWithWorkers]
) -> None:
    cluster.inactive_seconds[member.name] = inactive_seconds
    if category is not cluster.provisioning_instances and member.name in cluster.possible_workers:
        cluster.unmatched_instances.append(member)
        if _claim_possible_worker(cluster, member):
            category = cluster.active_instances
    category.append(member)


def _claim_possible_worker(cluster: ClusterState, member: InstanceWithWorkers) -> bool:
    """Count one active unmatched worker as `member`'s, so that its capacity is not counted twice."""
    for worker in cluster.possible_workers.get(member.name, ()):
        if worker.state == ACTIVE and worker in cluster.unmanaged_workers:
            cluster.unmanaged_workers.remove(worker)
            return True
    return False


class _PermissionCheckResult(NamedTuple):
    process: ProcessIdentity | None
    error: str | None
    """Empty if the worker permits a drain; None if it gave no usable response."""
    recheck_at: float


class DrainPermissionErrors(NamedTuple):
    by_instance: dict[str, str]
    """The access error of each worker that denies a drain, keyed by instance name."""
    affects_new_instances: bool = False
    """Whether the most recently launched instance denies it, which implies that further instances would."""


class DrainPermissionChecker:
    """Checks that each worker permits a drain, before the autoscaler depends on it."""

    def __init__(self, engine: EngineClient) -> None:
        self._engine = engine
        self._results_by_url: dict[str, _PermissionCheckResult] = {}

    def find_errors(self, members: Sequence[InstanceWithWorkers], launched_after: float) -> DrainPermissionErrors:
        """Only an instance that started after `launched_after` shows how new instances are configured."""
        workers = [(instance, node) for instance, nodes in members for node in nodes if node.state == ACTIVE]
        workers.sort(key=lambda pair: -(pair[0].started or 0))
        self._update_results([node for _, node in workers])
        results = [
            (instance, result.error)
            for instance, node in workers
            if (result := self._results_by_url.get(node.url)) and result.error is not None
        ]
        newest_start_time, is_newest_denied = max(
            ((instance.started or 0, bool(error)) for instance, error in results), default=(0, False)
        )
        errors = {instance.name: error for instance, error in results if error}
        return DrainPermissionErrors(errors, is_newest_denied and newest_start_time >= launched_after)

    def _update_results(self, workers: Sequence[Node]) -> None:
        results = self._results_by_url = {
            node.url: result
            for node in workers
            if (result := self._results_by_url.get(node.url))
            and node.process
            and node.process.is_same_process(result.process)
        }
        now = self._engine.clock.monotonic()
        due_workers = [node for node in workers if node.url not in results or results[node.url].recheck_at <= now]
        del due_workers[_MAX_PERMISSION_CHECKS_PER_CYCLE:]
        new_results = self._engine.map_in_parallel(self._check_worker, due_workers)
        results.update(zip((node.url for node in due_workers), new_results))

    def _check_worker(self, worker: Node) -> _PermissionCheckResult:
        now = self._engine.clock.monotonic()
        try:
            self._engine.check_shutdown_permission(worker)
        except AccessDeniedError as error:
            return _PermissionCheckResult(worker.process, str(error), now + PERMISSION_RECHECK_SECONDS)
        except HttpError:
            # The worker is starting or unresponsive. Keep the previous error until it responds.
            previous = self._results_by_url.get(worker.url)
            return _PermissionCheckResult(
                worker.process, previous.error if previous else None, now + _PERMISSION_RETRY_SECONDS
            )
        return _PermissionCheckResult(worker.process, "", math.inf)
