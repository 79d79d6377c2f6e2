"""Scale-up and scale-down without faults."""

import re

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from tests.unit.autoscaler.harness import ScriptedPolicy


def list_pool_changes(harness, change_type):
    return [change for step, change in harness.pool.changes if step == change_type]


def test_scale_up_uses_one_request_and_reports_boot_times(create_harness):
    harness = create_harness(2, boot_time=90)
    harness.policy.target = 6
    harness.run_for(150)
    assert harness.pool.changes == [("resize", 6)]
    assert {observation.size for observation in harness.policy.observations[1:]} == {6}
    assert [time for observation in harness.policy.observations for time in observation.boot_times] == [105] * 4
    assert harness.policy.observations[-1].active_count == 6


@pytest.mark.parametrize("version", ["0.284", "434", "476", "480"])
def test_scale_down_removes_idle_workers_within_a_minute(create_harness, version):
    harness = create_harness(4, version=version)
    busy = harness.cluster.workers[:2]
    harness.cluster.submit_query(3000, workers=busy)
    harness.policy.target = 2
    assert harness.run_until(lambda: harness.size == 2) <= 60
    assert harness.active_workers == busy
    assert not harness.cluster.failed_queries
    assert not list_pool_changes(harness, "resize")


def test_long_drain_waits_and_reports_the_blocking_query(create_harness):
    harness = create_harness(2, settings={"interval": 30})
    query = harness.cluster.submit_query(2400)
    harness.policy.target = 1
    harness.run_for(2300)
    assert harness.size == 2
    assert query.query_id in harness.problems["long_drain"]
    assert len(harness.find_log_messages(query.query_id)) == 1
    harness.run_for(300)
    assert (harness.size, query.state, harness.problems) == (1, "FINISHED", {})


def test_pinned_splits_delay_the_drain(create_harness):
    harness = create_harness(2)
    query = harness.cluster.submit_query(200, last_stage_after=150, connector="tpch")
    harness.policy.target = 1
    harness.run_for(140)
    assert (len(harness.active_workers), harness.problems) == (2, {})
    assert len(harness.find_log_messages(query.query_id)) == 1
    harness.run_until(lambda: harness.size == 1)
    assert query.query_id not in harness.log_messages[-1]
    assert query.state == "FINISHED"


def test_scale_up_proceeds_during_irreversible_drains(create_harness):
    harness = create_harness(3, version="434")
    harness.cluster.submit_query(1000)
    harness.policy.target = 1
    harness.run_for(30)
    harness.policy.target = 3
    harness.run_cycle()
    assert list_pool_changes(harness, "resize") == [5]


def test_draining_instances_count_towards_max_size(create_harness):
    harness = create_harness(3, policy=ScriptedPolicy(1, max_size=4))
    harness.cluster.submit_query(200)
    harness.run_for(30)
    harness.policy.target = 4
    harness.run_for(60)
    assert harness.group.target_size == 4
    assert any(re.search(r"blocked: \D+4\D+2\D", record["reason"]) for record in harness.list_decisions("hold"))
    harness.run_until(lambda: len(harness.active_workers) == 4)
    assert max(list_pool_changes(harness, "resize")) == 4


def test_reactivation_precedes_scale_up(create_harness):
    harness = create_harness(3, version="476")
    harness.cluster.submit_query(1000)
    harness.policy.target = 1
    harness.run_for(30)
    harness.policy.target = 4
    harness.run_for(90)
    assert harness.pool.changes == [("resize", 4)]
    assert len(harness.active_workers) == 4


def test_foreign_drain_is_neither_canceled_nor_removed(create_harness):
    harness = create_harness(3, version="476")
    external_manager = harness.create_external_drain_manager()
    external_manager.start_drains(external_manager.engine.list_workers()[:1])
    harness.run_for(400)
    assert harness.cluster.workers[0].state == "DRAINED"
    assert harness.pool.changes == [("resize", 4)]
    assert harness.group.instances[0].name in harness.problems["inactive_workers"]


def test_drain_taken_over_by_another_owner_is_dropped(create_harness):
    harness = create_harness(2, version="476")
    harness.cluster.submit_query(60)
    harness.policy.target = 1
    harness.run_for(20)
    external_manager = harness.create_external_drain_manager()
    external_manager.start_drains(
        [worker for worker in external_manager.engine.list_workers() if worker.state != "active"], take_over=True
    )
    harness.run_for(300)
    assert harness.pool.changes == []


