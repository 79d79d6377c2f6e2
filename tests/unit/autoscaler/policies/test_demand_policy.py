import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import Load, ScaleDownCandidate
from tests.unit.autoscaler.policies.harness import IDLE_LOAD, PolicyHarness, build_steady_load


def create_converged_harness(cores=40, **settings):
    harness = PolicyHarness(10, **settings)
    harness.apply_load(build_steady_load(cores), 3600)
    return harness


def test_steady_load_converges_to_demand_plus_reserve():
    harness = create_converged_harness()
    changes = len(harness.changes)
    harness.apply_load(build_steady_load(40), 3600)
    assert 6 <= harness.active_count <= 10
    assert len(harness.changes) == changes


def test_higher_responsiveness_retains_more_workers():
    sizes = [create_converged_harness(responsiveness=setting).active_count for setting in (0, 5, 10)]
    assert 5 <= sizes[0] < sizes[1] < sizes[2]


def test_arrival_rate_determines_size_while_cpu_is_saturated():
    def compute_target_for(arrivals):
        harness = create_converged_harness()
        cores = harness.active_count * 8
        for cycle in range(1, 25):
            backlog = cycle * (arrivals - cores // 4)
            decision = harness.apply_load(Load(cores, backlog, 0, arrivals, 4 * backlog), apply_target=False)
        return decision.target

    assert compute_target_for(100) > 1.5 * compute_target_for(30) > 15


def test_zero_responsiveness_scales_up_only_on_sustained_saturation():
    harness = PolicyHarness(10, responsiveness=0)
    assert harness.apply_load(build_steady_load(80), 300, apply_target=False).target == 10
    assert harness.apply_load(build_steady_load(80), 5400, apply_target=False).target > 10


def test_long_query_retains_workers_without_large_scale_up():
    harness = PolicyHarness(10)
    harness.apply_load(Load(80, 1, 0, 1, 500))
    assert 10 <= harness.apply_load(Load(80, 1, 0, 0, 500), 3600).target <= 16
    harness.apply_load(IDLE_LOAD, 1800)
    initial_size = harness.active_count
    assert harness.apply_load(Load(1, 1, 0, 1, 1)).target <= initial_size + 4


def test_cost_per_query_adapts_to_many_small_queries():
    harness = create_converged_harness()
    initial_size = harness.active_count
    harness.apply_load(build_steady_load(40)._replace(started_queries=1000), 300)
    assert all(size <= 1.5 * initial_size for _, size in harness.changes)


def test_provisioning_workers_are_not_requested_again():
    harness = PolicyHarness(2)
    target = harness.apply_load(build_steady_load(16), apply_target=False).target
    assert target > 2
    assert (
        harness.apply_load(build_steady_load(16), 60, apply_target=False, provisioning_count=target - 2).target
        == target
    )


@pytest.mark.parametrize("responsiveness", [0, 5])
def test_memory_pressure_scales_up_with_idle_cpu(responsiveness):
    decision = PolicyHarness(10, responsiveness=responsiveness).apply_load(
        Load(1, 3, memory_used=0.97), 300, apply_target=False
    )
    assert decision.target > 10
    assert "97%" in decision.reason


def test_io_bound_workers_are_not_idle():
    io_bound_load = Load(4, 20, 0, 1, runnable_drivers=900, running_drivers=320)
    assert PolicyHarness(10).apply_load(io_bound_load, 1800, apply_target=False).target >= 10
    assert PolicyHarness(10).apply_load(Load(4, 20, 0, 1), 1800, apply_target=False).target < 5


def test_unmanaged_cores_reduce_pool_size():
    harness = PolicyHarness(10, min_workers=0)
    assert harness.apply_load(build_steady_load(8), 1800, unmanaged_cores=64).target == 0


def test_scales_to_zero_after_idle_timeout_and_up_on_waiting_query():
    harness = create_converged_harness(4, min_workers=0)
    assert harness.apply_load(IDLE_LOAD, 600).target == 1
    assert harness.apply_load(IDLE_LOAD, 600).target == 0
    assert harness.apply_load(Load(0, waiting_queries=1, started_queries=1)).target == 1


def test_many_waiting_queries_scale_up_from_zero_by_several_workers():
    harness = create_converged_harness(min_workers=0)
    harness.apply_load(IDLE_LOAD, 7200)
    assert harness.active_count == 0
    assert harness.apply_load(Load(0, waiting_queries=400, started_queries=400)).target > 3


def test_waiting_query_adds_worker_each_cycle():
    assert PolicyHarness(1).apply_load(Load(0, waiting_queries=1), 10).target == 3


def test_boot_time_estimate_ignores_single_outlier():
    harness = PolicyHarness(0, min_workers=0, boot_time="60s")
    for seconds in (70, 80, 2000):
        decision = harness.apply_load(IDLE_LOAD, boot_times=[seconds])
    assert decision.target == 0
    for seconds in (400, 400):
        decision = harness.apply_load(IDLE_LOAD, boot_times=[seconds])
    decision = harness.apply_load(IDLE_LOAD, 3600)
    assert decision.target == 1
    assert "required-workers-max-wait" in decision.reason


def test_metrics_gap_preserves_history():
    harness = create_converged_harness()
    initial_size = harness.active_count
    harness.apply_load(None, 7200)
    assert harness.apply_load(IDLE_LOAD).target >= initial_size - 1


def test_shortest_expected_drain_ranks_first():
    workers = [
        ScaleDownCandidate("long", 1, 900),
        ScaleDownCandidate("old", uptime=99),
        ScaleDownCandidate("many", 9, 5),
        ScaleDownCandidate("new", uptime=1),
    ]
    assert [worker.name for worker in PolicyHarness(4).policy.rank_candidates(workers)] == [
        "new",
        "old",
        "many",
        "long",
    ]


def test_past_surge_does_not_block_scale_to_zero():
    harness = create_converged_harness(min_workers=0)
    harness.apply_load(build_steady_load(400), 600)
    assert harness.apply_load(IDLE_LOAD, 905).target == 0
    harness.apply_load(IDLE_LOAD, 3600)
    harness.apply_load(Load(0, waiting_queries=1, started_queries=1))
    assert harness.apply_load(IDLE_LOAD, 60).target <= 2


def test_health_check_queries_retain_no_extra_workers():
    harness = PolicyHarness(20, responsiveness=10)
    for _ in range(720):
        harness.apply_load(Load(0.02 * 8 * harness.active_count, started_queries=1))
    assert harness.active_count <= 2
