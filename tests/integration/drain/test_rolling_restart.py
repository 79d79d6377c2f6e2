"""The playbook over SSH on containers with real systemd, whose stub engines represent the simulated cluster's nodes."""

import subprocess
import threading
from contextlib import ExitStack

import pytest

from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, ENGINE_UNIT
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

pytestmark = [pytest.mark.root, pytest.mark.on_demand]

# It reports itself started and refuses every state change, or prints /srv/crash and exits if that file exists.
ENGINE_SOURCE = """\
import http.server, os, sys
if os.path.exists("/srv/crash"):
    sys.exit(open("/srv/crash").read())
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/v1/info" else 401)
        self.end_headers()
        self.wfile.write(b'{"starting": false}')
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


class RollingRestartHarness(ExitStack):
    """The cluster listens on the coordinator's loopback interface, so only that host can reach it.

    A simulated node restarts when its container's unit does, unless it is in `failing_nodes`.
    """

    def __init__(self, directory):
        super().__init__()
        self.directory, self.failing_nodes, self.restarted_node_ids = directory, set(), []
        self._stopping = threading.Event()

    def start(self):
        network = self.enter_context(NamespaceNetwork())
        hosts = [network.add_host() for _ in range(4)]
        subprocess.run(hosts[0].wrap_command("ip", "route", "add", "local", "10.78.0.0/24", "dev", "lo"), check=True)
        with hosts[0].enter_namespace():
            self.cluster = self.enter_context(SimulatedHttpCluster(workers=3, subnet="10.78"))
        nodes = [self.cluster.coordinator, *self.cluster.workers]
        self.hosts = {node: self.enter_context(SystemdContainer(host)) for node, host in zip(nodes, hosts, strict=True)}
        for node, container in self.hosts.items():
            # One worker has no fixed node id, so it must be found by its address.
            node_id = "" if node.node_id == "worker-1" else f"node.id={node.node_id}\n"
            container.run_command("ip", "address", "add", node.address, "dev", "eth0")
            port = str(self.cluster.port)
            container.write_file(
                ENGINE_CONFIG_PATH, f"coordinator={node.coordinator}\nhttp-server.http.port={port}\n{node_id}"
            )
            container.write_file("/srv/engine.py", ENGINE_SOURCE)
            command = ["/usr/bin/python3", "/srv/engine.py", port, f"-Dconfig={ENGINE_CONFIG_PATH}", TRINO.main_class]
            container.start_service(ENGINE_UNIT, command)
        with hosts[0].enter_namespace():
            watcher = threading.Thread(target=self._watch_units)
            watcher.start()
        self.callback(watcher.join)
        self.callback(self._stopping.set)

    def _watch_units(self):
        def get_invocation_id(container):
            link = container.resolve_path(f"/run/systemd/units/invocation:{ENGINE_UNIT}")
            return link.readlink() if link.is_symlink() else None

        invocation_ids = {node: get_invocation_id(container) for node, container in self.hosts.items()}
        while not self._stopping.wait(0.02):
            for node, container in self.hosts.items():
                if (invocation_id := get_invocation_id(container)) not in (None, invocation_ids[node]):
                    invocation_ids[node] = invocation_id
                    self.restarted_node_ids.append(node.node_id)
                    node.kill() if node in self.failing_nodes else node.restart()

    def run_playbook(self, *options, check=True, **variables):
        coordinator, *workers = self.hosts.values()
        hosts = build_container_inventory(coordinator, workers, ebbtide_coordinator_url=self.cluster.url)
        playbook = "ebbtide.trino.rolling_restart"
        return run_playbook(self.directory, playbook, *options, inventory=hosts, variables=variables, check=check)


@pytest.fixture
def harness(tmp_path):
    with RollingRestartHarness(tmp_path) as harness:
        harness.start()
        yield harness


def test_batch_is_drained_together_and_run_stops_if_worker_does_not_rejoin(harness):
    harness.failing_nodes.add(harness.cluster.workers[1])
    harness.cluster.submit_query(10)
    run = harness.run_playbook(check=False, ebbtide_batch_size="2", ebbtide_start_timeout="5")
    assert run.status != 0
    assert sorted(harness.restarted_node_ids) == ["worker-1", "worker-2"], run.output
    message = run.get_results("schedules on the workers")[0]["msg"]
    assert f"{harness.cluster.workers[1].url}/v1/status refuses" in message
    assert not harness.cluster.failed_queries


def test_worker_that_cannot_be_drained_stops_the_run_unless_forced(harness):
    harness.cluster.workers[1].may_change_state = False
    failed_run = harness.run_playbook(check=False)
    assert failed_run.status != 0
    assert "Set ebbtide_force" in failed_run.output
    assert (harness.restarted_node_ids, {worker.state for worker in harness.cluster.workers}) == ([], {"ACTIVE"})

    too_few = harness.run_playbook("--limit", "worker-2", check=False, ebbtide_force=True, ebbtide_min_workers=3)
    assert ("min_workers is 3" in too_few.output, harness.restarted_node_ids) == (True, [])
    harness.run_playbook("--limit", "worker-2", ebbtide_force=True)
    assert harness.restarted_node_ids == ["worker-2"]


def test_coordinator_is_restarted_only_when_no_query_of_any_user_runs(harness):
    harness.cluster.visible_users = set()
    query = harness.cluster.submit_query(600)
    limit = ("--limit", "coordinator-1")
    failed_run = harness.run_playbook(*limit, check=False, ebbtide_restart_coordinator="true", ebbtide_timeout="1s")
    assert (failed_run.status != 0, harness.restarted_node_ids) == (True, [])
    query.seconds = 0
    harness.run_playbook(*limit, ebbtide_restart_coordinator="true")
    assert harness.restarted_node_ids == ["coordinator"]
    assert not harness.cluster.failed_queries


def test_unprefixed_variable_does_not_restart_coordinator(harness):
    harness.run_playbook("--limit", "coordinator-1", restart_coordinator="true")
    assert harness.restarted_node_ids == []


def test_no_node_is_restarted_if_one_would_fail_to_start(harness):
    coordinator, *_, last_worker = harness.hosts.values()

    def assert_refused(expected_text, **variables):
        run = harness.run_playbook(check=False, **variables)
        assert (run.status != 0, harness.restarted_node_ids) == (True, []), run.output
        assert expected_text in run.output
        assert {worker.state for worker in harness.cluster.workers} == {"ACTIVE"}

    coordinator.write_file("/etc/trino/conf/catalog/lake.properties", "hive.metastore=glue\n")
    assert_refused("connector.name: missing", ebbtide_restart_coordinator=True)

    last_worker.write_file("/etc/trino/conf/jvm.config", "-Xmx512M\n")
    last_worker.write_file(
        ENGINE_CONFIG_PATH,
        last_worker.resolve_path(ENGINE_CONFIG_PATH).read_text() + "query.max-memory-per-node=600MB\n",
    )
    last_worker.write_file("/usr/lib/trino/lib/trino-main-435.jar", "")
    assert_refused("query.max-memory-per-node=600MB")
    assert_refused("version 435", node_config_overrule=["query.max-memory-per-node"])


@pytest.mark.parametrize("restart_policy", ["no", "always"])
def test_worker_that_exits_at_startup_fails_the_run_with_its_masked_error(harness, restart_policy):
    container = harness.hosts[harness.cluster.workers[1]]
    harness.failing_nodes.add(harness.cluster.workers[1])
    container.write_file(f"/etc/systemd/system/{ENGINE_UNIT}.d/restart.conf", f"[Service]\nRestart={restart_policy}\n")
    container.write_file("/etc/trino/conf/catalog/db.properties", "connector.name=mysql\nconnection-password=hunter2\n")
    container.write_file("/srv/crash", "2027-01-08T12:00:00.000Z\tERROR\tmain\tServer\tLogin with hunter2 failed")
    run = harness.run_playbook("--limit", "worker-2,worker-3", "-vvv", check=False, ebbtide_start_timeout="60")
    assert (run.status != 0, set(harness.restarted_node_ids) <= {"worker-2"}) == (True, True)
    message = run.get_result("has started")["msg"]
    assert message.startswith("The engine exited after its restart")
    assert "Login with ******** failed" in message
    assert "hunter2" not in run.output


def test_check_mode_changes_nothing_and_only_if_needed_restarts_only_stopped_worker(harness):
    plan = harness.run_playbook("--check", ebbtide_restart_coordinator=True)
    assert plan.get_results("Drain the workers")[0]["workers"][0]["reversible"] is False
    assert [worker.state for worker in harness.cluster.workers] == ["ACTIVE"] * 3
    stopped = harness.cluster.workers[2]
    harness.hosts[stopped].run_command("systemctl", "disable", "--now", "trino")
    stopped.kill()
    harness.run_playbook(ebbtide_only_if_needed="true", ebbtide_config_path=ENGINE_CONFIG_PATH)
    assert harness.restarted_node_ids == ["worker-3"]
    assert harness.hosts[stopped].get_unit_property(ENGINE_UNIT, "UnitFileState") == "enabled"


def test_worker_reclaimed_before_its_batch_is_skipped(harness):
    first, second, _ = harness.cluster.workers
    restart = first.restart
    first.restart = lambda: (restart(), second.kill())
    run = harness.run_playbook("--limit", "worker-1,worker-2")
    assert harness.restarted_node_ids == ["worker-1"]
    assert "Skipped: the worker has left the cluster" in run.output
