"""The default policy: the estimated demand, plus a reserve for load that may arrive before another worker can boot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from .base import (
    Load,
    Observation,
    PolicyDecision,
    PolicyState,
    ScaleDownCandidate,
    SizeLimits,
    estimate_boot_time,
    update_boot_history,
)
from .demand_model import (
    SATURATION_THRESHOLD,
    DemandEstimator,
    OverloadState,
    SeasonalForecast,
    find_overloaded_candidates,
)

# These and `TuningParameters` were fitted to generated workloads. tests/benchmarks/bench_scaling.py measures a change.
_SATURATION_MARGIN = 0.1
_VARIANCE_MARGIN = 1.8
_PREDICTED_SURGE_FACTOR = 1.3
_REPLACEMENT_FACTOR = 1.5
_DECAY_SECONDS_PER_SQRT_BOOT_TIME = 9.0
_SCALE_UP_TOLERANCE = 0.05
_RETENTION_MARGIN = 0.22
_SCALE_DOWN_TOLERANCE = 0.15
_ROUND_DOWN_THRESHOLD = 0.3
_TARGET_MEMORY_UTILIZATION = 0.8
_MIN_IDLE_TIMEOUT_SECONDS = 20.0
_DEFAULT_WORKER_CORES = 8.0  # Used until the first worker has been observed.


class TuningParameters(NamedTuple):
    """The parameters derived from `responsiveness`. It scales the reserve, and near 0 also lets bursts queue."""

    reserve_factor: float
    increase_threshold_sigmas: float
    saturation_seconds: float
    shortage_tolerance: float
    """The fraction by which the required size may exceed the pool size while the workers are not saturated."""
    overload_tolerance: float
    """Workers are overloaded when their queries could use this multiple of their cores."""

    @classmethod
    def from_responsiveness(cls, responsiveness: float) -> TuningParameters:
        delay_tolerance = 1 / (1 + responsiveness**2)
        return cls(
            reserve_factor=(responsiveness / 5) ** 1.75,
            increase_threshold_sigmas=0.6 + 2 * delay_tolerance,
            saturation_seconds=30 + 900 * delay_tolerance,
            shortage_tolerance=0.15 + 4 * delay_tolerance,
            overload_tolerance=2.7 + 3.5 * delay_tolerance,
        )


class DemandState(NamedTuple):
    """`to_json` and `from_json` define the positional format of `learned` in policy.json."""

    estimator: DemandEstimator
    forecast: SeasonalForecast
    overload: OverloadState
    retained_cores: float
    """Decays slowly towards the required cores, because a worker removed too early costs a boot to replace."""
    idle_seconds: float
    worker_cores: float

    @classmethod
    def from_observation(cls, observation: Observation, load: Load) -> DemandState:
        """Return the initial state."""
        worker_cores = observation.worker_cores or _DEFAULT_WORKER_CORES
        return cls(
            estimator=DemandEstimator.from_load(observation.time, load),
            forecast=SeasonalForecast(int(observation.time // 60), load.busy_cores),
            overload=OverloadState(),
            retained_cores=observation.active_count * worker_cores + observation.unmanaged_cores,
            idle_seconds=0.0,
            worker_cores=worker_cores,
        )

    def to_json(self) -> list[Any]:
        return [
            self.estimator.to_json(),
            self.forecast.to_json(),
            self.overload.to_json(),
            self.retained_cores,
            self.idle_seconds,
            self.worker_cores,
        ]

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> DemandState:
        estimator, forecast, overload, retained_cores, idle_seconds, worker_cores = values
        return cls(
            estimator=DemandEstimator.from_json(estimator),
            forecast=SeasonalForecast.from_json(forecast),
            overload=OverloadState.from_json(overload),
            retained_cores=retained_cores,
            idle_seconds=idle_seconds,
            worker_cores=worker_cores,
        )


class _CapacityEstimate(NamedTuple):
    """The intermediate results of one cycle, in cores."""

    active_cores: float
    demand_cores: float
    expected_cores: float
    """The demand, or the predicted surge if that is higher."""
    required_cores: float
    """The expected cores plus the reserve, or the cores whose workers provide enough memory if that is higher."""
    is_memory_bound: bool


@dataclass(frozen=True)
class DemandPolicy:
    bounds: SizeLimits
    boot_time: float
    responsiveness: float

    @cached_property
    def _tuning(self) -> TuningParameters:
        return TuningParameters.from_responsiveness(self.responsiveness)

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        boot_history = update_boot_history(state.get("boots", []), observation.boot_times)
        boot_time, load = estimate_boot_time(boot_history, self.boot_time), observation.load
        if load is None:
            desired_size, reason = observation.size, "load metrics are unavailable"
            state = {**state, "boots": boot_history}
        else:
            previous: DemandState = state.get("learned") or DemandState.from_observation(observation, load)
            capacity, current = self._estimate_capacity(observation, load, previous, boot_time)
            desired_size, reason, current = self._compute_desired_size(observation, load, capacity, current, boot_time)
            state = {"learned": current, "boots": boot_history}
        return PolicyDecision(*self.bounds.clamp_target(desired_size, reason, observation, boot_time), state)

    def rank_candidates(self, candidates: Sequence[ScaleDownCandidate]) -> list[ScaleDownCandidate]:
        """Rank by expected idle time during the drain: overloaded workers first, then by age of the oldest query."""
        by_drain_time = sorted(
            candidates, key=lambda worker: (worker.oldest_query_seconds, worker.query_count, worker.uptime)
        )
        return list(dict.fromkeys([*find_overloaded_candidates(candidates), *by_drain_time]))

    def _estimate_capacity(
        self, observation: Observation, load: Load, previous: DemandState, boot_time: float
    ) -> tuple[_CapacityEstimate, DemandState]:
        """Add `observation` to the estimators, and return the required capacity and the updated state."""
        tuning, step = self._tuning, previous.estimator.get_step_seconds(observation.time)
        worker_cores = observation.worker_cores or previous.worker_cores
        active_cores = observation.active_count * worker_cores + observation.unmanaged_cores
        estimator = previous.estimator.add_sample(
            observation.time, load, active_cores, tuning.saturation_seconds, previous.overload.pinned_query_count > 0
        )
        query_cores = estimator.estimate_cores_per_query(worker_cores)
        # One very large query inflates the mean cost. The cap keeps the next few queries from causing a large scale-up.
        demand_cores = min(
            estimator.estimate_demand(tuning.increase_threshold_sigmas),
            max(estimator.open_queries, 1) * max(active_cores, query_cores),
        )
        forecast = previous.forecast.add_sample(observation.time, demand_cores, boot_time)
        query_cores = min(query_cores, max(active_cores, worker_cores))
        overload = previous.overload.add_sample(
            observation, load, worker_cores, query_cores / tuning.overload_tolerance
        )

        expected_cores, surge_cores = demand_cores, forecast.predicted_surge_cores
        if surge_cores:
            expected_cores = max(demand_cores, forecast.baseline_cores + _PREDICTED_SURGE_FACTOR * surge_cores)
        # Reserve one more query, plus a margin for the concurrency's standard deviation, which is its square root.
        reserve = tuning.reserve_factor * (query_cores + _VARIANCE_MARGIN * math.sqrt(expected_cores * query_cores))
        cores_for_cpu = expected_cores * (1 + _SATURATION_MARGIN * estimator.saturation) + reserve
        cores_for_memory = active_cores * load.memory_used / _TARGET_MEMORY_UTILIZATION
        required_cores = max(cores_for_cpu, cores_for_memory)
        decay = math.exp(-step / _DECAY_SECONDS_PER_SQRT_BOOT_TIME / boot_time**0.5)
        retained_cores = required_cores + max(previous.retained_cores - required_cores, 0.0) * decay
        idle_seconds = 0.0 if _has_queries(load) or surge_cores >= worker_cores else previous.idle_seconds + step
        return (
            _CapacityEstimate(
                active_cores, demand_cores, expected_cores, required_cores, cores_for_memory > cores_for_cpu
            ),
            DemandState(estimator, forecast, overload, retained_cores, idle_seconds, worker_cores),
        )

    def _compute_desired_size(
        self, observation: Observation, load: Load, capacity: _CapacityEstimate, state: DemandState, boot_time: float
    ) -> tuple[int, str, DemandState]:
        """Return the size before the size limits are applied, the reason, and the state for the next cycle."""
        worker_cores, unmanaged_cores = state.worker_cores, observation.unmanaged_cores
        # The timeout scales with the boot time, because the first query on an empty pool waits for a whole boot.
        idle_timeout = max(_MIN_IDLE_TIMEOUT_SECONDS, boot_time * self.responsiveness)
        if state.idle_seconds >= idle_timeout and not self.bounds.get_size_range(observation.time)[0]:
            return 0, f"no query for {state.idle_seconds:.0f}s", state._replace(retained_cores=0.0)

        # Only future queries benefit from replacements, so the demand caps their number.
        overloaded_count = state.overload.overloaded_worker_count
        replacement_count = min(overloaded_count, capacity.demand_cores / worker_cores)
        new_count = observation.active_count - overloaded_count
        if overloaded_count and observation.boot_times and new_count > replacement_count and not load.waiting_queries:
            reason = f"replacing {overloaded_count} overloaded workers with {new_count} new workers"
            return new_count, reason, state._replace(overload=OverloadState(0, load.running_queries))

        required_size = (capacity.required_cores - unmanaged_cores) / worker_cores
        required_size += _REPLACEMENT_FACTOR * replacement_count
        # Retain the workers that long-running queries use, even without new arrivals.
        used_cores = (
            state.estimator.used_cores - observation.draining_count * worker_cores if _has_queries(load) else 0.0
        )
        retained_cores = max(state.retained_cores * (1 + _RETENTION_MARGIN), used_cores)
        retained_size = max(required_size, (retained_cores - unmanaged_cores) / worker_cores)
        shortage_tolerance = self._tuning.shortage_tolerance * (1 - state.estimator.saturation)
        if load.memory_used > SATURATION_THRESHOLD:
            shortage_tolerance = 0.0
        # The reserve alone does not scale an idle pool up from zero.
        is_scaled_to_zero = not observation.size and state.idle_seconds
        size = (
            0 if is_scaled_to_zero else _apply_hysteresis(observation, required_size, retained_size, shortage_tolerance)
        )

        if load.waiting_queries:
            size = max(size, observation.size, observation.active_count + 1)
            return size, f"queries waiting for workers: {load.waiting_queries}", state
        if not size and observation.size and not unmanaged_cores and state.idle_seconds < idle_timeout:
            return 1, f"scale to zero waits for an idle time of {idle_timeout:.0f}s", state
        return size, _describe_capacity(capacity, load, state), state


def _has_queries(load: Load) -> bool:
    return bool(load.running_queries or load.waiting_queries or load.started_queries)


def _apply_hysteresis(
    observation: Observation, required_size: float, retained_size: float, shortage_tolerance: float
) -> int:
    """Return the new size, ignoring small differences because every resize costs a boot or a drain."""
    size = observation.size
    if required_size - _ROUND_DOWN_THRESHOLD > size * (1 + _SCALE_UP_TOLERANCE + shortage_tolerance):
        return math.ceil(required_size - _ROUND_DOWN_THRESHOLD)
    reduced_size = max(0, math.ceil(retained_size - _ROUND_DOWN_THRESHOLD))
    can_scale_down = reduced_size < size * (1 - _SCALE_DOWN_TOLERANCE) and not observation.provisioning_count
    return reduced_size if can_scale_down else size


def _describe_capacity(capacity: _CapacityEstimate, load: Load, state: DemandState) -> str:
    if capacity.is_memory_bound:
        return f"{load.memory_used:.0%} of the memory is reserved"
    reason = (
        f"demand {capacity.demand_cores:.1f} of {capacity.active_cores:.0f} cores, "
        f"{capacity.required_cores:.1f} with reserve"
    )
    if capacity.expected_cores > capacity.demand_cores:
        reason += f"; recurring surge of {state.forecast.predicted_surge_cores:.1f} cores predicted"
    if state.overload.overloaded_worker_count:
        reason += f"; {state.overload.overloaded_worker_count} workers are overloaded"
    return reason
