"""worker_pool and drain_and_remove through ansible-playbook, on a simulated cluster."""

import json
import re

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.modules.worker_pool import EXAMPLES
from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.google import FakeGoogle
from tests.lab.ansible import LOCAL_CONNECTION, run_playbook, run_tasks
from tests.lab.engine_stub import ENGINE_UNIT, start_engine_stub
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

PLAYBOOK = "ebbtide.trino.drain_and_remove"
INVENTORY = {"trino_coordinator": {"hosts": {"coordinator": {**LOCAL_CONNECTION, "ebbtide_become": False}}}}


def get_published_stats(run):
    return run.get_result("Publish")["ansible_stats"]["data"]["ebbtide_drain_and_remove"]


def test_playbook_plans_and_removes_with_survey_strings_and_awx_credential(tmp_path):
    with SimulatedHttpCluster(workers=3) as cluster, FakeGoogle(removal_time=1) as google:
        instances = [google.secondary.add_instance(worker.address, worker.kill) for worker in cluster.workers]
        (tmp_path / "key").write_text(json.dumps(google.create_service_account_key()))
        query = cluster.submit_query(3600, workers=cluster.workers[:1])
        query.start_time -= 60
        settings = {
            "inventory": INVENTORY,
            "env": {**google.environment, "GCP_SERVICE_ACCOUNT_FILE": str(tmp_path / "key")},
            "variables": {
                "ebbtide_coordinator_url": cluster.url,
                "ebbtide_connection": {"state_dir": str(tmp_path)},
                "ebbtide_pool": {"provider": "dataproc", "cluster": "trino", "region": google.region},
                "ebbtide_workers": "",
                "ebbtide_size": "1",
                "ebbtide_force": "false",
                "ebbtide_min_workers": "",
                "ebbtide_timeout": "120",
            },
        }
        plan = run_playbook(tmp_path, PLAYBOOK, "--check", **settings)
        assert f"Drain worker-2, then remove {instances[1].name}. This drain cannot be undone." in plan.output
        assert len(get_published_stats(plan)["plan"]) == 2
        assert {worker.state for worker in cluster.workers} == {"ACTIVE"}

        run = run_playbook(tmp_path, PLAYBOOK, **settings)
        assert re.search(r"\d s  (?!Drain worker-).*worker-2", run.output), "no drain progress was printed"
        assert sorted(get_published_stats(run)["removed"]) == [instance.name for instance in instances[1:]]
        assert (google.secondary.existing_instances, cluster.failed_queries) == (instances[:1], [])


@pytest.mark.parametrize("choice", [{}, {"ebbtide_size": 0, "ebbtide_workers": ["worker-1"]}])
def test_exactly_one_of_workers_and_size_is_required(tmp_path, choice):
    variables = {"ebbtide_pool": {"provider": "emr"}, **choice}
    run = run_playbook(tmp_path, PLAYBOOK, inventory=INVENTORY, variables=variables, check=False)
    assert run.status
    assert "exactly one of ebbtide_workers and ebbtide_size" in run.output


def test_limit_that_excludes_the_coordinator_is_rejected(tmp_path):
    hosts = INVENTORY | {"trino_workers": {"hosts": {"worker-1": LOCAL_CONNECTION}}}
    run = run_playbook(tmp_path, PLAYBOOK, "--limit", "worker-1", inventory=hosts, check=False)
    assert run.status
    assert "trino_coordinator must contain exactly one host" in run.output


def test_module_examples_run_and_cloud_secrets_stay_on_the_controller(tmp_path):
    with SimulatedHttpCluster(workers=2) as cluster, FakeAws() as aws, FakeGoogle() as google:
        aws.add_emr_group(size=1)
        aws.add_auto_scaling_group("trino-workers", 4)
        google.secondary.add_instance(cluster.workers[0].address, name="trino-sw-x1f4")
        examples = EXAMPLES.replace("http://localhost:8889", cluster.url).replace("http://localhost:8060", cluster.url)
        defaults = {
            "group/ebbtide.trino.cloud": {"access_key": "key", "secret_key": "hunter2", "project": google.project},
            "ebbtide.trino.worker_pool": {"auth_kind": "machineaccount", "state_dir": str(tmp_path)},
        }
        tasks = [{"module_defaults": defaults, "block": yaml.safe_load(examples)}]
        run = run_tasks(tmp_path, tasks, "--check", "-vvv", env=aws.environment | google.environment)
    assert run.get_result("ten task nodes")["plan"] == ["Scale up EMR task group ig-TASK from 1 to 10 instances."]
    assert run.get_result("one secondary worker")["chosen"][0]["workers"][0]["node_id"] == "worker-1"
    assert (run.get_result("Describe")["size"], run.get_result("Describe")["changed"]) == (4, False)
    assert "hunter2" not in run.output


@pytest.mark.root
def test_static_host_is_drained_stopped_and_disabled_until_its_next_start(tmp_path):
    with NamespaceNetwork() as network, SimulatedHttpCluster(workers=2) as cluster:
        containers = [network.enter_context(SystemdContainer(network.add_host())) for _ in cluster.workers]
        for container, worker in zip(containers, cluster.workers, strict=True):
            container.write_file("/etc/trino/conf/node.properties", f"node.id={worker.node_id}\n")
            start_engine_stub(container, coordinator=False, port=cluster.port, coordinator_url=cluster.url)
        hosts = build_container_inventory(None, containers)
        hosts["all"]["children"] |= INVENTORY
        variables = {
            "ebbtide_coordinator_url": cluster.url,
            "ebbtide_connection": {"state_dir": str(tmp_path)},
            "ebbtide_pool": {"provider": "static"},
            "ebbtide_workers": "worker-2\n",
        }
        run = run_playbook(tmp_path, PLAYBOOK, inventory=hosts, variables=variables)
        assert get_published_stats(run)["removed"] == ["worker-2"]
        assert [worker.state for worker in cluster.workers] == ["ACTIVE", "SHUTTING_DOWN"]
        units = [
            (container.get_unit_state(ENGINE_UNIT), container.get_unit_property(ENGINE_UNIT, "UnitFileState"))
            for container in containers
        ]
        assert units == [("active", "enabled"), ("inactive", "disabled")]
        assert [container.get_unit_property(ENGINE_UNIT, "RestartPreventExitStatus") for container in containers] == [
            "",
            "0",
        ]
        assert run_playbook(tmp_path, PLAYBOOK, inventory=hosts, variables=variables).changed == []

        removed = containers[1]
        removed.run_command("systemctl", "start", ENGINE_UNIT)
        assert (
            removed.get_unit_property(ENGINE_UNIT, "UnitFileState"),
            removed.get_unit_property(ENGINE_UNIT, "NeedDaemonReload"),
        ) == ("enabled", "no")
        removed.run_command("systemctl", "disable", ENGINE_UNIT)
        removed.run_command("systemctl", "restart", ENGINE_UNIT)
        assert (removed.get_unit_state(ENGINE_UNIT), removed.get_unit_property(ENGINE_UNIT, "UnitFileState")) == (
            "active",
            "disabled",
        )
