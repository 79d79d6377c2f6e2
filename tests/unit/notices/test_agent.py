import logging
import signal

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from tests.fakes.server import FakeResponse

MINUTE = 60


def assert_notice_drain_and_kill_logged(harness, engine):
    notice_message, drain_message, kill_message = harness.log_messages
    assert harness.runtime.health["notices"][0] in notice_message
    assert harness.worker.node_id in drain_message
    assert f"pid={engine.pid}" in kill_message


@pytest.mark.parametrize("version", ["351", "434", "474", "480", "0.284"])
@pytest.mark.parametrize("grace_period", [20, 120])
def test_two_minute_notice_fails_no_query_shorter_than_a_minute(create_harness, version, grace_period):
    harness = create_harness(version=version, grace_period=grace_period)
    running_query = harness.cluster.submit_query(59)
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(117, on_cycle=lambda: harness.cluster.submit_query(59))
    harness.worker.fail_host()
    assert harness.worker in running_query.workers
    assert harness.cluster.failed_queries == []


def test_only_engine_process_is_killed_at_stop_margin(create_harness, tmp_path):
    harness = create_harness()
    engine, other_process = harness.start_process(), harness.start_process(tmp_path / "other.properties")
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(116.9)
    assert (harness.worker.state, harness.stay_down_marker.exists(), harness.engine_stop_count) == (
        "SHUTTING_DOWN",
        True,
        0,
    )
    harness.run_cycles(0.2)
    assert engine.wait(30) == -signal.SIGKILL
    assert other_process.poll() is None
    assert_notice_drain_and_kill_logged(harness, engine)


def test_unresponsive_engine_does_not_delay_kill(create_harness):
    harness = create_harness()
    harness.start_process()
    harness.worker.unresponsive = True
    harness.metadata.schedule_spot_interruption(harness.clock.now + 28)
    harness.run_cycles(25.5)
    assert harness.engine_stop_count == 1
    assert harness.worker.url in harness.runtime.log.problems["drain"]


def test_restarted_worker_is_drained_again(create_harness):
    harness = create_harness()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(5)
    harness.worker.restart()
    harness.run_cycles(2)
    assert harness.worker.state == "SHUTTING_DOWN"


def test_restarted_agent_keeps_deadline(create_harness):
    harness = create_harness()
    harness.start_process()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(60)
    harness.restart_agent()
    harness.run_cycles(58)
    assert harness.engine_stop_count == 1


def test_missing_permission_is_reported_before_notice_and_engine_is_still_killed(create_harness):
    harness = create_harness()
    harness.start_process()
    harness.worker.may_change_state = False
    with pytest.raises(EbbtideError, match="system_information"):
        harness.agent.check_drain_permission()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(118)
    assert len(harness.find_log_messages("system_information")) == 1
    assert harness.engine_stop_count == 1


def test_permission_check_reports_missing_process_and_keeps_worker_active(create_harness):
    harness = create_harness(version="480")
    with pytest.raises(EbbtideError, match=f"engine_config={harness.config}"):
        harness.agent.check_drain_permission()
    harness.start_process()
    harness.agent.check_drain_permission()
    assert harness.worker.state == "ACTIVE"


def test_coordinator_is_not_drained_or_killed(create_harness):
    harness = create_harness()
    harness.restart_agent(worker_url=harness.cluster.url)
    harness.start_process()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 20)
    harness.run_cycles(30)
    assert (harness.cluster.coordinator.state, harness.engine_stop_count, harness.stay_down_marker.exists()) == (
        "ACTIVE",
        0,
        False,
    )
    assert f"worker_url={harness.cluster.url}" in harness.runtime.log.problems["drain"]


def test_dry_run_logs_each_action_and_performs_none(create_harness):
    harness = create_harness(dry_run=True)
    engine = harness.start_process()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(130)
    assert (harness.worker.state, harness.stay_down_marker.exists(), engine.poll()) == ("ACTIVE", False, None)
    assert_notice_drain_and_kill_logged(harness, engine)
    assert all(message.startswith("Dry run:") for message in harness.log_messages)


