"""The reconciler through the real SDKs, against the cloud fakes on a fake clock."""

from contextlib import ExitStack
from functools import partial

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.cloud_cpu import CloudCpuCollector
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.google_client import GoogleClient
from tests.fakes.aws import FakeAws
from tests.fakes.clock import FakeClock
from tests.fakes.google import PATCH, REPAIR
from tests.fakes.monitoring import LIST_SERIES, MonitoredGoogle
from tests.unit.autoscaler.harness import AutoscalerHarness


@pytest.fixture
def create_cloud_harness(tmp_path, monkeypatch):
    def create_harness(pool_type, workers, policy=None, **options):
        clock, times = FakeClock(), {"boot_time": 30, "removal_time": 10}
        if pool_type == "dataproc":
            cloud = stack.enter_context(MonitoredGoogle(clock=clock, operation_time=20, **times, **options))
            group, pool = cloud.secondary, cloud.pool_options
        else:
            cloud = stack.enter_context(FakeAws(clock=clock))
            group = getattr(cloud, f"add_{pool_type}")("task", 0, **times, **options)
            emr = {"provider": "emr", "cluster": cloud.cluster_id}
            pool = emr if pool_type == "emr_group" else {"provider": pool_type, "group": "task"}
        for name, value in cloud.environment.items():
            monkeypatch.setenv(name, value)
        harness = AutoscalerHarness(
            tmp_path, workers, policy=policy, group=group, open_pool=partial(open_pool, pool, attempts=1)
        )
        harness.cloud_lock = cloud.lock
        return cloud, harness

    with ExitStack() as stack:
        yield create_harness


@pytest.mark.parametrize(
    ("pool_type", "options"),
    [("emr_group", {}), ("auto_scaling_group", {}), ("dataproc", {}), ("dataproc", {"repair": "keeps"})],
)
def test_default_policy_scales_from_zero_and_back(create_cloud_harness, pool_type, options):
    policy = build_policy({"min_workers": 0, "max_workers": 4, "boot_time": 60, "responsiveness": 0})
    _, harness = create_cloud_harness(pool_type, 0, policy, **options)
    harness.run_for(20)
    query = harness.cluster.submit_query(30)
    assert harness.run_until(lambda: harness.group.target_size) <= 5
    harness.run_until(lambda: query.is_done and harness.size == 0, timeout=1800)
    harness.run_for(60)
    assert (harness.open_pool().get_state().target_size, len(harness.group.instances)) == (0, 1)
    assert (query.state, harness.group.cloud_selected_instances, harness.problems) == ("FINISHED", [], {})


def list_zones(harness):
    return sorted(instance.zone[-1] for instance in harness.group.existing_instances)


