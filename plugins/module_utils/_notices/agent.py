"""The worker's agent. On a termination notice it drains the worker, and kills the engine just before the deadline."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from .._agent.daemon import Agent, AgentRuntime
from .._common.errors import EbbtideError
from .._engine.api import HttpStatusError
from .._engine.nodes import ACTIVE, DOWN, DRAINED, DRAINING, UNRESPONSIVE, Node
from .local_worker import DryRunWorker, LocalWorker
from .notice import DrainPlan, Notice, NoticeMonitor, NoticePolicy, format_timestamp
from .restart_guard import CoordinatorRestartGuard
from .shutdown import ShutdownInhibitor
from .topics import NoticeTopic

IDLE_INTERVAL_SECONDS = 5.0
DRAINING_INTERVAL_SECONDS = 1.0
WITHDRAWAL_DELAY_SECONDS = 30.0
"""How long a notice must be absent before its drain is canceled."""
_PERMISSION_RETRY_DELAY_SECONDS, _PERMISSION_CHECK_INTERVAL_SECONDS = 15.0, 3600.0


class NoticeAgent(Agent):
    def __init__(
        self,
        runtime: AgentRuntime,
        monitors: Sequence[NoticeMonitor],
        policy: NoticePolicy,
        worker: LocalWorker,
        shutdown_inhibitor: ShutdownInhibitor,
    ) -> None:
        self._runtime, self.monitors, self._policy = runtime, monitors, policy
        self.worker, self._shutdown_inhibitor, self._clock = worker, shutdown_inhibitor, runtime.clock
        self.restart_guard = CoordinatorRestartGuard(worker, runtime)
        self._notices_by_source: dict[NoticeTopic, list[Notice] | None] = dict.fromkeys(
            monitor.topic for monitor in monitors
        )
        """None until the source's first successful poll. After an error, its previous notices remain."""
        self._first_observed_at: dict[Notice, float] = {}
        self._plan: DrainPlan | None = None
        self._wall_clock_offset = 0.0
        """Wall-clock minus monotonic time. It is frozen during a drain, so a clock change moves no deadline."""
        self._withdrawn_since: float | None = None
        self._drain_started_by_agent = self._is_coordinator = False
        self._killed_pids: set[int] | None = None
        """The processes killed since the plan's `stop_at`, or None before that time."""
        metrics = runtime.metrics
        self._notice_counter = metrics.register_counter("notices_total", "Notices received, by kind.")
        self._draining_gauge = metrics.register_gauge(
            "notice_draining", "1 while the worker is drained because of a notice."
        )
        self._engine_stop_counter = metrics.register_counter(
            "notice_engine_stops_total", "Engine processes killed before a deadline."
        )

    def start(self) -> None:
        sources = ",".join([*(monitor.topic for monitor in self.monitors), NoticeTopic.OS_SHUTDOWN])
        self._log_decision(f"Watching for notices: worker_url={self.worker.url}, sources={sources}.")
        for monitor in self.monitors:
            self._runtime.start_periodic_task(
                monitor.topic, partial(self.poll_monitor, monitor), retry_delay=max(monitor.interval, 1)
            )
        self._runtime.start_periodic_task(
            NoticeTopic.DRAIN_PERMISSION, self.check_drain_permission, retry_delay=_PERMISSION_RETRY_DELAY_SECONDS
        )
        if self.worker.connection.coordinator_url and not isinstance(self.worker, DryRunWorker):
            self._runtime.start_periodic_task(NoticeTopic.COORDINATOR_RESTART, self.restart_guard.poll_coordinator)

    def poll_monitor(self, monitor: NoticeMonitor) -> float:
        notices = monitor.fetch_notices()
        if notices != self._notices_by_source[monitor.topic]:
            self._notices_by_source[monitor.topic] = notices
            self._runtime.log.debug(f"Notices of {monitor.topic}: {'; '.join(map(str, notices)) or 'none'}.")
            self._runtime.request_cycle()
        return monitor.interval

    def check_drain_permission(self) -> float:
        """Raise if the agent could not drain or kill the engine, so that /health shows it before any notice.

        Return the delay before the next check.
        """
        node = self._get_worker_node()
        if node.state == DOWN:
            return _PERMISSION_RETRY_DELAY_SECONDS
        if node.state == UNRESPONSIVE:
            raise EbbtideError(node.error)
        try:
            self.worker.client.check_shutdown_permission(node)
        except HttpStatusError:  # The engine is still starting.
            return _PERMISSION_RETRY_DELAY_SECONDS
        if self.worker.engine_config and not self.worker.list_engine_pids():
            raise EbbtideError(
                f"No visible process uses engine_config={self.worker.engine_config}, so the engine cannot be killed "
                "before a deadline. Check engine_config, and start the engine with an absolute path to that file."
            )
        return _PERMISSION_CHECK_INTERVAL_SECONDS

    def run_cycle(self) -> float:
        if self._plan is None:
            self._wall_clock_offset = self._clock.time() - self._clock.monotonic()
        now = self._wall_clock_offset + self._clock.monotonic()
        self._record_notices(now)
        plan = self._policy.plan_drain(self._first_observed_at, now)
        if plan and plan != self._plan:
            self._log_plan(plan)
        self._plan = plan
        self.worker.stop_at = plan.stop_at - self._wall_clock_offset if plan and plan.stop_at else None
        self._draining_gauge.set(plan is not None)
        self._runtime.health.update(draining=plan is not None, notices=list(map(str, self._first_observed_at)))
        if plan is None:
            self._cancel_drain_if_withdrawn()
            return IDLE_INTERVAL_SECONDS
        self._withdrawn_since = None
        with self._runtime.catch_errors(NoticeTopic.RESTART_BLOCK):
            self.worker.set_restart_blocked(not self._is_coordinator)
        if plan.stop_at is not None and now >= plan.stop_at:
            self._kill_engine()
            return DRAINING_INTERVAL_SECONDS
        with self._runtime.catch_errors(NoticeTopic.DRAIN):
            self._drain_worker()
        return DRAINING_INTERVAL_SECONDS if plan.stop_at is None else min(DRAINING_INTERVAL_SECONDS, plan.stop_at - now)

    def stop(self) -> None:
        """During an OS shutdown, block until the drain ends; systemd stops the engine after this agent.

        If only the agent is being stopped, return without draining.
        """
        if not self._shutdown_inhibitor.inhibit_shutdown():
            return
        self._notices_by_source[NoticeTopic.OS_SHUTDOWN] = [Notice("shutdown", "The operating system is shutting down")]
        while True:
            start_time, interval = self._clock.monotonic(), DRAINING_INTERVAL_SECONDS
            release_reason = self._shutdown_inhibitor.get_timeout_reason()
            with self._runtime.catch_errors(NoticeTopic.OS_SHUTDOWN):
                interval = self.run_cycle()
                release_reason = release_reason or self._shutdown_inhibitor.get_release_reason(self._get_worker_node())
            if release_reason:
                self._log_decision(f"Resuming the OS shutdown: {release_reason}.")
                return
            self._clock.sleep(max(0, start_time + interval - self._clock.monotonic()))

    def _record_notices(self, now: float) -> None:
        current_notices = [notice for notices in list(self._notices_by_source.values()) for notice in notices or ()]
        for notice in current_notices:
            if notice not in self._first_observed_at:
                self._notice_counter.inc(kind=notice.kind)
                if reason := self._policy.get_skip_reason(notice, now):
                    self._log_decision(f"{notice}. Not draining: {reason}.")
        self._first_observed_at = {notice: self._first_observed_at.get(notice, now) for notice in current_notices}

    def _log_plan(self, plan: DrainPlan) -> None:
        kill_clause = f"; the engine will be killed at {format_timestamp(plan.stop_at)}" if plan.stop_at else ""
        self._log_decision(f"{plan.cause}. Draining the worker{kill_clause}.")

    def _get_worker_node(self) -> Node:
        node = self.worker.get_node()
        if node.is_coordinator:
            self._is_coordinator = True
            raise EbbtideError(
                f"worker_url={node.url} is a coordinator, which is never drained. Remove this agent from its host."
            )
        return node

    def _drain_worker(self) -> None:
        node = self._get_worker_node()
        self._runtime.log.debug(f"Drain in progress: worker_url={node.url}, state={node.state}.")
        if node.state == UNRESPONSIVE:
            raise EbbtideError(node.error)
        if node.state == ACTIVE:
            state = self.worker.start_drain(node)
            self._drain_started_by_agent = True
            self._log_decision(f"Worker {node.name} is {state}: it finishes its running tasks and gets no new ones.")

    def _kill_engine(self) -> None:
        if self._is_coordinator:
            return
        pids = set(self.worker.list_engine_pids())
        if self._killed_pids is None:
            self._killed_pids = set()
            if not pids:
                config_path = self.worker.engine_config
                reason = f"no process uses engine_config={config_path}" if config_path else "engine_config is not set"
                self._log_decision(f"Deadline reached, but no engine was killed: {reason}.")
        for pid in pids - self._killed_pids:
            self.worker.kill_process(pid)
            self._killed_pids.add(pid)
            self._engine_stop_counter.inc()
            self._log_decision(
                f"Killed the engine (pid={pid}) before the instance stops, so that its loss is detected immediately."
            )

    def _cancel_drain_if_withdrawn(self) -> None:
        if not self.worker.is_restart_blocked or None in self._notices_by_source.values():
            return
        if self._withdrawn_since is None:
            self._withdrawn_since = self._clock.monotonic()
        if self._clock.monotonic() - self._withdrawn_since < WITHDRAWAL_DELAY_SECONDS:
            return
        node = self._get_worker_node()
        if self._drain_started_by_agent and node.state in (DRAINING, DRAINED):
            self.worker.cancel_drain(node)
            self._log_decision(f"The notice was withdrawn. Reactivated worker {node.name}.")
        else:
            self._log_decision(f"No notice is pending. Unblocked the restart of the engine (state={node.state}).")
        self.worker.set_restart_blocked(False)
        self._runtime.log.clear_problem(NoticeTopic.DRAIN)
        self._drain_started_by_agent, self._killed_pids, self._withdrawn_since = False, None, None

    def _log_decision(self, message: str) -> None:
        self._runtime.log.record_decision(f"Dry run: {message}" if isinstance(self.worker, DryRunWorker) else message)
