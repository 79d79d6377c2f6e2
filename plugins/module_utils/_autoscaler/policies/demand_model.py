"""The default policy's inputs: the demand estimate, the seasonal forecast and overload detection.

Each class is immutable and `add_sample` returns its successor. `to_json` and `from_json` define the positional
format stored in policy.json, independently of field names and order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .base import Load, Observation, ScaleDownCandidate

SATURATION_THRESHOLD = 0.9
_WINDOW_SECONDS = (4800.0, 600.0, 75.0)
_COST_UNCERTAINTY_FACTOR = 1.8
_PARALLELISM_WINDOW_SECONDS = 7200.0
_MAX_STEP_SECONDS = 90.0
_STEP_AFTER_GAP_SECONDS = 5.0
_THREADS_PER_CORE = 2
_MAX_DRIVERS_PER_CORE = 4  # The engine's default limit of started drivers.

_SEASON_MINUTES = (60, 24 * 60)
_SEASON_HISTORY_LENGTH = 6
_MIN_AUTOCORRELATION = 0.6  # Random surges give about 0.3.
_MIN_SAMPLE_MINUTES = 60
_BASELINE_WINDOW_MINUTES = 10
_ESTIMATOR_LAG_SECONDS = 150.0  # From the start of a surge until the demand estimate reflects most of it.

_BUSY_POOL_UTILIZATION = 0.8
_BUSY_WORKER_UTILIZATION = 0.7
_QUERY_COUNT_TOLERANCE = 3


class DecayingWindow(NamedTuple):
    """Exponentially decaying sums."""

    seconds: float = 0.0
    started_queries: float = 0.0
    ended_queries: float = 0.0
    core_seconds: float = 0.0


class DemandEstimator(NamedTuple):
    """Estimates the cores that queries need, as the arrival rate times the mean CPU time per query.

    CPU usage is not a substitute: it is capped by the existing cores, so it does not show the size of a shortage,
    and it includes running queries, which a new worker cannot speed up.
    """

    time: float
    open_queries: int
    saturation: float = 0.0
    """The fraction of recent time, from 0 to 1, in which the workers were saturated."""
    unsaturated_cores: float = 0.0
    unsaturated_queries: float = 0.0
    """Decaying sums of busy cores and running queries, over the samples without saturation."""
    windows: Sequence[DecayingWindow] = (DecayingWindow(),) * len(_WINDOW_SECONDS)

    @classmethod
    def from_load(cls, time: float, load: Load) -> DemandEstimator:
        return cls(time - _STEP_AFTER_GAP_SECONDS, load.running_queries + load.waiting_queries)

    def to_json(self) -> list[Any]:
        windows = [
            [window.seconds, window.started_queries, window.ended_queries, window.core_seconds]
            for window in self.windows
        ]
        return [
            self.time,
            self.open_queries,
            self.saturation,
            self.unsaturated_cores,
            self.unsaturated_queries,
            windows,
        ]

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> DemandEstimator:
        time, open_queries, saturation, unsaturated_cores, unsaturated_queries, windows = values
        return cls(
            time=time,
            open_queries=open_queries,
            saturation=saturation,
            unsaturated_cores=unsaturated_cores,
            unsaturated_queries=unsaturated_queries,
            windows=[
                DecayingWindow(seconds=seconds, started_queries=started, ended_queries=ended, core_seconds=core_seconds)
                for seconds, started, ended, core_seconds in windows
            ],
        )

    @property
    def used_cores(self) -> float:
        """Mean busy cores over the shortest window, which is about a minute."""
        return self.windows[-1].core_seconds / self.windows[-1].seconds

    def estimate_demand(self, increase_threshold_sigmas: float) -> float:
        """Return the demand in cores.

        The longest window has the lowest variance, so a shorter one corrects it only by what exceeds sampling noise.
        A lower arrival rate applies fully, a higher one only beyond `increase_threshold_sigmas` standard deviations.
        """
        longest, *shorter = self.windows
        rate, cost = longest.started_queries / longest.seconds, longest.core_seconds / (longest.ended_queries + 1)
        for window in shorter:
            seconds, started, ended = window.seconds, window.started_queries, window.ended_queries
            sigma = math.sqrt(rate * seconds + 1)
            rate = min(max(rate, (started - increase_threshold_sigmas * sigma) / seconds), started / seconds)
            uncertainty = 1 + _COST_UNCERTAINTY_FACTOR / math.sqrt(ended + 1)
            cost = max(cost, window.core_seconds / (ended + 1) / uncertainty)
            if ended > 1:
                cost = min(cost, window.core_seconds / ended * uncertainty)
        return rate * cost

    def estimate_cores_per_query(self, default: float) -> float:
        return self.unsaturated_cores / self.unsaturated_queries if self.unsaturated_queries else default

    def get_step_seconds(self, time: float) -> float:
        """Return the seconds since the last sample, bounded so that a gap or clock jump does not erase the history."""
        return max(time - self.time, 0.0) if time - self.time <= _MAX_STEP_SECONDS else _STEP_AFTER_GAP_SECONDS

    def add_sample(
        self, time: float, load: Load, cores: float, saturation_seconds: float, has_pinned_queries: bool
    ) -> DemandEstimator:
        """`has_pinned_queries` means that queries are CPU-starved on draining workers, even if active ones are idle."""
        step = self.get_step_seconds(time)
        if not step:
            return self._replace(time=time)
        started = load.started_queries * step / (time - self.time)
        open_queries = load.running_queries + load.waiting_queries
        ended = max(started + self.open_queries - open_queries, 0)
        has_queries = open_queries or self.open_queries or started
        # Drivers in I/O wait occupy a worker, although they use little CPU.
        occupied_cores = max(load.busy_cores, min(cores, load.running_drivers / _MAX_DRIVERS_PER_CORE))

        windows = []
        for window_seconds, window in zip(_WINDOW_SECONDS, self.windows):
            decay = math.exp(-step / window_seconds)
            ended_sum, core_seconds = window.ended_queries, window.core_seconds
            # Freeze the cost per query while idle, when the CPU usage is only the engine's background work.
            if has_queries:
                ended_sum, core_seconds = ended_sum * decay + ended, core_seconds * decay + occupied_cores * step
            started_sum = window.started_queries * decay + started
            windows.append(DecayingWindow(window.seconds * decay + step, started_sum, ended_sum, core_seconds))

        is_saturated = _is_saturated(load, cores)
        saturation = is_saturated + (self.saturation - is_saturated) * math.exp(-step / saturation_seconds)
        unsaturated_cores, unsaturated_queries = self.unsaturated_cores, self.unsaturated_queries
        if has_queries and not is_saturated and not has_pinned_queries:
            decay = math.exp(-step / _PARALLELISM_WINDOW_SECONDS)
            unsaturated_cores = unsaturated_cores * decay + load.busy_cores
            # Count at least one query, because those shorter than a cycle use cores but are never sampled as running.
            unsaturated_queries = unsaturated_queries * decay + max(load.running_queries, 1)
        return DemandEstimator(time, open_queries, saturation, unsaturated_cores, unsaturated_queries, windows)


def _is_saturated(load: Load, cores: float) -> bool:
    return bool(
        load.waiting_queries
        or load.busy_cores > SATURATION_THRESHOLD * cores
        or load.runnable_drivers > _THREADS_PER_CORE * cores
        or load.memory_used > SATURATION_THRESHOLD
    )


class SeasonalForecast(NamedTuple):
    """Predicts surges that recur hourly or daily, such as scheduled jobs, so that workers are requested in advance."""

    minute: int
    """The time of the last sample, in minutes since the epoch."""
    baseline_cores: float
    """The moving average of the demand. Demand above it is a surge."""
    surges: Sequence[float] = ()
    """Cores above the baseline for each minute of the last day, oldest first."""
    autocorrelation_sums: Sequence[Sequence[float]] = ((0.0, 0.0, 0),) * len(_SEASON_MINUTES)
    """For each period: the numerator and denominator of the autocorrelation at that lag, and the sample count."""
    predicted_surge_cores: float = 0.0
    """The predicted surge for which workers must be requested or retained now."""

    def to_json(self) -> list[Any]:
        return [self.minute, self.baseline_cores, self.surges, self.autocorrelation_sums, self.predicted_surge_cores]

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> SeasonalForecast:
        minute, baseline_cores, surges, autocorrelation_sums, predicted_surge_cores = values
        return cls(
            minute=minute,
            baseline_cores=baseline_cores,
            surges=surges,
            autocorrelation_sums=autocorrelation_sums,
            predicted_surge_cores=predicted_surge_cores,
        )

    def add_sample(self, time: float, demand_cores: float, boot_time: float) -> SeasonalForecast:
        """Record `demand_cores`, at most once per minute, and predict the surge within `boot_time`."""
        minute = int(time // 60)
        if minute <= self.minute:
            return self if minute == self.minute else self._replace(minute=minute)
        baseline = self.baseline_cores + (demand_cores - self.baseline_cores) / _BASELINE_WINDOW_MINUTES
        surge = round(max(demand_cores - baseline, 0.0), 1)
        missed_samples = [0.0] * min(minute - self.minute - 1, _SEASON_MINUTES[-1])
        surges = [*self.surges, *missed_samples, surge][-_SEASON_MINUTES[-1] - 1 :]
        autocorrelation_sums, prediction = [], 0.0
        for period, (numerator, denominator, sample_count) in zip(_SEASON_MINUTES, self.autocorrelation_sums):
            if len(surges) > period:
                lagged_surges = surges[-period - 1 :][: 1 + int((boot_time + _ESTIMATOR_LAG_SECONDS) // 60)]
                decay = 1 - 1 / (period * _SEASON_HISTORY_LENGTH)
                numerator = numerator * decay + 2 * surge * lagged_surges[0]
                denominator = denominator * decay + surge**2 + lagged_surges[0] ** 2
                sample_count += 1
                if sample_count > _MIN_SAMPLE_MINUTES and numerator > _MIN_AUTOCORRELATION * denominator:
                    prediction = max(prediction, *lagged_surges)
            autocorrelation_sums.append((numerator, denominator, sample_count))
        return SeasonalForecast(minute, baseline, surges, autocorrelation_sums, prediction)


class OverloadState(NamedTuple):
    """Tracks workers that a burst has overloaded, so that the policy can replace them.

    A burst's queries stay on the workers that were active when it arrived. Every later query would also run on those
    workers and be limited by them, however many have been added. Once drained, they finish their backlog at full
    utilization, and new queries run only on the new workers.
    """

    overloaded_worker_count: int = 0
    """Active workers that are to be replaced."""
    pinned_query_count: int = 0
    """An upper bound of the queries that run only on replaced workers."""

    def to_json(self) -> list[int]:
        return [self.overloaded_worker_count, self.pinned_query_count]

    @classmethod
    def from_json(cls, values: Sequence[int]) -> OverloadState:
        overloaded_worker_count, pinned_query_count = values
        return cls(overloaded_worker_count=overloaded_worker_count, pinned_query_count=pinned_query_count)

    def add_sample(
        self, observation: Observation, load: Load, worker_cores: float, min_query_cores: float
    ) -> OverloadState:
        """Workers are overloaded if they are busy and cannot provide `min_query_cores` to each query."""
        pinned_count = min(self.pinned_query_count, load.running_queries) if observation.draining_count else 0
        worker_count = (
            self.overloaded_worker_count
            if 0 < self.overloaded_worker_count <= observation.active_count
            else max(observation.active_count - len(observation.boot_times), 0)
        )
        is_overloaded = (
            (load.running_queries - pinned_count) * min_query_cores > worker_count * worker_cores
            and load.busy_cores >= _BUSY_POOL_UTILIZATION * worker_count * worker_cores
            # Unmanaged workers cannot be replaced, so they would remain the bottleneck.
            and not observation.unmanaged_cores
        )
        return OverloadState(worker_count if is_overloaded else 0, pinned_count)


def find_overloaded_candidates(candidates: Sequence[ScaleDownCandidate]) -> list[ScaleDownCandidate]:
    """Return the busy workers that run far more queries than the least loaded one, by descending query count."""
    query_threshold = 2 * min((worker.query_count for worker in candidates), default=0) + _QUERY_COUNT_TOLERANCE
    overloaded = [
        worker
        for worker in candidates
        if worker.cpu_utilization >= _BUSY_WORKER_UTILIZATION and worker.query_count >= query_threshold
    ]
    return sorted(overloaded, key=lambda worker: -worker.query_count)
