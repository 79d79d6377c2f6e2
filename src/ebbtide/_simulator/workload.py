"""The simulator's representation of a query history."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

SECONDS_PER_MINUTE = 60
PEAK_WINDOW_MINUTES = 15


class SimulatedQuery(NamedTuple):
    arrival_time: float
    cpu_seconds: float
    duration: float
    """Seconds that the query takes without CPU contention."""


def estimate_duration(cpu: float) -> float:
    """Return a duration for a query whose trace has none: 400 CPU-seconds are 20 cores for 20 s."""
    return min(cpu, math.sqrt(cpu))


@dataclass(frozen=True)
class Workload:
    queries: list[SimulatedQuery]
    """Sorted by arrival time, in seconds since `start_time`."""
    start_time: float = 0.0
    """Seconds since the epoch."""

    @classmethod
    def from_queries(cls, queries: Iterable[SimulatedQuery]) -> Workload:
        ordered = sorted(queries)
        start = ordered[0].arrival_time // SECONDS_PER_MINUTE * SECONDS_PER_MINUTE
        return cls([SimulatedQuery(arrival - start, cpu, duration) for arrival, cpu, duration in ordered], start)

    @cached_property
    def duration_seconds(self) -> float:
        return max(query.arrival_time + query.duration for query in self.queries)

    @property
    def cpu_seconds(self) -> float:
        return sum(query.cpu_seconds for query in self.queries)

    def scale_cpu(self, factor: float) -> Workload:
        """Return the same arrivals with `factor` times the CPU time, and correspondingly longer durations."""
        return Workload(
            [
                SimulatedQuery(
                    arrival, cpu * factor, duration * estimate_duration(cpu * factor) / estimate_duration(cpu)
                )
                for arrival, cpu, duration in self.queries
            ],
            self.start_time,
        )

    @cached_property
    def cores_by_minute(self) -> list[float]:
        """The mean cores in use in each minute, without CPU contention."""
        deltas = [0.0] * (int(self.duration_seconds // SECONDS_PER_MINUTE) + 2)
        for arrival, cpu, duration in self.queries:
            cores = cpu / duration
            for time, delta in ((arrival, cores), (arrival + duration, -cores)):
                minute, offset_seconds = divmod(time, SECONDS_PER_MINUTE)
                deltas[int(minute)] += delta * (1 - offset_seconds / SECONDS_PER_MINUTE)
                deltas[int(minute) + 1] += delta * offset_seconds / SECONDS_PER_MINUTE
        return [max(0.0, cores) for cores in accumulate(deltas[:-1])]

    def compute_peak_cores(self) -> float:
        """Return the highest mean demand of any window of `PEAK_WINDOW_MINUTES`."""
        demand = self.cores_by_minute
        window_minutes = min(PEAK_WINDOW_MINUTES, len(demand))
        prefix_sums = [0.0, *accumulate(demand)]
        return (
            max(after - before for before, after in zip(prefix_sums, prefix_sums[window_minutes:], strict=False))
            / window_minutes
        )
