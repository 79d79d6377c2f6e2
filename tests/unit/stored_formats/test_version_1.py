"""Files that release 0.1.0 wrote load whole, and the work that they describe is completed.

Each directory under v1/ holds that release's files, byte for byte. Its cluster.json is not a stored format: it
describes the simulated cluster and instance group at the time when the files were written.
"""

import argparse
import json
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._cli import autoscale, quick_terminate, watch_notices
from ansible_collections.ebbtide.trino.plugins.module_utils._config.node_info import build_node_info
from ansible_collections.ebbtide.trino.plugins.module_utils._install.boot.stages import BootStageRunner
from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import plan_deployment
from tests.fakes.clock import FakeClock
from tests.fakes.drain_store import InMemoryDrainStore
from tests.fakes.instances import FakeInstance
from tests.unit.autoscaler.harness import AutoscalerHarness
from tests.unit.pool_resize.harness import WorkerPoolHarness

SAMPLES = Path(__file__).parent / "v1"
COMMANDS = {"autoscale": autoscale, "quick-terminate": quick_terminate, "watch-notices": watch_notices}


def read_sample(*dependencies):
    return json.loads(SAMPLES.joinpath(*dependencies).read_bytes())


def restore_cluster(snapshot, cluster, group):
    """Rebuild the instances, workers and queries of `snapshot`. Return each instance's worker."""
    workers = {}
    cluster.coordinator.start_time, group.target_size = snapshot["coordinator_started"], snapshot["target"]
    for fields in snapshot["instances"]:
        instance = FakeInstance(**{name: value for name, value in fields.items() if name != "worker"})
        group.instances.append(instance)
        if details := fields["worker"]:
            worker = workers[instance] = cluster.add_worker(details["node_id"], instance.address)
            worker.start_time, instance.power_off = details["started"], worker.fail_host
            cluster.change_state(worker, details["state"])
    cluster.clock.now, cluster.clock.boot_timestamp = snapshot["time"], snapshot["booted"]
    for query in snapshot["queries"]:
        assigned = [worker for worker in workers.values() if worker.node_id in query["node_ids"]]
        cluster.submit_query(query["remaining_seconds"], workers=assigned).query_id = query["query_id"]
    return workers


def restore_autoscaler(state_directory, name):
    snapshot = read_sample(name, "cluster.json")
    policy = build_policy(snapshot["policy"])
    harness = AutoscalerHarness(state_directory, 0, version=snapshot["version"], policy=policy)
    harness.clock.now = snapshot["time"] - 20
    harness.cluster._time = harness.cluster._last_poll_time = harness.cluster._last_node_step_time = harness.clock.now
    harness.workers = restore_cluster(snapshot, harness.cluster, harness.group)
    harness._provisioning_instances = [instance for instance in harness.group.instances if instance.state == "booting"]
    for path in (SAMPLES / name).iterdir():
        harness.stored_files[InMemoryDrainStore(harness.clock).path if path.stem == "ledger" else path.name] = (
            path.read_bytes()
        )
    harness.start_agent()
    return harness


@pytest.mark.parametrize("name", ["drain_434", "drain_476"])
def test_autoscaler_completes_a_stored_drain(tmp_path, name):
    harness = restore_autoscaler(tmp_path, name)
    (query,) = harness.cluster.list_unfinished_queries()
    draining_ids = [request["id"] for request in read_sample(name, "journal.json")["departures"]]
    harness.run_until(lambda: harness.pool.changes, timeout=1600)
    ((action, instance_ids),) = harness.pool.changes
    assert (action, instance_ids[: len(draining_ids)]) == ("remove", draining_ids)
    assert (query.state, harness.cluster.failed_queries, harness.problems) == ("FINISHED", [], {})


def test_autoscaler_does_not_repeat_a_stored_removal(tmp_path):
    harness = restore_autoscaler(tmp_path, "removal")
    harness.policy = build_policy({"min_workers": 2, "max_workers": 2})
    harness.start_agent()
    harness.run_for(120)
    assert (harness.pool.changes, harness.size, len(harness.active_workers), harness.problems) == ([], 2, 2, {})
    assert json.loads(harness.stored_files["journal.json"])["departures"] == []


