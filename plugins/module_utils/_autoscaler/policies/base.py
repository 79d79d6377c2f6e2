"""The scaling policy interface, used by the autoscaler and the simulator, and the rules that all policies share.

The shared rules are the size limits, schedules, conditions for scaling to zero, and the boot time estimate.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from typing import Any, Literal, NamedTuple, Protocol, TypedDict
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ..._common.errors import EbbtideError

PolicyState = Mapping[str, Any]
"""Passed from one decision to the next, and stored with `encode_policy_state`. It starts empty and may be lost."""


class ScheduleSettings(TypedDict, total=False):
    """An element of `schedules`. After validation only `min_workers` or `max_workers` may be absent."""

    days: list[str]
    start: str | int
    end: str | int
    min_workers: int
    max_workers: int


class CpuThresholdSettings(TypedDict):
    high: float
    low: float
    grow_step: int
    shrink_step: int
    poll_interval: float
    cooldown: float


class PolicySettings(TypedDict):
    """The settings of schemas/scaling-policy.json after validation: defaults applied, durations in seconds."""

    name: Literal["default", "cpu_threshold"]
    min_workers: int
    max_workers: int
    responsiveness: float
    boot_time: float
    time_zone: str
    schedules: list[ScheduleSettings]
    cpu_threshold: CpuThresholdSettings


class Load(NamedTuple):
    """The engine's load on all workers, including unmanaged and draining ones. Field names are published as metrics."""

    busy_cores: float
    running_queries: int = 0
    waiting_queries: int = 0
    """Queries waiting for workers. Excludes queries queued by a resource group."""
    started_queries: int = 0
    """Queries admitted since the last observation, whether now waiting, running or finished."""
    runnable_drivers: int = 0
    """Running plus queued drivers of the running queries that are not fully blocked."""
    memory_used: float = 0.0
    """Reserved fraction of the active workers' memory pools, from 0 to 1."""
    average_cpu: float | None = None
    """Five-minute mean CPU utilization, from 0 to 1, if `cpu_source` is `cloud_monitoring`."""
    running_drivers: int = 0
    """Runnable drivers that have started. A high count with low CPU usage indicates I/O wait."""


class Observation(NamedTuple):
    time: float
    """Seconds since the epoch, for evaluating schedules."""
    active_count: int
    """Workers in the pool that accept new queries."""
    load: Load | None
    """None if the metrics are missing, partial or stale, which blocks scale-down."""
    provisioning_count: int = 0
    """Workers that were requested and have not registered yet."""
    draining_count: int = 0
    worker_cores: float | None = None
    """Mean core count of the pool's active workers; None if there are none."""
    unmanaged_cores: float = 0.0
    """Cores of the active workers outside the pool, such as Dataproc's primary workers."""
    boot_times: Sequence[float] = ()
    """Seconds from request to active, for each worker that registered since the last observation."""
    query_wait_timeout: float | None = None
    """`query-manager.required-workers-max-wait` in seconds; None if it is unknown."""

    @property
    def size(self) -> int:
        """The current size, comparable with `PolicyDecision.target`."""
        return self.active_count + self.provisioning_count


class PolicyDecision(NamedTuple):
    target: int
    """The desired number of active plus provisioning workers, within the size limits."""
    reason: str
    state: PolicyState


class ScaleDownCandidate(NamedTuple):
    """An active worker of the pool that could be removed."""

    name: str
    query_count: int = 0
    oldest_query_seconds: float = 0.0
    """Elapsed time of the oldest query running on the worker."""
    cpu_utilization: float = 0.0
    """From 0 to 1."""
    uptime: float = 0.0


class Policy(Protocol):
    """A scaling policy. Its methods are pure: deterministic, without I/O, and they do not mutate their arguments."""

    @property
    def bounds(self) -> SizeLimits: ...

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        """Return the target size. Called every cycle with the `state` of the previous decision."""

    def rank_candidates(self, candidates: Sequence[ScaleDownCandidate]) -> list[ScaleDownCandidate]:
        """Return `candidates` in the order in which they should be drained."""


WEEKDAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MINUTES_PER_DAY = 24 * 60
_BOOT_HISTORY_LENGTH = 9
_DEFAULT_QUERY_WAIT_TIMEOUT_SECONDS = 300.0
_BOOT_TIME_SAFETY_FACTOR = 1.25  # Allows for a boot that is slower than the estimate.


class Schedule(NamedTuple):
    """Size limits for a time window that starts on each of `days` (0 is Monday) and may extend past midnight."""

    days: frozenset[int]
    start_minute: int
    duration_minutes: int
    min_workers: int | None
    max_workers: int | None

    def is_active_at(self, local_time: datetime) -> bool:
        days_back, elapsed = divmod(local_time.hour * 60 + local_time.minute - self.start_minute, _MINUTES_PER_DAY)
        return elapsed < self.duration_minutes and (local_time.weekday() + days_back) % 7 in self.days


