"""The coordinator's agent. Each cycle polls the TCP probes, detects failed workers and passes them to the handler.

A cycle never blocks: all HTTP and cloud calls run in background threads.
"""

from __future__ import annotations

import resource
import threading
from collections.abc import Collection, Mapping

from .._agent.daemon import Agent, AgentRuntime
from .._common.name_lists import format_name_list
from .._drain.store import DrainStore
from .._engine.client import EngineClient
from .._engine.connection import ConnectionConfig
from .._engine.nodes import NodeClient
from .endpoint import Endpoint
from .exit_classifier import ExitClassifier
from .failure_detector import (
    NON_RETRYABLE_TIMEOUT_SECONDS,
    RETRYABLE_TIMEOUT_SECONDS,
    DetectionSettings,
    FailureDiagnosis,
    ProbeResult,
    detect_failures,
)
from .failure_handler import DryRunFailureHandler, FailureHandler, FailureHandlerProtocol
from .monitored_worker import MonitoredWorker, WorkerFailure
from .reporter import StatusReporter
from .settings import QuickTerminateSettings
from .status_sources.poller import StatusPoller, build_status_sources, find_termination_report
from .tcp_probe import TcpProber
from .topics import QuickTerminateTopic
from .worker_registry import WorkerRegistry

CYCLE_INTERVAL_SECONDS = 0.2
_WORKER_REQUEST_TIMEOUT_SECONDS = 1.0
_STARTUP_TIMEOUT_SECONDS = 5.0
_MAX_OPEN_FILES = 65536


def build_detection_settings(settings: QuickTerminateSettings) -> DetectionSettings:
    """Return the two default timeouts, or `give_up_after` for both if it is set."""
    timeout = settings.get("give_up_after")
    if timeout is None:
        return DetectionSettings(
            RETRYABLE_TIMEOUT_SECONDS, NON_RETRYABLE_TIMEOUT_SECONDS, settings["terminate_on_connect_exception"]
        )
    return DetectionSettings(timeout, timeout, settings["terminate_on_connect_exception"])


