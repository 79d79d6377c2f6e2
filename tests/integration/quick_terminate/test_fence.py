"""The fence in a real kernel: which connections it affects, and how the stub server responds."""

import socket
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import h2.connection
import h2.events
import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import PROBE_MARK, Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.failure_detector import FailureDiagnosis
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.fencing.fence import Fence
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.fencing.firewall import (
    FirewallError,
    set_fences,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.monitored_worker import (
    MonitoredWorker,
    WorkerFailure,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.retry_predictor import NO_RETRY
from tests.fakes.clock import FakeClock
from tests.lab.quick_terminate_harness import TASK_STATUS_PATH, fetch_url
from tests.lab.quick_terminate_process import list_fenced_addresses

pytestmark = pytest.mark.root


def build_failure(address):
    endpoint = Endpoint(address, 8080)
    return WorkerFailure(
        MonitoredWorker(endpoint, f"http://{endpoint}", "w", 0), FailureDiagnosis("silent", "it is unreachable"), 0
    )


@pytest.fixture
def runtime(tmp_path):
    return AgentRuntime(tmp_path, FakeClock())


@pytest.fixture
def fence(network, runtime):
    with closing(Fence(None, SimpleNamespace(get_retry_delay_by_id=lambda _: NO_RETRY), runtime)) as fence:
        yield fence


@pytest.fixture
def failure(network, fence):
    failure = build_failure(network.add_host().address)
    fence.set_fenced_workers([failure])
    return failure


def test_fence_closes_only_connections_to_endpoint_except_probes(network, fence):
    host, other_host = network.add_host(), network.add_host()
    with ExitStack() as sockets:
        for server_host, port in ((host, 8080), (host, 22), (other_host, 8080)):
            with server_host.enter_namespace():
                sockets.enter_context(socket.create_server((server_host.address, port)))

        def open_connection(address, port, mark=0):
            """Connect from a dual-stack socket, as Java does."""
            connection = sockets.enter_context(socket.socket(socket.AF_INET6))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
            connection.connect((f"::ffff:{address}", port))
            connection.setblocking(False)
            return connection

        long_poll = open_connection(host.address, 8080)
        unaffected_connections = [
            open_connection(host.address, 22),
            open_connection(other_host.address, 8080),
            open_connection(host.address, 8080, PROBE_MARK),
        ]
        fence.set_fenced_workers([build_failure(host.address)])
        with pytest.raises(ConnectionError):
            long_poll.recv(1)
        for connection in unaffected_connections:
            connection.send(b".")
            with pytest.raises(BlockingIOError):
                connection.recv(1)


def test_stub_server_listens_on_loopback_and_drops_direct_connections(failure):
    listing = subprocess.run(["ss", "-Hltn"], capture_output=True, text=True, check=True).stdout
    listeners = dict(line.split()[3].rsplit(":", 1) for line in listing.splitlines())
    assert set(listeners) == {"127.0.0.1", "[::1]"}
    with pytest.raises(OSError, match=r"closed|reset"):
        fetch_url(f"http://127.0.0.1:{listeners['127.0.0.1']}{TASK_STATUS_PATH}")


def test_fence_supports_ipv6(fence):
    subprocess.run(["ip", "address", "add", "fd00::1/64", "dev", "eth0", "nodad"], check=True)
    failure = build_failure("fd00::2")
    fence.set_fenced_workers([failure])
    assert fetch_url(failure.worker.url + TASK_STATUS_PATH) == (
        410,
        "NODE_DECOMMISSIONED: Worker w ([fd00::2]:8080) is lost: it is unreachable.",
    )


def test_large_request_is_answered_after_malformed_requests(failure):
    for malformed_request in (b"\r\n\r\n", b"\x16\x03" * 40000, b"PRI * HTTP/2.0\r\n\r\nnonsense"):
        with socket.create_connection(failure.worker.endpoint) as connection:
            connection.send(malformed_request)
    with socket.create_connection(failure.worker.endpoint, timeout=30) as connection:
        connection.sendall(
            f"POST {TASK_STATUS_PATH} HTTP/1.1\r\nContent-Length: 20000000\r\n\r\n".encode() + bytes(20_000_000)
        )
        assert connection.recv(12) == b"HTTP/1.1 410"


def test_http2_fails_tasks_drops_heartbeats_and_disconnects_on_fence_removal(fence, failure):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    for stream, path in ((1, "/v1/status"), (3, TASK_STATUS_PATH)):
        headers = [(":method", "GET"), (":scheme", "http"), (":authority", "w"), (":path", path)]
        client.send_headers(stream, headers, end_stream=True)
    with socket.create_connection(failure.worker.endpoint, timeout=30) as connection:
        connection.sendall(client.data_to_send())
        events = {}
        while h2.events.StreamEnded not in events:
            events |= {type(event): event for event in client.receive_data(connection.recv(4096))}
        assert events[h2.events.StreamReset].stream_id == 1
        assert (b":status", b"410") in events[h2.events.ResponseReceived].headers
        assert events[h2.events.DataReceived].data == failure.message.encode()
        fence.set_fenced_workers([])
        assert connection.recv(1) == b""


def test_renewal_restores_flushed_ruleset(fence, failure, runtime):
    subprocess.run(["nft", "flush ruleset"], check=True)
    runtime.clock.sleep(2)
    fence.set_fenced_workers([failure])
    assert fetch_url(failure.worker.url + TASK_STATUS_PATH)[0] == 410


def test_kernel_holds_the_documented_rules(failure):
    listing = subprocess.run(["nft", "--numeric-priority", "list table inet ebbtide"], capture_output=True, text=True)
    for protocol in ("ip", "ip6"):
        match = f"{protocol} daddr . tcp dport @fenced_{protocol} meta mark != 0x0000002b"
        assert f"{match} redirect to :" in listing.stdout
        assert f"{match} reject with tcp reset" in listing.stdout
    assert "type nat hook output priority -110" in listing.stdout
    assert f"{failure.worker.endpoint.address} . 8080 timeout 8s" in listing.stdout


def test_one_transaction_fences_thousands_of_workers(network):
    addresses = {f"10.78.{index // 250}.{index % 250}" for index in range(5000)}
    set_fences([Endpoint(address, 8080) for address in addresses], 1)
    assert list_fenced_addresses(network.controller) == addresses


def test_rejected_transaction_raises_and_changes_nothing(network):
    conflict = "table inet ebbtide { chain sever { type filter hook input priority 0; }; }"
    subprocess.run(["nft", conflict], check=True)
    with pytest.raises(FirewallError, match="inet ebbtide"):
        set_fences([Endpoint("10.78.0.1", 8080)], 1)
    assert list_fenced_addresses(network.controller) == set()


def test_second_agent_cannot_lock_table(failure, runtime):
    with pytest.raises(FirewallError, match="another quick-terminate"):
        Fence(None, None, runtime)
    assert fetch_url(failure.worker.url + TASK_STATUS_PATH)[0] == 410