@dataclass(frozen=True)
class SizeLimits:
    min_workers: int
    max_workers: int
    schedules: Sequence[Schedule] = ()
    time_zone: tzinfo = timezone.utc

    @classmethod
    def from_settings(cls, settings: PolicySettings) -> SizeLimits:
        min_workers, max_workers = settings["min_workers"], settings["max_workers"]
        if min_workers > max_workers:
            raise EbbtideError(
                f"min_workers ({min_workers}) is above max_workers ({max_workers}); increase max_workers"
            )
        schedules = [
            _parse_schedule(entry, f"schedules[{index}]", max_workers)
            for index, entry in enumerate(settings["schedules"])
        ]
        return cls(min_workers, max_workers, schedules, _load_time_zone(settings["time_zone"]))

    @property
    def highest_configured_size(self) -> int:
        """The smallest `max_workers` that is compatible with `min_workers` and all schedules."""
        return max(
            [
                self.min_workers,
                *(max(schedule.min_workers or 0, schedule.max_workers or 0) for schedule in self.schedules),
            ]
        )

    def get_size_range(self, time: float) -> tuple[int, int]:
        """Return the minimum and maximum size at `time`. Of overlapping schedules, the last takes precedence."""
        min_workers, max_workers = self.min_workers, self.max_workers
        if self.schedules:
            local_time = datetime.fromtimestamp(time, self.time_zone)
            for schedule in self.schedules:
                if schedule.is_active_at(local_time):
                    max_workers = (
                        max(max_workers, schedule.min_workers or 0)
                        if schedule.max_workers is None
                        else schedule.max_workers
                    )
                    min_workers = min_workers if schedule.min_workers is None else schedule.min_workers
        return min(min_workers, max_workers), max_workers

    def clamp_target(
        self, desired_size: int, reason: str, observation: Observation, boot_time: float
    ) -> tuple[int, str]:
        """Return the target and reason after applying the size limits and scale-down rules to `desired_size`."""
        min_workers, max_workers = self.get_size_range(observation.time)
        if self.schedules:
            # Apply a scheduled minimum one boot time early, so that the workers are active at its start.
            min_workers = min(max(min_workers, self.get_size_range(observation.time + boot_time)[0]), max_workers)
        target = min(max(desired_size, min_workers), max_workers)
        if target != desired_size:
            reason += f"; the minimum is {min_workers}" if target > desired_size else f"; the maximum is {max_workers}"
        if observation.load is None and target < observation.size:
            return min(observation.size, self.max_workers), "load metrics are unavailable, so scale-down is blocked"
        if not target and (blocked_reason := _get_scale_to_zero_blocked_reason(observation, boot_time)):
            return 1, blocked_reason
        return target, reason


def _get_scale_to_zero_blocked_reason(observation: Observation, boot_time: float) -> str:
    load = observation.load
    if load and load.waiting_queries:
        return "queries are waiting for a worker"
    if observation.unmanaged_cores:
        return ""
    if load and (load.running_queries or load.started_queries) and (observation.size or observation.draining_count):
        return "scale to zero is blocked by running queries"
    wait_timeout = (
        _DEFAULT_QUERY_WAIT_TIMEOUT_SECONDS
        if observation.query_wait_timeout is None
        else observation.query_wait_timeout
    )
    if wait_timeout < boot_time * _BOOT_TIME_SAFETY_FACTOR:
        return (
            f"scale to zero is blocked: the query wait timeout of {wait_timeout:.0f}s is too short for a boot time of "
            f"{boot_time:.0f}s; increase query-manager.required-workers-max-wait"
        )
    return ""


def _parse_schedule(entry: ScheduleSettings, name: str, pool_max_workers: int) -> Schedule:
    min_workers, max_workers = entry.get("min_workers"), entry.get("max_workers")
    if min_workers is None and max_workers is None:
        raise EbbtideError(f"{name} has no effect; set its min_workers, max_workers or both")
    if max(min_workers or 0, max_workers or 0) > pool_max_workers:
        raise EbbtideError(
            f"{name} exceeds max_workers ({pool_max_workers}), which is a hard limit; increase max_workers"
        )
    if min_workers is not None and max_workers is not None and min_workers > max_workers:
        raise EbbtideError(f"{name} has min_workers ({min_workers}) above its max_workers ({max_workers})")
    start, end = _parse_minute_of_day(entry["start"]), _parse_minute_of_day(entry["end"])
    days = frozenset(WEEKDAY_NAMES.index(day) for day in entry["days"])
    return Schedule(days, start, (end - start) % _MINUTES_PER_DAY or _MINUTES_PER_DAY, min_workers, max_workers)


def _parse_minute_of_day(time: str | int) -> int:
    if isinstance(time, int):  # YAML parses an unquoted 17:30 as base-60 1050. The schema rejects a bare hour.
        return time
    hours, minutes = time.split(":")
    return int(hours) * 60 + int(minutes)


def _load_time_zone(name: str) -> tzinfo:
    if name == "UTC":  # The default needs no time zone database.
        return timezone.utc
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise EbbtideError(
            f"time_zone {name!r} is unknown; use an IANA name such as Europe/Berlin, or install tzdata"
        ) from None


def update_boot_history(boot_history: list[float], boot_times: Sequence[float]) -> list[float]:
    """Return `boot_history` with the median of `boot_times` appended.

    Workers that register in one cycle were requested together, so they count as one sample.
    """
    if not boot_times:
        return boot_history
    return [*boot_history, max(1.0, statistics.median(boot_times))][-_BOOT_HISTORY_LENGTH:]


def estimate_boot_time(boot_history: list[float], default_boot_time: float) -> float:
    """Return the median boot time, which is robust against an outlier such as a capacity shortage."""
    return sorted(boot_history)[len(boot_history) // 2] if boot_history else default_boot_time
