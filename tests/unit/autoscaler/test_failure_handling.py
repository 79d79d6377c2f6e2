"""Cloud errors, lost and unregistered instances, and external changes to the pool."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.planner import NEVER_JOINED_REASON
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudAccessDeniedError,
    CloudUnavailableError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import FileError


def create_failing_hook(step, error):
    def step_hook(name):
        if name == step:
            raise error

    return step_hook


def test_scale_up_is_retried_at_the_same_size_without_capacity(create_harness):
    harness = create_harness(1)
    harness.group.available_capacity, harness.policy.target = 1, 4
    harness.run_for(700)
    assert harness.pool.changes == [("resize", 4)] * 3
    assert "no capacity" in harness.problems["resize_failure"]
    assert harness.policy.observations[-1].size == 2


def test_unfulfilled_scale_up_is_canceled_when_cluster_is_idle(create_harness):
    harness = create_harness(1)
    harness.group.available_capacity, harness.policy.target = 0, 4
    harness.cluster.submit_query(100)
    harness.run_for(30)
    harness.policy.target = 1
    harness.run_for(60)
    assert harness.group.target_size == 4
    harness.run_for(60)
    assert (harness.group.target_size, harness.group.cloud_selected_instances) == (1, [])


def test_unregistered_instance_is_replaced_and_removed(create_harness):
    harness = create_harness(1, settings={"join_timeout": 300})
    harness.new_workers_join, harness.policy.target = False, 2
    harness.run_for(290)
    assert harness.pool.changes == [("resize", 2)]
    harness.new_workers_join = True
    harness.run_for(120)
    assert harness.size == len(harness.active_workers) == 2
    assert harness.find_log_messages(NEVER_JOINED_REASON)


def test_coordinator_outage_does_not_count_towards_join_timeout(create_harness):
    harness = create_harness(1, settings={"join_timeout": 120}, boot_time=350)
    harness.policy.target = 2
    harness.run_for(60)
    harness.cluster.coordinator.kill()
    harness.run_for(240)
    assert harness.cluster.url in harness.problems["coordinator"]
    harness.cluster.coordinator.start()
    harness.run_for(100)
    assert harness.group.instances[1].state == "running"


def test_worker_that_joins_during_removal_is_drained(create_harness):
    harness = create_harness(1, settings={"join_timeout": 60}, removal_time=300)
    harness.new_workers_join, harness.policy.target = False, 2
    harness.run_until(lambda: harness.find_log_messages(NEVER_JOINED_REASON))
    late = harness.cluster.add_worker("late", harness.group.instances[1].address)
    harness.run_for(10)
    assert late.state == "SHUTTING_DOWN"


def test_instance_with_possible_unmatched_worker_is_not_removed(create_harness):
    harness = create_harness(0, settings={"join_timeout": 60})
    harness.new_workers_join, harness.policy.target = False, 1
    harness.run_for(30)
    harness.cluster.add_worker("behind-nat")
    harness.run_for(600)
    assert harness.pool.changes == [("resize", 1)]
    assert harness.group.instances[0].name in harness.problems["unmatched_workers"]


def test_dead_worker_is_replaced_and_its_instance_removed(create_harness):
    harness = create_harness(2, settings={"join_timeout": 60})
    harness.run_cycle()
    harness.cluster.workers[0].kill()
    harness.run_for(55)
    assert harness.pool.changes == []
    harness.start_agent()
    harness.run_for(400)
    assert harness.pool.changes == [("resize", 3), ("remove", [harness.group.instances[0].ec2_id])]


def test_preempted_instance_causes_no_resize(create_harness):
    harness = create_harness(3)
    harness.run_for(20)
    harness.group.terminate_instance(harness.group.instances[0], 0)
    harness.run_for(200)
    assert (harness.pool.changes, len(harness.active_workers), harness.problems) == ([], 3, {})


def test_coordinator_restart_causes_no_resize(create_harness):
    harness = create_harness(3)
    harness.run_for(20)
    harness.cluster.coordinator.kill()
    harness.run_for(120)
    harness.cluster.coordinator.start()
    harness.policy.target = 1
    harness.run_for(55)
    assert (harness.pool.changes, len(harness.active_workers)) == ([], 3)
    harness.run_until(lambda: harness.size == 1)


def test_unresponsive_worker_blocks_scale_down_but_not_scale_up(create_harness):
    harness = create_harness(3)
    harness.run_cycle()
    harness.cluster.workers[0].unresponsive, harness.policy.target = True, 1
    harness.run_for(20)
    assert len(harness.active_workers) == 3
    harness.policy.target = 5
    harness.run_cycle()
    assert harness.pool.changes == [("resize", 5)]


def test_pool_read_errors_block_drains_and_back_off(create_harness):
    harness = create_harness(3)
    harness.run_for(20)
    calls = []
    harness.step_hook = lambda step: (
        step == "read" and (calls.append(step) or create_failing_hook(step, CloudUnavailableError("slow"))(step))
    )
    harness.policy.target = 1
    harness.run_for(600)
    assert len(harness.active_workers) == 3
    assert len(calls) < 16
    harness.step_hook = lambda step: None
    harness.run_until(lambda: harness.size == 1, timeout=120)


def test_unconfirmed_scale_up_is_never_lowered(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    stale = harness.pool.get_state()
    harness.pool.get_state = lambda: stale
    harness.step_hook, harness.policy.target = create_failing_hook("after resize", CloudUnavailableError("no reply")), 8
    harness.run_cycle()
    harness.start_agent()
    harness.step_hook, harness.policy.target = lambda step: None, 4
    harness.run_for(30)
    assert (harness.group.target_size, harness.group.cloud_selected_instances) == (8, [])


def test_denied_removal_blocks_drains_but_not_scale_up(create_harness):
    harness = create_harness(4)
    harness.step_hook, harness.policy.target = (
        create_failing_hook("before remove", CloudAccessDeniedError("removal denied")),
        3,
    )
    harness.run_for(60)
    harness.policy.target = 1
    harness.run_for(100)
    assert len(harness.active_workers) == 3
    assert "removal denied" in harness.problems["removal"]
    harness.policy.target = 4
    harness.run_until(lambda: len(harness.active_workers) == 4, timeout=60)
    harness.step_hook = lambda step: None
    harness.run_for(120)
    assert (harness.size, harness.problems) == (4, {})


def test_missing_drain_permission_is_reported_and_allows_scale_up(create_harness):
    harness = create_harness(2)
    for worker in harness.cluster.workers:
        worker.may_change_state = False
    harness.policy.target = 1
    harness.run_for(100)
    assert "system_information" in harness.problems["drain_permission"]
    harness.policy.target = 3
    harness.run_cycle()
    assert harness.pool.changes == [("resize", 3)]


def test_journal_write_failure_blocks_drain(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    harness.step_hook = create_failing_hook("before journal", FileError("No space left on device"))
    harness.policy.target = 1
    harness.run_for(60)
    assert (harness.pool.changes, len(harness.active_workers)) == ([], 2)
    assert "No space" in harness.problems["drain_start"]


def test_drains_resume_after_journal_is_deleted(create_harness):
    harness = create_harness(3)
    harness.cluster.submit_query(100)
    harness.policy.target = 1
    harness.run_for(30)
    del harness.stored_files["journal.json"]
    harness.start_agent()
    harness.run_until(lambda: harness.size == 1, timeout=150)
    assert not harness.cluster.failed_queries


@pytest.mark.slow
def test_external_scale_up_starts_a_ten_minute_cooldown(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    harness.group.target_size = 5
    harness.run_for(590)
    assert len(harness.active_workers) == 5
    assert 0 < harness.get_cooldown_seconds() <= 600
    harness.run_until(lambda: harness.size == 2, timeout=150)


def test_external_scale_down_is_reverted(create_harness):
    harness = create_harness(3)
    harness.run_cycle()
    harness.group.target_size = 1
    harness.run_for(200)
    assert harness.size == len(harness.active_workers) == 3


def test_preemption_during_failing_removal_is_not_a_recreation(create_harness):
    harness = create_harness(3)
    harness.step_hook, harness.policy.target = (
        create_failing_hook("before remove", CloudUnavailableError("throttled")),
        2,
    )
    harness.run_until(lambda: harness.find_log_messages("throttled"))
    harness.group.terminate_instance(harness.group.instances[0], 0)
    harness.step_hook = lambda step: None
    harness.run_for(240)
    assert harness.size == len(harness.active_workers) == 2


def test_drain_interrupted_before_its_request_is_planned_again(create_harness):
    harness = create_harness(3)
    harness.run_cycle()
    writes = iter(range(99))
    harness.step_hook = lambda step: step == "after ledger" and next(writes) == 1 and harness.kill_agent()
    harness.policy.target = 1
    harness.run_until(lambda: harness.create_external_drain_manager().get_records())
    harness.policy.target = 3
    harness.run_for(200)
    assert (
        harness.pool.changes,
        len(harness.active_workers),
        harness.create_external_drain_manager().get_records(),
    ) == ([], 3, {})


def test_replacement_of_removed_instance_starts_a_cooldown(create_harness):
    harness = create_harness(3, pool={"lowers_target": False})
    harness.policy.target = 2
    harness.run_for(1000)
    assert [step for step, _ in harness.pool.changes] == ["remove"]
    assert 2600 < harness.get_cooldown_seconds() <= 3600


@pytest.mark.parametrize("condition", [{"rival": "managed scaling"}, {"broken": "the cluster is in ERROR"}])
def test_conflicting_autoscaler_or_unusable_pool_blocks_all_changes(create_harness, condition):
    harness = create_harness(2, pool=condition)
    for harness.policy.target in (1, 4):
        harness.run_for(60)
    assert (harness.pool.changes, len(harness.active_workers)) == ([], 2)
    assert any(text in problem for text in condition.values() for problem in harness.problems.values())
