"""Replays a workload on the cluster model under one policy."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import (
    Load,
    Observation,
    Policy,
    PolicyState,
)
from ebbtide._simulator.cluster_model import ClusterModel, SimulatedWorker
from ebbtide._simulator.workload import PEAK_WINDOW_MINUTES, SECONDS_PER_MINUTE, SimulatedQuery, Workload

CYCLE_SECONDS = 5.0
SECONDS_PER_HOUR = 3600
_INITIAL_UTILIZATION = 0.6
_DRIVERS_PER_BUSY_CORE = 4


class DrainDelays(NamedTuple):
    """A draining worker is billed until its last query ends, at least `before_seconds`, then `after_seconds` more."""

    before_seconds: float
    after_seconds: float


EBBTIDE_DRAIN_DELAYS = DrainDelays(20, 5)
"""The delay until the coordinator stops scheduling on the worker, and one cycle to detect that it is idle."""
ENGINE_DRAIN_DELAYS = DrainDelays(120, 120)
"""The engine's graceful shutdown waits for `shutdown.grace-period` twice."""


class PolicyVariant(NamedTuple):
    name: str
    description: str
    policy: Policy
    drain_delays: DrainDelays
    cancels_provisioning: bool = False
    """Whether a scale-down cancels provisioning workers before it drains active ones."""


class WorkerSpec(NamedTuple):
    cores: float
    boot_time: float
    placement: str = "pinned"


@dataclass(frozen=True)
class SimulationResult:
    policy: str
    description: str
    worker_hours: float
    idle_worker_hours: float
    delay_mean_s: float
    delay_p95_s: float
    peak_workers: int
    resizes: int
    workers_by_minute: list[int]
    """Billed workers: provisioning, active and draining."""

    def to_json(self) -> dict[str, str | float]:
        """Return a row of `ebbtide simulate --json`. The keys are a published format."""
        return {
            "policy": self.policy,
            "description": self.description,
            "worker_hours": round(self.worker_hours, 3),
            "idle_worker_hours": round(self.idle_worker_hours, 3),
            "delay_mean_s": round(self.delay_mean_s, 3),
            "delay_p95_s": round(self.delay_p95_s, 3),
            "peak_workers": self.peak_workers,
            "resizes": self.resizes,
        }


