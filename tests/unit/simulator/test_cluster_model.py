import json
from dataclasses import dataclass
from itertools import takewhile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import (
    Load,
    Observation,
    PolicyDecision,
    SizeLimits,
)
from ebbtide._simulator.baselines import HpaPolicy
from ebbtide._simulator.cluster_model import ClusterModel
from ebbtide._simulator.comparison import build_policy_variants
from ebbtide._simulator.cpu_scheduling import SCHEDULER_BY_PLACEMENT
from ebbtide._simulator.replay import (
    EBBTIDE_DRAIN_DELAYS,
    ENGINE_DRAIN_DELAYS,
    PolicyVariant,
    WorkerSpec,
    replay_workload,
)
from ebbtide._simulator.workload import SimulatedQuery, Workload, estimate_duration
from tests.benchmarks.bench_scaling import BenchmarkCase
from tests.benchmarks.bench_simulator import RECORDED_RUN, compute_statistics, simulate_recorded_run
from tests.benchmarks.workloads import generate_workload


def get_query_end_times(cluster):
    cluster.advance_time(1e6)
    return [end for _, end in sorted(cluster.finished_queries)]


@pytest.mark.parametrize("placement", SCHEDULER_BY_PLACEMENT)
def test_new_worker_does_not_speed_up_running_query(placement):
    cluster = ClusterModel(8, placement)
    cluster.add_workers(1)
    cluster.submit_query(SimulatedQuery(0, 800, 10))
    cluster.advance_time(1)
    cluster.add_workers(9)
    assert get_query_end_times(cluster) == [pytest.approx(100)]


@pytest.mark.parametrize(("placement", "end"), [("pinned", 20), ("balanced", 40 / 3)])
def test_overloaded_worker_slows_new_queries(placement, end):
    cluster = ClusterModel(8, placement)
    cluster.add_workers(1)
    cluster.submit_query(SimulatedQuery(0, 8000, 1000))
    cluster.add_workers(1)
    cluster.submit_query(SimulatedQuery(0, 160, 10))
    assert get_query_end_times(cluster)[0] == pytest.approx(end)


@dataclass
class ScriptedPolicy:
    """Returns the size that `sizes` maps to the latest elapsed time."""

    sizes: dict
    bounds: SizeLimits

    def compute_target(self, observation, state):
        return PolicyDecision([size for time, size in self.sizes.items() if time <= observation.time][-1], "", state)

    def rank_candidates(self, candidates):
        return list(candidates)


def replay_scripted_policy(queries, sizes, drain_delays=EBBTIDE_DRAIN_DELAYS, min_workers=0, max_workers=2):
    return replay_workload(
        Workload(queries),
        WorkerSpec(8, 100),
        PolicyVariant("", "", ScriptedPolicy(sizes, SizeLimits(min_workers, max_workers)), drain_delays),
    )


@pytest.mark.parametrize(
    ("seconds", "drain_delays", "termination_time"),
    [
        (1, EBBTIDE_DRAIN_DELAYS, 35),
        (500, EBBTIDE_DRAIN_DELAYS, 505),
        (1, ENGINE_DRAIN_DELAYS, 250),
        (500, ENGINE_DRAIN_DELAYS, 620),
    ],
)
def test_draining_worker_is_billed_until_its_queries_end(seconds, drain_delays, termination_time):
    result = replay_scripted_policy(
        [SimulatedQuery(0, seconds, seconds), SimulatedQuery(999, 1, 1)], {0: 2, 10: 1}, drain_delays, min_workers=2
    )
    assert result.worker_hours * 3600 == pytest.approx(1000 + termination_time)
    assert result.idle_worker_hours * 3600 == pytest.approx(1000 + termination_time - (seconds + 1) / 8)


def test_boot_time_is_billed_and_delays_query():
    result = replay_scripted_policy([SimulatedQuery(1000, 8, 1)], {0: 0, 1000: 1})
    assert result.delay_mean_s == pytest.approx(100)
    assert result.worker_hours * 3600 == pytest.approx(105)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.floats(0, 900), st.floats(0.001, 2e4)), min_size=1, max_size=20),
    st.sampled_from(list(SCHEDULER_BY_PLACEMENT)),
    st.integers(0, 1),
)
def test_every_policy_completes_all_work_within_max_workers(queries, placement, min_workers):
    workload = Workload.from_queries(SimulatedQuery(arrival, cpu, estimate_duration(cpu)) for arrival, cpu in queries)
    worker_spec = WorkerSpec(8, 60, placement)
    for variant in build_policy_variants(workload, worker_spec, {"min_workers": min_workers, "max_workers": 6})[:9]:
        result = replay_workload(workload, worker_spec, variant)
        assert result.worker_hours - result.idle_worker_hours == pytest.approx(
            workload.cpu_seconds / 8 / 3600, abs=1e-6
        )
        assert result.idle_worker_hours > -1e-6
        assert result.peak_workers <= 6


def get_hpa_target(active_count, cpu, seconds, provisioning_count=0):
    policy, state = HpaPolicy(SizeLimits(1, 100), 90, 0.5), {}
    for time in range(0, seconds + 1, 5):
        target, _, state = policy.compute_target(
            Observation(time, active_count, Load(cpu * active_count * 8), provisioning_count, 0, 8), state
        )
    return target


def test_hpa_matches_kubernetes_algorithm():
    assert get_hpa_target(10, 0.8, 15) == 16
    assert get_hpa_target(10, 0.54, 15) == 10
    assert get_hpa_target(10, 0.8, 15, provisioning_count=5) == 15
    assert get_hpa_target(10, 0.125, 285) == 10
    assert get_hpa_target(10, 0.125, 300) == 3


def test_model_error_against_recorded_run_is_within_20_percent():
    run = json.loads(RECORDED_RUN.read_text())
    measured = compute_statistics(run, run["queries"])
    assert compute_statistics(run, simulate_recorded_run(run, "pinned", 1.2))[:2] == pytest.approx(
        measured[:2], rel=0.2
    )


@pytest.mark.slow
def test_default_policy_has_fewer_idle_hours_than_baselines_at_equal_delay():
    morning = takewhile(lambda query: query.arrival_time < 6 * 3600, generate_workload("bursty", 2001).queries)
    case = BenchmarkCase(Workload(list(morning)), 10, 180, "pinned")
    for baseline in ("dataproc-sample", "hpa-50"):
        assert case.compute_idle_ratio(case.simulate_policy(baseline)) < 0.8
