"""The agent process with real nftables and a simulated cluster, in one network namespace."""

import socket
import time

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainRecord, DrainStore
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.server import FakeServer
from tests.fakes.yarn import FakeYarn
from tests.integration.quick_terminate.waiting import wait_for_fence, wait_for_metric
from tests.lab.quick_terminate_harness import TASK_STATUS_PATH, fetch_url
from tests.lab.quick_terminate_process import WITHOUT_NFT_AND_SS, QuickTerminateProcess
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root

WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set", "-net_admin,-net_raw"]


def test_dead_worker_is_fenced_until_replacement_listens(harness):
    worker, other_worker = harness.start()
    query = harness.cluster.submit_query(60)
    harness.kill_worker_process(worker)
    wait_for_fence(harness.agent, worker, "refused")
    endpoint = worker.url.removeprefix("http://")
    message = f"NODE_DECOMMISSIONED: Worker worker-1 ({endpoint}) is lost: its port refuses connections."
    assert fetch_url(worker.url + TASK_STATUS_PATH) == (410, message)
    assert fetch_url(other_worker.url + "/v1/status")[0] == 200
    assert not query.is_done
    assert harness.agent.get_metric('workers_lost_total{cause="refused"}') == 1

    worker.start("successor")
    wait_until(lambda: harness.agent.get_fenced_addresses() == set(), "the fence to be removed")
    assert "successor" in fetch_url(worker.url + "/v1/status")[1]
    harness.agent.stop()
    assert harness.agent.get_fenced_addresses() is None


def test_fence_closes_and_diverts_connections_without_nft_or_ss(harness):
    worker, _ = harness.start(wrapper=WITHOUT_NFT_AND_SS, give_up_after="3s")
    assert harness.agent.get_health()["method"] == "fence"
    with socket.create_connection((worker.address, harness.cluster.port), timeout=30) as long_poll:
        harness.disconnect_workers(worker)
        with pytest.raises(ConnectionAbortedError):
            long_poll.recv(1)
    assert fetch_url(worker.url + TASK_STATUS_PATH)[0] == 410
    assert harness.agent.get_health()["problems"] == {}


def test_only_current_termination_report_fences_during_short_outage(harness):
    yarn = harness.enter_context(FakeYarn())
    transient_worker, terminated_worker, _ = harness.start(workers=3, witnesses={"yarn": {"url": yarn.url}})
    yarn.add_node(transient_worker.address, "LOST", last_health_update=time.time() - 3600)
    harness.agent.wait_for_cycles(3)
    assert not yarn.requests

    harness.disconnect_workers(transient_worker, terminated_worker)
    wait_for_metric(harness.agent, "holding_back")
    yarn.add_node(terminated_worker.address, "DECOMMISSIONED")
    wait_for_fence(harness.agent, terminated_worker, "witnessed")
    harness.agent.wait_for_log("DECOMMISSIONED")
    assert harness.agent.get_fenced_addresses() == {terminated_worker.address}
    harness.reconnect_workers(transient_worker, terminated_worker)
    harness.agent.wait_for_workers(3)
    assert harness.agent.get_metric("workers_lost_total") == 1


def test_timeout_fences_one_unreachable_worker_but_not_a_majority(harness):
    first_worker, second_worker, _ = harness.start(workers=3, give_up_after="3s")
    harness.disconnect_workers(first_worker, second_worker)
    wait_for_metric(harness.agent, "holding_back")
    harness.agent.wait_for_cycles(18)
    assert harness.agent.get_fenced_addresses() == set()
    harness.reconnect_workers(second_worker)
    wait_for_fence(harness.agent, first_worker, "silent")
    assert harness.agent.get_fenced_addresses() == {first_worker.address}


def test_drained_worker_is_not_fenced_and_busy_worker_is(harness):
    drained_worker, busy_worker = harness.start()
    harness.cluster.submit_query(600, workers=[busy_worker])
    for worker in (drained_worker, busy_worker):
        harness.cluster.change_state(worker, "SHUTTING_DOWN")
    with DrainStore(str(harness.agent.home)).edit_state() as state:
        now = time.time()
        verification_fields = {"state": "shutting_down", "verification": "no query uses it", "verified_at": now}
        state.records[drained_worker.url] = DrainRecord(
            drained_worker.url, drained_worker.node_id, "lab", "ansible", now, **verification_fields
        )
    wait_until(lambda: harness.agent.get_metric('workers{state="draining"}') == 2, "the agent to observe the drains")
    harness.kill_worker_process(drained_worker)
    harness.kill_worker_process(busy_worker)
    wait_for_metric(harness.agent, "workers_left_total")
    wait_for_fence(harness.agent, busy_worker, "refused")
    assert harness.agent.get_fenced_addresses() == {busy_worker.address}