def replay_workload(
    workload: Workload,
    worker_spec: WorkerSpec,
    variant: PolicyVariant,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> SimulationResult:
    """Simulate `variant` until all queries finish. `report_progress` receives the fraction completed, from 0 to 1."""
    policy, workload_seconds = variant.policy, workload.duration_seconds
    cluster = ClusterModel(worker_spec.cores, worker_spec.placement)
    pool = _SimulatedPool(cluster, worker_spec.boot_time, variant)
    # Size the initial pool for the first minutes, so that a cold start does not affect the comparison.
    min_workers, max_workers = policy.bounds.get_size_range(workload.start_time)
    initial_demand = workload.cores_by_minute[:PEAK_WINDOW_MINUTES]
    cluster.add_workers(
        min(
            max(
                math.ceil(sum(initial_demand) / len(initial_demand) / worker_spec.cores / _INITIAL_UTILIZATION),
                min_workers,
            ),
            max_workers,
        )
    )
    max_cores = policy.bounds.max_workers * worker_spec.cores
    arrivals = deque(
        SimulatedQuery(arrival_time, cpu, max(duration, cpu / max_cores))
        for arrival_time, cpu, duration in workload.queries
    )
    state: PolicyState = {}
    billed_by_minute: list[int] = []
    while arrivals or cluster.waiting_queries or cluster.running_query_count or cluster.now < workload_seconds:
        if len(billed_by_minute) * SECONDS_PER_MINUTE <= cluster.now < workload_seconds:
            billed_by_minute.append(pool.billed_count)
            report_progress(cluster.now / workload_seconds)
        # A backlog can outlast the trace by days. There are no more arrivals by then, so increase the step.
        step = max(CYCLE_SECONDS, (cluster.now - workload_seconds) / 100)
        load = _run_queries(cluster, arrivals, step)
        boot_times = pool.advance_time(step)
        observation = Observation(
            workload.start_time + cluster.now,
            len(cluster.active_workers),
            load,
            provisioning_count=len(pool.provisioning_start_times),
            draining_count=pool.draining_count,
            worker_cores=worker_spec.cores if cluster.active_workers else None,
            boot_times=boot_times,
            query_wait_timeout=math.inf,
        )
        target, _, state = policy.compute_target(observation, state)
        if target != observation.size:
            pool.set_target_size(target)
    delays = sorted(max(0.0, end - query.arrival_time - query.duration) for query, end in cluster.finished_queries)
    return SimulationResult(
        variant.name,
        variant.description,
        worker_hours=pool.worker_seconds / SECONDS_PER_HOUR,
        idle_worker_hours=(pool.worker_seconds - cluster.cpu_seconds / worker_spec.cores) / SECONDS_PER_HOUR,
        delay_mean_s=sum(delays) / len(delays),
        delay_p95_s=delays[math.ceil(0.95 * len(delays)) - 1],
        peak_workers=pool.peak_size,
        resizes=pool.resize_count,
        workers_by_minute=billed_by_minute,
    )


def _run_queries(cluster: ClusterModel, arrivals: deque[SimulatedQuery], seconds: float) -> Load:
    """Advance `cluster` by `seconds`, and return only the metrics that the autoscaler could read from an engine."""
    end_time, cpu_before, started_count = cluster.now + seconds, cluster.cpu_seconds, 0
    while arrivals and arrivals[0].arrival_time < end_time:
        query = arrivals.popleft()
        cluster.advance_time(query.arrival_time)
        cluster.submit_query(query)
        started_count += 1
    cluster.advance_time(end_time)
    busy_cores = (cluster.cpu_seconds - cpu_before) / seconds
    runnable_drivers = math.ceil(cluster.requested_cores)
    running_drivers = min(runnable_drivers, int(_DRIVERS_PER_BUSY_CORE * busy_cores))
    return Load(
        busy_cores,
        cluster.running_query_count,
        len(cluster.waiting_queries),
        started_count,
        runnable_drivers,
        running_drivers=running_drivers,
    )


class _SimulatedPool:
    """Tracks the billed instances: provisioning, active and draining."""

    def __init__(self, cluster: ClusterModel, boot_time: float, variant: PolicyVariant) -> None:
        self._cluster, self._boot_time, self._variant = cluster, boot_time, variant
        self.provisioning_start_times: deque[float] = deque()
        self._draining_groups: list[tuple[float, list[SimulatedWorker]]] = []
        """Groups of draining workers, each with the earliest time at which it can be verified as idle."""
        self._termination_times: list[float] = []
        """A heap of the times at which drained workers terminate."""
        self.draining_count = 0
        self.worker_seconds = 0.0
        self.peak_size = self.resize_count = 0

    @property
    def billed_count(self) -> int:
        return len(self.provisioning_start_times) + len(self._cluster.active_workers) + self.draining_count

    def advance_time(self, seconds: float) -> list[float]:
        """Bill the elapsed `seconds`, and return the boot times of the workers that became active."""
        now, billed_count = self._cluster.now, self.billed_count
        self.worker_seconds += billed_count * seconds
        self.peak_size = max(self.peak_size, billed_count)
        boot_times = []
        while self.provisioning_start_times and now - self.provisioning_start_times[0] >= self._boot_time:
            boot_times.append(now - self.provisioning_start_times.popleft())
        if boot_times:
            self._cluster.add_workers(len(boot_times))
        if self.draining_count:
            self._end_drains(now)
        return boot_times

    def _end_drains(self, now: float) -> None:
        unfinished = []
        for earliest_end_time, workers in self._draining_groups:
            if now < earliest_end_time or self._cluster.is_busy(workers[0]):
                unfinished.append((earliest_end_time, workers))
            else:
                for _ in workers:
                    heapq.heappush(self._termination_times, now + self._variant.drain_delays.after_seconds)
        self._draining_groups = unfinished
        while self._termination_times and self._termination_times[0] <= now:
            heapq.heappop(self._termination_times)
            self.draining_count -= 1

    def set_target_size(self, target: int) -> None:
        cluster, policy = self._cluster, self._variant.policy
        provisioning_count, active_count = len(self.provisioning_start_times), len(cluster.active_workers)
        headroom = policy.bounds.max_workers - self.billed_count
        self.provisioning_start_times.extend([cluster.now] * min(target - active_count - provisioning_count, headroom))
        while (
            self._variant.cancels_provisioning
            and self.provisioning_start_times
            and active_count + len(self.provisioning_start_times) > target
        ):
            self.provisioning_start_times.pop()
        if active_count > target:
            removal_candidates = policy.rank_candidates(cluster.build_candidates())[: active_count - target]
            # Workers that joined together run the same queries, so checking one per group is sufficient.
            workers_by_cohort: dict[int, list[SimulatedWorker]] = {}
            for worker in cluster.drain_workers([candidate.name for candidate in removal_candidates]):
                workers_by_cohort.setdefault(worker.first_cohort, []).append(worker)
            self._draining_groups += [
                (cluster.now + self._variant.drain_delays.before_seconds, group) for group in workers_by_cohort.values()
            ]
            self.draining_count += len(removal_candidates)
        self.resize_count += (provisioning_count, active_count) != (
            len(self.provisioning_start_times),
            len(cluster.active_workers),
        )
