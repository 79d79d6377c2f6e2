import random
import re
from itertools import count, cycle

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudError,
    CloudUnavailableError,
    PoolChangeRefusedError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.static import StaticPool
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.preconditions import PreconditionError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.selection import UnknownWorkerError
from ansible_collections.ebbtide.trino.plugins.module_utils._scale_down.coordinator_steps import execute_step
from ansible_collections.ebbtide.trino.plugins.plugin_utils._pool_resize.errors import (
    CloudTimeoutError,
    CoordinatorRemovalError,
    DrainTimeoutError,
    UnverifiableInstanceError,
    WorkerNotInPoolError,
)
from tests.fakes.worker_agent import poll_restart_guard
from tests.unit.pool_resize.harness import WorkerPoolHarness


class SimulatedCrashError(Exception):
    pass


@pytest.fixture
def harness(clock, tmp_path):
    return WorkerPoolHarness(clock, tmp_path)


@pytest.fixture(params=["emr", "auto_scaling_group", "dataproc", "dataproc that keeps its size"])
def cloud_harness(request, clock, tmp_path):
    if request.param.startswith("dataproc"):
        google = request.getfixturevalue("google")
        google.repair = "keeps" if "keeps" in request.param else "lowers"
        return WorkerPoolHarness(clock, tmp_path, group=google.secondary, pool=open_pool(google.pool_options))
    aws = request.getfixturevalue("aws")
    group = (aws.add_emr_group if request.param == "emr" else aws.add_auto_scaling_group)("workers", removal_time=40)
    pool = open_pool({"provider": request.param, "cluster": aws.cluster_id, "group": "workers"})
    return WorkerPoolHarness(clock, tmp_path, group=group, pool=pool)


@pytest.mark.slow
def test_least_loaded_instances_are_removed_and_rerun_is_idempotent(cloud_harness):
    cloud_harness.cluster.submit_query(3000, workers=[cloud_harness.workers[0]])
    cloud_harness.clock.sleep(10)
    assert len(cloud_harness.run_resize(size=1).removed_names) == 2
    cloud_harness.assert_remaining_instances(cloud_harness.instances[0])
    assert not cloud_harness.run_resize(size=1).changed


@pytest.mark.parametrize("name", ["node_id", "address", "url", "instance"])
def test_named_worker_is_removed_once_by_any_name(harness, name):
    name = harness.instances[1].name if name == "instance" else getattr(harness.workers[1], name)
    assert harness.run_resize(workers=[name]).removed_names == [harness.instances[1].name]
    assert not harness.run_resize(workers=[name]).changed
    harness.assert_remaining_instances(harness.instances[0], harness.instances[2])


def test_check_mode_returns_the_plan_and_changes_nothing(harness):
    job = harness.run_resize(check_mode=True, size=2, prefer=[harness.instances[2].name])
    assert job.changed
    assert job.plan == [f"Drain worker-4, then remove {harness.instances[2].name}. This drain cannot be undone."]
    assert harness.workers[2].state == "ACTIVE"
    assert harness.pool.changes == list(harness.state_directory.iterdir()) == []


def test_check_mode_with_force_skips_the_checks_that_a_forced_run_skips(harness):
    harness.cluster.required_workers = 4
    harness.assert_refused(match="required-workers", check_mode=True, size=2)
    assert harness.run_resize(check_mode=True, size=2, force=True).changed


def test_invalid_requests_fail_before_any_drain(harness):
    harness.assert_refused(WorkerNotInPoolError, "worker-1", workers=["worker-2", "worker-1"])
    harness.assert_refused(PreconditionError, "coordinator", workers=["coordinator"])
    harness.assert_refused(UnknownWorkerError, "worker-2", workers=["wroker-2"])
    harness.assert_refused(PreconditionError, r"min_workers\D+2", size=0, min_workers=2)
    harness.assert_refused(PreconditionError, r"min_workers\D+2", size=0, min_workers=2, check_mode=True)
    harness.assert_refused(match="coordinator_url", size=1, coordinator_url=None)
    harness.assert_refused(match="size.*-1", size=-1)
    harness.assert_refused(match="timeout.*'soon'", size=1, timeout="soon")
    harness.pool.state_overrides["min_size"] = 3
    harness.assert_refused(PoolChangeRefusedError, "3", size=2)


def test_fleet_scales_down_only_to_zero(aws, clock, tmp_path):
    pool = open_pool({"provider": "emr", "cluster": aws.cluster_id})
    harness = WorkerPoolHarness(clock, tmp_path, group=aws.add_emr_fleet(removal_time=40), pool=pool)
    harness.assert_refused(PoolChangeRefusedError, "fleet", size=1)
    harness.run_resize(size=0)
    harness.assert_remaining_instances()


