import re
import sys
import time

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.aws_client import AwsClient
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import CloudAccessDeniedError
from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import InvalidResponseError, Response
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.aws import (
    Ec2StatusSource,
    EmrStatusSource,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.compute_engine import (
    ComputeEngineStatusSource,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.host_location import (
    find_aws_region,
    find_dataproc_cluster,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.instance_status import (
    UnreachableWorker,
    find_terminated_instance,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.poller import (
    StatusPoller,
    build_status_sources,
    find_termination_report,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.status_sources.yarn import YarnStatusSource
from tests.fakes.aws import FakeAws
from tests.fakes.clock import FakeClock
from tests.fakes.google import FakeGoogle
from tests.fakes.server import FakeResponse, FakeServer
from tests.fakes.yarn import FakeYarn

ADDRESS = "10.0.0.7"


def build_unreachable_worker(node_id="worker", uptime=1800):
    return UnreachableWorker(node_id, ADDRESS, ADDRESS, time.time() - uptime, time.time())


def get_terminated_state(source, worker):
    status = find_terminated_instance(worker, list(source.list_statuses([worker])))
    return status and status.state


@pytest.mark.parametrize(
    ("nodes", "uptime", "expected_state"),
    [
        ([], 1800, None),
        ([("LOST", 100)], 1800, "LOST"),
        ([("DECOMMISSIONED", 0)], 1800, "DECOMMISSIONED"),
        ([("DECOMMISSIONING", 0)], 1800, None),
        ([("UNHEALTHY", 0)], 1800, None),
        pytest.param([("LOST", 100)], 60, None, id="an earlier host with this name"),
        pytest.param([("LOST", 100), ("RUNNING", 0)], 1800, None, id="a running and a lost entry"),
        pytest.param([("LOST", 700)], 1800, None, id="only the NodeManager died"),
    ],
)
def test_yarn_reports_only_recently_terminated_host(nodes, uptime, expected_state):
    with FakeYarn() as yarn:
        yarn.add_node("10.0.0.70", "LOST")
        for state, age in nodes:
            yarn.add_node(ADDRESS, state, time.time() - age)
        assert (
            get_terminated_state(YarnStatusSource(yarn.url), build_unreachable_worker(uptime=uptime)) == expected_state
        )


def test_yarn_resolves_host_names_and_follows_standby_redirect():
    class Standby(FakeServer):
        def handle_request(self, request):
            return FakeResponse(307, headers={"Location": active.url + request.path})

    with FakeYarn() as active, Standby() as standby:
        active.node_reports.append(
            {"nodeHostName": "LocalHost", "state": "LOST", "lastHealthUpdate": time.time() * 1000}
        )
        assert (
            get_terminated_state(
                YarnStatusSource(standby.url), build_unreachable_worker()._replace(address="127.0.0.1")
            )
            == "LOST"
        )


@pytest.mark.parametrize(
    "response", [Response(404), Response(200, b"<html>"), Response(200, b'{"nodes": {"node": [1]}}')]
)
def test_malformed_yarn_response_raises(response):
    with pytest.raises(InvalidResponseError):
        get_terminated_state(YarnStatusSource("http://yarn", lambda _: response), build_unreachable_worker())


class AwsWithEndTimes(FakeAws):
    def ec2_describe_instances(self, **parameters):
        response = super().ec2_describe_instances(**parameters)
        termination_times = {
            instance.ec2_id: instance.termination_time for group in self.groups for instance in group.instances
        }
        for (description,) in (reservation["Instances"] for reservation in response["Reservations"]):
            if termination_time := termination_times[description["InstanceId"]]:
                description["StateTransitionReason"] = time.strftime(
                    "Service initiated (%F %T GMT)", time.gmtime(termination_time)
                )
        return response


@pytest.fixture
def aws():
    with AwsWithEndTimes(page_size=2) as aws:
        yield aws


def build_emr_source(aws, clock=None):
    return EmrStatusSource({"cluster_id": aws.cluster_id, "endpoint_url": aws.url}, clock or Clock())


def test_emr_lists_terminated_instances_only_for_unmatched_worker(aws):
    group = aws.add_emr_group()
    instance = group.add_instance(ADDRESS)
    assert get_terminated_state(build_emr_source(aws), build_unreachable_worker()) is None
    assert len(aws.calls) == 1
    group.terminate_instance(instance, 0)
    assert get_terminated_state(build_emr_source(aws), build_unreachable_worker()) == "TERMINATED"


def test_emr_ignores_terminated_instance_with_reused_address(aws):
    group = aws.add_emr_group()
    earlier_instance = group.add_instance(ADDRESS)
    group.terminate_instance(earlier_instance, -600)
    assert get_terminated_state(build_emr_source(aws), build_unreachable_worker(uptime=300)) is None
    earlier_instance.termination_time = time.time()  # EMR recorded the termination late.
    group.add_instance(ADDRESS)
    assert get_terminated_state(build_emr_source(aws), build_unreachable_worker(uptime=300)) is None


def test_emr_paging_uses_at_most_half_of_quota(aws):
    aws.add_emr_group(size=20)
    clock = FakeClock(0)
    assert get_terminated_state(build_emr_source(aws, clock), build_unreachable_worker()) is None
    assert len(aws.calls) == 11
    assert len(aws.calls) <= 5 + clock.now / 4


def test_ec2_matches_stopping_instance_by_address_and_terminated_instance_by_id(aws):
    group = aws.add_auto_scaling_group()
    instance = group.add_instance(ADDRESS)
    ec2 = Ec2StatusSource({"endpoint_url": aws.url}, Clock())
    assert get_terminated_state(ec2, build_unreachable_worker()) is None
    group.terminate_instance(instance, 600)
    assert get_terminated_state(ec2, build_unreachable_worker()) == "shutting-down"
    assert get_terminated_state(ec2, build_unreachable_worker(uptime=7200)) is None, (
        "the instance was created after the process started"
    )
    instance.termination_time = time.time()
    aws.advance_state()
    assert get_terminated_state(ec2, build_unreachable_worker()) is None
    assert get_terminated_state(ec2, build_unreachable_worker(instance.ec2_id)) == "terminated"


def test_compute_reports_preempted_dataproc_worker(monkeypatch, tmp_path):
    with FakeGoogle() as google:
        for name, value in google.environment.items():
            monkeypatch.setenv(name, value)
        options = {"zone": google.zone, "dataproc_cluster": google.cluster_name, **google.credentials}
        (compute,) = build_status_sources({"compute": options}, Clock())
        poller, worker = StatusPoller(compute, AgentRuntime(tmp_path)), build_unreachable_worker()
        instance = google.secondary.add_instance(ADDRESS)
        poller.poll_statuses([worker])
        assert not poller.termination_reports
        google.secondary.terminate_instance(instance, 600)
        poller.poll_statuses([worker])
        assert list(poller.termination_reports) == [worker]
        assert re.search(f"Compute Engine .*{instance.name} .*STOPPING", poller.termination_reports[worker])
        assert poller.poll_statuses([worker._replace(last_response_at=time.time() - 3600)]) == 30


@pytest.fixture
def google(monkeypatch):
    with FakeGoogle() as google:
        for name, value in google.environment.items():
            monkeypatch.setenv(name, value)
        yield google


def start_and_get_problems(source, state_directory):
    runtime = AgentRuntime(state_directory)
    poller = StatusPoller(source, runtime)
    poller.start()
    assert poller.access_checked.wait(60)
    runtime.stop_event.set()
    return runtime.log.problems


def test_missing_permission_is_reported_at_startup(aws, google, tmp_path):
    sources = {
        "ec2:DescribeInstances": Ec2StatusSource({"endpoint_url": aws.url}, Clock()),
        "elasticmapreduce:ListInstances": build_emr_source(aws),
        "compute.instances.list": ComputeEngineStatusSource(google.credentials, Clock()),
    }
    for permission, source in sources.items():
        aws.permissions = google.permissions = set(sources) - {permission}
        assert permission in start_and_get_problems(source, tmp_path)[source.access_topic]
        aws.permissions = google.permissions = {permission}
        assert start_and_get_problems(source, tmp_path) == {}


def test_missing_region_and_missing_sdk_are_reported_at_startup(monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    monkeypatch.setattr(f"{Ec2StatusSource.__module__}.find_aws_region", lambda: None)
    assert "region" in start_and_get_problems(Ec2StatusSource({}, Clock()), tmp_path)["ec2_access"]
    monkeypatch.delitem(sys.modules, AwsClient.__module__)
    monkeypatch.setitem(sys.modules, "boto3", None)
    (source,) = build_status_sources({"ec2": {}}, Clock())
    assert "boto3" in start_and_get_problems(source, tmp_path)["ec2_access"]


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("mnt/var/lib/info/extraInstanceData.json", '{"region": "eu-west-1"}', "eu-west-1"),
        ("run/cloud-init/instance-data.json", '{"v1": {"region": "us-gov-west-1"}}', "us-gov-west-1"),
        ("run/cloud-init/instance-data.json", '{"v1": {"region": "us-central1"}}', None),
        ("run/cloud-init/instance-data.json", '{"v1": {"region": null}}', None),
        ("run/cloud-init/instance-data.json", '{"v1": [', None),
        ("unrelated", "", None),
    ],
)
def test_aws_region_is_read_from_local_files(tmp_path, path, content, expected):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content)
    assert find_aws_region(tmp_path) == expected


@pytest.mark.parametrize(
    ("host_name", "expected"), [("trino-m", "trino"), ("a-m-m-2.c.project.internal", "a-m"), ("trino-w-0", None)]
)
def test_dataproc_cluster_is_read_from_the_host_name(monkeypatch, tmp_path, host_name, expected):
    monkeypatch.setattr("socket.gethostname", lambda: host_name)
    assert find_dataproc_cluster(tmp_path) is None
    (tmp_path / "etc/google-dataproc").mkdir(parents=True)
    assert find_dataproc_cluster(tmp_path) == expected


def test_compute_without_zone_lists_all_zones_only_for_unmatched_worker(google):
    instance = google.secondary.add_instance(ADDRESS)
    compute = ComputeEngineStatusSource({"dataproc_cluster": google.cluster_name, **google.credentials}, Clock())
    compute.check_access()
    google.secondary.terminate_instance(instance, 600)
    assert get_terminated_state(compute, build_unreachable_worker()) == "STOPPING"
    assert [name for name, _ in google.calls] == ["compute.instances.aggregatedList", "compute.instances.list"]
    google.zone = "us-central1-b"
    assert get_terminated_state(compute, build_unreachable_worker()) == "STOPPING"


def test_compute_reports_a_cluster_name_that_matches_no_instance(google, tmp_path):
    google.secondary.add_instance(ADDRESS)
    compute = ComputeEngineStatusSource({"dataproc_cluster": "other", **google.credentials}, Clock())
    assert "cluster other" in start_and_get_problems(compute, tmp_path)["compute_access"]


def test_running_instance_overrides_yarn(aws, tmp_path):
    group = aws.add_auto_scaling_group()
    instance, worker = group.add_instance(ADDRESS), build_unreachable_worker()
    with FakeYarn() as server:
        server.add_node(ADDRESS, "DECOMMISSIONED")
        settings = {"yarn": {"url": server.url}, "ec2": {"endpoint_url": aws.url}}
        yarn, ec2 = pollers = [
            StatusPoller(source, AgentRuntime(tmp_path)) for source in build_status_sources(settings, Clock())
        ]
        yarn.poll_statuses([worker])
    assert find_termination_report(pollers, worker) is None, "EC2 has not been polled"

    aws.permissions = set()
    with pytest.raises(CloudAccessDeniedError):
        ec2.poll_statuses([worker])
    assert find_termination_report(pollers, worker).endswith("DECOMMISSIONED")

    aws.permissions = None
    ec2.poll_statuses([worker])
    assert find_termination_report(pollers, worker) is None

    group.terminate_instance(instance, 600)
    ec2.poll_statuses([worker])
    assert find_termination_report(pollers, worker).endswith("DECOMMISSIONED")
