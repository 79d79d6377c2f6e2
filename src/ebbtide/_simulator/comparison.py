"""Selects the policies to simulate, and formats their results."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.demand import DemandPolicy
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ebbtide._simulator.baselines import build_baselines
from ebbtide._simulator.replay import (
    EBBTIDE_DRAIN_DELAYS,
    SECONDS_PER_HOUR,
    PolicyVariant,
    SimulationResult,
    WorkerSpec,
)
from ebbtide._simulator.workload import Workload

SWEEP_PREFIX = "responsiveness-"
TABLE_HEADER = ("policy", "worker-hours", "idle hours", "mean delay", "p95 delay", "peak workers", "")
_RESPONSIVENESS_SWEEP = (1, 2, 3, 4, 6, 7, 8, 10)
_MAIN_BASELINES = ("dataproc-sample", "hpa-50")


def get_default_max_workers(workload: Workload, cores: float) -> int:
    """Return a maximum that is rarely reached: twice the workers required in the peak 15 minutes."""
    return min(max(10, 2 * math.ceil(workload.compute_peak_cores() / cores)), 10_000)


def build_policy_variants(
    workload: Workload, worker_spec: WorkerSpec, settings: Mapping[str, object]
) -> list[PolicyVariant]:
    """Return all policies to compare, starting with the one that `settings` select."""
    configured_policy = build_policy(settings)

    def build_variant(name: str, **changes: float) -> PolicyVariant:
        policy = build_policy({**settings, "name": "default", **changes})
        return PolicyVariant(
            name, f"ebbtide, responsiveness {cast(DemandPolicy, policy).responsiveness:g}", policy, EBBTIDE_DRAIN_DELAYS
        )

    variants = [build_variant("default")]
    sweep = [
        build_variant(f"{SWEEP_PREFIX}{responsiveness}", responsiveness=responsiveness)
        for responsiveness in _RESPONSIVENESS_SWEEP
    ]
    sweep = [variant for variant in sweep if variant.policy != variants[0].policy]
    if not isinstance(configured_policy, DemandPolicy):
        variants.insert(
            0, PolicyVariant("cpu_threshold", "ebbtide, with your thresholds", configured_policy, EBBTIDE_DRAIN_DELAYS)
        )
    return [*variants, *build_baselines(workload, worker_spec, configured_policy.bounds), *sweep]


@dataclass(frozen=True)
class PolicyComparison:
    workload: Workload
    worker_spec: WorkerSpec
    min_workers: int
    max_workers: int
    results: list[SimulationResult]

    def format_table_rows(self) -> list[tuple[str, ...]]:
        """Return one row per result, with the columns of `TABLE_HEADER`."""
        return [
            (
                result.policy,
                f"{result.worker_hours:,.1f}",
                f"{result.idle_worker_hours:,.1f}",
                f"{result.delay_mean_s:,.1f} s",
                f"{result.delay_p95_s:,.1f} s",
                f"{result.peak_workers:,}",
                result.description,
            )
            for result in self.results
        ]

    def describe_setup(self) -> list[str]:
        workload, worker_spec = self.workload, self.worker_spec
        return [
            f"Queries: {len(workload.queries):,} in {workload.duration_seconds / SECONDS_PER_HOUR:,.1f} hours, "
            f"with {workload.cpu_seconds / worker_spec.cores / SECONDS_PER_HOUR:,.1f} worker-hours of work.",
            f"Pool: {self.min_workers:,} to {self.max_workers:,} workers, each {worker_spec.cores:g}-core, "
            f"boot time {worker_spec.boot_time:g} s.",
        ]

    def describe_findings(self) -> list[str]:
        """Compare each main baseline with the cheapest `responsiveness` that has no higher mean delay."""
        default_results = [
            result for result in self.results if result.policy == "default" or result.policy.startswith(SWEEP_PREFIX)
        ]
        findings = []
        for baseline in (
            result for result in self.results if result.policy in _MAIN_BASELINES and result.idle_worker_hours > 0
        ):
            if matches := [result for result in default_results if result.delay_mean_s <= baseline.delay_mean_s]:
                best = min(matches, key=lambda result: result.idle_worker_hours)
                findings.append(
                    f"At no higher mean delay than {baseline.policy}, {best.policy} has "
                    f"{best.idle_worker_hours / baseline.idle_worker_hours:.2f} times its idle hours."
                )
        return findings

    def list_warnings(self) -> list[str]:
        peak_workers = self.workload.compute_peak_cores() / self.worker_spec.cores
        if peak_workers > self.max_workers:
            return [
                f"The peak 15 minutes require {peak_workers:,.0f} workers, "
                f"which exceeds --max-workers ({self.max_workers:,})."
            ]
        if peak_workers < max(1, self.min_workers):
            return [
                f"The peak 15 minutes require only {peak_workers:.1f} workers, so there is little to scale; "
                "see --cores and --cpu-scale."
            ]
        return []

    def format_table(self) -> str:
        rows = [TABLE_HEADER, *self.format_table_rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:-1], strict=True), description]).rstrip()
            for name, *values, description in rows
        )
