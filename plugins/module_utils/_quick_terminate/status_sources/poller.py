"""Polls each instance status source from its own thread, and only while a worker is unreachable."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping

from ..._agent.daemon import AgentRuntime
from ..._common.clock import Clock
from ..._common.errors import EbbtideError
from ..background_task import BackgroundTask
from ..settings import StatusSourceSettings
from .aws import Ec2StatusSource, EmrStatusSource
from .compute_engine import ComputeEngineStatusSource
from .instance_status import (
    CloudStatusSource,
    InstanceStatusSource,
    UnreachableWorker,
    find_terminated_instance,
    is_reported_running,
)
from .yarn import YarnStatusSource

_MAX_POLL_INTERVAL_SECONDS = 30.0
_ACCESS_CHECK_INTERVAL_SECONDS, _ACCESS_RETRY_DELAY_SECONDS = 3600.0, 60.0


def build_status_sources(settings: StatusSourceSettings, clock: Clock) -> Iterator[InstanceStatusSource]:
    """Yield the configured sources. Each imports its SDK on first use, so the agent still fences if that fails."""
    if "yarn" in settings:
        yield YarnStatusSource(settings["yarn"]["url"])
    if "emr" in settings:
        yield EmrStatusSource(settings["emr"], clock)
    if "ec2" in settings:
        yield Ec2StatusSource(settings["ec2"], clock)
    if "compute" in settings:
        yield ComputeEngineStatusSource(settings["compute"], clock)


def find_termination_report(pollers: Collection[StatusPoller], worker: UnreachableWorker) -> str | None:
    """Return a source's report that the instance of `worker` is terminated, or None.

    An authoritative source can override the others, because YARN reports a host as lost if only its NodeManager
    stopped.
    """
    is_overridden = any(poller.overrides_other_sources(worker) for poller in pollers)
    accepted_pollers = (poller for poller in pollers if poller.is_authoritative or not is_overridden)
    return next(filter(None, (poller.termination_reports.get(worker) for poller in accepted_pollers)), None)


class StatusPoller:
    """Polls one source. An `UnreachableWorker` identifies one outage of one process, so no report outlives either."""

    def __init__(self, source: InstanceStatusSource, runtime: AgentRuntime) -> None:
        self.background_task = BackgroundTask(
            source.status_topic, self.poll_statuses, min_interval=source.min_poll_interval
        )
        self.termination_reports: Mapping[UnreachableWorker, str] = {}
        self.is_authoritative = source.is_authoritative
        self.access_checked = threading.Event()
        self._polled_workers: Collection[UnreachableWorker] = ()
        self._running_workers: Collection[UnreachableWorker] = ()
        self._source, self._runtime, self._clock = source, runtime, runtime.clock
        self._poll_counter = runtime.metrics.register_counter(
            "witness_questions_total", "Polls of each instance status source."
        )

    def start(self) -> None:
        self.background_task.start(self._runtime)
        if isinstance(source := self._source, CloudStatusSource):
            threading.Thread(
                target=self._run_access_checks, args=[source], name=source.access_topic, daemon=True
            ).start()
        else:
            self.access_checked.set()

    def _run_access_checks(self, source: CloudStatusSource) -> None:
        """Load the SDK, which takes seconds, and report a missing permission before any worker fails."""
        # Not a periodic task of the runtime, because `access_checked` must be set after the problem is reported.
        delay = 0.0
        while not self._runtime.stop_event.wait(delay):
            delay = _ACCESS_RETRY_DELAY_SECONDS
            with self._runtime.catch_errors(source.access_topic):
                try:
                    source.check_access()
                except EbbtideError as error:
                    raise EbbtideError(
                        f"{error} Until {source.name} is accessible or is removed from the setting witnesses, "
                        "a lost host is detected by timeout."
                    ) from None
                delay = _ACCESS_CHECK_INTERVAL_SECONDS
            self.access_checked.set()

    def overrides_other_sources(self, worker: UnreachableWorker) -> bool:
        """Return True if this source is authoritative and has not been polled for `worker`, or reports it running."""
        return self.is_authoritative and (worker not in self._polled_workers or worker in self._running_workers)

    def poll_statuses(self, workers: Collection[UnreachableWorker]) -> float:
        """Update `termination_reports`, and return the next poll's delay, which grows with the unreachable time."""
        self._poll_counter.inc(witness=self._source.name)
        try:
            statuses = list(self._source.list_statuses(workers))
            self.termination_reports = {
                worker: f"{self._source.name} reports that {status.instance_name:.300} is {status.state}"
                for worker in workers
                if (status := find_terminated_instance(worker, statuses))
            }
            if self.is_authoritative:
                self._running_workers = {worker for worker in workers if is_reported_running(worker, statuses)}
            self._runtime.log.debug(
                f"Polled {self._source.name}: unreachable_workers={len(workers)}, statuses={len(statuses)}, "
                f"terminated={len(self.termination_reports)}."
            )
        finally:
            self._polled_workers = workers
        unreachable_seconds = self._clock.time() - max(worker.last_response_at for worker in workers)
        return min(unreachable_seconds / 8, _MAX_POLL_INTERVAL_SECONDS)
