"""Executes a `ScalingPlan`: runs its steps in order, each with its own error backoff.

The scale-up steps are single cloud calls. The scale-down steps are in scale_down.py.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from .._agent.daemon import AgentRuntime
from .._cloud.errors import PoolBusyError
from .._cloud.pool import PoolState
from .._common.clock import Clock
from .._common.retry import Backoff
from .._drain.manager import DrainManager, DrainProgress
from .._drain.preconditions import DrainBlockedError
from .._drain.store import LeaseUnavailableError
from .._engine.nodes import Node
from .._scale_down.instance_mapping import InstanceMapper
from .cluster_state import ClusterState, InstanceWithWorkers, PoolStateCache
from .observability import ActionReporter, format_names
from .planner import IdleInstances, ScalingPlan
from .scale_down import DrainExecutor, RemovalBlockedError, RemovalExecutor
from .state import AutoscalerStateStore, ScaleDownStep
from .topics import AutoscalerTopic

SCALE_UP_RETRY_DELAY_SECONDS = 300.0
_BACKOFF = Backoff(initial_delay=2.0, max_delay=60.0)


class _BackoffState(NamedTuple):
    failure_count: int
    retry_at: float


class BackoffRunner:
    """Runs steps with a separate exponential backoff for each topic, so that a failing step delays no other."""

    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._backoffs: dict[AutoscalerTopic, _BackoffState] = {}
        self._blocked_reasons: dict[AutoscalerTopic, str] = {}
        self.busy_reason = ""
        """The message of the latest `PoolBusyError` or `LeaseUnavailableError`."""

    @property
    def blocked_reason(self) -> str:
        return self.busy_reason or next(iter(self._blocked_reasons.values()), "")

    def is_failing(self, topic: AutoscalerTopic) -> bool:
        return topic in self._backoffs

    def is_backing_off(self, topic: AutoscalerTopic) -> bool:
        return topic in self._backoffs and self._runtime.clock.monotonic() < self._backoffs[topic].retry_at

    def run_step(self, topic: AutoscalerTopic, step: Callable[[], object], is_needed: bool = True) -> None:
        """Run `step` unless `topic` is backing off. An error is reported until it succeeds or `is_needed` is false."""
        if is_needed and self.is_backing_off(topic):
            return
        self._blocked_reasons.pop(topic, None)
        with self._runtime.catch_errors(topic):
            try:
                if is_needed:
                    step()
            except (PoolBusyError, LeaseUnavailableError) as error:
                self.busy_reason = str(error).rstrip(".")
            except (DrainBlockedError, RemovalBlockedError) as error:
                # Not a health problem, but it can persist, and each attempt costs a read of the pool.
                self._blocked_reasons[topic] = str(error)
                self._increase_backoff(topic)
                return
            except Exception:
                self._increase_backoff(topic)
                raise
            self._backoffs.pop(topic, None)

    def _increase_backoff(self, topic: AutoscalerTopic) -> None:
        clock = self._runtime.clock
        failure_count = self._backoffs[topic].failure_count if self.is_failing(topic) else 0
        retry_at = clock.monotonic() + _BACKOFF.get_delay(clock, failure_count)
        self._backoffs[topic] = _BackoffState(failure_count + 1, retry_at)


class ActuationRequest(NamedTuple):
    plan: ScalingPlan
    select_candidates: Callable[[], Sequence[InstanceWithWorkers]]
    """Returns the instances to drain. It fetches query details, so it is called only when a drain can start."""
    min_workers: int
    cluster_state: ClusterState
    pool_state: PoolState
    idle_instances: IdleInstances


class ActuatorProtocol(Protocol):
    """Only `execute_plan` is skipped during a pause. The other methods keep drained workers idle."""

    def poll_drains(self, workers: Sequence[Node]) -> Sequence[DrainProgress]:
        """Advance the drains in progress."""

    def sync_drain_records(self, workers: Sequence[Node], pool: PoolState) -> None:
        """Reconcile the journal and the drain records with the newly read `pool`."""

    def drain_late_workers(self, cluster: ClusterState, pool: PoolState) -> None:
        """Drain the workers that joined on instances which the cloud may already be deleting."""

    def execute_plan(self, request: ActuationRequest) -> None: ...


class Actuator:
    def __init__(
        self,
        pool_cache: PoolStateCache,
        drain_manager: DrainManager,
        mapper: InstanceMapper,
        state_store: AutoscalerStateStore,
        backoff_runner: BackoffRunner,
        report_action: ActionReporter,
    ) -> None:
        self._pool_cache, self._state_store = pool_cache, state_store
        self._backoff_runner, self._report_action = backoff_runner, report_action
        self._clock: Clock = drain_manager.engine.clock
        self._drain_executor = DrainExecutor(drain_manager, mapper, state_store, report_action)
        self._removal_executor = RemovalExecutor(pool_cache, drain_manager, state_store, report_action)
        self._scale_up_requested_at = -math.inf

    def poll_drains(self, workers: Sequence[Node]) -> Sequence[DrainProgress]:
        self._drain_executor.progress_by_url = {}
        self._backoff_runner.run_step(AutoscalerTopic.DRAIN_POLL, lambda: self._drain_executor.poll_drains(workers))
        return list(self._drain_executor.progress_by_url.values())

    def sync_drain_records(self, workers: Sequence[Node], pool: PoolState) -> None:
        self._backoff_runner.run_step(
            AutoscalerTopic.DRAIN_RECORDS, lambda: self._drain_executor.sync_drain_records(workers, pool)
        )

    def drain_late_workers(self, cluster: ClusterState, pool: PoolState) -> None:
        if self._pool_cache.is_current:
            self._backoff_runner.run_step(
                AutoscalerTopic.LATE_WORKERS, lambda: self._drain_executor.drain_late_workers(cluster, pool)
            )

    def execute_plan(self, request: ActuationRequest) -> None:
        # Scale-up is first, because Dataproc accepts one change at a time and queries are waiting for this one.
        self._scale_up(request.plan, request.pool_state)
        self._start_drains(request)
        self._remove_instances(request)
        self._backoff_runner.run_step(
            AutoscalerTopic.SCALE_UP_CANCELLATION,
            self._cancel_scale_up,
            is_needed=request.plan.cancel_scale_up and not request.pool_state.busy,
        )

    def _scale_up(self, plan: ScalingPlan, pool: PoolState) -> None:
        run_step = self._backoff_runner.run_step
        unfinished_reactivations = self._state_store.state.list_requests_at_step(ScaleDownStep.REACTIVATE)
        run_step(
            AutoscalerTopic.REACTIVATION,
            lambda: self._drain_executor.reactivate_workers(plan.requests_to_reactivate),
            is_needed=bool(plan.requests_to_reactivate or unfinished_reactivations),
        )
        if plan.retry_scale_up:
            run_step(AutoscalerTopic.SCALE_UP, lambda: self._retry_scale_up(pool))
        else:
            size = plan.scale_up_size
            run_step(AutoscalerTopic.SCALE_UP, lambda: self._request_scale_up(size, pool), is_needed=size > 0)

    def _request_scale_up(self, size: int, pool: PoolState) -> None:
        with self._state_store.state.track_scale_up(size, pool, self._clock.time()) as requested_size:
            # A scale-up fails no query, so it proceeds even if the disk is full.
            self._state_store.try_save_state()
            self._pool_cache.invalidate_cache()
            is_changed = self._pool_cache.pool.increase_size(requested_size)
        self._scale_up_requested_at = self._clock.monotonic()
        if is_changed:
            self._report_action("grow", f"Scaling up from {pool.target_size} to {requested_size} instances")

    def _retry_scale_up(self, pool: PoolState) -> None:
        if self._clock.monotonic() - self._scale_up_requested_at >= SCALE_UP_RETRY_DELAY_SECONDS:
            self._pool_cache.invalidate_cache()
            if self._pool_cache.pool.retry_scale_up():
                self._report_action("grow", f"Retrying the scale-up to {pool.target_size} instances")
            self._scale_up_requested_at = self._clock.monotonic()

    def _cancel_scale_up(self) -> None:
        if not self._state_store.state.has_pending_resize:
            self._pool_cache.invalidate_cache()
            if self._pool_cache.pool.decrease_target_size():
                self._report_action("cancel", "Canceled the unfulfilled scale-up")

    def _start_drains(self, request: ActuationRequest) -> None:
        executor, orphans = self._drain_executor, request.idle_instances.with_orphaned_drain

        def drain_candidates() -> None:
            if candidates := request.select_candidates():
                executor.start_drains(candidates, request.min_workers)

        self._run_step_or_refresh(
            AutoscalerTopic.DRAIN_START,
            drain_candidates,
            is_needed=request.plan.drain_count > 0,
            is_pool_ready=self._pool_cache.is_recent,
        )
        self._run_step_or_refresh(
            AutoscalerTopic.DRAIN_ADOPTION,
            lambda: executor.start_drains(orphans, min_workers=0, take_over=True, reason="the drain has no owner"),
            is_needed=bool(orphans),
            is_pool_ready=self._pool_cache.is_recent,
        )

    def _remove_instances(self, request: ActuationRequest) -> None:
        executor, pool, idle_instances = self._removal_executor, request.pool_state, request.idle_instances
        if self._pool_cache.is_current:
            self._backoff_runner.run_step(AutoscalerTopic.REMOVAL_CONFIRMATION, lambda: executor.confirm_removals(pool))
        drained_requests = self._drain_executor.list_drained_requests()
        due_requests = executor.list_due_requests(drained_requests, idle_instances, request.cluster_state, pool)
        self._run_step_or_refresh(
            AutoscalerTopic.REMOVAL,
            lambda: executor.delete_instances(due_requests, idle_instances, pool),
            is_needed=bool(due_requests),
            is_pool_ready=self._pool_cache.is_current and not pool.busy,
        )

    def _run_step_or_refresh(
        self, topic: AutoscalerTopic, step: Callable[[], None], *, is_needed: bool, is_pool_ready: bool
    ) -> None:
        """Run `step` if `is_pool_ready`. Otherwise make the next cycle read the pool again."""
        if is_pool_ready or not is_needed:
            self._backoff_runner.run_step(topic, step, is_needed)
        elif not self._backoff_runner.is_backing_off(topic):
            self._pool_cache.invalidate_cache()


class DryRunActuator:
    """Reports each plan, and changes nothing."""

    def __init__(self, report_action: ActionReporter) -> None:
        self._report_action = report_action

    def poll_drains(self, workers: Sequence[Node]) -> Sequence[DrainProgress]:
        return ()

    def sync_drain_records(self, workers: Sequence[Node], pool: PoolState) -> None:
        """A dry run owns no drains."""

    def drain_late_workers(self, cluster: ClusterState, pool: PoolState) -> None:
        """A dry run deletes no instances."""

    def execute_plan(self, request: ActuationRequest) -> None:
        plan, idle_instances = request.plan, request.idle_instances
        if plan.scale_up_size:
            current_size = request.pool_state.target_size
            self._report_action("grow", f"Would scale up from {current_size} to {plan.scale_up_size} instances")
        if plan.drain_count:
            active_count = len(request.cluster_state.active_instances)
            self._report_action("drain", f"Would drain {plan.drain_count} of {active_count} workers")
        members = [*(member for member, _ in idle_instances.without_worker), *idle_instances.with_orphaned_drain]
        if names := [member.name for member in members]:
            self._report_action("remove", f"Would remove {format_names(names)}", "no active worker")
        if plan.cancel_scale_up:
            self._report_action("cancel", "Would cancel the unfulfilled scale-up")