def test_scale_down_keeps_zones_balanced(aws, clock, tmp_path):
    pool = open_pool({"provider": "auto_scaling_group", "group": "workers"})
    harness = WorkerPoolHarness(clock, tmp_path, group=aws.add_auto_scaling_group(zones="ab"), pool=pool, size=4)
    harness.workers[0].cpu_load, harness.workers[2].cpu_load = 0.9, 0.8
    harness.workers[3].cpu_load = 0.1
    harness.run_resize(size=2)
    harness.assert_remaining_instances(harness.instances[0], harness.instances[3])


def test_drain_timeout_removes_nothing_unless_forced(harness):
    query = harness.cluster.submit_query(3000)
    with pytest.raises(DrainTimeoutError, match=f"timeout=60s.*{query.query_id}.*cannot cancel"):
        harness.run_resize(size=2, timeout="1m")
    harness.assert_remaining_instances(*harness.instances)
    assert any(query.query_id in line for line in harness.progress_messages)
    assert "force=true" in harness.run_resize(size=2, timeout="5", force=True).warnings[0]
    assert (harness.cluster.failed_queries, len(harness.group.existing_instances)) == ([query], 2)


def test_pinned_splits_delay_the_drain(harness):
    query = harness.cluster.submit_query(200, last_stage_after=150, connector="tpch")
    harness.assert_refused(DrainTimeoutError, f"timeout=60s.*pinned.*{query.query_id}", size=2, timeout="1m")
    assert any(query.query_id in line for line in harness.progress_messages)
    harness.run_resize(workers=["worker-2"])
    harness.assert_remaining_instances(*harness.instances[1:])


def test_force_does_not_wait_for_pinned_splits(harness):
    query = harness.cluster.submit_query(3000, last_stage_after=2000, connector="tpch")
    harness.run_resize(size=2, force=True)
    assert (harness.cluster.failed_queries, len(harness.group.existing_instances)) == ([query], 2)


def test_every_worker_on_an_instance_is_drained(harness):
    harness.cluster.port += 1
    second = harness.cluster.add_worker("second", harness.workers[0].address, uptime=600)
    harness.instances[0].power_off = lambda: (harness.workers[0].fail_host(), second.fail_host())
    harness.run_resize(workers=["second"])
    harness.assert_remaining_instances(*harness.instances[1:])


def test_instance_with_dead_engine_is_removed_first(harness):
    harness.workers[2].kill()
    harness.clock.sleep(60)
    harness.run_resize(size=2)
    harness.assert_remaining_instances(*harness.instances[:2])


def test_instance_with_possible_unmatched_worker_is_unverifiable(harness):
    harness.workers[2].kill()
    harness.cluster.add_worker("in-a-container")
    harness.clock.sleep(60)
    harness.assert_refused(UnverifiableInstanceError, workers=[harness.instances[2].name])


def test_worker_matched_by_probe_is_drained_before_removal(harness):
    harness.instances[0].address = "127.9.9.9"
    harness.cluster.nodes_by_url[f"http://127.9.9.9:{harness.cluster.port}"] = harness.workers[0]
    assert harness.run_resize(workers=[harness.workers[0].node_id]).removed_names == [harness.instances[0].name]
    harness.assert_remaining_instances(*harness.instances[1:])


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.parametrize("restart_delay", range(20, 56, 4))
@pytest.mark.slow
def test_coordinator_restart_during_the_removal_fails_no_later_query(clock, tmp_path, version, restart_delay):
    harness = WorkerPoolHarness(clock, tmp_path, version)

    def restart_coordinator():
        harness.cluster.coordinator.restart().starting = True
        poll_restart_guard(harness.workers[0], tmp_path)
        harness.cluster.coordinator.starting = False
        harness.schedule_event(7, lambda: harness.cluster.submit_query(100))

    harness.schedule_event(restart_delay, restart_coordinator)
    harness.run_resize(workers=[harness.instances[0].name])
    assert {query.error for query in harness.cluster.failed_queries} == {"coordinator was lost"}


@pytest.mark.parametrize("restart_after", [None, 20])
def test_worker_that_reports_drained_is_stopped_once_before_the_cloud_call(clock, tmp_path, restart_after):
    harness = WorkerPoolHarness(clock, tmp_path, "476", grace_period=1)
    worker, running_at_call = harness.workers[0], []
    worker.restart_after = restart_after
    harness.pool.step_hook = lambda step: step == "before remove" and running_at_call.append(worker.running)
    harness.run_resize(workers=[harness.instances[0].name])
    assert running_at_call == [restart_after is not None]
    harness.assert_remaining_instances(*harness.instances[1:])


