"""A cloud's notice about this instance, and the policy that turns notices into a drain plan."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from .topics import NoticeTopic


class Notice(NamedTuple):
    kind: str
    description: str
    """A clause without the time, as in "EC2 will terminate this Spot instance"."""
    stops_instance: bool = True
    scheduled_at: float | None = None
    """Seconds since the epoch, or None if the event can happen at any time."""

    def __str__(self) -> str:
        return (
            self.description
            if self.scheduled_at is None
            else f"{self.description} at {format_timestamp(self.scheduled_at)}"
        )


class NoticeMonitor(NamedTuple):
    topic: NoticeTopic
    fetch_notices: Callable[[], list[Notice]]
    """Returns all current notices of the source. If it cannot read them, it raises instead of returning none."""
    interval: float


class DrainPlan(NamedTuple):
    """The decision to drain immediately because of `cause`."""

    cause: Notice
    stop_at: float | None
    """The wall-clock time at which to kill the engine, or None if no deadline is known."""


class NoticePolicy(NamedTuple):
    drain_lead: float
    stop_margin: float
    booted_at: float

    def plan_drain(self, first_observed_at: Mapping[Notice, float], now: float) -> DrainPlan | None:
        """Return the plan with the earliest deadline, or None if no notice requires a drain at `now`."""
        plans = [
            DrainPlan(notice, self._get_stop_time(notice, observed_at))
            for notice, observed_at in first_observed_at.items()
            if not self.get_skip_reason(notice, now)
        ]
        return min(plans, key=lambda plan: plan.stop_at or float("inf"), default=None)

    def get_skip_reason(self, notice: Notice, now: float) -> str | None:
        if not notice.stops_instance:
            return "the event does not stop the instance"
        if notice.scheduled_at is not None and notice.scheduled_at < self.booted_at:
            # EC2 keeps listing a reboot for some time after it has happened.
            return "the event precedes the last boot"
        if notice.scheduled_at is not None and notice.scheduled_at - now > self.drain_lead:
            return f"the drain is scheduled for {format_timestamp(notice.scheduled_at - self.drain_lead)}"
        return None

    def _get_stop_time(self, notice: Notice, observed_at: float) -> float | None:
        # A time that had already passed when the notice was first observed is not a deadline.
        if notice.scheduled_at is None or notice.scheduled_at <= observed_at:
            return None
        return notice.scheduled_at - self.stop_margin


def format_timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
