"""The playbook on real engines under real systemd, while clients run a mixed load."""

import pytest

from tests.lab.ansible import run_playbook
from tests.lab.cluster import Cluster
from tests.lab.engines import PRESTO, TRINO
from tests.lab.load import MIXED_QUERY_NAMES, SHORT_QUERY_NAMES, SMALL_BUFFERS, MixedLoad
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

pytestmark = [pytest.mark.cluster, pytest.mark.root]


@pytest.mark.parametrize(
    ("engine", "restart_count"),
    [
        pytest.param(PRESTO, 1, id="presto-one", marks=pytest.mark.on_demand),
        pytest.param(PRESTO, 2, id="presto-all", marks=pytest.mark.on_demand),
        pytest.param(TRINO, 2, id="trino-all", marks=pytest.mark.on_demand),
    ],
)
def test_no_query_fails_and_no_result_changes(engine, restart_count, tmp_path):
    settings = {"properties": SMALL_BUFFERS, "hive": True, "start": False}
    with NamespaceNetwork() as network, Cluster(engine, network=network, **settings) as cluster:
        coordinator, *workers = [cluster.enter_context(SystemdContainer(node.host, node)) for node in cluster.nodes]
        for container in (coordinator, *workers):
            container.start_engine()
        cluster.wait_until_active(*cluster.workers)
        workers = workers[:restart_count]
        old_invocation_ids = {container.get_unit_property(engine.name, "InvocationID") for container in workers}
        with MixedLoad(cluster, long_seconds=20, query_interval=1.5) as load:
            run = run_playbook(
                tmp_path, "ebbtide.trino.rolling_restart", inventory=build_container_inventory(coordinator, workers)
            )
            assert {worker.node_id for worker in cluster.workers} <= cluster.get_active_node_ids()
        print(run.output, load.success_counts)
        assert load.errors == []
        assert set(load.success_counts) == set(MIXED_QUERY_NAMES)
        assert old_invocation_ids.isdisjoint(
            container.get_unit_property(engine.name, "InvocationID") for container in workers
        )


SHARED_SECRET = "a-secret-that-stays-on-its-node"


@pytest.mark.parametrize(
    "properties",
    [
        pytest.param({"internal-communication.shared-secret": "${ENV:SHARED_SECRET}"}, id="shared-secret"),
        pytest.param({}, id="no-secret", marks=pytest.mark.on_demand),
    ],
)
def test_first_restart_drains_trino_before_the_shutdown_permission_is_in_force(properties, tmp_path):
    settings = {"properties": SMALL_BUFFERS | properties, "files": {}, "hive": True, "start": False}
    with NamespaceNetwork() as network, Cluster(TRINO, network=network, **settings) as cluster:
        coordinator, *workers = [
            cluster.enter_context(SystemdContainer(node.host, node, environment={"SHARED_SECRET": SHARED_SECRET}))
            for node in cluster.nodes
        ]
        for container in (coordinator, *workers):
            container.start_engine()
        cluster.wait_until_active(*cluster.workers)
        hosts = build_container_inventory(coordinator, workers[:1], node_config_grant_shutdown=True)
        run_playbook(tmp_path, "ebbtide.trino.configure", inventory=hosts)
        playbook = "ebbtide.trino.rolling_restart"

        failed_run = run_playbook(
            tmp_path, playbook, inventory=hosts, variables={"ebbtide_min_workers": 2}, check=False
        )
        assert "min_workers is 2" in failed_run.output
        assert cluster.workers[0].get_json("/v1/info/state") == "ACTIVE"

        # The interval leaves the cluster briefly idle, which does not make a restart safe.
        with MixedLoad(cluster, SHORT_QUERY_NAMES, query_interval=1.5) as load:
            run = run_playbook(tmp_path, playbook, "-vvv", inventory=hosts)
        print(load.success_counts)
        assert load.errors == []
        assert set(load.success_counts) == set(SHORT_QUERY_NAMES)
        assert [worker["phase"] for worker in run.get_result("Drain the workers")["workers"]] == ["drained"]
        assert (SHARED_SECRET in run.output, "eyJhbGci" in run.output) == (False, False)
        cluster.wait_until_active(*cluster.workers)
        assert run_playbook(tmp_path, playbook, "--check", inventory=hosts).get_result("Drain the workers")["changed"]


@pytest.mark.on_demand
@pytest.mark.parametrize("engine", [TRINO, PRESTO], ids=str)
def test_real_worker_that_crash_loops_fails_the_run_with_the_error_from_its_log(engine, tmp_path):
    with NamespaceNetwork() as network, Cluster(engine, workers=1, network=network, start=False) as cluster:
        coordinator, worker = [cluster.enter_context(SystemdContainer(node.host, node)) for node in cluster.nodes]
        for container in (coordinator, worker):
            container.start_engine()
        cluster.wait_until_active(*cluster.workers)
        # File validation cannot determine which connectors the plugins provide.
        (worker.node.etc / "catalog/db.properties").write_text("connector.name=absent\nconnection-password=hunter2\n")
        options = {"inventory": build_container_inventory(coordinator, [worker], ebbtide_min_workers=0), "check": False}
        run = run_playbook(tmp_path, "ebbtide.trino.rolling_restart", **options)
        message = run.get_result("has started")["msg"]
        print(message)
        assert run.status != 0
        assert message.startswith("The engine exited after its restart")
        assert "No factory for connector" in message
        assert "hunter2" not in run.output
