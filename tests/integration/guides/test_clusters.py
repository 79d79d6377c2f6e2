"""Each guide from its first block to its last, with real Trino under real systemd."""

import json
import subprocess
import sys
import urllib.request
from contextlib import ExitStack

import boto3
import pytest

from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.fakes.permissions import AwsWithPermissions, GoogleWithPermissions
from tests.fakes.storage import FakeStorage
from tests.lab.boot import run_bundle, wait_for_bundle
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.guides import Guide
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.network import NamespaceNetwork, find_free_port
from tests.lab.releases import PROJECT_ROOT
from tests.lab.systemd import LOGIN_USER, SystemdContainer
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.root]

BUCKET = "example-bucket"
# About 45 MB of distinct values, above the 32 MB that a coordinator buffers in memory.
LARGE_ROW_COUNT = 1500
LARGE_QUERY = "SELECT rpad(comment, 30000, comment) FROM tpch.tiny.customer"


def is_answering(url):
    try:
        with urllib.request.urlopen(url, timeout=10):
            return True
    except OSError:
        return False


class GuideLab(ExitStack):
    """Containers with Trino installed and stopped, in the fake cloud that the guide `name` is about."""

    def __init__(self, name, directory, worker_count=1):
        super().__init__()
        self._name, self._directory, self._worker_count = name, directory, worker_count

    def __enter__(self):
        with ExitStack() as cleanup_on_error:
            cleanup_on_error.push(self)
            self._start_lab()
            cleanup_on_error.pop_all()
        return self

    def _start_lab(self):
        lab_variables = {"ebbtide_wheelhouse": build_agent_wheelhouse(), "ebbtide_boot_python": "3.11"}
        network = self.enter_context(NamespaceNetwork())
        self.cluster = self.enter_context(Cluster(TRINO, self._worker_count, files={}, network=network, start=False))
        self._address, self._s3_url = network.controller.address, None
        start_cloud = self._start_google if self._name == "dataproc" else self._start_aws
        controller_environment, worker_environment = start_cloud()
        self.guide = Guide(self._name, self._directory, controller_environment, lab_variables, self._s3_url)
        self.containers = []
        for number, node in enumerate(self.cluster.nodes, start=1):
            environment = controller_environment if node is self.cluster.coordinator else worker_environment
            container = self.enter_context(SystemdContainer(node.host, node, environment=environment))
            self.containers.append(container)
            self._prepare_container(container)
            host_name = "coordinator.example" if number == 1 else f"worker-{number}.example"
            self.guide.add_ssh_host(f"{host_name} {node.host.address}", container)

    def _start_aws(self):
        aws, metadata = (self.enter_context(fake(self._address)) for fake in (AwsWithPermissions, FakeEc2Metadata))
        coordinator, *workers = (node.host.address for node in self.cluster.nodes)
        if self._name == "emr":
            aws.add_emr_group("primary", role="MASTER").add_instance(coordinator)
        group = aws.add_emr_group("task") if self._name == "emr" else aws.add_auto_scaling_group("trino-workers")
        for address in workers:
            group.add_instance(address)
        self._start_s3()
        environment = aws.environment | metadata.environment | {"AWS_ENDPOINT_URL_S3": self._s3_url}
        return environment, environment

    def _start_s3(self):
        port = find_free_port(self._address)
        command = [sys.executable, "-m", "tests.lab.s3_server", self._address, str(port)]
        server = self.enter_context(subprocess.Popen(command, cwd=PROJECT_ROOT, stderr=subprocess.DEVNULL))
        self.callback(server.kill)
        self._s3_url = f"http://{self._address}:{port}"
        wait_until(lambda: is_answering(self._s3_url), "S3 to listen")
        self.s3 = boto3.client("s3", endpoint_url=self._s3_url)
        self.s3.create_bucket(Bucket=BUCKET)

    def _start_google(self):
        fakes = (GoogleWithPermissions, FakeGceMetadata, FakeStorage)
        google, metadata, self._storage = (self.enter_context(fake(self._address)) for fake in fakes)
        google.project = "example-project"
        for node in self.cluster.nodes:
            (google.masters if node is self.cluster.coordinator else google.secondary).add_instance(node.host.address)
        storage = {"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": self._storage.url}
        return google.environment | storage | {
            "GCP_ACCESS_TOKEN": google.token,
            "GCP_PROJECT": google.project,
        }, metadata.environment

    def _prepare_container(self, container):
        container.run_command("ln", "-s", container.node.home, "/usr/lib/trino")
        if self._name == "dataproc":
            container.run_command("mkdir", "/etc/google-dataproc")
        elif self._name == "emr":
            details = {"jobFlowId": AwsWithPermissions.cluster_id, "region": "us-east-1"}
            container.write_file("/mnt/var/lib/info/extraInstanceData.json", json.dumps(details))
            container.run_command("useradd", "--create-home", "--password", "*", "hadoop")
            container.run_command("cp", "--recursive", f"/home/{LOGIN_USER}/.ssh", "/home/hadoop")
            container.write_file("/etc/sudoers.d/hadoop", "hadoop ALL=(ALL) NOPASSWD: ALL\n")

    def download_boot_script(self):
        key, path = self.guide.get_boot_script_key(), self._directory / "downloaded.sh"
        if self._name == "dataproc":
            path.write_bytes(self._storage.objects[key])
        else:
            self.s3.download_file(*key.split("/", 1), path)
        return path

    def wait_until_active(self):
        def is_ready(container):
            assert container.get_unit_property("trino", "NRestarts") == "0", container.node.log.read_text()[-3000:]
            return "SERVER STARTED" in container.node.log.read_text()

        wait_until(lambda: all(map(is_ready, self.containers)), "the engines to start", timeout=300, interval=1)
        self.cluster.wait_until_active(*self.cluster.workers)

    def start_engines(self):
        for container in self.containers:
            container.start_engine()
        self.wait_until_active()

    def wait_until_agents_are_healthy(self):
        """The coordinator's agents start before it answers, and report that until their next cycle."""
        coordinator = self.containers[0]
        for name in ("quick-terminate", "autoscale"):
            port = json.loads(coordinator.resolve_path(f"/etc/ebbtide/{name}.json").read_text())["metrics_port"]
            with coordinator.host.enter_namespace():
                wait_until(lambda port=port: is_answering(f"http://127.0.0.1:{port}/health"), f"{name} to be healthy")

    def get_autoscaler_state(self):
        return self.containers[0].get_unit_state("ebbtide-autoscale")