@pytest.mark.parametrize("target", [4, 2])
def test_scale_down_keeps_zones_balanced(create_cloud_harness, target):
    _, harness = create_cloud_harness("auto_scaling_group", 6, zones="ab")
    # The policy prefers the idle workers, which are all in zone b.
    zone_a_workers = [worker for instance, worker in harness.workers.items() if instance.zone.endswith("a")]
    query = harness.cluster.submit_query(200, workers=zone_a_workers)
    harness.policy.target = target
    while harness.size > target:
        harness.run_cycle()
        zones = list_zones(harness)
        assert abs(zones.count("a") - zones.count("b")) <= 1
        assert harness.problems == {}
        assert harness.clock.time() < query.start_time + 400
    assert list_zones(harness) == sorted("ab" * (target // 2))
    assert (query.state, harness.group.cloud_selected_instances) == ("FINISHED", [])


@pytest.mark.parametrize("repair", ["recreates", "replaces"])
def test_scale_down_stops_if_dataproc_recreates_an_instance(create_cloud_harness, repair):
    cloud, harness = create_cloud_harness("dataproc", 3, repair=repair)
    harness.policy.target = 2
    harness.run_for(300)
    assert len(cloud.get_calls(REPAIR)) == 1
    assert 3300 < harness.get_cooldown_seconds() <= 3600
    assert len(harness.active_workers) == 3


def test_scale_up_is_retried_while_dataproc_is_busy(create_cloud_harness):
    cloud, harness = create_cloud_harness("dataproc", 3)
    harness.policy.target = 1
    harness.run_until(lambda: cloud.get_calls(REPAIR))
    harness.policy.target = 2
    harness.run_until(lambda: len(harness.active_workers) == 2, timeout=90)
    assert (len(cloud.get_calls(PATCH)), harness.size, harness.problems) == (1, 2, {})


def test_removal_is_retried_after_dataproc_operation_fails(create_cloud_harness):
    cloud, harness = create_cloud_harness("dataproc", 2)
    cloud.next_error, harness.policy.target = "Internal error", 1
    harness.run_for(120)
    assert "Internal error" in harness.problems["resize_failure"]
    harness.run_for(180)
    assert (len(cloud.get_calls(REPAIR)), harness.size, harness.problems) == (2, 1, {})


def test_resize_converges_despite_emr_throttling_and_lost_responses(create_cloud_harness):
    cloud, harness = create_cloud_harness("emr_group", 2)
    for harness.policy.target in (4, 1):
        cloud.inject_error("ListInstances", "ThrottlingException", times=2)
        cloud.inject_error("ModifyInstanceGroups", "ThrottlingException")
        cloud.drop_next_response("ModifyInstanceGroups")
        harness.run_for(180)
        assert harness.size == len(harness.active_workers) == harness.policy.target
    assert harness.find_log_messages("ThrottlingException")
    assert (harness.group.cloud_selected_instances, harness.problems) == ([], {})


def build_cloud_cpu_collector(cloud):
    return CloudCpuCollector(partial(GoogleClient, cloud.credentials, attempts=1), cloud.cluster_name, cloud.clock)


def collect_cloud_cpu(cloud, harness):
    collector = build_cloud_cpu_collector(cloud)
    collector.fetch_time_series()
    return collector.get_snapshot(harness.open_pool().get_state().instances)


def test_cloud_cpu_averages_last_five_samples_of_workers_only(create_cloud_harness):
    cloud, harness = create_cloud_harness("dataproc", 2, page_size=3)
    cloud.primary.add_instance()
    cloud.other_instance_names = ["trino-m", "trino-m-1", "trino-2-w-0", "trino-sw-gone"]
    newest = (cloud.clock.time() - cloud.delay) // 60 * 60
    cpu_by_name = {
        harness.group.instances[0].name: 0.2,
        harness.group.instances[1].name: 1.3,
        cloud.primary.instances[0].name: 0.3,
    }
    cloud.cpu = lambda name, time: cpu_by_name.get(name, 0.9) if time > newest - 300 else 0.0
    snapshot = collect_cloud_cpu(cloud, harness)
    assert (snapshot.mean, snapshot.warning) == (pytest.approx(0.5), "")
    assert len(cloud.get_calls(LIST_SERIES)) > 5


@pytest.mark.parametrize("fault", ["errors", "unreachable", "late", "gap", "denied"])
def test_missing_or_stale_cloud_cpu_blocks_scale_down(create_cloud_harness, fault):
    rule = {"poll_interval": 60, "cooldown": 60, "shrink_step": 1}
    policy = build_policy({"name": "cpu_threshold", "max_workers": 5, "cpu_threshold": rule})
    cloud, harness = create_cloud_harness("dataproc", 2, policy)
    collector = build_cloud_cpu_collector(cloud)
    harness.cloud_cpu_collector = collector
    harness.start_agent(interval=30)
    first, second = (instance.name for instance in harness.group.instances)
    healthy = {
        "cpu": lambda name, time: 0.01 if name == second else 0.05,
        "delay": 240,
        "partial": {},
        "permissions": None,
    }
    faults = {
        "errors": {"partial": {"executionErrors": [{"code": 14, "message": "unavailable"}]}},
        "unreachable": {"partial": {"unreachable": ["us-central1"]}},
        "late": {"delay": 500},
        "gap": {"cpu": lambda name, time: None if name == first else 0.0},
        "denied": {"permissions": set(harness.open_pool().required_permissions)},
    }
    for state, expected_names in ((healthy | faults[fault], [first, second]), (healthy, [first])):
        vars(cloud).update(state)
        harness.run_for(450)
        assert [instance.name for instance in harness.group.existing_instances] == expected_names
