"""A drained worker takes no query between the cloud call and the end of its instance."""

import pytest


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.parametrize("restart_delay", range(0, 45, 5))
@pytest.mark.slow
def test_coordinator_restart_during_removal_schedules_no_query_on_the_worker(create_harness, version, restart_delay):
    harness = create_harness(2, version=version, removal_time=60)
    harness.policy.target = 1
    harness.run_until(lambda: harness.pool.changes)
    harness.run_for(restart_delay)
    harness.restart_coordinator()
    for _ in range(20):
        harness.run_cycle()
        harness.cluster.submit_query(100)
    assert (harness.size, harness.removed_busy_instances, harness.cluster.failed_queries) == (1, [], [])


@pytest.mark.parametrize("restart_after", [None, 20])
def test_worker_that_reports_drained_is_stopped_once_before_the_cloud_call(create_harness, restart_after):
    harness = create_harness(2, version="476", removal_time=40)
    worker, running_at_call = harness.cluster.workers[0], []
    harness.cluster.grace_period, worker.restart_after, harness.policy.target = 1, restart_after, 1
    harness.step_hook = lambda step: step == "before remove" and running_at_call.append(worker.running)
    for _ in range(60):
        harness.cluster.submit_query(30 if worker.state == "ACTIVE" and worker.start_time > 1.8e9 else 0)
        harness.run_cycle()
    assert (running_at_call, harness.size, harness.cluster.failed_queries) == ([restart_after is not None], 1, [])
