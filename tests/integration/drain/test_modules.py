"""The modules under the real ansible-playbook, against the simulated cluster."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.modules import trino_cluster_info, trino_worker
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook


@pytest.fixture
def run_cluster_tasks(tmp_path):
    def run_tasks(cluster, tasks, *options):
        defaults = {"group/ebbtide.trino.cluster": {"coordinator_url": cluster.url, "state_dir": str(tmp_path)}}
        plays = [{"hosts": "all", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}]
        return run_playbook(tmp_path, plays, *options)

    return run_tasks


def build_worker_task(name, **options):
    return {"name": name, "ebbtide.trino.trino_worker": {"state": "drained", **options}, "ignore_errors": True}


def test_examples_drain_report_progress_and_reactivate(run_cluster_tasks):
    with SimulatedHttpCluster("477", workers=3) as cluster:
        examples = (trino_worker.EXAMPLES + trino_cluster_info.EXAMPLES).replace("http://localhost:8080", cluster.url)
        drain, activate, *info_tasks = yaml.safe_load(examples)
        query = cluster.submit_query(600, workers=cluster.workers[2:])
        query.create_time -= 60
        cluster.submit_query(600, is_held_in_queue=True)
        run = run_cluster_tasks(cluster, [drain, {**drain, "name": "Again"}, *info_tasks, activate])
        assert [worker.state for worker in cluster.workers] == ["ACTIVE"] * 3
    assert [name for _, name in run.changed] == [drain["name"], activate["name"]]
    assert [worker["phase"] for worker in run.get_result("Again")["workers"]] == ["drained"] * 2
    assert re.search(r"\d s  worker-1, worker-2: \w", run.output)
    info = run.get_result("Get the cluster")
    assert info["worker_states"] == {"draining": 2, "active": 1}
    assert info["workers"][0]["drain"]["owner"] == "ansible"
    assert info["workers"][2]["queries"] == [query.query_id]
    assert info["sees_all_queries"]
    assert "a secret" not in json.dumps(info)
    assert run.get_result("List the workers")["msg"] == ["worker-1", "worker-2"]


def test_check_mode_errors_and_timeouts(run_cluster_tasks):
    with SimulatedHttpCluster("434", workers=3) as cluster:
        cluster.workers[2].may_change_state = False
        run = run_cluster_tasks(
            cluster,
            [
                build_worker_task("plan", workers="worker-1\nworker-2") | {"check_mode": True},
                build_worker_task("no permission", workers=["worker-2", "worker-3"]),
                build_worker_task("bad timeout", workers=["worker-2"], timeout="soon"),
                build_worker_task("timeout", workers=["worker-1"], timeout=0),
                build_worker_task("forced", workers=["worker-1"], timeout=0, force=True),
            ],
        )
        assert [worker.state for worker in cluster.workers] == ["SHUTTING_DOWN", "ACTIVE", "ACTIVE"]
    planned = [(row["node_id"], row["phase"], row["reversible"]) for row in run.get_result("plan")["workers"]]
    assert planned == [("worker-1", "planned", False), ("worker-2", "planned", False)]
    assert re.fullmatch(r"worker-1, worker-2: .*434\.", run.get_result("plan")["msg"])
    assert '"allow": ["read", "write"]' in run.get_result("no permission")["msg"]
    assert "'soon'" in run.get_result("bad timeout")["msg"]
    timed_out = run.get_results("timeout")[-1]
    assert timed_out["changed"]
    assert not timed_out["done"]
    assert timed_out["workers"][0]["reversible"] is False
    assert run.get_result("forced")["forced"]


def test_status_prints_a_table_or_json(tmp_path):
    def run_status(*options):
        command = [Path(sys.executable).with_name("ebbtide"), "status", "--coordinator-url", cluster.url]
        return subprocess.run([*command, "--state-dir", tmp_path, *options], capture_output=True, text=True)

    with SimulatedHttpCluster("0.284") as cluster:
        cluster.submit_query(600, user="\x1b[2Jmallory")
        cluster.workers[1].kill()
        cluster.submit_query(600, user="\x1b[2Jmallory")
        table, report = run_status().stdout, json.loads(run_status("--json").stdout)
    assert table.startswith("Presto 0.284")
    assert "1 active, 1 down" in table
    assert "mallory" in table
    assert "\x1b" not in table
    assert [worker["state"] for worker in report["workers"]] == ["active", "down"]
    assert report["decisions"] == []
    unreachable = run_status()
    assert (unreachable.returncode, unreachable.stdout) == (1, "")
    assert cluster.url in unreachable.stderr
