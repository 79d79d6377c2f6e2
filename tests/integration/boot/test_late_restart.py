"""The restart of a worker that accepted tasks before the boot bundle ran."""

import pytest

from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook
from tests.lab.boot import run_bundle, wait_for_bundle
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, ENGINE_UNIT, start_engine_stub_for_node
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    variables = {
        "ebbtide_boot_kind": "dataproc",
        "ebbtide_config_path": ENGINE_CONFIG_PATH,
        "quick_terminate_state": "absent",
        "node_config_worker_properties": {"shutdown.grace-period": "100s"},
    }
    run_playbook(directory, "ebbtide.trino.boot_bundle", variables=variables)
    return directory / "ebbtide-boot.sh"


def test_query_that_arrives_after_the_idle_sample_delays_the_restart(script):
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        with container.host.enter_namespace():
            cluster = container.enter_context(SimulatedHttpCluster(workers=1))
        (worker,) = cluster.workers
        start_engine_stub_for_node(container, worker)
        first_invocation = container.get_unit_property(ENGINE_UNIT, "InvocationID")

        def was_restarted():
            return container.get_unit_property(ENGINE_UNIT, "InvocationID") != first_invocation

        run_bundle(container, script)
        wait_until(lambda: worker.state != "ACTIVE" or was_restarted(), "the drain to begin", interval=0.05)
        query = cluster.submit_query(20, workers=[worker])
        wait_until(was_restarted, "the restart")
        with cluster.synchronize_time():
            assert (query.state, worker.state) == ("FINISHED", "SHUTTING_DOWN")
        assert "Restarted" in wait_for_bundle(container)


def test_worker_of_a_busy_cluster_is_drained_once_another_is_active(script):
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        with container.host.enter_namespace():
            cluster = container.enter_context(SimulatedHttpCluster(workers=2))
        worker, other_worker = cluster.workers
        start_engine_stub_for_node(container, worker)
        with cluster.synchronize_time():
            cluster.change_state(other_worker, "SHUTTING_DOWN")
        cluster.submit_query(3600, workers=[other_worker])
        run_bundle(container, script)
        wait_until(
            lambda: "min_workers is 1" in container.read_journal("ebbtide-boot"),
            "the blocked drain",
            timeout=60,
            interval=1,
        )
        assert worker.state == "ACTIVE"
        with container.host.enter_namespace():
            cluster.add_worker()
        assert "Restarted" in wait_for_bundle(container)
        with cluster.synchronize_time():
            assert (worker.state, len(cluster.list_unfinished_queries()), cluster.failed_queries) == (
                "SHUTTING_DOWN",
                1,
                [],
            )