def test_drain_only_leaves_the_removal_to_the_next_run(harness):
    assert harness.run_resize(size=2, prefer=[harness.instances[1].name], drain_only=True).removed_names == []
    assert (harness.workers[1].state, harness.pool.changes) == ("SHUTTING_DOWN", [])
    harness.workers[1].kill()
    assert harness.run_resize(size=2).removed_names == [harness.instances[1].name]
    harness.assert_remaining_instances(harness.instances[0], harness.instances[2])


def test_unresponsive_worker_is_unverifiable(harness):
    harness.workers[0].unresponsive = True
    harness.clock.sleep(60)
    harness.assert_refused(UnverifiableInstanceError, workers=[harness.instances[0].name])
    harness.assert_refused(UnverifiableInstanceError, size=0)
    assert harness.run_resize(workers=[harness.instances[0].name], force=True).removed_names == [
        harness.instances[0].name
    ]


def test_pool_without_matching_workers_is_unverifiable(harness):
    for number, instance in enumerate(harness.instances):
        # The workers run in containers, so their instances' own ports refuse connections.
        host = harness.cluster.add_worker(f"host-{number}")
        host.kill()
        instance.address = host.address
    harness.clock.sleep(60)
    harness.assert_refused(UnverifiableInstanceError, size=2)


def test_refused_port_is_unverifiable_if_no_worker_is_listed(harness):
    harness.cluster.list_announced_workers = list
    for worker in harness.workers:
        worker.kill()
    with pytest.raises(UnverifiableInstanceError):
        harness.run_resize(size=2, min_workers=0)


def test_drain_record_does_not_apply_to_newer_instance_at_same_address(clock, tmp_path):
    harness = WorkerPoolHarness(clock, tmp_path, "477")
    harness.run_resize(workers=["worker-2"])
    instance = harness.group.add_instance(harness.workers[0].address)
    instance.launch_time = clock.time()
    harness.workers[0].start("successor").unresponsive = True
    with pytest.raises(UnverifiableInstanceError):
        harness.run_resize(workers=[instance.name])


def test_worker_does_not_match_a_newer_instance(harness):
    harness.instances[0].launch_time = harness.clock.time()
    harness.assert_refused(WorkerNotInPoolError, workers=["worker-2"])


def test_coordinator_instance_is_not_removed_even_with_force(harness):
    harness.instances.insert(3, harness.group.add_instance(harness.cluster.coordinator.address))
    harness.assert_refused(CoordinatorRemovalError, workers=[harness.instances[3].name], force=True)
    harness.assert_refused(CoordinatorRemovalError, size=0, force=True)
    harness.run_resize(size=1, force=True)
    harness.assert_remaining_instances(harness.instances[3])


def test_external_scale_up_during_removal_is_kept(harness):
    harness.schedule_event(40, lambda: harness.pool.increase_size(4))
    assert harness.run_resize(size=2).removed_names == [harness.instances[0].name]
    assert harness.group.target_size == 4


def test_foreign_drain_counts_as_removed(harness):
    autoscaler_manager = harness.create_drain_manager("autoscaler")
    autoscaler_manager.start_drains([autoscaler_manager.engine.probe_node(harness.workers[2].url)])
    job = harness.run_resize(size=1)
    assert job.removed_names == [harness.instances[0].name]
    assert re.search("autoscaler.*worker-4", job.warnings[0])
    assert harness.run_resize(size=1, take_over=True).removed_names == [harness.instances[2].name]


def test_concurrent_drain_invalidates_the_plan(harness):
    def start_concurrent_drain(name):
        if name == "start_drains":
            harness.before_step = lambda name: None
            other = harness.create_drain_manager()
            other.start_drains([other.engine.probe_node(harness.workers[2].url)])

    harness.before_step = start_concurrent_drain
    harness.run_resize(size=2)
    harness.assert_remaining_instances(*harness.instances[:2])
    assert [worker.state for worker in harness.workers[:2]] == ["ACTIVE"] * 2


def test_worker_that_restarts_while_pool_is_busy_is_verified_again(clock, tmp_path):
    harness = WorkerPoolHarness(clock, tmp_path, grace_period=15)
    harness.group.removal_time, harness.workers[0].restart_after = 0, 1
    harness.pool.state_overrides["busy"] = "an update is running"
    harness.schedule_event(42, harness.pool.state_overrides.clear)
    harness.run_resize(workers=["worker-2"])
    assert harness.workers[0].start_time > harness.workers[1].start_time
    harness.assert_remaining_instances(*harness.instances[1:])


