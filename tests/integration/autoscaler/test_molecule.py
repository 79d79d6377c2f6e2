from contextlib import ExitStack

import pytest

from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.google import PATCH, FakeGoogle
from tests.lab.engine_stub import start_engine_stub_for_node
from tests.lab.molecule import build_wheelhouse, run_molecule
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory, build_debian_root


@pytest.mark.root
def test_autoscaler_role_passes_molecule(tmp_path):
    """The coordinator has no internet route and no pip, and authenticates as its instance's service account."""
    build_debian_root()
    wheels = build_wheelhouse("google", "google-auth[requests]>=2.28")
    with ExitStack() as stack:
        network = stack.enter_context(NamespaceNetwork())
        google = stack.enter_context(FakeGoogle(network.controller.address))
        container = stack.enter_context(SystemdContainer(network.add_host(), environment=google.environment))
        with container.host.enter_namespace():
            cluster = stack.enter_context(SimulatedHttpCluster(workers=2))
        start_engine_stub_for_node(container, cluster.coordinator)
        for worker in cluster.workers:
            google.secondary.add_instance(worker.address, worker.kill)
        pool = google.pool_options | {"auth_kind": "machineaccount", "access_token": None}
        variables = {"ebbtide_pool": pool, "autoscaler_max_workers": "1", "autoscaler_settings": {"interval": "1s"}}
        hosts = build_container_inventory(
            container, [], ebbtide_wheelhouse=wheels, lab_coordinator_url=cluster.url, **variables
        )
        run_molecule(tmp_path, "autoscaler", hosts)
        assert sorted(worker.running for worker in cluster.workers) == [False, True]
        assert (google.secondary.target_size, google.get_calls(PATCH)) == (1, [])
