"""drain_and_remove on real engines under real systemd, with Restart=always, mixed load and a slow cloud."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.fakes.aws import FakeAws
from tests.fakes.google import FakeGoogle
from tests.lab.ansible import run_playbook
from tests.lab.cluster import Cluster
from tests.lab.engines import ENGINES, PRESTO, TRINO
from tests.lab.load import MIXED_QUERY_NAMES, SMALL_BUFFERS, MixedLoad
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

pytestmark = [pytest.mark.cluster, pytest.mark.root]


@contextmanager
def start_cluster_on_hosts(engine, workers, grace_period):
    settings = {"properties": {**SMALL_BUFFERS, "shutdown.grace-period": grace_period}, "hive": True, "start": False}
    with NamespaceNetwork() as network, Cluster(engine, workers, network=network, **settings) as cluster:
        containers = [cluster.enter_context(SystemdContainer(node.host, node)) for node in cluster.nodes]
        for container in containers:
            container.start_engine(restart="always")
        cluster.wait_until_active(*cluster.workers)
        yield cluster, containers


def make_unroutable(containers):
    """Block the routes from the controller's namespace, in which this thread and the cloud fake run."""
    for container in containers:
        subprocess.run(["ip", "route", "add", "unreachable", container.host.address], check=True)


def remove_under_load(directory, cluster, containers, cloud, **variables):
    with MixedLoad(cluster, long_seconds=8) as load:
        run = run_playbook(
            directory,
            "ebbtide.trino.drain_and_remove",
            inventory=build_container_inventory(containers[0], containers[1:]),
            variables=variables,
            env=cloud.environment,
        )
    print(run.output, load.success_counts)
    assert load.errors == []
    assert set(load.success_counts) == set(MIXED_QUERY_NAMES)
    return run


def test_trino_on_emr_with_workers_unroutable_from_the_controller(tmp_path):
    with start_cluster_on_hosts(TRINO, 2, "2m") as (cluster, containers), FakeAws() as aws:
        group = aws.add_emr_group(removal_time=3)
        for container in containers[1:]:
            group.add_instance(container.host.address, container.force_power_off)
        make_unroutable(containers[1:])
        pool = {"provider": "emr", "cluster": aws.cluster_id}
        remove_under_load(tmp_path, cluster, containers, aws, ebbtide_pool=pool, ebbtide_size="1")
        assert sorted(container.running for container in containers[1:]) == [False, True]
        assert (group.target_size, group.cloud_selected_instances) == (1, [])


def test_engine_is_stopped_before_the_cloud_call_where_its_host_is_reachable(tmp_path):
    with start_cluster_on_hosts(TRINO, 2, "2m") as (cluster, containers), FakeAws() as aws:
        aws.add_emr_group(removal_time=1).add_instance(containers[1].host.address, containers[1].force_power_off)
        unit_states = []
        aws.before_call_hooks["ModifyInstanceGroups"] = lambda _: unit_states.append(
            [container.get_unit_state("trino.service") for container in containers]
        )
        pool = {"provider": "emr", "cluster": aws.cluster_id}
        remove_under_load(tmp_path, cluster, containers, aws, ebbtide_pool=pool, ebbtide_size=0)
        assert (unit_states, containers[1].running) == ([["active", "inactive", "active"]], False)


@pytest.mark.on_demand
def test_presto_on_dataproc_stays_down_until_the_slow_cloud_removes_it(tmp_path):
    with start_cluster_on_hosts(PRESTO, 2, "15s") as (cluster, containers), FakeGoogle(removal_time=3600) as google:
        removed_container = containers[1]
        instance = google.secondary.add_instance(removed_container.host.address, removed_container.force_power_off)
        google.primary.add_instance(containers[2].host.address)
        unit_states = []

        def delete_instance_after_exit(_):
            if (
                instance.state == "leaving"
                and removed_container.running
                and removed_container.get_unit_state("presto.service") != "active"
            ):
                unit_states.append(
                    (
                        removed_container.get_unit_property("presto.service", "NRestarts"),
                        removed_container.get_unit_state("presto.service"),
                    )
                )
                instance.termination_time = 0

        google.before_call_hooks["compute.instances.list"] = delete_instance_after_exit
        variables = {"ebbtide_pool": google.pool_options, "ebbtide_cloud_timeout": "2m"}
        remove_under_load(tmp_path, cluster, containers, google, ebbtide_workers="worker-1", **variables)
        assert (unit_states, removed_container.running) == ([("0", "inactive")], False)


@pytest.mark.on_demand
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_an_unroutable_worker_that_systemd_restarts_is_drained_again(tmp_path, engine):
    with start_cluster_on_hosts(engine, 2, "20s") as (cluster, containers), FakeAws() as aws:
        removed_container, restarts = containers[1], []

        def power_off():
            restarts.append(int(removed_container.get_unit_property(f"{engine}.service", "NRestarts")))
            removed_container.force_power_off()
            cluster.network.disconnect_host(removed_container.host)

        aws.add_auto_scaling_group(removal_time=85).add_instance(removed_container.host.address, power_off)
        make_unroutable(containers[1:])
        pool = {"provider": "auto_scaling_group", "group": "workers"}
        run = remove_under_load(tmp_path, cluster, containers, aws, ebbtide_pool=pool, ebbtide_size=0)
        assert restarts[0] >= 1
        assert "restarted while the cloud" in " ".join(run.output.split())