def test_without_cap_net_admin_only_affected_non_retryable_queries_are_killed(harness):
    failed_worker, other_worker = harness.start(wrapper=WITHOUT_PRIVILEGE)
    health = harness.agent.get_health()
    assert health["method"] == "kill"
    assert "CAP_NET_ADMIN" in health["method_reason"]
    harness.cluster.submit_query(60, retry_policy="TASK")
    harness.cluster.submit_query(60, workers=[other_worker])
    affected_query = harness.cluster.submit_query(60)
    harness.kill_worker_process(failed_worker)
    wait_for_metric(harness.agent, "queries_killed_total")
    assert harness.cluster.failed_queries == [affected_query]
    assert affected_query.error.startswith("NODE_DECOMMISSIONED: Worker worker-1")


@pytest.mark.parametrize("method", ["fence", pytest.param("kill", marks=pytest.mark.on_demand)])
def test_non_retryable_query_waits_for_unreachable_host_until_termination_report(harness, method):
    yarn = harness.enter_context(FakeYarn())
    worker, _ = harness.start(witnesses={"yarn": {"url": yarn.url}}, method=method)
    yarn.add_node(worker.address, "RUNNING")
    non_retryable, retryable = (
        harness.cluster.submit_query(600),
        harness.cluster.submit_query(600, retry_policy="QUERY"),
    )
    harness.disconnect_workers(worker)
    wait_for_metric(harness.agent, 'workers_lost_total{cause="silent"}')
    harness.agent.wait_for_log(" 60s")
    if method == "fence":
        assert fetch_url(f"{worker.url}/v1/task/{retryable.query_id}.0.0/status")[0] == 410
        with pytest.raises(ConnectionError):
            fetch_url(f"{worker.url}/v1/task/{non_retryable.query_id}.0.0/status")
    harness.agent.wait_for_cycles(5)
    assert harness.cluster.failed_queries == []

    yarn.node_reports[0]["state"] = "LOST"
    harness.agent.wait_for_log("LOST")
    if method == "fence":
        status, body = fetch_url(f"{worker.url}/v1/task/{non_retryable.query_id}.0.0/status")
        assert (status, body.endswith("is LOST.")) == (410, True)
    else:
        wait_for_metric(harness.agent, "queries_killed_total")
        assert harness.cluster.failed_queries == [non_retryable]
    assert harness.agent.get_metric("workers_lost_total") == 1


def test_dry_run_neither_fences_nor_kills(harness):
    worker, _ = harness.start(dry_run=True)
    query = harness.cluster.submit_query(60)
    harness.kill_worker_process(worker)
    wait_for_metric(harness.agent, "workers_lost_total")
    assert harness.agent.get_health()["method"] == "dry-run"
    assert harness.agent.get_fenced_addresses() is None
    assert not query.is_done


def test_detection_continues_after_malformed_coordinator_and_yarn_responses(harness):
    class MalformedResponseServer(FakeServer):
        def handle_request(self, request):
            return {"nodes": {"node": [7]}, "services": [None]}

    worker, _ = harness.start(
        witnesses={"yarn": {"url": harness.enter_context(MalformedResponseServer()).url}}, give_up_after="3s"
    )
    harness.kill_worker_process(harness.cluster.coordinator)
    harness.enter_context(MalformedResponseServer(harness.cluster.coordinator.address, harness.cluster.port))
    harness.disconnect_workers(worker)
    wait_for_fence(harness.agent, worker, "silent")
    # The problem yarn_status is cleared once no worker is a suspect, so only the log shows it reliably.
    assert "witnesses.yarn.url" in harness.agent.log
    assert set(harness.agent.get_health()["problems"]) - {"yarn_status"} == {"worker_discovery"}


@pytest.mark.on_demand
def test_fence_expires_after_agent_is_killed(harness):
    worker, _ = harness.start()
    harness.kill_worker_process(worker)
    wait_for_fence(harness.agent, worker, "refused")
    harness.agent.process.kill()
    worker.start()
    wait_until(lambda: harness.agent.get_fenced_addresses() == set(), "the fence to expire", timeout=15)
    assert fetch_url(worker.url + "/v1/status")[0] == 200


@pytest.mark.parametrize(("address", "method"), [("127-0-0-1.ip", "fence"), ("10.77.0.99", "kill")])
def test_fence_requires_local_coordinator_address(harness, address, method):
    cluster = harness.enter_context(SimulatedHttpCluster())
    cluster.coordinator.address = address
    agent = harness.enter_context(QuickTerminateProcess(harness.host, cluster.url)).wait_for_workers(2)
    assert agent.get_health()["method"] == method