def test_worker_that_restarts_during_slow_removal_is_drained_again(harness):
    harness.group.removal_time, harness.workers[0].restart_after = 300, 1
    assert harness.workers[0].url in harness.run_resize(workers=["worker-2"]).warnings[0]
    harness.assert_remaining_instances(*harness.instances[1:])


def test_instance_lost_during_drain_is_not_awaited(harness):
    harness.schedule_event(5, lambda: harness.group.terminate_instance(harness.instances[0], 0))
    job = harness.run_resize(workers=["worker-2", "worker-3"])
    assert job.removed_names == [harness.instances[1].name]
    assert harness.instances[0].name in job.warnings[0]


@pytest.mark.parametrize(
    ("fault", "message"), [({"repair": "recreates"}, "recreated"), ({"next_error": "Oops"}, "Oops")]
)
def test_failed_or_reverted_dataproc_removal_is_reported(google, clock, tmp_path, fault, message):
    harness = WorkerPoolHarness(clock, tmp_path, group=google.secondary, pool=open_pool(google.pool_options))
    vars(google).update(fault)
    with pytest.raises(EbbtideError, match=message):
        harness.run_resize(size=2)
    assert (len(harness.group.existing_instances), harness.cluster.failed_queries) == (3, [])


def test_removal_times_out_after_cloud_timeout(harness):
    harness.group.removal_time = 3600
    with pytest.raises(CloudTimeoutError, match=f"cloud_timeout=60s.*{harness.instances[0].name}"):
        harness.run_resize(size=2, cloud_timeout="60")


@pytest.mark.parametrize(("crash_at", "version"), list(zip(range(2, 24), cycle(["434", "476", "0.284"]))))
@pytest.mark.slow
def test_rerun_after_crash_and_cloud_errors_reaches_the_size(clock, tmp_path, version, crash_at):
    harness, steps, generator = WorkerPoolHarness(clock, tmp_path, version), count(), random.Random(crash_at)

    def inject_fault(step):
        if (number := next(steps)) == crash_at:
            raise SimulatedCrashError
        if number and " " in step and generator.random() < 0.4:
            raise CloudUnavailableError("throttled, or the reply was lost")

    harness.before_step = harness.pool.step_hook = inject_fault
    with pytest.raises(SimulatedCrashError):
        harness.run_resize(size=2)
    clock.sleep(generator.choice([0, 400]))
    harness.workers[0].cpu_load = 1.0
    harness.run_resize(size=2)
    assert (
        len(harness.group.existing_instances),
        harness.group.target_size,
        harness.cluster.failed_queries,
        harness.group.cloud_selected_instances,
    ) == (2, 2, [], [])
    assert sum(worker.state == "ACTIVE" for worker in harness.workers) == 2


def test_scale_up_waits_until_workers_have_joined(harness):
    harness.group.launch = lambda instance: harness.schedule_event(
        120, lambda: harness.cluster.add_worker(address=instance.address)
    )
    assert not harness.run_resize(size=5, grow=False).changed
    assert harness.run_resize(size=5, check_mode=True).plan == ["Scale up the test pool from 3 to 5 instances."]
    assert harness.pool.changes == []
    assert harness.run_resize(size=5).changed
    assert len(harness.cluster.workers) == 6
    assert not harness.run_resize(size=5).changed


def test_scale_up_timeout_names_instances_without_a_worker(harness):
    with pytest.raises(CloudTimeoutError, match=r"3 of 4 .* sw-"):
        harness.run_resize(size=4, cloud_timeout="3m")
    assert harness.run_resize(size=5, coordinator_url=None).changed


def test_scale_up_without_capacity_fails_and_lower_size_cancels_it(harness):
    harness.group.available_capacity = 0
    with pytest.raises(CloudError, match=r"3 of 5 .* no capacity"):
        harness.run_resize(size=5)
    assert harness.run_resize(size=2).plan[0] == "Cancel the request for 2 unprovisioned instances."
    harness.assert_remaining_instances(*harness.instances[1:])


def test_drained_static_hosts_are_returned_in_to_stop(harness):
    hosts = [{"name": f"host-{worker.node_id}", "node_id": worker.node_id} for worker in harness.workers]
    harness.pool = StaticPool([*hosts, {"name": "old", "retired": True}])
    harness.assert_refused(PoolChangeRefusedError, "static", size=4)
    assert harness.run_resize(workers=["old, host-worker-3"]).build_result()["to_stop"] == ["host-worker-3"]
    assert not harness.workers[1].has_active_tasks


def test_unknown_step_is_rejected(harness):
    with pytest.raises(EbbtideError, match="_find_current_record"):
        execute_step(harness.create_drain_manager(), {"name": "_find_current_record", "arguments": {}})
