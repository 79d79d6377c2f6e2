"""Workers that announce an address which the cloud does not list for their instance."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import Instance, InstanceRole
from tests.fakes.clock import SkewedClock


def run_under_load(harness, seconds):
    for _ in range(seconds // 30):
        harness.cluster.submit_query(45)
        harness.run_for(30)


@pytest.mark.parametrize("network", ["secondary", "nat"])
@pytest.mark.slow
def test_busy_instance_is_neither_removed_nor_replaced(create_harness, network):
    harness = create_harness(1)
    harness.new_worker_network, harness.policy.target = network, 4
    run_under_load(harness, 3600)
    assert (harness.removed_busy_instances, harness.pool.changes) == ([], [("resize", 4)])


def test_worker_that_answers_at_the_instance_address_is_drained_and_removed(create_harness):
    harness = create_harness(0)
    harness.new_worker_network, harness.policy.target = "secondary", 3
    run_under_load(harness, 120)
    harness.policy.target = 1
    run_under_load(harness, 240)
    assert (harness.size, harness.cluster.failed_queries, harness.problems) == (1, [], {})


def test_unmatched_worker_counts_once_and_matched_workers_still_scale_down(create_harness):
    harness = create_harness(2, settings={"join_timeout": 120})
    harness.new_worker_network, harness.policy.target = "nat", 3
    run_under_load(harness, 300)
    observation = harness.policy.observations[-1]
    assert (observation.active_count, observation.provisioning_count, observation.unmanaged_cores) == (3, 0, 0)
    assert "unmatched_workers" in harness.problems
    harness.policy.target = 1
    run_under_load(harness, 240)
    assert (harness.group.existing_instances, harness.cluster.failed_queries) == (harness.group.instances[2:], [])


def test_wrong_date_does_not_rule_out_an_unmatched_worker(create_harness):
    harness = create_harness(1, settings={"join_timeout": 120})
    harness.agent._load_collector._engine.clock = harness.agent._mapper._clock = host_clock = SkewedClock(harness.clock)
    host_clock.skew_seconds = -3600
    harness.new_worker_network, harness.policy.target = "nat", 2
    run_under_load(harness, 900)
    assert (harness.removed_busy_instances, harness.pool.changes) == ([], [("resize", 2)])


def test_older_unmatched_worker_does_not_protect_an_empty_instance(create_harness):
    harness = create_harness(1, settings={"join_timeout": 120})
    harness.cluster.add_worker("on-premises", uptime=600)
    harness.new_workers_join, harness.policy.target = False, 2
    harness.run_for(200)
    assert harness.group.instances[1].state == "gone"


def test_restarted_core_worker_does_not_protect_an_empty_instance(create_harness):
    harness = create_harness(1, settings={"join_timeout": 120})
    harness.new_workers_join, harness.policy.target = False, 2
    harness.run_for(60)
    core_worker = harness.cluster.add_worker("core")
    harness.pool.list_cluster_instances = lambda: {
        Instance("1", "trino-w-0", (core_worker.address,)): InstanceRole.CORE
    }
    harness.run_for(140)
    assert harness.group.instances[1].state == "gone"


def test_worker_that_announces_a_dns_name_is_matched(create_harness):
    harness = create_harness(1)
    harness.new_workers_join, harness.policy.target = False, 2
    harness.run_for(20)
    harness.group.instances[1].address = "127.0.0.1"
    harness.cluster.add_worker("by-name", "localhost")
    harness.run_for(60)
    assert (harness.policy.observations[-1].active_count, harness.policy.observations[-1].unmanaged_cores) == (2, 0)


@pytest.mark.parametrize("has_worker", [False, True])
@pytest.mark.slow
def test_instance_of_the_coordinator_is_never_removed(create_harness, has_worker):
    harness = create_harness(2)
    instance = harness.group.instances[0]
    instance.address = harness.cluster.coordinator.address
    if has_worker:
        harness.workers[instance].node_id = instance.ec2_id
    else:
        harness.workers[instance].fail_host()
    harness.policy.target = 1
    harness.run_for(3600)
    assert instance.state == "running"
