"""A discrete-event model of queries running on a changing set of workers.

A query is distributed over the workers that are active when it starts, and stays on them. Queries that started on the
same set of workers form a cohort and advance at the same speed, so the cost per event depends on the number of cohorts,
not of queries or workers.
"""

import heapq
import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import ScaleDownCandidate
from ebbtide._simulator.cpu_scheduling import SCHEDULER_BY_PLACEMENT, Cohort, CohortSpans
from ebbtide._simulator.workload import SimulatedQuery


@dataclass(slots=True, eq=False)
class SimulatedWorker:
    """A worker that belongs to the cohorts with sequence numbers in `range(first_cohort, end_cohort)`."""

    name: str
    joined_at: float
    first_cohort: int
    end_cohort: float = math.inf


class ClusterModel:
    def __init__(self, cores: float, placement: str) -> None:
        self.worker_cores = cores
        self.now = 0.0
        self.cpu_seconds = 0.0
        self.active_workers: dict[str, SimulatedWorker] = {}
        self.waiting_queries: list[SimulatedQuery] = []
        self.finished_queries: list[tuple[SimulatedQuery, float]] = []
        self._draining_workers: list[SimulatedWorker] = []
        self._cohorts = [Cohort(0, 0)]
        self._scheduler_class = SCHEDULER_BY_PLACEMENT[placement]
        self._scheduler = self._scheduler_class(cores, self._cohorts, Counter())
        self._next_worker_id = 0

    @property
    def running_query_count(self) -> int:
        return sum([len(cohort.running_queries) for cohort in self._cohorts])

    @property
    def requested_cores(self) -> float:
        return sum([cohort.requested_cores for cohort in self._cohorts])

    def submit_query(self, query: SimulatedQuery) -> None:
        cohort = self._cohorts[-1]
        if not cohort.worker_count:
            self.waiting_queries.append(query)
            return
        heapq.heappush(cohort.running_queries, (cohort.progress + query.duration, query))
        cohort.requested_cores += query.cpu_seconds / query.duration
        self._scheduler.set_speeds()

    def add_workers(self, count: int) -> None:
        sequence_number = self._cohorts[-1].sequence_number + 1
        for worker_id in range(self._next_worker_id, self._next_worker_id + count):
            self.active_workers[str(worker_id)] = SimulatedWorker(str(worker_id), self.now, sequence_number)
        self._next_worker_id += count
        self._open_cohort(sequence_number)
        waiting, self.waiting_queries = self.waiting_queries, []
        for query in waiting:
            self.submit_query(query)

    def drain_workers(self, names: list[str]) -> list[SimulatedWorker]:
        """Stop scheduling new queries on the workers `names`, and return them. Their running queries continue."""
        sequence_number = self._cohorts[-1].sequence_number + 1
        workers = [self.active_workers.pop(name) for name in names]
        for worker in workers:
            worker.end_cohort = sequence_number
        self._draining_workers += workers
        self._open_cohort(sequence_number)
        return workers

    def is_busy(self, worker: SimulatedWorker) -> bool:
        return any(
            worker.first_cohort <= cohort.sequence_number < worker.end_cohort and cohort.running_queries
            for cohort in self._cohorts
        )

    def build_candidates(self) -> list[ScaleDownCandidate]:
        statistics_by_cohort: dict[int, tuple[int, float, float]] = {}
        for first in {worker.first_cohort for worker in self.active_workers.values()}:
            cohorts = [cohort for cohort in self._cohorts if cohort.sequence_number >= first]
            query_ages = [self.now - query.arrival_time for cohort in cohorts for _, query in cohort.running_queries]
            cores = sum(cohort.requested_cores / cohort.worker_count for cohort in cohorts)
            statistics_by_cohort[first] = (
                len(query_ages),
                max(query_ages, default=0.0),
                min(1.0, cores / self.worker_cores),
            )
        return [
            ScaleDownCandidate(
                worker.name, *statistics_by_cohort[worker.first_cohort], uptime=self.now - worker.joined_at
            )
            for worker in self.active_workers.values()
        ]

    def advance_time(self, end_time: float) -> None:
        while True:
            step, next_to_finish = end_time - self.now, None
            for cohort in self._cohorts:
                if (
                    cohort.running_queries
                    and (remaining_seconds := (cohort.running_queries[0][0] - cohort.progress) / cohort.speed) <= step
                ):
                    step, next_to_finish = remaining_seconds, cohort
            for cohort in self._cohorts:
                cohort.progress += cohort.speed * step
                self.cpu_seconds += cohort.speed * step * cohort.requested_cores
            if next_to_finish is None:
                self.now = end_time
                return
            self.now += step
            self._end_first_query(next_to_finish)

    def _end_first_query(self, cohort: Cohort) -> None:
        _, query = heapq.heappop(cohort.running_queries)
        self.finished_queries.append((query, self.now))
        cohort.requested_cores = (
            cohort.requested_cores - query.cpu_seconds / query.duration if cohort.running_queries else 0.0
        )
        if not cohort.running_queries and cohort is not self._cohorts[-1]:
            self._rebuild_scheduler()
        self._scheduler.set_speeds()

    def _open_cohort(self, sequence_number: int) -> None:
        self._cohorts.append(Cohort(sequence_number, len(self.active_workers)))
        self._rebuild_scheduler()

    def _rebuild_scheduler(self) -> None:
        """Drop the finished cohorts, and count the workers that belong to each range of the remaining ones."""
        self._cohorts[:-1] = [cohort for cohort in self._cohorts[:-1] if cohort.running_queries]
        self._draining_workers = [worker for worker in self._draining_workers if self.is_busy(worker)]
        sequence_numbers = [cohort.sequence_number for cohort in self._cohorts]
        ranges = Counter(
            [
                (worker.first_cohort, worker.end_cohort)
                for worker in (*self.active_workers.values(), *self._draining_workers)
            ]
        )
        spans: CohortSpans = Counter()
        for (first, end), worker_count in ranges.items():
            spans[bisect_left(sequence_numbers, first), bisect_left(sequence_numbers, end)] += worker_count
        self._scheduler = self._scheduler_class(self.worker_cores, self._cohorts, spans)