def test_autoscaler_does_not_repeat_a_stored_scale_up(tmp_path):
    harness = restore_autoscaler(tmp_path, "scale_up")
    harness.run_for(120)
    assert (harness.pool.changes, len(harness.active_workers), harness.problems) == ([], 3, {})


@pytest.mark.parametrize("name", ["drain_434", "drain_476", "removal", "scale_up"])
def test_autoscaler_keeps_every_stored_value(tmp_path, name):
    harness = restore_autoscaler(tmp_path, name)
    del harness.stored_files["policy.json"]
    harness.agent.stop()
    assert json.loads(harness.stored_files["policy.json"])["memory"] == read_sample(name, "policy.json")["memory"]
    harness.run_cycle()
    journal, expected_journal = json.loads(harness.stored_files["journal.json"]), read_sample(name, "journal.json")
    assert (journal["pool"], journal["adopted"]) == (expected_journal["pool"], expected_journal["adopted"])
    assert journal["size_after_removal"] == expected_journal["size_after_removal"]
    for request, expected in zip(journal["departures"], expected_journal["departures"], strict=True):
        assert request.items() >= expected.items()
    expected_decisions = read_sample(name, "decisions.json")["decisions"]
    assert (
        json.loads(harness.stored_files["decisions.json"])["decisions"][: len(expected_decisions)] == expected_decisions
    )


def test_worker_pool_completes_a_stored_drain(tmp_path):
    snapshot = read_sample("worker_pool", "cluster.json")
    harness = WorkerPoolHarness(FakeClock(snapshot["time"] - 20), tmp_path, size=0)
    restore_cluster(snapshot, harness.cluster, harness.group)
    (tmp_path / "drains").mkdir()
    (tmp_path / "drains/ledger.json").write_bytes((SAMPLES / "worker_pool/ledger.json").read_bytes())
    (expected,) = read_sample("worker_pool", "ledger.json")["drains"]
    assert harness.run_resize(size=2).removed_names == [expected["machine"]]
    assert harness.cluster.failed_queries == []
    assert harness.create_drain_manager().get_records()[expected["url"]].created_at == expected["began"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("autoscale", {"join_timeout": 1200, "query_patience": 600, "metrics_port": 9743}),
        ("quick-terminate", {"give_up_after": 20, "witnesses": {"yarn": {"url": "http://primary.internal:8088"}}}),
        ("watch-notices", {"drain_lead": 300, "platform": "emr", "worker_url": "http://127.0.0.1:8889"}),
    ],
)
def test_agent_accepts_stored_settings(tmp_path, name, expected):
    parser = argparse.ArgumentParser()
    COMMANDS[name].add_arguments(parser)
    path = SAMPLES / "settings" / f"{name}.json"
    arguments = parser.parse_args(["--config", str(path), "--state-dir", str(tmp_path), "--check"])
    settings = COMMANDS[name].COMMAND.load_settings(arguments)
    assert {key: settings[key] for key in expected} == expected
    assert (settings["connection"]["user"], settings["connection"]["internal_secret"]) == ("ops", "sample-secret")
    assert COMMANDS[name].run(arguments) == 0


def test_boot_stages_apply_a_stored_plan(tmp_path):
    plan, config_path = read_sample("boot", "plan.json"), tmp_path / "config.properties"
    config_path.write_text("coordinator=false\ndiscovery.uri=http://coordinator:8889\n")
    plan["config_path"], plan["settings"]["emrfs_path"] = str(config_path), str(tmp_path / "emrfs-site.xml")
    BootStageRunner(plan).run_stage("configure")
    assert "shutdown.grace-period=100s" in config_path.read_text()
    assert "exchange.base-directories=/mnt/exchange" in (tmp_path / "exchange-manager.properties").read_text()
    assert "fs.s3.maxRetries" in (tmp_path / "emrfs-site.xml").read_text()

    node = build_node_info(None, "emr") | {"url": "http://node", "coordinator_url": "http://coordinator"}
    node["emr"] = {"cluster_id": "j-0", "region": "us-east-1"}
    agents = plan["agents"].items()
    deployments = {name: plan_deployment(name, node, agent["settings"], agent["connection"]) for name, agent in agents}
    assert deployments.keys() == COMMANDS.keys()
    assert deployments["autoscale"]["settings"]["policy"] == {"max_workers": 10}
