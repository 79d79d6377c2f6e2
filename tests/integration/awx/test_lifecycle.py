"""Every playbook in turn on one real cluster, launched as AWX would."""

import pytest

from tests.fakes.metadata import FakeEc2Metadata
from tests.fakes.permissions import AwsWithPermissions
from tests.fakes.storage import FakeStorage
from tests.lab.awx import TEMPLATES, AwxJobRunner, render_credential_variables
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.load import SHORT_QUERY_NAMES, MixedLoad
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

SETTINGS = {
    "ebbtide_platform": "ec2",
    "ebbtide_boot_python": "3.11",  # The Python version of the lab's wheels.
    "node_config_node_failure": {"retry_policy": "query"},
    "node_config_worker_properties": {"task.max-drivers-per-task": None},
    "node_config_grant_shutdown": True,
    "ebbtide_min_workers": 0,  # Both workers are restarted in one batch.
}


@pytest.mark.cluster
@pytest.mark.root
@pytest.mark.on_demand
def test_job_templates_take_a_cluster_from_failing_preflight_to_protected(tmp_path, tarball):
    awx, launched = AwxJobRunner(tmp_path, tarball), set()
    with NamespaceNetwork() as network, Cluster(TRINO, files={}, hive=True, network=network, start=False) as cluster:
        metadata = cluster.enter_context(FakeEc2Metadata(network.controller.address))
        aws = cluster.enter_context(AwsWithPermissions(network.controller.address))
        storage, environment = cluster.enter_context(FakeStorage()), metadata.environment | aws.environment
        with cluster.workers[1].config.open("a") as config:
            config.write("task.max-drivers-per-task=7\n")
        coordinator, *workers = (
            cluster.enter_context(SystemdContainer(node.host, node, environment=environment)) for node in cluster.nodes
        )
        group = aws.add_emr_group("task")
        for container in (coordinator, *workers):
            container.start_engine()
        for container in workers:
            group.add_instance(container.host.address, container.force_power_off)
        pool = {"provider": "emr", "cluster": aws.cluster_id}
        wheels = build_agent_wheelhouse()
        hosts = build_container_inventory(
            coordinator, workers, ebbtide_pool=pool, ebbtide_wheelhouse=wheels, **SETTINGS
        )

        def launch_job(name, expected="successful", cloud=aws, **answers):
            launched.add(name)
            status, published, output = awx.launch_job(
                name, hosts, cloud.environment, render_credential_variables(user="ops"), **answers
            )
            assert status == expected, output
            return published

        cluster.wait_until_active(*cluster.workers)
        group.fields["AutoScalingPolicy"] = {"Status": {"State": "ATTACHED"}}
        assert launch_job("preflight", "failed")["ebbtide_preflight"]["faults"] == [
            *("shutdown_right", "supervisor", "grace_period", "retry_policy", "fencing", "competing_autoscaler"),
            *("same_configuration", "agents"),
        ]

        group.fields.clear()
        assert launch_job("configure")["ebbtide_configure"]["restart_needed"] == ["coordinator", "worker-1", "worker-2"]
        launch_job("rolling restart", ebbtide_batch_size="2", ebbtide_restart_coordinator="true")
        assert launch_job("install agents")["ebbtide_agents"].keys() == {"coordinator", "worker-1", "worker-2"}

        with MixedLoad(cluster, SHORT_QUERY_NAMES, query_interval=1.5) as load:
            checks = launch_job("preflight")["ebbtide_preflight"]["checks"]
            assert {name: check for name, check in checks.items() if check["status"] != "pass"} == {}
            assert len(launch_job("drain and remove", ebbtide_size="1")["ebbtide_drain_and_remove"]["removed"]) == 1
        assert load.errors == []
        assert sum(container.running for container in workers) == 1

        bundle = launch_job("boot bundle", cloud=storage, ebbtide_boot_upload="s3://bucket/")["ebbtide_boot_bundle"]
        assert bundle["url"].removeprefix("s3://") in storage.objects
    assert launched == TEMPLATES.keys()
