"""The policy of Google's Trino autoscaler for Dataproc: fixed steps when the five-minute CPU crosses a threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .base import (
    Observation,
    PolicyDecision,
    PolicyState,
    ScaleDownCandidate,
    SizeLimits,
    estimate_boot_time,
    update_boot_history,
)

_WINDOW_SECONDS = 300.0
_BUCKET_SECONDS = 60.0


CpuBucket = Sequence[float]
"""One minute of CPU utilization samples, in the stored form: start time, sum of the samples, sample count."""


class CpuThresholdState(NamedTuple):
    """`to_json` and `from_json` define the stored format in policy.json."""

    time: float
    next_poll_time: float
    cooldown_end_time: float
    size: int
    pending_target: int | None
    """The target of a step that has not been applied to the pool yet."""
    buckets: list[CpuBucket]
    boot_history: list[float]

    def to_json(self) -> PolicyState:
        return {
            "time": self.time,
            "due": self.next_poll_time,
            "calm": self.cooldown_end_time,
            "size": self.size,
            "wish": self.pending_target,
            "buckets": self.buckets,
            "boots": self.boot_history,
        }

    @classmethod
    def from_json(cls, state: PolicyState, observation: Observation) -> CpuThresholdState:
        """Keys are absent at the first start and after a change of policy; `observation` provides initial values."""
        return cls(
            time=state.get("time", observation.time),
            next_poll_time=state.get("due", observation.time + _WINDOW_SECONDS),
            cooldown_end_time=state.get("calm", observation.time),
            size=state.get("size", observation.size),
            pending_target=state.get("wish"),
            buckets=state.get("buckets", []),
            boot_history=state.get("boots", []),
        )


@dataclass(frozen=True)
class CpuThresholdPolicy:
    bounds: SizeLimits
    boot_time: float
    high: float
    low: float
    grow_step: int
    shrink_step: int
    poll_interval: float
    cooldown: float

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        now, size, previous = observation.time, observation.size, CpuThresholdState.from_json(state, observation)
        # Cap both timers, so that a backward clock jump does not stall the policy.
        next_poll_time = min(previous.next_poll_time, now + max(_WINDOW_SECONDS, self.poll_interval))
        cooldown_end_time = min(previous.cooldown_end_time, now + self.cooldown)
        buckets = _add_sample(previous.buckets, observation)
        cpu = _compute_average_cpu(buckets, observation)

        # A step is pending until it is applied or the next poll, so that a busy pool or a crash does not lose it.
        # As in Google's autoscaler, the cooldown starts only when the step is applied.
        pending_target = previous.pending_target
        if pending_target is not None and size != previous.size:
            pending_target, cooldown_end_time = None, previous.time + self.cooldown
        if now >= next_poll_time:
            next_poll_time = now + self.poll_interval
            pending_target = None if cpu is None or now < cooldown_end_time else self._compute_desired_size(size, cpu)

        reason = "average CPU not available yet" if cpu is None else f"average CPU {cpu:.0%}"
        reason += f" (low={self.low:.0%}, high={self.high:.0%})"
        boot_history = update_boot_history(previous.boot_history, observation.boot_times)
        boot_time = estimate_boot_time(boot_history, self.boot_time)
        desired_size = size if pending_target is None else pending_target
        target, reason = self.bounds.clamp_target(desired_size, reason, observation, boot_time)
        updated = CpuThresholdState(
            time=now,
            next_poll_time=next_poll_time,
            cooldown_end_time=cooldown_end_time,
            size=size,
            pending_target=None if pending_target is None or target == size else target,
            buckets=buckets,
            boot_history=boot_history,
        )
        return PolicyDecision(target, reason, updated.to_json())

    def rank_candidates(self, candidates: Sequence[ScaleDownCandidate]) -> list[ScaleDownCandidate]:
        return sorted(candidates, key=lambda worker: (worker.cpu_utilization, worker.uptime))

    def _compute_desired_size(self, size: int, cpu: float) -> int | None:
        if cpu >= self.high:
            return size + self.grow_step
        return max(0, size - self.shrink_step) if cpu < self.low else None


def _add_sample(buckets: list[CpuBucket], observation: Observation) -> list[CpuBucket]:
    """Return the buckets of the last five minutes, including the CPU utilization of `observation`."""
    buckets = [bucket for bucket in buckets if 0 <= observation.time - bucket[0] < _WINDOW_SECONDS]
    cores = observation.active_count * (observation.worker_cores or 0) + observation.unmanaged_cores
    if observation.load is None or not cores:
        return buckets
    is_last_bucket_open = buckets and observation.time - buckets[-1][0] < _BUCKET_SECONDS
    start_time, utilization_sum, sample_count = buckets.pop() if is_last_bucket_open else (observation.time, 0.0, 0.0)
    utilization = min(1.0, observation.load.busy_cores / cores)
    return [*buckets, [start_time, utilization_sum + utilization, sample_count + 1]]


def _compute_average_cpu(buckets: list[CpuBucket], observation: Observation) -> float | None:
    if observation.load is None:
        return None
    if observation.load.average_cpu is not None:
        return observation.load.average_cpu
    # After a gap in the metrics, one or two buckets are not a five-minute average.
    if len(buckets) < _WINDOW_SECONDS / _BUCKET_SECONDS - 1:
        return None
    _, utilization_sums, sample_counts = zip(*buckets)
    return float(sum(utilization_sums) / sum(sample_counts))
