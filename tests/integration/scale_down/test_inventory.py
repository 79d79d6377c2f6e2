"""Tests the inventory plugin through ansible-playbook."""

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.inventory.cluster import EXAMPLES
from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.google import FakeGoogle
from tests.lab.ansible import run_playbook

FROM_COORDINATOR, FROM_EMR, FROM_BOTH = yaml.safe_load_all(EXAMPLES)
DEBUG_TASK = {
    "name": "Show",
    "ansible.builtin.debug": {"msg": {"groups": "{{ group_names }}", "variables": "{{ host_variables }}"}},
}
HOST_VARIABLES = ("ansible_host", "ansible_user", "trino_node_id", "trino_state", "ebbtide_pool")


def run_with_inventory(directory, source, **settings):
    variables = {name: f"{{{{ {name} | default(none) }}}}" for name in HOST_VARIABLES}
    play = {"hosts": "all", "gather_facts": False, "vars": {"host_variables": variables}, "tasks": [DEBUG_TASK]}
    return run_playbook(directory, [play], inventory=source, **settings)


def get_inventory_hosts(directory, source, env=None):
    run = run_with_inventory(directory, source, env=env)
    assert "WARNING" not in run.output, run.output
    return {task["host"]: task["result"]["msg"] for task in run.tasks}


def test_coordinator_source_contacts_no_worker(tmp_path):
    with SimulatedHttpCluster(workers=1) as cluster:
        templated_worker = cluster.add_worker("{{ 6 * 7 }}")
        url = "{{ lookup('env', 'LAB_URL') }}"
        hosts = get_inventory_hosts(tmp_path, FROM_COORDINATOR | {"coordinator_url": url}, {"LAB_URL": cluster.url})
        assert [cluster.servers[worker.url].requests for worker in cluster.workers] == [[], []]
    assert hosts[cluster.coordinator.address]["groups"] == ["trino_coordinator"]
    assert hosts[cluster.workers[0].address]["groups"] == ["trino_active", "trino_workers"]
    assert hosts[templated_worker.address]["variables"]["trino_node_id"] == "{{ 6 * 7 }}"


def test_emr_source_lists_running_instances(tmp_path):
    with FakeAws() as aws:
        primary = aws.add_emr_group("primary", role="MASTER")
        first, _ = primary.add_instance(spot=False), primary.add_instance(spot=False)
        core = aws.add_emr_group("core", role="CORE").add_instance(spot=False)
        tasks = [aws.add_emr_group(name).add_instance() for name in ("one", "two")]
        aws.add_emr_group("booting", boot_time=600).target_size = 1
        hosts = get_inventory_hosts(tmp_path, FROM_EMR | {"access_key": "key", "secret_key": "secret"}, aws.environment)
    assert {name: host["groups"] for name, host in hosts.items()} == {
        first.ec2_id: ["trino_coordinator"],
        core.ec2_id: ["trino_unknown", "trino_workers"],
        **{task.ec2_id: ["trino_removable", "trino_spot", "trino_unknown", "trino_workers"] for task in tasks},
    }
    variables = hosts[core.ec2_id]["variables"]
    assert (variables["ansible_host"], variables["ansible_user"]) == (core.address, "hadoop")
    assert variables["ebbtide_pool"] == {"provider": "emr", "cluster": aws.cluster_id}


@pytest.mark.parametrize(("queue_is_full", "state"), [(False, "active"), (True, "unknown")])
def test_coordinator_and_cloud_sources_are_merged(tmp_path, queue_is_full, state):
    with SimulatedHttpCluster("477", workers=2) as cluster, FakeGoogle() as google:
        cluster.queue_is_full = queue_is_full
        master = google.masters.add_instance(cluster.coordinator.address, spot=False)
        primary = google.primary.add_instance(cluster.workers[0].address, spot=False)
        registered, absent = google.secondary.add_instance(cluster.workers[1].address), google.secondary.add_instance()
        hosts = get_inventory_hosts(
            tmp_path, FROM_BOTH | google.credentials | {"coordinator_url": cluster.url}, google.environment
        )
    assert {name: set(host["groups"]) - {"zone_us_central1_a"} for name, host in hosts.items()} == {
        master.name: {"trino_coordinator"},
        primary.name: {"trino_workers", f"trino_{state}"},
        registered.name: {"trino_workers", f"trino_{state}", "trino_removable", "trino_spot"},
        absent.name: {"trino_workers", "trino_absent", "trino_removable", "trino_spot"},
    }
    assert "zone_us_central1_a" in hosts[registered.name]["groups"]


def test_source_without_coordinator_url_or_provider_is_rejected(tmp_path):
    assert "Set coordinator_url" in run_with_inventory(tmp_path, {"plugin": "ebbtide.trino.cluster"}).output
