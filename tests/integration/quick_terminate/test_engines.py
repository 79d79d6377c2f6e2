"""quick-terminate with real Trino and Presto, each node in a network namespace."""

import re
import time

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.nodes import NodeClient
from tests.fakes.yarn import FakeYarn
from tests.integration.quick_terminate.waiting import wait_for_metric
from tests.lab.engines import ENGINES, PRESTO, TRINO
from tests.lab.failure_cluster import FailureTestCluster, wait_until_running_on
from tests.lab.quick_terminate_process import WITHOUT_NFT_AND_SS
from tests.lab.tls import SHARED_SECRET, CertificateAuthority
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.root]

# The engine's failure detector drops a new worker in seconds and an old one much later. Simulate an old one.
SLOW_DETECTOR = {"failure-detector.threshold": 0.9}
HTTP2 = {"internal-communication.http2.enabled": "true"}


def assert_worker_failure_handled(cluster, inject_fault, expected_reason):
    """Non-retryable queries fail with `expected_reason`, retryable ones recover, and the others are unaffected."""
    failed_worker, healthy_worker = cluster.workers
    streaming, unaffected = cluster.start_pinned_queries(12, failed_worker, healthy_worker)
    non_retryable = cluster.start_distributed_query(6)
    retryable = [cluster.start_distributed_query(6, session) for session in cluster.build_retry_sessions("1s").values()]
    wait_until_running_on(failed_worker, non_retryable, *retryable)
    inject_fault(failed_worker)
    worker_pattern = rf"{failed_worker.node_id} \({failed_worker.host.address}:\d+\)"
    message = f"NODE_DECOMMISSIONED: Worker {worker_pattern} is lost: {expected_reason}"
    for query in (non_retryable, streaming):
        assert re.search(message, query.wait_for_completion().error), query.error
    assert [(query.wait_for_completion().error, query.rows) for query in retryable] == [
        (None, cluster.get_expected_rows(6))
    ] * len(retryable)
    assert (unaffected.wait_for_completion().error, len(unaffected.rows)) == (None, 12)
    assert all(non_retryable.ended_at < query.ended_at for query in retryable)


def test_trino_tolerates_short_outage_and_handles_killed_worker(network):
    with (
        FailureTestCluster(TRINO, network, coordinator_properties=SLOW_DETECTOR) as cluster,
        cluster.run_agent() as agent,
    ):
        worker = cluster.workers[0]
        query = cluster.start_distributed_query(4)
        wait_until_running_on(worker, query)
        network.disconnect_host(worker.host)
        time.sleep(5)
        network.reconnect_host(worker.host)
        assert query.wait_for_completion().rows == cluster.get_expected_rows(4)
        assert agent.get_metric("workers_lost_total") == 0

        assert_worker_failure_handled(
            cluster, lambda failed_worker: failed_worker.kill(), "its port refuses connections"
        )
        assert agent.get_fenced_addresses() == {worker.host.address}


def test_presto_handles_host_that_yarn_reports_lost(network):
    with (
        FakeYarn(network.controller.address) as yarn,
        FailureTestCluster(PRESTO, network, coordinator_properties=SLOW_DETECTOR) as cluster,
        cluster.run_agent(witnesses={"yarn": {"url": yarn.url}}, engine_config=None) as agent,
    ):
        health = agent.get_health()
        assert (health["method"], "engine_config" in health["method_reason"]) == ("fence", False)

        def terminate_host(failed_worker):
            network.disconnect_host(failed_worker.host)
            yarn.add_node(failed_worker.host.address, "LOST")

        assert_worker_failure_handled(cluster, terminate_host, ".*YARN .* LOST")