@pytest.mark.parametrize("name", ["emr", pytest.param("dataproc", marks=pytest.mark.on_demand)])
def test_new_cluster_passes_preflight_and_returns_a_large_result(tmp_path, name):
    with GuideLab(name, tmp_path) as lab:
        lab.guide.write_files("1.", "2.")
        lab.guide.run_commands("2.")
        script = lab.download_boot_script()
        for container in lab.containers:
            if name == "emr":  # EMR runs a bootstrap action before it starts Trino, and Dataproc afterwards.
                run_bundle(container, script, as_root=False)
            container.start_engine()
            if name == "dataproc":
                run_bundle(container, script)
        for container in lab.containers:
            wait_for_bundle(container)
        lab.wait_until_active()
        assert len(lab.cluster.execute_query(LARGE_QUERY)) == LARGE_ROW_COUNT
        lab.wait_until_agents_are_healthy()
        lab.guide.write_files("3.")
        assert "PASS retry_policy" in lab.guide.run_commands("3.")


@pytest.mark.on_demand
@pytest.mark.parametrize("name", ["emr", "dataproc"])
def test_running_cluster_is_protected_and_gets_no_autoscaler(tmp_path, name):
    with GuideLab(name, tmp_path, worker_count=2) as lab:
        lab.start_engines()
        lab.guide.write_files("1.", "2.", "3.")
        lab.guide.run_commands("A cluster that runs already")
        assert len(lab.cluster.execute_query(LARGE_QUERY)) == LARGE_ROW_COUNT
        assert lab.get_autoscaler_state() == "inactive"
        assert "PASS shutdown_right" in lab.guide.run_commands("3.")


@pytest.mark.on_demand
def test_own_hosts_are_configured_then_drained_then_autoscaled(tmp_path):
    with GuideLab("own-hosts", tmp_path, worker_count=2) as lab:
        lab.start_engines()
        lab.guide.write_files("1.")
        assert "PASS retry_policy" in lab.guide.run_commands("2.")
        assert len(lab.cluster.execute_query(LARGE_QUERY)) == LARGE_ROW_COUNT
        lab.guide.run_commands("3.")
        assert [container.get_unit_state("trino") for container in lab.containers] == ["active", "active", "inactive"]
        lab.guide.write_files("4.")
        lab.guide.run_commands("4.")
        assert lab.s3.head_object(Bucket=BUCKET, Key="boot/ebbtide-boot.sh")["ContentLength"] > 0
        assert lab.get_autoscaler_state() == "active"
