"""The real command against a real coordinator. The cloud is a fake whose instances are real Trino workers."""

import time
from contextlib import ExitStack

import pytest

from tests.lab.autoscaler import AutoscalerProcess, start_fake_cloud
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.load import SMALL_BUFFERS, TPCH_QUERIES, MixedLoad
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.cluster


class RealClusterHarness:
    """A coordinator with no workers, and a cloud that starts one per instance and kills it on deletion."""

    def __init__(self, stack, provider, state_directory):
        self.state_directory, self.launch_times = state_directory, []
        self.cluster = stack.enter_context(Cluster(TRINO, 0, properties=SMALL_BUFFERS, hive=True, start=False))
        self.cluster.coordinator.start()
        self.cloud, self.group, self.pool = start_fake_cloud(
            stack, provider, launch=self._handle_launch, removal_time=1
        )

    def _handle_launch(self, instance):
        self.launch_times.append(time.monotonic())
        worker = self.cluster.add_worker().start()
        instance.address, instance.power_off = worker.host.address, worker.kill

    def start_autoscaler(self, **policy):
        engine = {"coordinator_url": self.cluster.url, "engine_config": str(self.cluster.coordinator.config)}
        return AutoscalerProcess(self.state_directory, self.cloud, pool=self.pool, policy=policy, **engine)

    def wait_for_size(self, size):
        wait_until(
            lambda: len(self.group.existing_instances) == size, f"the pool to have {size} instances", timeout=150
        )
        with self.cloud.lock:  # It is held until the instance's process has ended.
            assert (self.group.target_size, self.group.cloud_selected_instances) == (size, [])
        assert sum(worker.running for worker in self.cluster.workers) == size
        failed = self.cluster.coordinator.get_json("/v1/query?state=FAILED")
        assert [query["errorCode"] for query in failed if query["session"]["user"] == "lab"] == []


@pytest.fixture
def harness(request, tmp_path):
    with ExitStack() as stack:
        yield RealClusterHarness(stack, request.param, tmp_path)


@pytest.mark.parametrize("harness", ["dataproc", pytest.param("emr", marks=pytest.mark.on_demand)], indirect=True)
def test_pool_scales_from_zero_and_back(harness):
    with harness.start_autoscaler(min_workers=0, max_workers=1, boot_time="20s", responsiveness=0) as agent:
        harness.cluster.coordinator.wait_until_ready()
        wait_until(agent.list_actions, "the first cycle")
        assert not harness.launch_times
        sent = time.monotonic()
        for query in (TPCH_QUERIES["short"], TPCH_QUERIES["join"]):
            assert harness.cluster.execute_query(query.sql, **query.options) == query.expected_result
        print(f"The scale-up request arrived {harness.launch_times[0] - sent:.1f} s after the first query was sent.")
        harness.wait_for_size(0)
        wait_until(lambda: "remove" in agent.list_actions(), "the removal to be recorded")
        assert [action for action in agent.list_actions() if action != "hold"] == ["grow", "drain", "remove"]


@pytest.mark.on_demand
@pytest.mark.parametrize("harness", ["emr"], indirect=True)
def test_scale_down_under_load_resumes_after_agent_is_killed(harness):
    with harness.start_autoscaler(min_workers=2, max_workers=2):
        wait_until(lambda: len(harness.cluster.workers) == 2, "two instances")
        harness.cluster.wait_until_active(*harness.cluster.workers)
    with MixedLoad(harness.cluster, long_seconds=15) as load:
        with harness.start_autoscaler(max_workers=1) as agent:
            wait_until(lambda: "drain" in agent.list_actions(), "a drain to begin")
        with harness.start_autoscaler(max_workers=1):
            harness.wait_for_size(1)
    print(dict(load.success_counts))
    assert not load.errors
    assert len(load.success_counts) == 4
