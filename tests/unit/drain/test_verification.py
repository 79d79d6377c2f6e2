"""A worker is reported as drained as soon as stopping it cannot fail a query, and never earlier."""

import random
import re

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import HttpError
from tests.unit.drain.harness import ENGINE_VERSIONS, DrainHarness


@pytest.mark.parametrize("version", ENGINE_VERSIONS)
def test_drain_under_short_queries_ends_within_18_seconds(version):
    harness = DrainHarness(version)
    harness.start_drains()
    progress = harness.wait_until_drained(300, harness.submit_short_query)
    harness.worker.kill()
    assert progress.is_drained
    assert progress.elapsed_seconds <= 18
    assert progress.is_reversible == (version[0] == "4" and version >= "468")
    assert not harness.cluster.failed_queries


@pytest.mark.parametrize("version", ["434", "477", "0.284"])
@pytest.mark.slow
def test_long_query_on_worker_blocks_drain_and_is_reported(version):
    harness = DrainHarness(version)
    query = harness.cluster.submit_query(400)
    harness.start_drains()
    assert query.query_id in harness.wait_until_drained(100).reason
    assert 400 <= harness.wait_until_drained(400).elapsed_seconds <= 402


@pytest.mark.parametrize("version", ["434", "477", "0.284"])
def test_long_query_without_tasks_on_worker_does_not_block_drain(version):
    harness = DrainHarness(version)
    harness.cluster.submit_query(4000, workers=harness.cluster.workers[1:])
    harness.cluster.submit_query(4000, task_seconds_by_worker={harness.worker: 30})
    harness.start_drains()
    assert 35 <= harness.wait_until_drained(100).elapsed_seconds <= 37


@pytest.mark.parametrize("version", ["434", "477", "0.284"])
def test_stage_without_tasks_blocks_drain(version):
    harness = DrainHarness(version)
    harness.cluster.submit_query(100, workers=harness.cluster.workers[::-1], last_stage_after=60)
    harness.start_drains()
    assert harness.wait_until_drained(200).elapsed_seconds >= 100


def test_query_scheduled_from_cached_node_list_blocks_drain():
    harness = DrainHarness()
    harness.start_drains()
    harness.wait_until_drained(14)
    assert harness.worker in harness.cluster.submit_query(50).workers
    assert harness.wait_until_drained(200).elapsed_seconds >= 64


@pytest.mark.parametrize("version", ["434", "481", "0.284"])
def test_full_query_queue_does_not_block_drain(version):
    harness = DrainHarness(version)
    harness.cluster.queue_is_full = True
    harness.cluster.submit_query(10, is_held_in_queue=True)
    harness.start_drains()
    assert harness.wait_until_drained(100).elapsed_seconds <= 22
    assert harness.cluster.transport.statement_count == 1


def test_last_worker_drains_while_queries_wait_for_workers():
    harness = DrainHarness(workers=1)
    harness.start_drains(min_workers=0)
    progress = harness.wait_until_drained(100, harness.submit_short_query)
    assert progress.elapsed_seconds <= 18
    assert harness.cluster.queries[-1].state == "WAITING_FOR_RESOURCES"


@pytest.mark.parametrize("queue_is_full", [False, True])
def test_stale_scheduler_view_blocks_drain(queue_is_full):
    harness = DrainHarness()
    harness.cluster.queue_is_full = queue_is_full
    harness.cluster._poll_worker_states = lambda: None
    harness.start_drains()
    assert harness.wait_until_drained(25).phase == "noticing"


@pytest.mark.parametrize(("version", "expected_reason"), [("434", "exited"), ("0.284", "exited"), ("476", "DRAINED")])
@pytest.mark.slow
def test_drain_with_hidden_queries_waits_for_drained_state_or_exit(version, expected_reason):
    harness = DrainHarness(version)
    harness.cluster.visible_users = {"bob"}
    harness.cluster.submit_query(200)
    harness.cluster.submit_query(5000, workers=harness.cluster.workers[1:])
    harness.start_drains()
    progress = harness.wait_until_drained(100)
    assert (progress.phase, re.findall(r"\d+", progress.reason)) == ("hidden", ["2", "0"])
    assert expected_reason in harness.wait_until_drained(500).reason


@pytest.mark.slow
def test_visible_query_does_not_mask_hidden_query_in_count():
    harness = DrainHarness()
    harness.cluster.visible_users = {"bob"}
    harness.cluster.submit_query(100)
    harness.cluster.submit_query(100, user="bob", is_held_in_queue=True)
    harness.start_drains()
    assert harness.wait_until_drained(200, lambda: harness.cluster.submit_query(2, user="bob")).elapsed_seconds >= 100


def test_denied_query_count_blocks_drain():
    harness = DrainHarness("477", discovery="dns")
    harness.start_drains()
    harness.cluster.may_read_system_information = False
    progress = harness.wait_until_drained(60)
    assert progress.phase == "hidden"
    assert '"allow": ["read"]' in progress.reason


