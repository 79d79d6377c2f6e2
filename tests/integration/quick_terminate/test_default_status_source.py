"""The role's default instance status sources, with real systemd and fake clouds."""

import re
from contextlib import ExitStack

import pytest

from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.google import FakeGoogle
from tests.lab.ansible import run_playbook
from tests.lab.engine_stub import start_engine_stub_for_node
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.quick_terminate_harness import QuickTerminateHarness, fetch_url
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root
UNIT = "ebbtide-quick-terminate"
EMR_FILES = {"/mnt/var/lib/info/extraInstanceData.json": '{"jobFlowId": "j-1", "region": "eu-west-1"}'}
EC2_FILES = {"/run/cloud-init/instance-data.json": '{"v1": {"region": "eu-west-1"}}'}


def start_coordinator(stack, network, environment):
    """Return the coordinator's container, its simulated cluster, and the harness that disconnects its workers."""
    container = stack.enter_context(SystemdContainer(network.add_host(), environment=environment))
    with container.host.enter_namespace():
        cluster = stack.enter_context(SimulatedHttpCluster(workers=2))
    start_engine_stub_for_node(container, cluster.coordinator)
    return container, cluster, stack.enter_context(QuickTerminateHarness(container.host))


def wait_for_log(container, text):
    wait_until(lambda: text in container.read_journal(UNIT), f"the agent to log {text!r}", timeout=60)


def terminate_instance(container, harness, worker, group):
    """Wait until the agent has reached both workers, then terminate and disconnect `worker`."""
    instance = group.add_instance(worker.address)
    with container.host.enter_namespace():
        wait_until(lambda: '"serving": 2' in fetch_url("http://127.0.0.1:9742/health")[1], "the workers to be probed")
    group.terminate_instance(instance, 600)
    harness.disconnect_workers(worker)


@pytest.mark.parametrize(
    ("files", "variables"),
    [(EMR_FILES, {}), pytest.param(EC2_FILES, {"ebbtide_platform": "ec2"}, marks=pytest.mark.on_demand)],
    ids=["emr", "ec2"],
)
def test_ec2_is_default_source_and_preflight_reports_missing_permission(network, tmp_path, files, variables):
    with ExitStack() as stack:
        aws = stack.enter_context(FakeAws(network.controller.address))
        container, cluster, harness = start_coordinator(stack, network, aws.environment | {"AWS_DEFAULT_REGION": ""})
        for path, content in files.items():
            container.write_file(path, content)
        inventory = build_container_inventory(container, [], ebbtide_wheelhouse=build_agent_wheelhouse(), **variables)
        aws.permissions = set()
        run_playbook(tmp_path, "ebbtide.trino.install_agents", inventory=inventory)
        wait_for_log(container, "topic=ec2_access")
        output = run_playbook(tmp_path, "ebbtide.trino.preflight", inventory=inventory, check=False).output
        assert re.search(r"FAIL agents: .*ec2_access.*allow ec2:DescribeInstances", output), output
        assert all("/eu-west-1/ec2/" in request.headers["Authorization"] for request in aws.requests)

        aws.permissions = {"ec2:DescribeInstances"}
        terminate_instance(container, harness, cluster.workers[0], aws.add_emr_group())
        wait_for_log(container, "is shutting-down. Fenced it.")


def test_compute_is_default_source_on_dataproc(network, tmp_path):
    with ExitStack() as stack:
        google = stack.enter_context(FakeGoogle(network.controller.address))
        google.masters.add_instance("10.0.0.1")
        credentials = {"GCP_AUTH_KIND": "machineaccount", "GCP_PROJECT": google.project}
        container, cluster, harness = start_coordinator(stack, network, google.environment | credentials)
        container.run_command("mkdir", "/etc/google-dataproc")
        container.run_command("hostname", f"{google.cluster_name}-m")
        inventory = build_container_inventory(container, [], ebbtide_wheelhouse=build_agent_wheelhouse())
        run_playbook(tmp_path, "ebbtide.trino.install_agents", inventory=inventory)
        terminate_instance(container, harness, cluster.workers[0], google.secondary)
        wait_for_log(container, "is STOPPING. Fenced it.")
        assert {query["filter"] for _, query in google.calls} == {'labels.goog-dataproc-cluster-name = "trino"'}