@pytest.mark.parametrize(
    ("platform", "publish_notice"),
    [
        ("ec2", lambda ec2, now: ec2.recommend_rebalance()),
        ("ec2", lambda ec2, now: ec2.set_lifecycle_state("Standby")),
        ("ec2", lambda ec2, now: ec2.set_lifecycle_state("Warmed:Running")),
        ("ec2", lambda ec2, now: ec2.schedule_maintenance("system-maintenance", now + MINUTE)),
        ("ec2", lambda ec2, now: ec2.schedule_maintenance("instance-stop", now + 86400)),
        ("ec2", lambda ec2, now: ec2.schedule_maintenance("system-reboot", 1_000_000_000)),
        ("gce", lambda gce, now: gce.set_value("maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE")),
    ],
    ids=["rebalance", "standby", "warm pool", "maintenance", "distant", "before this boot", "live migration"],
)
def test_notice_without_imminent_termination_is_only_logged(create_harness, platform, publish_notice):
    harness = create_harness(platform)
    publish_notice(harness.metadata, harness.clock.now)
    harness.run_cycles(2 * MINUTE)
    harness.run_cycles(2 * MINUTE)
    assert (harness.worker.state, harness.stay_down_marker.exists()) == ("ACTIVE", False)
    (notice,) = harness.runtime.health["notices"]
    assert len(harness.log_messages) == len(harness.find_log_messages(notice)) == 1


def test_scheduled_event_starts_drain_at_drain_lead(create_harness):
    harness = create_harness(drain_lead="15m", grace_period=3600)
    harness.start_process()
    harness.metadata.schedule_maintenance("instance-retirement", harness.clock.now + 60 * MINUTE)
    harness.run_cycles(44.9 * MINUTE)
    assert harness.worker.state == "ACTIVE"
    harness.run_cycles(0.2 * MINUTE)
    assert harness.worker.state == "SHUTTING_DOWN"
    harness.run_cycles(14.9 * MINUTE)
    assert harness.engine_stop_count == 1


@pytest.mark.parametrize(
    "publish_notice",
    [
        lambda ec2, now: ec2.set_lifecycle_state("Terminated"),
        lambda ec2, now: ec2.schedule_maintenance("instance-stop", now - 1),
        lambda ec2, now: ec2.values.update({"spot/instance-action": '{"action": "stop", "time": "soon"}'}),
        lambda ec2, now: ec2.values.update({"spot/instance-action": '{"action": "stop", "time": "2099-01-01T00:00"}'}),
    ],
    ids=["lifecycle hook", "overdue event", "invalid time", "time without a zone"],
)
@pytest.mark.slow
def test_notice_without_deadline_drains_but_does_not_kill(create_harness, publish_notice):
    harness = create_harness()
    harness.start_process()
    query = harness.cluster.submit_query(20 * MINUTE)
    publish_notice(harness.metadata, harness.clock.now)
    harness.run_cycles(21 * MINUTE)
    assert (harness.worker.state, harness.engine_stop_count, query.state) == ("SHUTTING_DOWN", 0, "FINISHED")


@pytest.mark.parametrize(("version", "state"), [("480", "ACTIVE"), ("434", "SHUTTING_DOWN")])
def test_canceled_event_kills_nothing_and_cancels_reversible_drain(create_harness, version, state):
    harness = create_harness(version=version, grace_period=3600)
    harness.start_process()
    scheduled_at = harness.clock.now + 5 * MINUTE
    harness.metadata.schedule_maintenance("system-reboot", scheduled_at)
    harness.run_cycles(MINUTE)
    harness.metadata.schedule_maintenance("system-reboot", scheduled_at, state="canceled")
    harness.run_cycles(10 * MINUTE)
    assert (harness.worker.state, harness.stay_down_marker.exists(), harness.engine_stop_count) == (state, False, 0)