@pytest.mark.on_demand
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_paused_worker_short_outage_drain_and_killed_agent_fail_no_query(engine, network):
    with (
        FailureTestCluster(engine, network, coordinator_properties=SLOW_DETECTOR) as cluster,
        cluster.run_agent() as agent,
    ):
        paused_worker, other_worker = cluster.workers
        query = cluster.start_distributed_query(20)
        wait_until_running_on(paused_worker, query)
        wait_until_running_on(other_worker, query)
        paused_worker.suspend_process()
        network.disconnect_host(other_worker.host)
        time.sleep(5)
        network.reconnect_host(other_worker.host)
        time.sleep(85)
        paused_worker.resume_process()
        assert (query.wait_for_completion().error, query.rows) == (None, cluster.get_expected_rows(20))
        assert agent.get_metric("workers_lost_total") == 0

        # Without a shared secret, the environment's name signs the internal token, which can drain a worker.
        client = NodeClient(ConnectionConfig({"internal_secret": "lab" if engine is TRINO else None}))
        wait_until(lambda: len(cluster.get_active_node_ids()) == 3, "the resumed worker to be listed again", interval=1)
        client.request_drain(client.read_node(paused_worker.url))
        time.sleep(12)
        query = cluster.start_distributed_query(20)
        wait_until_running_on(other_worker, query)
        paused_worker.kill()
        wait_for_metric(agent, "workers_left_total")
        assert agent.get_fenced_addresses() == set()

        other_worker.kill()
        assert "NODE_DECOMMISSIONED" in query.wait_for_completion().error
        agent.process.kill()
        replacement = cluster.replace_worker(other_worker)
        wait_until(lambda: agent.get_fenced_addresses() == set(), "the fence to expire", timeout=8)
        query = cluster.start_distributed_query(3)
        wait_until_running_on(replacement, query)
        assert (query.wait_for_completion().error, query.rows) == (None, cluster.get_expected_rows(3))


def submit_mixed_queries(cluster, worker):
    """Return the queries that cannot retry, with their expected rows, and those that can. All run on `worker`."""
    sessions = cluster.build_retry_sessions("1s").values()
    # Presto does not retry a query that has sent rows, whatever its retry limit.
    (streaming,) = cluster.start_pinned_queries(
        10, worker, session=None if cluster.engine is TRINO else next(iter(sessions))
    )
    non_retryable = cluster.start_distributed_query(6)
    retryable = [cluster.start_distributed_query(6, session) for session in sessions]
    wait_until_running_on(worker, non_retryable, *retryable)
    if cluster.engine is PRESTO:
        wait_until(lambda: streaming.has_rows, "the first rows", interval=0.05)
    assert not any(query.ended_at for query in (streaming, non_retryable, *retryable))
    return {non_retryable: cluster.get_expected_rows(6), streaming: [[0]] * 10}, retryable


@pytest.mark.parametrize(
    ("engine", "properties"),
    [
        pytest.param(TRINO, {}, id="trino"),
        pytest.param(TRINO, HTTP2, id="trino-http2", marks=pytest.mark.on_demand),
        pytest.param(PRESTO, {}, id="presto", marks=pytest.mark.on_demand),
    ],
)
def test_link_outage_of_25_seconds_fails_no_query(engine, properties, network):
    with (
        FailureTestCluster(engine, network, properties=properties) as cluster,
        cluster.run_agent(wrapper=WITHOUT_NFT_AND_SS) as agent,
    ):
        worker = cluster.workers[0]
        non_retryable_rows, retryable = submit_mixed_queries(cluster, worker)
        network.disconnect_host(worker.host)
        time.sleep(25)
        assert agent.get_fenced_addresses() == {worker.host.address}
        network.reconnect_host(worker.host)
        assert [(query.wait_for_completion().error, query.rows) for query in non_retryable_rows] == [
            (None, rows) for rows in non_retryable_rows.values()
        ]
        assert [(query.wait_for_completion().error, query.rows) for query in retryable] == [
            (None, cluster.get_expected_rows(6))
        ] * len(retryable)


@pytest.mark.on_demand
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_retryable_queries_recover_from_unreachable_host_before_others_fail(engine, network):
    with FailureTestCluster(engine, network) as cluster, cluster.run_agent() as agent:
        worker = cluster.workers[0]
        non_retryable_rows, retryable = submit_mixed_queries(cluster, worker)
        network.disconnect_host(worker.host)
        assert [(query.wait_for_completion().error, query.rows) for query in retryable] == [
            (None, cluster.get_expected_rows(6))
        ] * len(retryable)
        assert [query.error for query in non_retryable_rows] == [None, None]
        for query in non_retryable_rows:
            assert re.search(r"NODE_DECOMMISSIONED: .* 6\ds", query.wait_for_completion().error), query.error
        assert agent.get_metric("workers_lost_total") == 1


