"""TCP probes in a real kernel."""

import socket
import subprocess
import time
from contextlib import closing

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.tcp_probe import TcpProber
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root


class ProbeHarness:
    """Probes a listener that never accepts, like a paused JVM."""

    def __init__(self, network):
        self.host = network.add_host()
        self.endpoint = Endpoint(self.host.address, 8080)
        with self.host.enter_namespace():
            self.listener = socket.create_server(self.endpoint, backlog=1)
        self.prober = TcpProber(22, Clock())

    def get_probe_result(self):
        self.prober.set_endpoints([self.endpoint])
        return self.prober.poll_endpoints()[self.endpoint]

    def wait_for_result(self, condition):
        wait_until(lambda: condition(self.get_probe_result()), "the expected probe result", timeout=30, interval=0.1)

    def collect_results(self, seconds):
        results, end_time = [], time.monotonic() + seconds
        while time.monotonic() < end_time:
            results.append(self.get_probe_result())
            time.sleep(0.1)
        return results

    def add_firewall_rule(self, rule):
        script = f"table inet test {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}"
        subprocess.run(self.host.wrap_command("nft", script), check=True)

    def fill_accept_queue(self):
        for _ in range(2):
            socket.create_connection(self.endpoint, timeout=5).close()
        with pytest.raises(TimeoutError):
            socket.create_connection(self.endpoint, timeout=0.2)


@pytest.fixture
def harness(network):
    harness = ProbeHarness(network)
    with closing(harness.prober), harness.listener:
        yield harness


def test_closed_port_is_reported_as_refused(harness):
    harness.wait_for_result(lambda result: result.serving)
    harness.listener.close()
    harness.wait_for_result(lambda result: result.connection_refused)


def test_disconnected_host_is_unreachable_until_reconnected(harness, network):
    harness.wait_for_result(lambda result: result.serving)
    network.disconnect_host(harness.host)
    harness.wait_for_result(lambda result: result.unreachable_seconds > 1)
    network.reconnect_host(harness.host)
    harness.wait_for_result(lambda result: result.serving)


def test_second_port_shows_host_is_reachable_when_accept_queue_is_full(harness):
    harness.fill_accept_queue()
    assert not any(
        result.unreachable_seconds or result.connection_refused or result.serving
        for result in harness.collect_results(2.5)
    )


@pytest.mark.parametrize("action", ["drop", "reject with tcp reset"])
def test_keepalive_shows_host_is_serving_when_new_connections_fail(harness, action):
    harness.wait_for_result(lambda result: result.serving)
    harness.add_firewall_rule(f"tcp flags syn {action}")
    assert all(result.serving for result in harness.collect_results(2.5))


def test_local_route_failure_is_not_unreachable_time(harness):
    harness.wait_for_result(lambda result: result.serving)
    subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
    results = harness.collect_results(2.5)
    assert not results[-1].serving
    assert not any(result.unreachable_seconds for result in results)


def test_probe_excludes_agent_stall_from_unreachable_time(harness, network, monkeypatch):
    network.disconnect_host(harness.host)
    harness.wait_for_result(lambda result: result.unreachable_seconds)
    monkeypatch.setattr(Clock, "monotonic", lambda _: time.monotonic() + 600)
    assert harness.get_probe_result().unreachable_seconds < 60
