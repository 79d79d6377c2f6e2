import time
from contextlib import ExitStack

import pytest

from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.metadata import FakeEc2Metadata
from tests.fakes.server import route
from tests.lab.engine_stub import start_engine_stub_for_node
from tests.lab.molecule import build_agent_wheelhouse, run_molecule
from tests.lab.network import NamespaceNetwork
from tests.lab.packages import install_python
from tests.lab.systemd import SystemdContainer, build_container_inventory

CAP_KILL, CAP_NET_ADMIN = f"{1 << 5:016x}", f"{1 << 12:016x}"


class RemoteControlledMetadata(FakeEc2Metadata):
    @route("PUT", "/lab/reclaim")
    def reclaim_on_request(self, request):
        self.schedule_spot_interruption(time.time() + int(request.query["seconds"]))
        return "scheduled"


@pytest.mark.root
def test_quick_terminate_role_passes_molecule_scenario(tmp_path):
    oldest_python = install_python("3.9")
    with ExitStack() as stack:
        network = stack.enter_context(NamespaceNetwork())
        metadata = stack.enter_context(RemoteControlledMetadata(network.controller.address))
        aws = stack.enter_context(FakeAws(network.controller.address))
        containers, environment = [], metadata.environment | aws.environment
        for is_coordinator in (True, False):
            container = SystemdContainer(network.add_host(), shared=[oldest_python.parents[1]], environment=environment)
            stack.enter_context(container).run_command("chmod", "a+x", "/root")
            with container.host.enter_namespace():
                cluster = stack.enter_context(SimulatedHttpCluster(workers=1))
            start_engine_stub_for_node(container, cluster.coordinator if is_coordinator else cluster.workers[0])
            containers.append(container)
        hosts = build_container_inventory(
            containers[0],
            containers[1:],
            ebbtide_platform="ec2",
            ebbtide_wheelhouse=build_agent_wheelhouse(),
            ebbtide_connection={"internal_secret": "lab-secret"},
            quick_terminate_dry_run="false",
            lab_metadata_url=metadata.url,
        )
        groups = hosts["all"]["children"]
        groups["trino_coordinator"]["vars"] = build_expected_variables("quick-terminate", 9742, CAP_NET_ADMIN)
        groups["trino_workers"]["vars"] = build_expected_variables("watch-notices", 9741, CAP_KILL)
        groups["trino_workers"]["hosts"]["worker-1"]["ansible_python_interpreter"] = str(oldest_python)
        groups["trino_workers"]["vars"]["ebbtide_coordinator_url"] = "http://localhost:1"
        output = run_molecule(tmp_path, "quick_terminate", hosts)
    assert "lab-secret" not in output


def build_expected_variables(agent, port, capabilities):
    return {"lab_agent": agent, "lab_metrics_port": port, "lab_capabilities": capabilities}
