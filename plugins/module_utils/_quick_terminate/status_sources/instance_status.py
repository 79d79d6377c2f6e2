"""The interface of instance status sources, and the pure functions that match their statuses to workers.

Sources keep listing terminated instances whose names and addresses have been reused, so a status counts only if its
timestamps fit the worker's process.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol, runtime_checkable

from ..topics import QuickTerminateTopic

MAX_STATUS_AGE_SECONDS = 300.0
"""A status that ended this long before the worker's last response has another cause, such as a dead NodeManager. The
value allows for YARN's health report interval of two minutes, plus a Spot notice.
"""


class UnreachableWorker(NamedTuple):
    node_id: str
    host: str
    address: str
    started_at: float
    """The start time of its process. All times in this module are seconds since the epoch."""
    last_response_at: float

    @property
    def identifiers(self) -> set[str]:
        return {self.node_id.lower(), self.host.lower(), self.address}


class InstanceStatus(NamedTuple):
    instance_name: str
    identifiers: Collection[str]
    """The instance's id, host names and addresses, in lowercase."""
    state: str
    is_terminated: bool
    created_at: float = 0.0
    last_alive_at: float = 0.0


class InstanceStatusSource(Protocol):
    """An API that reports the state of instances. The setting `witnesses` selects the sources."""

    name: str
    """Appears in messages, and as the value of the metric label `witness`."""
    status_topic: QuickTerminateTopic
    min_poll_interval: float
    is_authoritative: bool
    """True if it reports the instance's own state. Its "running" then overrides the other sources."""

    def list_statuses(self, workers: Collection[UnreachableWorker]) -> Iterable[InstanceStatus]:
        """Return at least every status that matches one of `workers`. May block."""


@runtime_checkable
class CloudStatusSource(InstanceStatusSource, Protocol):
    """A source that needs an SDK and a permission."""

    access_topic: QuickTerminateTopic

    def check_access(self) -> None:
        """Load the SDK, and raise `EbbtideError` unless the credentials can list instances. May block."""


def find_terminated_instance(worker: UnreachableWorker, statuses: Iterable[InstanceStatus]) -> InstanceStatus | None:
    """Return the status that shows the termination of `worker`'s instance, unless any matching instance is running."""
    matching = _select_matching_statuses(worker, statuses)
    if not all(status.is_terminated for status in matching):
        return None
    min_last_alive_at = max(worker.started_at, worker.last_response_at - MAX_STATUS_AGE_SECONDS)
    return next(
        (
            status
            for status in matching
            if status.created_at <= worker.started_at and status.last_alive_at >= min_last_alive_at
        ),
        None,
    )


def is_reported_running(worker: UnreachableWorker, statuses: Iterable[InstanceStatus]) -> bool:
    """Ignore instances created after the worker's process started, which have only reused its address."""
    return any(
        not status.is_terminated and status.created_at <= worker.started_at
        for status in _select_matching_statuses(worker, statuses)
    )


def _select_matching_statuses(worker: UnreachableWorker, statuses: Iterable[InstanceStatus]) -> list[InstanceStatus]:
    identifiers = worker.identifiers
    return [status for status in statuses if not identifiers.isdisjoint(status.identifiers)]
