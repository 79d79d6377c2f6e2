"""The baseline policies. All have the same size limits as the default policy, and all drain before removal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import (
    Observation,
    PolicyDecision,
    PolicyState,
    ScaleDownCandidate,
    SizeLimits,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.cpu_threshold import CpuThresholdPolicy
from ebbtide._simulator.replay import EBBTIDE_DRAIN_DELAYS, ENGINE_DRAIN_DELAYS, PolicyVariant, WorkerSpec
from ebbtide._simulator.workload import SECONDS_PER_MINUTE, Workload

_HPA_PERIOD_SECONDS = 15.0
_HPA_TOLERANCE = 0.1
_HPA_WINDOW_PERIODS = 20  # The scale-down stabilization window of five minutes.
_ORACLE_UTILIZATION = 0.7


def build_baselines(workload: Workload, worker_spec: WorkerSpec, bounds: SizeLimits) -> list[PolicyVariant]:
    boot_time = worker_spec.boot_time
    dataproc_sample = CpuThresholdPolicy(
        bounds, boot_time, 0.4, 0.2, grow_step=5, shrink_step=2, poll_interval=120, cooldown=300
    )
    dataproc_default = CpuThresholdPolicy(
        bounds, boot_time, 0.7, 0.1, grow_step=5, shrink_step=5, poll_interval=900, cooldown=900
    )
    peak_size = math.ceil(workload.compute_peak_cores() / worker_spec.cores)
    required_sizes = [
        math.ceil(cores / worker_spec.cores / _ORACLE_UTILIZATION - 1e-9) for cores in workload.cores_by_minute
    ]
    return [
        PolicyVariant(
            "dataproc-sample", "Google's Trino autoscaler, sample settings", dataproc_sample, ENGINE_DRAIN_DELAYS
        ),
        PolicyVariant(
            "dataproc-default", "Google's Trino autoscaler, default settings", dataproc_default, ENGINE_DRAIN_DELAYS
        ),
        *(
            PolicyVariant(
                f"hpa-{cpu}",
                f"Kubernetes HPA at {cpu}% CPU",
                HpaPolicy(bounds, boot_time, cpu / 100),
                ENGINE_DRAIN_DELAYS,
                cancels_provisioning=True,
            )
            for cpu in (50, 65, 80)
        ),
        PolicyVariant(
            "fixed",
            "one size, for the busiest quarter of an hour",
            FixedSizePolicy(bounds, boot_time, peak_size),
            ENGINE_DRAIN_DELAYS,
        ),
        PolicyVariant(
            "foresight",
            "knows the future",
            OraclePolicy(bounds, boot_time, workload.start_time, required_sizes),
            EBBTIDE_DRAIN_DELAYS,
        ),
    ]


@dataclass(frozen=True)
class _BaselinePolicy:
    bounds: SizeLimits
    boot_time: float

    def rank_candidates(self, candidates: Sequence[ScaleDownCandidate]) -> list[ScaleDownCandidate]:
        return sorted(candidates, key=lambda worker: worker.uptime)

    def _build_decision(self, desired_size: int, observation: Observation, state: PolicyState) -> PolicyDecision:
        return PolicyDecision(*self.bounds.clamp_target(desired_size, "", observation, self.boot_time), state)


@dataclass(frozen=True)
class HpaPolicy(_BaselinePolicy):
    """Kubernetes' Horizontal Pod Autoscaler with its default behaviour, and without metric latency."""

    target_cpu: float

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        next_sync_time, recommendations = (
            state.get("next_sync_time", observation.time + _HPA_PERIOD_SECONDS),
            state.get("recommendations", [observation.size]),
        )
        samples = state.get("samples", [])
        if observation.load and observation.worker_cores:
            samples = [
                *samples,
                min(1.0, observation.load.busy_cores / (observation.active_count * observation.worker_cores)),
            ]
        desired_size = observation.size
        if observation.time >= next_sync_time and samples:
            recommendations = [
                *recommendations[1 - _HPA_WINDOW_PERIODS :],
                self._compute_desired_replicas(sum(samples) / len(samples), observation),
            ]
            scale_up_limit = max(2 * observation.size, observation.size + 4)
            desired_size = (
                min(recommendations[-1], scale_up_limit)
                if recommendations[-1] > observation.size
                else min(max(recommendations), observation.size)
            )
            next_sync_time, samples = observation.time + _HPA_PERIOD_SECONDS, []
        return self._build_decision(
            desired_size,
            observation,
            {"next_sync_time": next_sync_time, "recommendations": recommendations, "samples": samples},
        )

    def _compute_desired_replicas(self, cpu: float, observation: Observation) -> int:
        ratio = cpu / self.target_cpu
        # For a scale-up, pods that are not ready count as idle.
        if ratio < 1 - _HPA_TOLERANCE or ratio * observation.active_count > (1 + _HPA_TOLERANCE) * observation.size:
            return math.ceil(ratio * observation.active_count)
        return observation.size


@dataclass(frozen=True)
class FixedSizePolicy(_BaselinePolicy):
    worker_count: int

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        return self._build_decision(self.worker_count, observation, state)


@dataclass(frozen=True)
class OraclePolicy(_BaselinePolicy):
    """Requests each minute's workers one boot time ahead. It shows the value of prediction, but is not optimal."""

    start_time: float
    required_workers_by_minute: list[int]

    def compute_target(self, observation: Observation, state: PolicyState) -> PolicyDecision:
        now = observation.time - self.start_time
        upcoming_sizes = self.required_workers_by_minute[
            int(now // SECONDS_PER_MINUTE) : int((now + self.boot_time) // SECONDS_PER_MINUTE) + 2
        ]
        return self._build_decision(max(upcoming_sizes, default=observation.size), observation, state)
