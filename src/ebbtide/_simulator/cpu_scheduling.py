"""Computes query speeds on workers whose queries request more cores than are available."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

from ebbtide._simulator.workload import SimulatedQuery

CohortSpans = Counter[tuple[int, int]]
"""The number of workers that belong to each slice `(first, end)` of the cohort list."""


@dataclass(slots=True)
class Cohort:
    sequence_number: int
    worker_count: int
    requested_cores: float = 0.0
    speed: float = 1.0
    """Relative to the speed without CPU contention."""
    progress: float = 0.0
    """The integral of `speed` over time."""
    running_queries: list[tuple[float, SimulatedQuery]] = field(default_factory=list)
    """A heap keyed by the value of `progress` at which each query finishes."""


class PinnedScheduler:
    """Each worker gets an equal share of a query, so the query runs at the speed of its slowest worker."""

    def __init__(self, cores: float, cohorts: list[Cohort], spans: CohortSpans) -> None:
        self._cores, self._cohorts = cores, cohorts
        # A worker cannot be the bottleneck if another belongs to a superset of its cohorts.
        self._bottlenecks, max_end = [], 0
        for first, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > max_end:
                self._bottlenecks.append(cohorts[first:end])
                max_end = end

    def set_speeds(self) -> None:
        for cohort in self._cohorts:
            cohort.speed = 1.0
        for cohorts in self._bottlenecks:
            if sum([cohort.requested_cores / cohort.worker_count for cohort in cohorts]) > self._cores:
                self._allocate_cores([cohort for cohort in cohorts if cohort.running_queries])

    def _allocate_cores(self, cohorts: list[Cohort]) -> None:
        """Divide one worker's cores among `cohorts` by max-min fairness, weighted by query count."""
        cores, query_count = self._cores, sum([len(cohort.running_queries) for cohort in cohorts])
        for cohort in sorted(
            cohorts, key=lambda cohort: cohort.requested_cores / cohort.worker_count / len(cohort.running_queries)
        ):
            requested_cores = cohort.requested_cores / cohort.worker_count
            allocated_cores = cores * len(cohort.running_queries) / query_count
            if allocated_cores < requested_cores:
                cohort.speed = min(cohort.speed, allocated_cores / requested_cores)
            cores -= min(allocated_cores, requested_cores)
            query_count -= len(cohort.running_queries)


class BalancedScheduler:
    """A query's work moves to its workers with spare capacity, so the query runs at their mean speed."""

    def __init__(self, cores: float, cohorts: list[Cohort], spans: CohortSpans) -> None:
        self._cores, self._cohorts, self._spans = cores, cohorts, spans

    def set_speeds(self) -> None:
        cumulative_cores = [
            0.0,
            *accumulate([cohort.requested_cores / (cohort.worker_count or 1) for cohort in self._cohorts]),
        ]
        speed_deltas = [0.0] * len(cumulative_cores)
        for (first, end), worker_count in self._spans.items():
            speed_sum = worker_count * self._cores / max(self._cores, cumulative_cores[end] - cumulative_cores[first])
            speed_deltas[first] += speed_sum
            speed_deltas[end] -= speed_sum
        for cohort, speed_sum in zip(self._cohorts, accumulate(speed_deltas), strict=False):
            cohort.speed = speed_sum / (cohort.worker_count or 1)


SCHEDULER_BY_PLACEMENT: dict[str, type[PinnedScheduler | BalancedScheduler]] = {
    "pinned": PinnedScheduler,
    "balanced": BalancedScheduler,
}