def test_exit_is_ignored_on_versions_that_exit_with_running_tasks():
    harness = DrainHarness("474", grace_period=30)
    harness.cluster.visible_users = set()
    harness.cluster.submit_query(500, workers=harness.cluster.workers[1:])
    harness.cluster.change_state(harness.worker, "SHUTTING_DOWN")
    harness.start_drains()
    assert harness.wait_until_drained(100).phase == "hidden"
    assert not harness.worker.running


def test_drained_state_is_ignored_while_coordinator_assigns_tasks():
    harness = DrainHarness("476", grace_period=1)
    harness.start_drains()
    harness.wait_until_drained(8)
    assert harness.worker.state == "DRAINED"
    harness.cluster.submit_query(60)
    assert harness.wait_until_drained(100).elapsed_seconds >= 68


@pytest.mark.parametrize(("version", "is_trusted"), [("472", False), ("476", True)])
def test_drained_state_after_reactivation_is_trusted_only_from_473(version, is_trusted):
    harness = DrainHarness(version, grace_period=20)
    harness.cluster.visible_users = set()
    harness.cluster.submit_query(500, workers=harness.cluster.workers[1:])
    harness.start_drains()
    harness.manager.activate_workers([harness.worker.url])
    harness.start_drains()
    assert harness.wait_until_drained(100).is_drained == is_trusted


def test_drained_state_is_ignored_after_network_outage():
    harness = DrainHarness("476", grace_period=10)
    harness.cluster.visible_users = set()
    harness.cluster.submit_query(500, workers=harness.cluster.workers[1:])
    harness.start_drains()
    assert "DRAINED" in harness.wait_until_drained(30).reason
    harness.worker.unresponsive = True
    harness.poll_drain()
    harness.worker.unresponsive = False
    harness.cluster.submit_query(200, workers=[harness.worker])
    assert harness.wait_until_drained(100).phase == "hidden"


def test_unresponsive_worker_is_not_drained():
    harness = DrainHarness()
    harness.start_drains()
    harness.worker.unresponsive = True
    assert harness.wait_until_drained(600).phase == "silent"


def test_verified_worker_stays_drained_after_leaving_cluster():
    harness = DrainHarness()
    harness.start_drains()
    harness.wait_until_drained(30)
    harness.worker.fail_host()
    assert harness.poll_drain().phase == "silent"
    assert harness.wait_until_drained(40).is_drained
    assert harness.manager.engine.probe_node(harness.worker.url).state == "silent"


def test_coordinator_restart_invalidates_verification():
    harness = DrainHarness()
    harness.start_drains()
    assert harness.wait_until_drained(30).is_drained
    harness.cluster.coordinator.kill()
    with pytest.raises(HttpError):
        harness.poll_drain()
    harness.cluster.coordinator.start()
    harness.clock.sleep(5)
    assert harness.worker in harness.cluster.submit_query(40).workers
    assert harness.wait_until_drained(100).elapsed_seconds >= 60


def test_mark_for_removal_detects_tasks_assigned_after_network_outage():
    harness = DrainHarness()
    harness.start_drains()
    harness.wait_until_drained(30)
    harness.worker.unresponsive = True
    harness.clock.sleep(6)
    with harness.cluster.synchronize_time():
        harness.worker.unresponsive = False
    harness.clock.sleep(5)
    harness.cluster.submit_query(100)
    harness.clock.sleep(20)
    assert harness.worker.has_active_tasks
    assert not harness.manager.mark_for_removal([harness.worker.url])[0].is_drained
    assert harness.wait_until_drained(200).is_drained


def inject_random_event(harness, generator):
    cluster, worker = harness.cluster, harness.worker
    if generator.random() < 0.5:
        seconds = generator.choice([1, 3, 20, 60])
        cluster.submit_query(seconds, user=generator.choice("ab"), last_stage_after=generator.choice([0, seconds / 2]))
    event = generator.random()
    if event < 0.01:
        cluster.coordinator.restart()
    elif event < 0.02 and harness.clock.time() - worker.start_time > 10:
        worker.restart()
    elif event < 0.03 and cluster.is_trino_at_least(468) and worker.running:
        cluster.change_state(worker, "ACTIVE")
    elif event < 0.05:
        cluster.queue_is_full = not cluster.queue_is_full
    elif event < 0.07:
        harness.manager = harness.create_manager()
    worker.unresponsive = generator.random() < (0.8 if worker.unresponsive else 0.01)


@pytest.mark.parametrize("version", ["434", "472", "474", "481", "0.284"])
@pytest.mark.slow
def test_worker_marked_for_removal_has_no_tasks_under_random_faults(version):
    marked_count = 0
    for seed in range(12):
        generator = random.Random(f"{version} {seed}")
        harness = DrainHarness(version, grace_period=generator.choice([15, 120]))
        harness.cluster.visible_users = generator.choice([None, None, {"a"}])
        harness.start_drains()
        for _ in range(200):
            inject_random_event(harness, generator)
            harness.clock.sleep(generator.choice([0.5, 1, 2]))
            if harness.poll_drain().is_drained and harness.manager.mark_for_removal([harness.worker.url])[0].is_drained:
                assert not harness.worker.has_active_tasks, seed
                assert harness.worker not in (harness.cluster.submit_query(1).workers or ()), seed
                marked_count += 1
                break
    assert marked_count >= 4
