"""The log messages, metrics and /health fields of quick-terminate."""

from __future__ import annotations

from collections.abc import Collection

from .._agent.daemon import AgentRuntime
from .failure_detector import NON_RETRYABLE_TIMEOUT_SECONDS
from .failure_handler import TerminationMethod
from .monitored_worker import MonitoredWorker, WorkerFailure
from .topics import QuickTerminateTopic

_FIRST_CONTACT_TIMEOUT_SECONDS = 45.0
"""Longer than the coordinator lists a dead worker."""


class StatusReporter:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime, self._log, metrics = runtime, runtime.log, runtime.metrics
        self._worker_gauge = metrics.register_gauge("workers", "Monitored workers, by state.")
        self._failure_counter = metrics.register_counter("workers_lost_total", "Detected worker failures, by cause.")
        self._planned_exit_counter = metrics.register_counter(
            "workers_left_total", "Workers that exited with no unfinished tasks."
        )
        self._suppression_gauge = metrics.register_gauge(
            "holding_back", "1 while timeouts are suppressed because most workers are unreachable."
        )
        self._method_gauge = metrics.register_gauge(
            "quick_terminate_method", "1 for the active method of handling lost workers."
        )
        self._current_method: TerminationMethod | None = None

    def report_method(self, method: TerminationMethod) -> None:
        if method != self._current_method:
            self._current_method = method
            self._method_gauge.clear()
            self._method_gauge.set(1, method=method.name)
            self._runtime.health.update(method=method.name, method_reason=method.reason)
            self._log.record_decision(method.reason)

    def report_workers(
        self, workers: Collection[MonitoredWorker], suspect_count: int, failed_count: int, is_suppressed: bool
    ) -> None:
        serving_workers = [worker for worker in workers if worker.serving]
        draining_count = sum(worker.draining_since is not None for worker in serving_workers)
        counts = {
            "serving": len(serving_workers) - draining_count,
            "draining": draining_count,
            "suspect": suspect_count,
            "gone": failed_count,
        }
        for state, count in counts.items():
            self._worker_gauge.set(count, state=state)
        self._runtime.health["workers"] = counts
        if is_suppressed != self._suppression_gauge.get():
            self._log.record_decision(
                (
                    f"Failure detection suppressed: {suspect_count} of {len(workers) - failed_count} workers are "
                    "unreachable, which suggests a network partition of the coordinator."
                )
                if is_suppressed
                else "Failure detection resumed: most of the remaining workers are reachable."
            )
        self._suppression_gauge.set(is_suppressed)
        self._report_unreached_workers(workers)

    def _report_unreached_workers(self, workers: Collection[MonitoredWorker]) -> None:
        cutoff_time = self._runtime.clock.time() - _FIRST_CONTACT_TIMEOUT_SECONDS
        worker = next(
            (worker for worker in workers if not worker.is_eligible_for_detection and worker.started_at < cutoff_time),
            None,
        )
        if worker:
            self._log.report_problem(
                QuickTerminateTopic.PROBE,
                (
                    f"Cannot probe worker {worker}: the coordinator lists it, but it has never accepted a "
                    "connection from this host. Check the route and the firewall."
                ),
            )
        else:
            self._log.clear_problem(QuickTerminateTopic.PROBE)

    def report_failure(self, failure: WorkerFailure, action: str) -> None:
        self._failure_counter.inc(cause=failure.diagnosis.cause)
        note = f" Non-retryable queries wait until it has been unreachable for {NON_RETRYABLE_TIMEOUT_SECONDS:g}s."
        self._log.record_decision(f"{failure} {action}{note if failure.diagnosis.provisional else ''}")

    def report_confirmation(self, failure: WorkerFailure) -> None:
        self._log.record_decision(f"{failure} Non-retryable queries no longer wait for it.")

    def report_planned_exit(self, failure: WorkerFailure) -> None:
        self._planned_exit_counter.inc()
        self._log.record_decision(f"Worker {failure.worker} exited with no unfinished tasks; no action is needed.")

    def report_failure_cleared(self, failure: WorkerFailure) -> None:
        reason = "it accepts connections again" if failure.worker.serving else "the coordinator no longer lists it"
        self._log.record_decision(f"Cleared the failure of {failure.worker.endpoint}: {reason}.")