class QuickTerminateAgent(Agent):
    def __init__(self, settings: QuickTerminateSettings, runtime: AgentRuntime) -> None:
        self._detection_settings = build_detection_settings(settings)
        options = {**settings["connection"], "coordinator_url": settings["coordinator_url"]}
        engine = EngineClient(ConnectionConfig.from_mapping(options), clock=runtime.clock)
        node_client = NodeClient(
            ConnectionConfig.from_mapping({**options, "request_timeout": _WORKER_REQUEST_TIMEOUT_SECONDS}),
            clock=runtime.clock,
        )
        self._runtime, self._clock = runtime, runtime.clock
        self._registry = WorkerRegistry(engine, node_client)
        self._prober = TcpProber(settings["second_port"], runtime.clock)
        self._status_pollers = [
            StatusPoller(source, runtime) for source in build_status_sources(settings["witnesses"], self._clock)
        ]
        self._exit_classifier = ExitClassifier(engine, DrainStore())
        self._failure_handler: FailureHandlerProtocol = (
            DryRunFailureHandler() if settings["dry_run"] else FailureHandler(settings, engine, self._registry, runtime)
        )
        self._reporter = StatusReporter(runtime)
        self._first_refresh_done = threading.Event()
        self._workers: Mapping[Endpoint, MonitoredWorker] = {}
        self._failures: dict[Endpoint, WorkerFailure] = {}
        self._unreported_failures: set[WorkerFailure] = set()
        self._suppressed_until = 0.0

    def start(self) -> None:
        # Each probe uses up to three sockets.
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, _MAX_OPEN_FILES)), hard_limit))
        self._failure_handler.start()
        self._exit_classifier.background_task.start(self._runtime)
        for poller in self._status_pollers:
            poller.start()
        self._runtime.start_periodic_task(QuickTerminateTopic.WORKER_DISCOVERY, self._refresh_registry)
        self._runtime.start_periodic_task(QuickTerminateTopic.WORKER_STATE, self._registry.poll_worker_states)
        # The installer reads /health as soon as the agent is ready, and expects the method and any missing permission.
        deadline = self._clock.monotonic() + _STARTUP_TIMEOUT_SECONDS
        for event in (self._first_refresh_done, *(poller.access_checked for poller in self._status_pollers)):
            event.wait(max(deadline - self._clock.monotonic(), 0))
        self._reporter.report_method(self._failure_handler.get_method())

    def _refresh_registry(self) -> float:
        try:
            return self._registry.refresh_workers()
        finally:
            self._exit_classifier.apply_drain_records(self._registry.workers.values())
            with self._runtime.catch_errors(QuickTerminateTopic.INTERNAL_TLS):
                self._failure_handler.refresh_configuration()
            self._first_refresh_done.set()

    def run_cycle(self) -> float:
        probe_results = self._probe_workers()
        self._clear_recovered_workers()
        self._update_failures(probe_results)
        self._handle_failures()
        return CYCLE_INTERVAL_SECONDS

    def stop(self) -> None:
        self._failure_handler.stop()
        self._prober.close()

    def _probe_workers(self) -> Mapping[Endpoint, ProbeResult]:
        if (workers := self._registry.workers) is not self._workers:
            self._workers = workers
            self._prober.set_endpoints(workers)
            self._runtime.log.debug(f"Probing {len(workers)} workers: {format_name_list(map(str, workers))}.")
        now, probe_results = self._clock.time(), self._prober.poll_endpoints()
        for endpoint, worker in workers.items():
            if probe_results[endpoint].serving != worker.serving:
                self._runtime.log.debug(f"Probe result of worker {worker} changed: {probe_results[endpoint]}.")
            worker.record_probe_result(probe_results[endpoint], now)
        return probe_results

    def _clear_recovered_workers(self) -> None:
        for endpoint, failure in list(self._failures.items()):
            if failure.worker.serving or self._workers.get(endpoint) is not failure.worker:
                del self._failures[endpoint]
                self._unreported_failures.discard(failure)
                if self._exit_classifier.is_planned_exit(failure) is False:
                    self._reporter.report_failure_cleared(failure)

    def _update_failures(self, probe_results: Mapping[Endpoint, ProbeResult]) -> None:
        workers, now = self._workers, self._clock.monotonic()
        provisional_endpoints = {
            endpoint for endpoint, failure in self._failures.items() if failure.diagnosis.provisional
        }
        confirmed_endpoints = self._failures.keys() - provisional_endpoints
        eligible_results = {
            endpoint: probe_results[endpoint]
            for endpoint, worker in workers.items()
            if worker.is_eligible_for_detection and endpoint not in confirmed_endpoints
        }
        unreachable_workers = [
            workers[endpoint] for endpoint in eligible_results if workers[endpoint].unreachable_since is not None
        ]
        expected_exits = {worker.endpoint for worker in unreachable_workers if worker.is_exit_expected}
        detection = detect_failures(
            eligible_results,
            self._collect_termination_reports(unreachable_workers),
            expected_exits,
            self._detection_settings,
            now,
            self._suppressed_until,
            provisional_endpoints,
        )
        self._suppressed_until = detection.suppressed_until
        for poller in self._status_pollers:
            poller.background_task.set_items(
                [workers[endpoint].as_unreachable_worker for endpoint in detection.unreachable_workers]
            )
        for endpoint, diagnosis in detection.failed_workers.items():
            if endpoint not in provisional_endpoints:
                self._failures[endpoint] = WorkerFailure(
                    workers[endpoint], diagnosis, now, exit_expected=endpoint in expected_exits
                )
                self._unreported_failures.add(self._failures[endpoint])
            elif not diagnosis.provisional:
                self._confirm_failure(self._failures[endpoint], diagnosis, now)
        suspect_count = sum(endpoint not in self._failures for endpoint in detection.unreachable_workers)
        self._reporter.report_workers(
            workers.values(), suspect_count, len(self._failures), now < detection.suppressed_until
        )

    def _confirm_failure(self, failure: WorkerFailure, diagnosis: FailureDiagnosis, now: float) -> None:
        failure.diagnosis, failure.detected_at = diagnosis, now
        if failure not in self._unreported_failures and self._exit_classifier.is_planned_exit(failure) is False:
            self._reporter.report_confirmation(failure)

    def _collect_termination_reports(self, workers: Collection[MonitoredWorker]) -> dict[Endpoint, str]:
        return {
            worker.endpoint: report
            for worker in workers
            if (report := find_termination_report(self._status_pollers, worker.as_unreachable_worker))
        }

    def _handle_failures(self) -> None:
        planned_by_failure = {
            failure: self._exit_classifier.is_planned_exit(failure) for failure in self._failures.values()
        }
        self._exit_classifier.background_task.set_items(
            [failure for failure, is_planned in planned_by_failure.items() if is_planned is None]
        )
        self._failure_handler.handle_failures(
            [failure for failure, is_planned in planned_by_failure.items() if is_planned is False]
        )
        for failure in [failure for failure in self._unreported_failures if planned_by_failure[failure] is not None]:
            self._unreported_failures.remove(failure)
            if planned_by_failure[failure]:
                self._reporter.report_planned_exit(failure)
            else:
                self._reporter.report_failure(failure, self._failure_handler.describe_action(failure))
        self._reporter.report_method(self._failure_handler.get_method())
