"""Pause, dry run, metrics, the decisions that `ebbtide status` shows, and the files behind them."""

import json
import logging
import re
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.observability import (
    MAX_STORED_DECISIONS,
    read_recent_decisions,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.settings import (
    AutoscalerSettings,
    read_query_wait_timeout,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.state import AutoscalerState
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.topics import AutoscalerTopic
from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import dispatch_command
from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import (
    CorruptStateFileError,
    StateFile,
    UnsupportedFormatError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import plan_deployment
from tests.unit.autoscaler.harness import SCHEMA

SETTINGS = {
    "coordinator_url": "http://127.0.0.1:9",
    "pool": {"provider": "emr", "cluster": "j-1"},
    "policy": {"max_workers": 3},
}


def run_autoscale_command(*arguments):
    return dispatch_command(argv=["autoscale", *map(str, arguments)])


def read_decisions(harness):
    for name, content in harness.stored_files.items():
        if name.startswith("decisions"):
            (harness.state_directory / name).write_bytes(content)
    return read_recent_decisions(harness.state_directory)


def test_pause_survives_restart_and_blocks_removal(create_harness, tmp_path):
    harness = create_harness(3)
    harness.policy.target = 2
    harness.run_for(10)
    assert run_autoscale_command("--pause", "--state-dir", tmp_path) == 0
    harness.start_agent()
    for harness.policy.target in (1, 5):
        harness.run_for(60)
    assert (harness.pool.changes, len(harness.active_workers), harness.runtime.health["paused"]) == ([], 2, True)
    assert "paused" in read_decisions(harness)[-1]["reason"]
    assert run_autoscale_command("--resume", "--state-dir", tmp_path) == 0
    harness.run_until(lambda: harness.size == len(harness.active_workers) == 5)


def test_pause_fails_without_state_directory(tmp_path, capsys):
    assert run_autoscale_command("--pause", "--state-dir", tmp_path / "none") == 1
    assert str(tmp_path / "none") in capsys.readouterr().err


def test_dry_run_logs_each_action_once_and_changes_nothing(create_harness):
    harness = create_harness(3, settings={"dry_run": True})
    for harness.policy.target in (5, 1):
        harness.run_for(100)
    assert [record["action"] for record in read_decisions(harness) if record["action"] != "hold"] == ["grow", "drain"]
    assert any(re.search(r"\b3\b.*\b5\b.*scripted target", message) for message in harness.log_messages)
    assert not harness.pool.changes
    other_requests = [(item.method, item.body) for item in harness.cluster.transport.requests if item.method != "GET"]
    assert other_requests == [("POST", b"SHOW SESSION LIKE 'required_workers_count'")]
    assert set(harness.stored_files) == {"decisions-dry-run.json", "policy-dry-run.json"}


def test_decisions_have_reasons_and_survive_restart(create_harness):
    harness = create_harness(1)
    for harness.policy.target in (2, 1):
        harness.run_for(120)
        harness.start_agent()
    actions = [record for record in read_decisions(harness) if record["action"] != "hold"]
    assert [record["action"] for record in actions] == ["grow", "drain", "remove"]
    assert re.search(r"\b1\b.*\b2\b.*scripted target", actions[0]["reason"])
    assert (actions[1]["serving"], actions[1]["target"]) == (2, 1)


def test_decision_log_is_truncated(create_harness):
    harness = create_harness(1, settings={"paused": True})
    for harness.policy.target in range(2 * MAX_STORED_DECISIONS):
        harness.run_cycle()
    assert [record["target"] for record in read_decisions(harness)] == list(
        range(MAX_STORED_DECISIONS, 2 * MAX_STORED_DECISIONS)
    )


def test_missing_state_directory_has_no_decisions(tmp_path):
    assert read_recent_decisions(tmp_path / "none") == []


def test_metrics_have_documented_names_and_labels(create_harness):
    harness = create_harness(2)
    harness.cluster.workers[0].cpu_load, harness.policy.target = 0.5, 5
    harness.run_for(10)
    expected = {
        'ebbtide_autoscaler_machines{state="serving"} 2.0',
        'ebbtide_autoscaler_machines{state="booting"} 3.0',
        'ebbtide_autoscaler_decisions_total{action="grow"} 1.0',
        "ebbtide_autoscaler_target 5.0",
        "ebbtide_autoscaler_busy_cores 4.0",
        "ebbtide_autoscaler_running_queries 0.0",
        "ebbtide_autoscaler_waiting_queries 0.0",
        "ebbtide_autoscaler_runnable_drivers 0.0",
        "ebbtide_autoscaler_memory_used 0.0",
    }
    assert expected <= set(harness.runtime.metrics.render_text().splitlines())


def test_policy_state_is_restored_unless_corrupt(create_harness):
    harness = create_harness(1)
    harness.run_for(20)
    for expected in (5, 1):
        harness.agent.stop()
        if expected == 1:
            harness.stored_files["policy.json"] = b"{"
        harness.start_agent()
        harness.run_cycle()
        assert json.loads(harness.stored_files["policy.json"])["memory"] == {"cycles": expected}


def test_journal_round_trips_through_a_file(create_harness, tmp_path):
    harness = create_harness(3, removal_time=100)
    harness.policy.target = 2
    harness.run_until(lambda: harness.pool.changes)
    fields = json.loads(harness.stored_files["journal.json"])
    assert fields.pop("format_version") == 1
    StateFile(tmp_path / "journal.json").write(fields)
    assert StateFile(tmp_path / "journal.json").read(AutoscalerState.from_json).to_json() == fields
    assert [request["step"] for request in fields["departures"]] == ["remove"]


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"format_version": 1}', b"[" * 100_000])
def test_corrupt_journal_is_rejected_and_kept(create_harness, content):
    harness = create_harness(1)
    harness.stored_files["journal.json"] = content
    with pytest.raises(CorruptStateFileError, match=r"journal\.json"):
        harness.start_agent()
    assert harness.stored_files["journal.json"] == content


def test_newer_journal_format_is_rejected(create_harness):
    harness = create_harness(1)
    harness.stored_files["journal.json"] = b'{"format_version": 2}'
    with pytest.raises(UnsupportedFormatError, match="format_version 2"):
        harness.start_agent()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "are valid"),
        ({"policy": {}}, "policy.max_workers is required"),
        ({"policy": {"max_workers": 1, "min_workers": 2}}, "above max_workers"),
        ({"pool": {"provider": "dataproc", "cluster": "c"}}, "pool.region is required"),
        ({"interval": "0s"}, "interval must be from 1s to 1m"),
        ({"join_timeout": 15}, "join_timeout must be at least 1m"),
        ({"cpu_source": "cloud_monitoring"}, "pool.provider dataproc"),
        ({"intervall": "5s"}, "did you mean interval?"),
    ],
)
def test_check_validates_settings(tmp_path, capsys, change, message):
    (tmp_path / "settings.json").write_text(json.dumps(SETTINGS | change))
    assert run_autoscale_command("--config", tmp_path / "settings.json", "--check") == bool(change)
    assert message in "".join(capsys.readouterr())


