"""The state that the agent tracks for each worker, and the record of a worker's failure."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.http import parse_host_and_port
from .._engine.nodes import ClusterMember
from .._engine.queries import TaskPlacement
from .endpoint import Endpoint
from .failure_detector import FailureDiagnosis, ProbeResult
from .status_sources.instance_status import UnreachableWorker


@dataclass(eq=False)
class MonitoredWorker:
    endpoint: Endpoint
    url: str
    node_id: str
    started_at: float
    """An upper bound of the process's start time. Like `unreachable_since`, it is wall-clock time, because it is
    compared with the timestamps of instance status sources.
    """
    unreachable_since: float | None = None
    unlisted_since: float | None = None
    """When the coordinator stopped listing the worker. This and the next three fields are monotonic times."""
    last_polled_at: float = 0.0
    reported_active_at: float = 0.0
    draining_since: float | None = None
    is_identified: bool = False
    was_reached: bool = False
    was_unreachable: bool = True
    serving: bool = False

    def update_from_discovery(self, member: ClusterMember) -> None:
        self.url, self.unlisted_since = member.url, None
        if not self.is_identified:
            self.node_id = member.node_id

    def record_probe_result(self, probe_result: ProbeResult, now: float) -> None:
        is_unreachable = bool(probe_result.unreachable_seconds or probe_result.connection_refused)
        self.serving, self.unreachable_since = (
            probe_result.serving,
            (self.unreachable_since or now) if is_unreachable else None,
        )
        if is_unreachable:
            self.was_unreachable = True
        elif probe_result.serving and self.was_unreachable:
            # A new process may be listening on this endpoint now.
            self.started_at, self.is_identified, self.last_polled_at, self.draining_since = now, False, 0, None
            self.was_reached, self.was_unreachable = True, False

    @property
    def is_eligible_for_detection(self) -> bool:
        """False for a listed worker that was never reached, because the cause is probably on this host."""
        return self.was_reached or self.unlisted_since is not None

    @property
    def is_exit_expected(self) -> bool:
        return self.draining_since is not None or not self.was_reached

    @property
    def host(self) -> str:
        return parse_host_and_port(self.url)[0]

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def as_unreachable_worker(self) -> UnreachableWorker:
        return UnreachableWorker(
            self.node_id, self.host, self.endpoint.address, self.started_at, self.unreachable_since or 0
        )

    def __str__(self) -> str:
        return f"{self.node_id:.200} ({self.endpoint})" if self.node_id else str(self.endpoint)


@dataclass(eq=False)
class WorkerFailure:
    worker: MonitoredWorker
    diagnosis: FailureDiagnosis
    """A provisional diagnosis is replaced when it becomes final."""
    detected_at: float
    """The monotonic time of `diagnosis`."""
    exit_expected: bool = False
    """The worker was draining or was never reached, so it may have no unfinished tasks."""

    def __str__(self) -> str:
        return f"Worker {self.worker} is lost: {self.diagnosis.description}."

    @property
    def message(self) -> str:
        """The error message of the queries that fail."""
        return f"NODE_DECOMMISSIONED: {self}"

    def affects_placement(self, placement: TaskPlacement) -> bool:
        """Return whether the query needs a task on this worker. Tasks match by URL, because node ids are reused."""
        if not placement.uses_node(self.worker.url):
            return False
        return TaskPlacement(tuple(task for task in placement.tasks if task.state != "CANCELING")).uses_node(
            self.worker.url
        )
