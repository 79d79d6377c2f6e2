"""The autoscaler's control loop. Each cycle runs these stages:

1. load_metrics.py collects the engine's load.
2. cluster_state.py reads the pool and classifies its instances.
3. planner.py runs the policy and builds a plan.
4. actuator.py executes the plan. A scale-down spans several cycles, and scale_down.py holds its state machine.
5. observability.py reports the decision, the metrics and the health.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .._agent.daemon import Agent, AgentRuntime
from .._cloud.pool import Pool, PoolState
from .._common.state_file import StateFile
from .._drain.manager import DrainManager
from .._engine.nodes import ACTIVE, DOWN
from .._scale_down.instance_mapping import InstanceMapper
from .actuator import ActuationRequest, Actuator, ActuatorProtocol, BackoffRunner, DryRunActuator
from .cloud_cpu import CloudCpuCollector
from .cluster_state import (
    ClusterState,
    ClusterStateRegistry,
    DrainPermissionChecker,
    DrainPermissionErrors,
    InstanceWithWorkers,
    PoolStateCache,
)
from .load_metrics import LoadCollector, LoadSnapshot
from .observability import DecisionLog, StatusReporter, WorkerCounts
from .planner import (
    IdleInstanceFinder,
    IdleInstances,
    Recommendation,
    Recommender,
    build_plan,
    list_drainable_instances,
    select_instances_to_drain,
)
from .policies.base import Policy
from .settings import AutoscalerSettings
from .state import AutoscalerStateStore, is_paused
from .topics import AutoscalerTopic

COORDINATOR_WARM_UP_SECONDS = 60.0
"""After a coordinator restart the cluster looks idle until its workers and clients have reconnected."""
MAX_SNAPSHOT_AGE_SECONDS = 10.0
DRAIN_DENIED_REASON = "new workers deny the drain permission"


class ReconcilerDependencies(NamedTuple):
    """The policy, and the objects that do I/O."""

    policy: Policy
    load_collector: LoadCollector
    drain_manager: DrainManager
    open_pool: Callable[[], Pool]
    read_query_wait_timeout: Callable[[], float | None]
    cloud_cpu_collector: CloudCpuCollector | None = None
    open_state_file: Callable[[Path], StateFile] = StateFile


class Reconciler(Agent):
    def __init__(
        self, settings: AutoscalerSettings, dependencies: ReconcilerDependencies, runtime: AgentRuntime
    ) -> None:
        self._settings, self._runtime = settings, runtime
        self._load_collector, self._cloud_cpu_collector = dependencies.load_collector, dependencies.cloud_cpu_collector
        drain_manager = self._drain_manager = dependencies.drain_manager
        dry_run, join_timeout = settings["dry_run"], settings["join_timeout"]

        def open_state_file(name: str) -> StateFile:
            return dependencies.open_state_file(runtime.state_dir / f"{name}{'-dry-run' if dry_run else ''}.json")

        self._backoff_runner = BackoffRunner(runtime)
        self._pool_cache = PoolStateCache(
            dependencies.open_pool, settings["pool"]["provider"], runtime.clock, self._backoff_runner.run_step
        )
        self._state_store = AutoscalerStateStore(None if dry_run else open_state_file("journal"), runtime)
        self._decision_log = DecisionLog(runtime, open_state_file("decisions"), dry_run)
        self._recommender = Recommender(
            dependencies.policy,
            runtime,
            open_state_file("policy"),
            dependencies.read_query_wait_timeout,
            dependencies.cloud_cpu_collector,
        )
        self._cluster_state_registry = ClusterStateRegistry(runtime.clock, join_timeout)
        self._mapper = InstanceMapper(drain_manager.engine, self._pool_cache.list_cluster_instances)
        self._idle_finder = IdleInstanceFinder(self._mapper, drain_manager, join_timeout)
        # The permission check is a PUT without effect, but a dry run sends no PUT.
        self._permission_checker = None if dry_run else DrainPermissionChecker(drain_manager.engine)
        self._permission_errors = DrainPermissionErrors({})
        self._status_reporter = StatusReporter(runtime)
        report_action = self._decision_log.record_action
        self._actuator: ActuatorProtocol = (
            DryRunActuator(report_action)
            if dry_run
            else Actuator(
                self._pool_cache, drain_manager, self._mapper, self._state_store, self._backoff_runner, report_action
            )
        )
        self._is_resizing = True

    def start(self) -> None:
        if self._settings["dry_run"]:
            with self._runtime.catch_errors(AutoscalerTopic.STATE_DIRECTORY):
                self._runtime.state_dir.mkdir(parents=True, exist_ok=True)
        self._state_store.load_state()
        self._decision_log.load_records()
        self._recommender.load_state()
        if self._cloud_cpu_collector:
            self._runtime.start_periodic_task(
                AutoscalerTopic.CLOUD_MONITORING, self._cloud_cpu_collector.fetch_time_series, retry_delay=20
            )

    def stop(self) -> None:
        self._recommender.save_state()

    def run_cycle(self) -> float:
        started_at, snapshot = self._runtime.clock.monotonic(), None
        with self._runtime.catch_errors(AutoscalerTopic.COORDINATOR):
            draining_urls = {request.worker_url for request in self._state_store.state.scale_down_requests.values()}
            snapshot = self._load_collector.collect_snapshot(draining_urls)
        if snapshot is None:
            self._cluster_state_registry.reset_activity_periods()
        else:
            self._status_reporter.report_drains(self._actuator.poll_drains(snapshot.workers))
            if pool := self._refresh_pool_state(snapshot):
                self._reconcile_pool(snapshot, pool, started_at)
                self._state_store.try_save_state()
        return float(self._settings["interval"])

    def _refresh_pool_state(self, snapshot: LoadSnapshot) -> PoolState | None:
        if snapshot.has_new_workers:
            self._pool_cache.invalidate_cache()
        self._pool_cache.refresh_if_due(self._is_resizing or bool(self._state_store.state.scale_down_requests))
        pool = self._pool_cache.state
        if pool and self._pool_cache.is_current:
            self._state_store.sync_with_pool(pool)
            self._actuator.sync_drain_records(snapshot.workers, pool)
        return pool

    def _reconcile_pool(self, snapshot: LoadSnapshot, pool: PoolState, started_at: float) -> None:
        cluster = self._update_cluster_state(snapshot, pool)
        self._actuator.drain_late_workers(cluster, pool)

        recommendation = self._recommender.recommend_size(snapshot, cluster)
        recommendation = self._apply_required_workers(recommendation, snapshot, cluster)
        paused = self._settings["paused"] or is_paused(self._runtime.state_dir)
        blocked_reason = self._get_standby_reason(pool, paused) or self._apply_recommendation(
            recommendation, snapshot, cluster, pool, started_at
        )

        target, active_count = recommendation.target, len(cluster.active_instances)
        counts = WorkerCounts(target, active_count, cluster.provisioning_count, len(cluster.draining_instances))
        self._decision_log.finish_cycle(counts, recommendation.reason, blocked_reason)
        self._status_reporter.update_metrics(snapshot.load, cluster, target, paused)
        self._status_reporter.report_problems(cluster, pool, self._settings["allow_fleet"])
        self._status_reporter.report_permission_errors(self._permission_errors)

    def _update_cluster_state(self, snapshot: LoadSnapshot, pool: PoolState) -> ClusterState:
        state, coordinator = self._state_store.state, snapshot.coordinator
        workers = [
            worker
            for worker in snapshot.workers
            if worker.state != DOWN and not coordinator.is_incompatible_with(worker)
        ]
        cluster = self._cluster_state_registry.update_state(self._mapper.map_workers(pool, workers), pool, state)
        if instance := self._mapper.find_coordinator_instance(pool, coordinator):
            cluster.coordinator_instance = instance.name
        if self._permission_checker:
            self._permission_errors = self._permission_checker.find_errors(
                [*cluster.active_instances, *cluster.provisioning_instances], state.adopted_at
            )
        self._is_resizing = not len(cluster.active_instances) == cluster.instance_count == cluster.target_size
        self._runtime.log.debug(
            f"Pool input: target_size={pool.target_size}, expected_target_size={cluster.target_size}, "
            f"instances={cluster.instance_count}, unready={len(cluster.unready_instances)}, "
            f"unfulfilled={cluster.unfulfilled_count}, unmanaged_workers={len(cluster.unmanaged_workers)}, "
            f"is_current={self._pool_cache.is_current}, busy={pool.busy}, failure={pool.failure}"
        )
        return cluster

    def _apply_required_workers(
        self, recommendation: Recommendation, snapshot: LoadSnapshot, cluster: ClusterState
    ) -> Recommendation:
        """Raise the target to the worker count below which the coordinator starts no query."""
        target = recommendation.target
        unmanaged_count = sum(worker.state == ACTIVE for worker in cluster.unmanaged_workers)
        is_scale_down = target < len(cluster.active_instances) + cluster.provisioning_count
        # With no worker at all, the first query waits for a whole boot whatever count it requires.
        if not (is_scale_down or snapshot.load.waiting_queries) or not (target or unmanaged_count):
            return recommendation
        with self._runtime.catch_errors(AutoscalerTopic.REQUIRED_WORKERS):
            requirement = self._drain_manager.get_required_workers(snapshot.queries)
            min_size = min(requirement.worker_count - unmanaged_count, recommendation.max_size)
            if min_size > target:
                reason = f"{requirement.source} requires {requirement.worker_count} workers"
                return recommendation._replace(target=min_size, reason=reason)
        return recommendation

    def _get_standby_reason(self, pool: PoolState, paused: bool) -> str:
        """Return why no plan may be executed, or an empty string."""
        if paused:
            return "the autoscaler is paused"
        if pool.rival:
            return f"{pool.rival} also scales this pool"
        if pool.all_or_nothing and not self._settings["allow_fleet"]:
            return f"{pool.name} can only scale down to zero, and allow_fleet is false"
        return pool.broken or ""

    def _apply_recommendation(
        self,
        recommendation: Recommendation,
        snapshot: LoadSnapshot,
        cluster: ClusterState,
        pool: PoolState,
        started_at: float,
    ) -> str:
        """Build and execute a plan. Return why it does not reach the target, or an empty string."""
        if self._backoff_runner.is_backing_off(AutoscalerTopic.REACTIVATION):
            # Workers that cannot be reactivated must not substitute for new instances.
            cluster.reversible_requests.clear()
        blocked_reason = recommendation.warning or self._get_scale_down_blocked_reason(snapshot, started_at)
        plan = build_plan(
            recommendation.target,
            recommendation.max_size,
            cluster,
            pool,
            scale_down_blocked_reason=blocked_reason,
            is_idle=not snapshot.load.running_queries,
        )
        if self._permission_errors.affects_new_instances and (plan.scale_up_size or plan.retry_scale_up):
            plan = plan._replace(scale_up_size=0, retry_scale_up=False, blocked_reason=DRAIN_DENIED_REASON)
        self._backoff_runner.busy_reason = ""
        self._actuator.execute_plan(
            ActuationRequest(
                plan,
                select_candidates=partial(self._select_removal_candidates, plan.drain_count, snapshot, cluster, pool),
                min_workers=min(recommendation.target, max(recommendation.min_size, 1)),
                cluster_state=cluster,
                pool_state=pool,
                idle_instances=self._find_idle_instances(cluster, pool),
            )
        )
        return plan.blocked_reason or self._backoff_runner.blocked_reason

    def _get_scale_down_blocked_reason(self, snapshot: LoadSnapshot, started_at: float) -> str:
        if self._permission_errors.affects_new_instances:
            return DRAIN_DENIED_REASON
        if snapshot.coordinator.uptime < COORDINATOR_WARM_UP_SECONDS:
            return f"the coordinator's uptime is below {COORDINATOR_WARM_UP_SECONDS:g}s"
        if self._backoff_runner.is_failing(AutoscalerTopic.REMOVAL):
            return "the removal of drained instances is pending"
        # The duration is omitted, because a reason that changes is logged again in every cycle.
        if self._runtime.clock.monotonic() - started_at > MAX_SNAPSHOT_AGE_SECONDS:
            return f"collecting metrics exceeded the limit of {MAX_SNAPSHOT_AGE_SECONDS:g}s"
        return self._state_store.get_cooldown_reason()

    def _find_idle_instances(self, cluster: ClusterState, pool: PoolState) -> IdleInstances:
        with self._runtime.catch_errors(AutoscalerTopic.IDLE_INSTANCES):
            pool_has_joined = bool(self._state_store.state.joined_instance_keys)
            return self._idle_finder.find_idle_instances(cluster, pool, pool_has_joined)
        return IdleInstances()

    def _select_removal_candidates(
        self, count: int, snapshot: LoadSnapshot, cluster: ClusterState, pool: PoolState
    ) -> list[InstanceWithWorkers]:
        drainable_members = list_drainable_instances(cluster, self._permission_errors.by_instance)
        members = {member.name: member for member in drainable_members}
        workers = {name: member.workers[0] for name, member in members.items()}
        names = self._recommender.rank_candidates(self._load_collector.build_candidates(workers, snapshot.queries))
        if count == len(cluster.active_instances) and not self._can_scale_to_zero(cluster):
            return []
        return select_instances_to_drain([members[name] for name in names], count, cluster, self._pool_cache.pool, pool)

    def _can_scale_to_zero(self, cluster: ClusterState) -> bool:
        """Check again for queries, because one that starts on the last worker has no other node for its splits."""
        has_unmanaged_worker = any(worker.state == ACTIVE for worker in cluster.unmanaged_workers)
        return has_unmanaged_worker or self._load_collector.is_cluster_idle()