def test_withdrawn_notice_does_not_cancel_external_drain(create_harness):
    harness = create_harness(version="480")
    harness.cluster.change_state(harness.worker, "DRAINING")
    harness.metadata.set_lifecycle_state("Terminated")
    harness.run_cycles(5)
    harness.metadata.set_lifecycle_state("InService")
    harness.run_cycles(MINUTE)
    assert (harness.worker.state, harness.stay_down_marker.exists()) == ("DRAINING", False)


MALFORMED_RESPONSES = [
    "",
    "<html>",
    "null",
    "[]",
    '{"action": 3}',
    "[" * 100_000,
    b"\xff\xfe\x00",
    "x" * 2**21,
    FakeResponse(500),
    FakeResponse(429),
]


@pytest.mark.parametrize("response", MALFORMED_RESPONSES, ids=range(len(MALFORMED_RESPONSES)))
def test_malformed_response_neither_creates_nor_withdraws_notice(create_harness, response):
    harness = create_harness()
    harness.start_process()
    harness.metadata.values["spot/instance-action"] = response
    harness.run_cycles(10)
    assert harness.worker.state == "ACTIVE"
    assert "spot_interruption" in harness.runtime.log.problems
    assert logging.ERROR not in harness.log_levels
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(10)
    assert not harness.runtime.log.problems
    harness.metadata.values["spot/instance-action"] = response
    harness.run_cycles(108)
    assert harness.engine_stop_count == 1


@pytest.mark.parametrize(
    "events", ["{}x", "[1]", '[{"Code": "instance-stop", "State": "active", "NotBefore": "soon"}]']
)
def test_failing_source_does_not_affect_other_sources(create_harness, events):
    harness = create_harness()
    harness.metadata.values["events/maintenance/scheduled"] = events
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(1)
    assert harness.worker.state == "SHUTTING_DOWN"
    assert "scheduled_events" in harness.runtime.log.problems
    assert logging.ERROR not in harness.log_levels


def test_metadata_token_is_reused_until_rejected(create_harness):
    harness = create_harness()
    harness.poll_monitors()
    harness.poll_monitors()
    assert len(harness.metadata.tokens) == 1
    harness.metadata.tokens.clear()
    harness.metadata.schedule_spot_interruption(harness.clock.now + 120)
    harness.run_cycles(1)
    assert (harness.worker.state, harness.runtime.log.problems) == ("SHUTTING_DOWN", {})


@pytest.mark.parametrize(("settings", "seconds"), [({}, 27), ({"preemption_notice": "2m"}, 117)])
def test_preemption_deadline_starts_at_first_observation(create_harness, settings, seconds):
    harness = create_harness("dataproc", **settings)
    harness.start_process()
    harness.run_cycles(MINUTE)
    harness.metadata.preempt_instance()
    harness.run_cycles(seconds - 0.5)
    assert (harness.worker.state, harness.engine_stop_count) == ("SHUTTING_DOWN", 0)
    harness.run_cycles(1)
    assert harness.engine_stop_count == 1


def test_host_maintenance_drains_immediately_and_does_not_kill(create_harness):
    harness = create_harness("gce")
    harness.start_process()
    harness.run_cycles(1)
    harness.metadata.set_value("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
    harness.run_cycles(5)
    assert (harness.worker.state, harness.engine_stop_count) == ("SHUTTING_DOWN", 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"poll_interval": "1ms"}, "poll_interval .* 0.001s"),
        ({"stop_margin": "30s"}, "stop_margin .* 30s"),
        ({"worker_url": "https://127.0.0.1:1", "connection": {"ca_path": "/nonexistent"}}, "ca_path"),
    ],
)
def test_invalid_settings_are_rejected(create_harness, settings, message):
    with pytest.raises(EbbtideError, match=message):
        create_harness(**settings)
