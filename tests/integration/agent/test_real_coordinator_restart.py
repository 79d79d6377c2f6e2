import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.lab.engines import PRESTO, TRINO
from tests.lab.notice_cluster import NoticeClusterHarness


@pytest.mark.root
@pytest.mark.cluster
@pytest.mark.parametrize("engine", [TRINO, pytest.param(PRESTO, marks=pytest.mark.on_demand)], ids=str)
def test_restarted_coordinator_never_schedules_on_a_worker_that_is_shutting_down(tmp_path, engine):
    with NoticeClusterHarness(engine, tmp_path, ["none"]) as harness:
        cluster, host = harness.start().cluster, harness.containers["none"]
        client = EngineClient(ConnectionConfig({"coordinator_url": cluster.url}))
        client.request_drain(client.read_node(host.node.url))
        cluster.coordinator.kill()
        cluster.coordinator.start()
        cluster.wait_until_active(cluster.workers[1])
        active_node_ids = cluster.execute_query("SELECT node_id FROM system.runtime.nodes WHERE state = 'active'")
        assert [host.node.node_id] not in active_node_ids
        unit = f"{engine}.service"
        assert (host.get_unit_property(unit, "MainPID"), host.get_unit_state("ebbtide-watch-notices.service")) == (
            "0",
            "active",
        )
