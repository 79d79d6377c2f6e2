"""The ratio of the default policy's idle worker-hours to each baseline policy's, at equal or lower mean delay.

For each baseline, a binary search finds the cheapest `responsiveness`, in steps of 0.25, whose mean delay is no higher.
EBBTIDE_BENCH_TRACE is the path of an additional trace. The policy was tuned on seeds below 100.
"""

import math
import os
from bisect import bisect_left
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.demand import (
    DemandPolicy,
    TuningParameters,
)
from ebbtide._simulator.comparison import build_policy_variants
from ebbtide._simulator.cpu_scheduling import SCHEDULER_BY_PLACEMENT
from ebbtide._simulator.replay import EBBTIDE_DRAIN_DELAYS, WorkerSpec, replay_workload
from ebbtide._simulator.trace import read_trace
from tests.benchmarks.report import print_table
from tests.benchmarks.workloads import GENERATORS, generate_workload, scale_workload

BASELINE_POLICIES = ("dataproc-sample", "hpa-50", "hpa-65", "hpa-80")
RESPONSIVENESS_VALUES = [quarters / 4 for quarters in range(41)]
FIRST_SEED = 1001


class NoReplacementPolicy(DemandPolicy):
    """Never replaces overloaded workers, as in a cluster that has workers outside the pool."""

    @property
    def _tuning(self):
        return TuningParameters.from_responsiveness(self.responsiveness)._replace(overload_tolerance=math.inf)


class BaselineComparison(NamedTuple):
    """Ratios of the default policy's idle worker-hours to one baseline's, in one case."""

    matched_ratio: float
    same_drain_ratio: float
    no_replacement_ratio: float
    default_ratio: float
    default_meets_delay: bool


class BenchmarkCase:
    def __init__(self, workload, workers, boot_time, placement):
        self.workload, self.worker_spec = scale_workload(workload, workers), WorkerSpec(8, boot_time, placement)
        self.max_workers = 2 * workers
        variants = build_policy_variants(
            self.workload, self.worker_spec, {"max_workers": self.max_workers, "boot_time": boot_time}
        )
        self.policies_by_name = {variant.name: variant for variant in variants}
        self.cached_results = {DemandPolicy: {}, NoReplacementPolicy: {}}

    def simulate_policy(self, name, **changes):
        return replay_workload(self.workload, self.worker_spec, self.policies_by_name[name]._replace(**changes))

    def simulate_default_policy(self, responsiveness, policy_class=DemandPolicy):
        results, default = self.cached_results[policy_class], self.policies_by_name["default"].policy
        if responsiveness not in results:
            results[responsiveness] = self.simulate_policy(
                "default", policy=policy_class(default.bounds, default.boot_time, responsiveness)
            )
        return results[responsiveness]

    def compute_idle_ratio(self, baseline, policy_class=DemandPolicy):
        def meets_baseline_delay(responsiveness):
            return self.simulate_default_policy(responsiveness, policy_class).delay_mean_s <= baseline.delay_mean_s

        bisect_left(RESPONSIVENESS_VALUES, True, key=meets_baseline_delay)
        # If no setting meets the baseline's delay, use the idle hours of a fixed pool of max_workers.
        fixed_pool_idle_hours = (
            self.max_workers * self.workload.duration_seconds / 3600
            - baseline.worker_hours
            + baseline.idle_worker_hours
        )
        idle_hours = [
            result.idle_worker_hours
            for setting, result in self.cached_results[policy_class].items()
            if meets_baseline_delay(setting)
        ]
        return min(idle_hours, default=fixed_pool_idle_hours) / baseline.idle_worker_hours


def generate_cases(placement):
    trace = os.environ.get("EBBTIDE_BENCH_TRACE")
    names = [*GENERATORS, Path(trace).name] if trace else GENERATORS
    for seed, (name, workers, boot_time) in enumerate(product(names, (10, 100), (90, 300)), FIRST_SEED):
        workload = generate_workload(name, seed) if name in GENERATORS else read_trace(Path(trace)).workload
        yield (name, workers, boot_time), BenchmarkCase(workload, workers, boot_time, placement)


def format_result(result):
    return f"{result.idle_worker_hours:,.0f} h, {result.delay_mean_s:,.1f} s"


def summarize_comparisons(comparisons):
    """Return one baseline's column of the summary table, by row label."""

    def compute_mean(field):
        return geometric_mean(getattr(comparison, field) for comparison in comparisons)

    within_delay = [comparison for comparison in comparisons if comparison.default_meets_delay]
    cheaper_count = sum(comparison.default_ratio < 1 for comparison in within_delay)
    return {
        "at equal or lower delay": compute_mean("matched_ratio"),
        "the same, with ebbtide's drain in the baseline": compute_mean("same_drain_ratio"),
        "the same, without replacing overloaded workers": compute_mean("no_replacement_ratio"),
        "responsiveness 5, at any delay": compute_mean("default_ratio"),
        "cases in which 5 has equal or lower delay": f"{len(within_delay)} of {len(comparisons)}",
        "and also fewer idle hours": f"{cheaper_count} of {len(comparisons)}",
    }


def compare_policies(placement):
    rows, comparisons = [], {name: [] for name in BASELINE_POLICIES}
    for label, case in generate_cases(placement):
        default_result = case.simulate_default_policy(5)
        baselines = [case.simulate_policy(name) for name in BASELINE_POLICIES]
        matched_ratios = [case.compute_idle_ratio(baseline) for baseline in baselines]
        cells = []
        for name, baseline, matched_ratio in zip(BASELINE_POLICIES, baselines, matched_ratios, strict=True):
            same_drain_baseline = case.simulate_policy(name, drain_delays=EBBTIDE_DRAIN_DELAYS)
            comparison = BaselineComparison(
                matched_ratio=matched_ratio,
                same_drain_ratio=case.compute_idle_ratio(same_drain_baseline),
                no_replacement_ratio=case.compute_idle_ratio(baseline, NoReplacementPolicy),
                default_ratio=default_result.idle_worker_hours / baseline.idle_worker_hours,
                default_meets_delay=default_result.delay_mean_s <= baseline.delay_mean_s,
            )
            comparisons[name].append(comparison)
            cells.append(f"{matched_ratio:.2f} ({format_result(baseline)})")
        rows.append([*label, format_result(default_result), *cells])
    print(f"Placement {placement}: the ratio, and the baseline's idle hours and mean delay\n")
    print_table(["workload", "workers", "boot", "default at responsiveness 5", *BASELINE_POLICIES], rows)
    summaries = [summarize_comparisons(comparisons[name]) for name in BASELINE_POLICIES]
    summary_rows = [[label, *(summary[label] for summary in summaries)] for label in summaries[0]]
    print_table(["geometric mean", *BASELINE_POLICIES], summary_rows)


def main():
    for placement in SCHEDULER_BY_PLACEMENT:
        compare_policies(placement)
