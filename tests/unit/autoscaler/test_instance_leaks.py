"""No instance stays in the pool without a worker that takes queries, and none is added that could not be removed."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import FileError
from tests.unit.autoscaler.harness import ScriptedPolicy


def delete_drain_records(harness):
    del harness.stored_files[harness.create_external_drain_manager().store.path]


def fill_disk(step):
    if step in ("before journal", "before ledger", "before decisions", "before policy"):
        raise FileError("No space left on device")


@pytest.mark.parametrize(("failure", "max_seconds"), [("kill", 300), ("fail_host", 1100)])
def test_only_instance_is_replaced_when_its_engine_is_dead(create_harness, failure, max_seconds):
    harness = create_harness(1, policy=ScriptedPolicy(1, 1, 1))
    harness.run_cycle()
    getattr(harness.cluster.workers[0], failure)()
    harness.run_until(lambda: harness.active_workers, timeout=max_seconds)
    assert (harness.group.existing_instances, harness.group.target_size) == (harness.group.instances[1:], 1)


def test_engine_that_died_before_the_agent_started_is_replaced(create_harness):
    harness = create_harness(2, policy=ScriptedPolicy(2, 1, 2))
    harness.cluster.workers[0].kill()
    harness.run_until(lambda: len(harness.active_workers) == 2, timeout=400)
    assert harness.group.instances[0].state == "gone"


def test_pool_that_never_had_a_worker_of_this_cluster_loses_no_instance(create_harness):
    harness = create_harness(2, policy=ScriptedPolicy(2, 1, 2))
    for worker in harness.cluster.workers:
        worker.kill()
    harness.run_for(3600)
    assert harness.pool.changes == []


def test_engine_that_restarts_within_two_minutes_keeps_its_instance(create_harness):
    harness = create_harness(1, policy=ScriptedPolicy(1, 1, 1))
    harness.run_cycle()
    harness.cluster.workers[0].restart_after = 120
    harness.cluster.workers[0].kill()
    harness.run_for(1800)
    assert (harness.pool.changes, len(harness.active_workers)) == ([], 1)


def test_dead_engine_is_not_removed_while_an_unmatched_worker_could_be_on_its_instance(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    harness.cluster.workers[0].kill()
    harness.cluster.add_worker("restarted-in-a-container")
    harness.run_for(3600)
    assert harness.group.instances[0].state == "running"


def test_worker_that_ran_beside_the_dead_engine_does_not_protect_its_instance(create_harness):
    harness = create_harness(2)
    harness.cluster.add_worker("in-another-pool", uptime=600)
    harness.run_cycle()
    harness.cluster.workers[0].kill()
    harness.run_for(240)
    assert harness.group.instances[0].state == "gone"


def test_unlisted_engine_is_not_removed_while_it_has_memory_reserved(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    worker, list_workers = harness.cluster.workers[0], harness.cluster.list_announced_workers
    harness.cluster.list_announced_workers = lambda: [node for node in list_workers() if node is not worker]
    worker.reserved_bytes = 2**20
    harness.run_for(1800)
    assert harness.group.instances[0].state == "running"
    worker.reserved_bytes = 0
    harness.run_for(120)
    assert harness.group.instances[0].state == "gone"


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.slow
def test_worker_drained_by_another_owner_is_kept_for_a_day(create_harness, version):
    harness = create_harness(2, version=version, settings={"interval": 60})
    harness.run_cycle()
    drains = harness.create_external_drain_manager()
    drains.start_drains([drains.engine.probe_node(harness.cluster.workers[0].url)])
    harness.run_for(23 * 3600)
    assert harness.group.instances[0].state == "running"
    harness.run_for(2 * 3600)
    assert (harness.group.instances[0].state, harness.size) == ("gone", 2)


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.parametrize("delay", [10, 60])
def test_drain_resumes_after_its_record_is_deleted(create_harness, version, delay):
    harness = create_harness(2, version=version)
    harness.cluster.submit_query(100)
    harness.policy.target = 1
    harness.run_for(delay)
    delete_drain_records(harness)
    harness.run_until(lambda: harness.size == 1, timeout=150)
    assert harness.cluster.failed_queries == []


@pytest.mark.parametrize("version", ["434", "476"])
def test_drained_instance_is_removed_after_both_records_and_journal_are_deleted(create_harness, version):
    harness = create_harness(2, version=version)
    harness.cluster.submit_query(100)
    harness.policy.target = 1
    harness.run_for(30)
    delete_drain_records(harness)
    del harness.stored_files["journal.json"]
    harness.start_agent()
    harness.run_until(lambda: harness.size == 1, timeout=1100)
    assert harness.cluster.failed_queries == []


def test_full_disk_does_not_stop_scale_up(create_harness):
    harness = create_harness(2)
    harness.run_cycle()
    harness.step_hook, harness.policy.target = fill_disk, 4
    harness.run_for(120)
    assert (harness.pool.changes, len(harness.active_workers)) == ([("resize", 4)], 4)
    assert "journal" in harness.problems


def test_full_disk_does_not_leave_a_drained_worker_counted_as_returning(create_harness):
    harness = create_harness(2, version="476")
    harness.cluster.submit_query(1000)
    harness.policy.target = 1
    harness.run_for(30)
    harness.step_hook, harness.policy.target = fill_disk, 2
    harness.run_until(lambda: len(harness.active_workers) == 2, timeout=120)


def test_size_is_frozen_while_the_newest_worker_refuses_a_drain(create_harness):
    harness = create_harness(2)
    harness.new_workers_accept_drain, harness.policy.target = False, 3
    harness.run_for(120)
    for harness.policy.target in (6, 1):
        harness.run_for(300)
    assert (harness.pool.changes, len(harness.active_workers)) == ([("resize", 3)], 3)
    assert "system_information" in harness.problems["drain_permission"]

    harness.cluster.workers[2].may_change_state = True
    harness.run_until(lambda: harness.size == 1, timeout=180)
    assert harness.problems == {}


def test_old_worker_that_refuses_a_drain_is_skipped_as_removal_candidate(create_harness):
    harness = create_harness(3)
    harness.cluster.workers[0].may_change_state, harness.policy.target = False, 1
    harness.run_for(120)
    assert harness.group.existing_instances == harness.group.instances[:1]