def test_pool_defaults_to_the_local_emr_cluster():
    node = {
        "coordinator_url": "http://localhost:8889",
        "config_path": "/etc/trino/conf/config.properties",
        "service": "trino-server.service",
        "emr": {"cluster_id": "j-OWN", "region": "eu-west-1"},
    }
    settings = plan_deployment("autoscale", node, {"pool": None, "policy": {"max_workers": "3"}}, {})["settings"]
    assert settings["pool"] == {"provider": "emr", "cluster": "j-OWN", "region": "eu-west-1"}
    assert settings["engine_config"] == node["config_path"]


@pytest.mark.parametrize(
    ("content", "settings", "seconds"),
    [
        (b"coordinator=true\n", {}, 300),
        (b"query-manager.required-workers-max-wait = 12m\r\n", {}, 720),
        (None, {"query_patience": 900.0}, 900),
    ],
)
def test_query_wait_timeout_is_read_from_settings_or_engine_config(tmp_path, content, settings, seconds):
    if content:
        (tmp_path / "config.properties").write_bytes(content)
    assert read_query_wait_timeout({"engine_config": str(tmp_path / "config.properties"), **settings}) == seconds


def test_unreadable_query_wait_timeout_blocks_scale_to_zero(create_harness, tmp_path):
    harness = create_harness(1, policy=build_policy({"min_workers": 0, "max_workers": 2, "responsiveness": 0}))
    harness.read_query_wait_timeout = lambda: read_query_wait_timeout({"engine_config": str(tmp_path / "missing")})
    harness.start_agent(interval=30)
    harness.run_for(1200)
    assert len(harness.active_workers) == 1
    assert "query_patience" in harness.problems["scale_to_zero"]


def test_decision_record_has_the_stored_keys(create_harness):
    harness = create_harness(2)
    harness.policy.target = 5
    harness.run_for(10)
    record = harness.list_decisions("hold")[-1]
    counts = {"serving": 2, "booting": 3, "draining": 0, "target": 5}
    assert record == {
        "time": harness.clock.time(),
        "action": "hold",
        "reason": record["reason"],
        "dry_run": False,
        **counts,
    }


def test_cycle_inputs_are_logged_only_at_debug_level(create_harness):
    harness, entries = create_harness(2), []
    harness.runtime.log = AgentLogger(lambda *entry: entries.append(entry), level=logging.DEBUG)
    harness.cluster.workers[0].cpu_load = 0.5
    harness.run_cycle()
    for value in ("busy_cores=4.0", "target_size=2"):
        assert [level for level, message in entries if value in message] == [logging.DEBUG]


def test_every_topic_is_documented():
    page = (Path(__file__).parents[3] / "docs/autoscaler.md").read_text()
    table = page.partition("## Health topics")[2].partition("\n## ")[0]
    first_column = "".join(re.findall(r"(?m)^\| (`[^|]*)\|", table))
    assert set(re.findall(r"`(\w+)`", first_column)) == {topic.value for topic in AutoscalerTopic}


def test_settings_type_has_only_keys_of_the_schema():
    assert AutoscalerSettings.__annotations__.keys() <= SCHEMA["properties"].keys()
