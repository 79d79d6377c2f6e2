"""`ebbtide watch-notices` as a process, with real sockets and signals."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import HttpError, Request, send_request
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging import artifact
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.fakes.server import FakeResponse
from tests.lab.network import find_free_port
from tests.lab.packages import install_python
from tests.lab.waiting import wait_until


class DaemonHarness(ExitStack):
    def __init__(self, state_directory, monkeypatch):
        super().__init__()
        self.state_directory, self.port = state_directory, find_free_port()
        self.worker = self.enter_context(SimulatedHttpCluster(workers=1)).workers[0]
        self.ec2, self.gce = self.enter_context(FakeEc2Metadata()), self.enter_context(FakeGceMetadata())
        self.notify_socket = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.notify_socket.bind("")
        self.notify_socket.settimeout(60)
        notify_environment = {"NOTIFY_SOCKET": "@" + self.notify_socket.getsockname()[1:].decode()}
        for name, value in (self.ec2.environment | self.gce.environment | notify_environment).items():
            monkeypatch.setenv(name, value)

    def launch_agent(self, *options, platform="ec2", program=None):
        command = [
            *(program or [Path(sys.executable).with_name("ebbtide")]),
            *("watch-notices", "--platform", platform),
            *("--worker-url", self.worker.url, "--state-dir", self.state_directory, "--metrics-port", str(self.port)),
            *("--poll-interval", "50ms", *options),
        ]
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(process.kill)
        return process

    def start_agent(self, *options, **keywords):
        process = self.launch_agent(*options, **keywords)
        while self.notify_socket.recv(4096) != b"READY=1":
            pass
        return process

    def fetch_response(self, path):
        return send_request(Request("GET", f"http://127.0.0.1:{self.port}{path}"))

    def wait_for_health(self, status):
        return wait_until(
            lambda: (response := self.fetch_response("/health")).status == status and response.json(),
            f"status {status}",
        )


@pytest.fixture
def harness(tmp_path, monkeypatch):
    with DaemonHarness(tmp_path, monkeypatch) as harness:
        yield harness


def test_daemon_reports_errors_recovers_and_stops_cleanly(harness):
    agent = harness.start_agent()
    assert harness.notify_socket.recv(4096).startswith(b"WATCHDOG=1\nSTATUS=Watching")
    harness.ec2.values["spot/instance-action"] = FakeResponse(500)
    assert list(harness.wait_for_health(503)["problems"]) == ["spot_interruption"]
    harness.ec2.stop()
    harness.ec2.start()
    harness.ec2.schedule_spot_interruption(time.time() + 300)
    wait_until(lambda: harness.worker.state == "SHUTTING_DOWN", "the drain")
    assert harness.wait_for_health(200)["draining"]
    families = text_string_to_metric_families(harness.fetch_response("/metrics").text)
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["ebbtide_notices_total", "spot"] == samples["ebbtide_notice_draining",] == 1
    assert samples["ebbtide_agent_errors_total", "spot_interruption"] >= 1
    agent.send_signal(signal.SIGTERM)
    assert agent.wait(60) == 0
    assert "Traceback" not in agent.stderr.read()


def test_compute_engine_metadata_is_long_polled(harness):
    harness.start_agent(platform="gce")
    wait_until(
        lambda: sum("wait_for_change" in request.query for request in harness.gce.requests) == 2, "the long polls"
    )
    harness.gce.preempt_instance()
    wait_until(lambda: harness.worker.state == "SHUTTING_DOWN", "the drain")
    assert len(harness.gce.requests) <= 7


def test_state_directory_lock_blocks_a_second_process_but_not_a_dry_run(harness):
    first_agent = harness.start_agent()
    second_agent = harness.launch_agent()
    assert second_agent.wait(60) == 1
    assert f"state_dir={harness.state_directory}" in second_agent.stderr.read()
    dry_run_agent = harness.start_agent("--dry-run")
    dry_run_agent.terminate()
    assert f"metrics_port={harness.port}" in dry_run_agent.stderr.read()
    first_agent.kill()
    first_agent.wait()
    assert harness.start_agent().poll() is None


def test_monitoring_listens_on_loopback_only_and_tolerates_invalid_clients(harness):
    harness.start_agent()
    with pytest.raises(HttpError, match="refuses"):
        send_request(Request("GET", f"http://127.0.0.2:{harness.port}/health"))
    with (
        socket.create_connection(("127.0.0.1", harness.port)),
        socket.create_connection(("127.0.0.1", harness.port)) as garbage_client,
    ):
        with suppress(OSError):
            garbage_client.sendall(b"\xff" * 100_000)
        assert harness.wait_for_health(200)["agent"] == "watch-notices"
    assert harness.fetch_response("/other").status == 404


@pytest.mark.parametrize("python_version", ["3.9", "3.15"])
def test_packaged_agent_drains_within_30_mb(harness, tmp_path, python_version):
    interpreter, code_directory = install_python(python_version), tmp_path / "code"
    artifact.write_artifact(tmp_path / "agent.zip", artifact.collect_agent_files())
    shutil.unpack_archive(tmp_path / "agent.zip", code_directory)
    # The first run compiles what it imports, which the installer and a system Python have done in advance.
    for _ in range(2):
        harness.worker.state = "ACTIVE"
        agent = harness.start_agent(program=[interpreter, "-IS", code_directory])
        harness.ec2.schedule_spot_interruption(time.time() + 300)
        wait_until(lambda: harness.worker.state == "SHUTTING_DOWN", "the drain")
        assert harness.wait_for_health(200)["agent"] == "watch-notices"
        assert harness.fetch_response("/metrics").status == 200
        peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{agent.pid}/status").read_text())[1])
        agent.terminate()
        assert agent.wait(60) == 0
    assert peak_kib * 1024 <= 30e6


def test_check_sends_no_request_and_writes_no_file(harness):
    config = harness.state_directory / "agent.json"
    config.write_text(json.dumps({"format_version": 1, "drain_lead": "5m"}))
    assert (
        harness.launch_agent("--check", "--config", config, "--state-dir", harness.state_directory / "state").wait(60)
        == 0
    )
    assert (harness.ec2.requests, list(harness.state_directory.iterdir())) == ([], [config])
