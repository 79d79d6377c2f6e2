import json
import time

import pytest

from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.lab.ansible import run_tasks
from tests.lab.boot import build_boot_bundle, run_bundle, wait_for_bundle
from tests.lab.cluster import Cluster
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, ENGINE_UNIT, start_engine_stub
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root

COORDINATOR = {"coordinator": True, "port": 8889, "coordinator_url": "http://127.0.0.1:8889"}


@pytest.fixture
def container():
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        yield container


@pytest.fixture(scope="module")
def emr_bundle(tmp_path_factory):
    return build_boot_bundle(
        tmp_path_factory.mktemp("emr"), "emr", ebbtide_config_path=ENGINE_CONFIG_PATH, autoscaler_max_workers=5
    )[1]


def test_emr_primary_node_gets_both_agents_and_is_configured_once(emr_bundle, container):
    container.write_file("/mnt/var/lib/info/extraInstanceData.json", '{"jobFlowId": "j-NEW", "region": "eu-west-1"}')
    run_bundle(container, emr_bundle, as_root=False)
    start_engine_stub(container, **COORDINATOR)
    log = wait_for_bundle(container)
    assert [container.get_unit_state(f"ebbtide-{name}") for name in ("quick-terminate", "autoscale")] == [
        "active"
    ] * 2, log
    status_sources = json.loads(container.resolve_path("/etc/ebbtide/quick-terminate.json").read_text())["witnesses"]
    assert status_sources["ec2"] == {"region": "eu-west-1"}
    assert container.run_command("sh", "-c", "ls -d /opt/ebbtide/quick-terminate/*/boto3")
    assert "j-NEW" in container.resolve_path("/etc/ebbtide/autoscale.json").read_text()
    assert "query.remote-task.max-error-duration=45s" in container.resolve_path(ENGINE_CONFIG_PATH).read_text()
    assert "Restarted" not in log

    container.write_file(ENGINE_CONFIG_PATH, "coordinator=true\n")
    run_bundle(container, emr_bundle)
    container.run_command("systemctl", "restart", ENGINE_UNIT)
    assert container.resolve_path(ENGINE_CONFIG_PATH).read_text() == "coordinator=true\n"


def test_error_in_one_file_leaves_the_engine_running_unchanged(emr_bundle):
    with NamespaceNetwork() as network, SystemdContainer(network.add_host(), shared=[TRINO.prefix]) as container:
        run_bundle(container, emr_bundle)
        container.run_command("ln", "-s", TRINO.install_dir, "/usr/lib/trino")
        container.write_file(
            ENGINE_CONFIG_PATH.replace("config", "access-control"),
            "access-control.name=file\nsecurity.config-file=etc/x",
        )
        start_engine_stub(container, **COORDINATOR | {"coordinator": False})
        log = wait_for_bundle(container)
        assert "security.config-file names" in log
        assert "grace-period" not in container.resolve_path(ENGINE_CONFIG_PATH).read_text()
        assert (container.get_unit_state(ENGINE_UNIT), container.get_unit_state("ebbtide-watch-notices")) == (
            "active",
            "active",
        )


def test_corrupt_bundle_does_not_fail_the_boot(tmp_path, emr_bundle, container):
    lines = emr_bundle.read_text().splitlines(keepends=True)
    (tmp_path / "boot.sh").write_text("".join(lines[:100] + lines[-10:]))
    assert "Cannot unpack into /opt/ebbtide-boot" in run_bundle(container, tmp_path / "boot.sh")
    start_engine_stub(container, **COORDINATOR)
    assert container.get_unit_state(ENGINE_UNIT) == "active"


@pytest.mark.cluster
def test_nodes_booted_in_either_order_join_configured_and_drain_on_notice(tmp_path):
    bundles = {kind: build_boot_bundle(tmp_path / kind, kind)[1] for kind in ("emr", "dataproc")}
    with NamespaceNetwork() as network, Cluster(TRINO, files={}, network=network, start=False) as cluster:
        ec2, gce = (
            cluster.enter_context(fake(network.controller.address)) for fake in (FakeEc2Metadata, FakeGceMetadata)
        )
        emr, dataproc = (
            cluster.enter_context(SystemdContainer(worker.host, worker, environment=ec2.environment | gce.environment))
            for worker in cluster.workers
        )
        cluster.coordinator.start()

        run_bundle(emr, bundles["emr"], as_root=False)
        emr.run_command("ln", "-s", emr.node.home, "/usr/lib/trino")
        emr.start_engine()
        dataproc.start_engine()
        run_bundle(dataproc, bundles["dataproc"])

        assert "Restarted" not in wait_for_bundle(emr)
        assert "Restarted trino.service" in wait_for_bundle(dataproc)
        cluster.wait_until_active(*cluster.workers)
        for worker in cluster.workers:
            assert "shutdown.grace-period" in (log := worker.log.read_text())
            assert "100.00s" in log

        ec2.schedule_spot_interruption(at=time.time() + 120)
        gce.preempt_instance()
        for worker in cluster.workers:
            wait_until(lambda worker=worker: worker.get_json("/v1/info/state") == "SHUTTING_DOWN", "the drain")
        drain = {"coordinator_url": cluster.url, "state": "drained", "min_workers": 0, "state_dir": str(tmp_path)}
        task = {"name": "drain", "ebbtide.trino.trino_worker": {**drain, "workers": ["worker-1", "worker-2"]}}
        assert [worker["phase"] for worker in run_tasks(tmp_path, [task]).get_result("drain")["workers"]] == [
            "drained"
        ] * 2