def test_unmanaged_workers_are_counted_but_not_drained(create_harness):
    harness = create_harness(1)
    primary = harness.cluster.add_worker("w-0", uptime=900)
    harness.policy.target = 0
    harness.run_until(lambda: harness.size == 0)
    assert (primary.state, harness.policy.observations[-1].unmanaged_cores) == ("ACTIVE", 8)


def test_instance_with_two_workers_is_not_drained(create_harness):
    harness = create_harness(2)
    second = harness.cluster.add_worker(harness.group.instances[0].ec2_id, uptime=900)
    harness.policy.target = 1
    harness.run_until(lambda: harness.size == 1)
    assert harness.group.existing_instances == harness.group.instances[:1]
    assert second.state == "ACTIVE"


def test_active_worker_is_not_drained_for_a_provisioning_instance(create_harness):
    harness = create_harness(1, boot_time=200)
    harness.policy.target = 3
    harness.run_cycle()
    harness.policy.target = 1
    harness.run_for(190)
    assert len(harness.active_workers) == 1
    harness.run_until(lambda: harness.size == 1)


def test_last_worker_is_not_drained_while_a_query_runs(create_harness):
    harness = create_harness(1)
    harness.cluster.submit_query(100)
    harness.policy.target = 0
    harness.run_for(90)
    assert len(harness.active_workers) == 1
    harness.run_until(lambda: harness.size == 0)


def test_worker_that_restarts_during_slow_removal_is_drained_again(create_harness):
    harness = create_harness(2, removal_time=400)
    for worker in harness.cluster.workers:
        worker.restart_after = 1
    harness.policy.target = 1
    while harness.size == 2:
        harness.cluster.submit_query(20)
        harness.run_cycle()
    assert not harness.cluster.failed_queries


def test_pool_size_limits_are_respected(create_harness):
    harness = create_harness(3, pool={"min_size": 2, "max_size": 4})
    harness.policy.target = 9
    harness.run_for(100)
    assert harness.size == 4
    harness.policy.target = 0
    harness.run_for(100)
    assert harness.size == len(harness.active_workers) == 2


def test_fleet_is_not_scaled_without_allow_fleet(create_harness):
    harness = create_harness(2, pool={"all_or_nothing": True})
    harness.policy.target = 3
    harness.run_for(60)
    assert harness.pool.changes == []
    assert "allow_fleet" in harness.problems["fleet"]


def test_fleet_scales_down_only_to_zero_in_one_request(create_harness):
    harness = create_harness(3, pool={"all_or_nothing": True}, settings={"allow_fleet": True})
    harness.cluster.add_worker("core", uptime=900)
    harness.policy.target = 1
    harness.run_for(60)
    assert len(harness.active_workers) == 3
    harness.cluster.submit_query(100, workers=harness.cluster.workers[:1])
    harness.policy.target = 0
    harness.run_until(lambda: harness.size == 0)
    assert [len(ids) for ids in list_pool_changes(harness, "remove")] == [3]
    assert not harness.cluster.failed_queries


def test_stable_pool_is_read_once_a_minute_without_journal_writes(create_harness):
    harness = create_harness(3)
    harness.run_for(60)
    steps = []
    harness.step_hook = steps.append
    harness.run_for(600)
    assert steps.count("read") == 10
    assert set(steps) == {"read", "before policy", "after policy"}
    assert harness.cluster.transport.statement_count == 0


@pytest.mark.parametrize("version", ["434", "476"])
def test_default_policy_replaces_overloaded_workers_after_their_queries(create_harness, version):
    harness = create_harness(2, version=version, policy=build_policy({"max_workers": 12, "boot_time": 30}))
    overloaded_workers = harness.active_workers
    for _ in range(30):
        harness.cluster.submit_query(200)
    for worker in overloaded_workers:
        worker.cpu_load = 1.0
    for _ in range(24):
        harness.cluster.submit_query(4)
        harness.run_cycle()
    assert len(harness.active_workers) > 2
    assert all(worker.has_active_tasks and worker not in harness.active_workers for worker in overloaded_workers)
    harness.run_until(lambda: not any(worker.running for worker in overloaded_workers))
    assert not harness.cluster.failed_queries
    assert not harness.removed_busy_instances