@pytest.mark.on_demand
def test_trino_with_http2_is_fenced(network):
    with FailureTestCluster(TRINO, network, workers=1, properties=HTTP2) as cluster, cluster.run_agent():
        query = cluster.start_distributed_query(20)
        wait_until_running_on(cluster.workers[0], query)
        cluster.workers[0].kill()
        assert "NODE_DECOMMISSIONED" in query.wait_for_completion(timeout=30).error


def assert_query_killed_without_fence(cluster, agent):
    """Only the affected non-retryable query is killed. The failed worker is removed from `cluster.workers`."""
    failed_worker = cluster.workers.pop()
    (unaffected,) = cluster.start_pinned_queries(10, cluster.workers[0])
    non_retryable = cluster.start_distributed_query(8)
    retryable = cluster.start_distributed_query(8, next(iter(cluster.build_retry_sessions().values())))
    wait_until_running_on(failed_worker, non_retryable, retryable)
    failed_worker.kill()
    assert non_retryable.wait_for_completion().error.startswith("ADMINISTRATIVELY_KILLED")
    assert f"NODE_DECOMMISSIONED: Worker {failed_worker.node_id}" in non_retryable.error
    assert unaffected.wait_for_completion().error is None
    assert retryable.error is None
    assert agent.get_health()["method"] == "kill"
    engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url}))
    wait_until(
        lambda: engine.get_node_counts().active_count == len(cluster.nodes), "the scheduler to drop it", interval=1
    )


def create_internal_tls_cluster(engine, network, properties):
    """Clients use plain HTTP; the nodes use TLS on port 8443."""
    tls_properties = {
        "http-server.https.enabled": "true",
        "http-server.https.port": 8443,
        "internal-communication.https.required": "true",
        "discovery.uri": "https://10.77.0.2:8443",
    }
    return FailureTestCluster(engine, network, workers=3, properties=tls_properties | properties, start=False)


@pytest.mark.on_demand
def test_trino_with_automatic_tls_is_fenced_with_shared_secret_but_not_with_unrelated_certificate(network, tmp_path):
    with create_internal_tls_cluster(
        TRINO, network, {"internal-communication.shared-secret": SHARED_SECRET}
    ) as cluster:
        for path in (node.etc / "node.properties" for node in cluster.nodes):
            # Without this property, Trino names its nodes like 10-77-0-3.ip.
            path.write_text(re.sub("node.internal-address=.*\n", "", path.read_text()))
        cluster.start()
        with cluster.run_agent(
            internal_tls={"certificate": str(CertificateAuthority(tmp_path).issue_certificate("unrelated"))}
        ) as agent:
            assert_query_killed_without_fence(cluster, agent)
            assert "rejected the certificate" in agent.get_health()["method_reason"]
        with cluster.run_agent(internal_tls={"shared_secret": SHARED_SECRET}) as agent:
            assert agent.get_health()["method"] == "fence"
            assert_worker_failure_handled(
                cluster, lambda failed_worker: failed_worker.kill(), "its port refuses connections"
            )


@pytest.mark.on_demand
def test_presto_with_tls_is_fenced_only_with_certificate(network, tmp_path):
    authority = CertificateAuthority(tmp_path)
    keystore = authority.issue_certificate("nodes", *(f"10.77.0.{number}" for number in range(2, 6)))
    keystore_properties = {
        "http-server.https.keystore.path": keystore,
        "internal-communication.https.keystore.path": keystore,
        "internal-communication.https.trust-store-path": authority.path,
    }
    with create_internal_tls_cluster(PRESTO, network, keystore_properties) as cluster:
        cluster.start()
        with cluster.run_agent() as agent:
            assert_query_killed_without_fence(cluster, agent)
        with cluster.run_agent(internal_tls={"certificate": str(keystore)}):
            assert_worker_failure_handled(
                cluster, lambda failed_worker: failed_worker.kill(), "its port refuses connections"
            )
