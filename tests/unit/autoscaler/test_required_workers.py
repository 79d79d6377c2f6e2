"""The autoscaler keeps as many usable workers as the coordinator needs to start a query."""

import pytest


@pytest.mark.parametrize(("core_worker_count", "expected_size"), [(0, 4), (1, 3), (5, 1)])
def test_scale_down_stops_at_the_required_worker_count(create_harness, core_worker_count, expected_size):
    harness = create_harness(6)
    for _ in range(core_worker_count):
        harness.cluster.add_worker(uptime=7200)
    harness.cluster.required_workers, harness.policy.target = 4, 1
    harness.run_for(300)
    assert (harness.size, harness.problems) == (expected_size, {})


def test_waiting_query_gets_all_required_workers_in_one_request(create_harness):
    harness = create_harness(1)
    harness.cluster.required_workers = 4
    query = harness.cluster.submit_query(10)
    harness.run_for(120)
    assert (harness.pool.changes, query.state) == ([("resize", 4)], "FINISHED")


def test_idle_pool_still_scales_to_zero(create_harness):
    harness = create_harness(4)
    harness.cluster.required_workers, harness.policy.target = 4, 0
    harness.run_until(lambda: harness.size == 0, timeout=120)


def test_worker_of_another_version_is_not_counted_and_is_replaced(create_harness):
    harness = create_harness(2)
    harness.cluster.workers[0].version = "435"
    harness.run_for(1200)
    assert harness.active_workers == harness.cluster.workers[1:]
    assert harness.size == 2
