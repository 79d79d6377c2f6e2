import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._notices import shutdown


@pytest.fixture(autouse=True)
def stopping_system(monkeypatch):
    monkeypatch.setattr(shutdown, "is_system_stopping", lambda: True)


def measure_shutdown_delay(harness):
    harness.poll_monitors()
    start_time = harness.clock.now
    harness.agent.stop()
    return harness.clock.now - start_time


def test_agent_restart_does_not_drain_worker(create_harness, monkeypatch):
    monkeypatch.setattr(shutdown, "is_system_stopping", lambda: False)
    harness = create_harness()
    assert (measure_shutdown_delay(harness), harness.worker.state) == (0, "ACTIVE")


@pytest.mark.parametrize("version", ["434", "480", "0.284"])
@pytest.mark.parametrize("query_seconds", [1, 50])
def test_shutdown_is_delayed_until_queries_finish(create_harness, version, query_seconds):
    harness = create_harness(version=version)
    harness.cluster.submit_query(query_seconds)
    assert max(15, query_seconds) <= measure_shutdown_delay(harness) <= max(20, query_seconds + 2)
    harness.worker.kill()
    assert harness.cluster.failed_queries == []


def test_hidden_queries_delay_shutdown_until_timeout(create_harness):
    harness = create_harness(shutdown_timeout="90s")
    harness.cluster.visible_users = ["ebbtide"]
    harness.cluster.submit_query(600)
    assert measure_shutdown_delay(harness) == 90


@pytest.mark.parametrize(("version", "expected_state"), [("434", "down"), ("480", "DRAINED")])
def test_worker_state_releases_shutdown_without_coordinator_url(create_harness, version, expected_state):
    harness = create_harness(version=version, grace_period=15, coordinator_url=None)
    assert 30 <= measure_shutdown_delay(harness) <= 32
    assert expected_state in harness.log_messages[-1]


def test_shutdown_is_not_delayed_if_coordinator_is_down(create_harness):
    harness = create_harness()
    harness.cluster.coordinator.kill()
    assert measure_shutdown_delay(harness) == 0


def test_rejected_drain_delays_shutdown_for_five_seconds(create_harness):
    harness = create_harness()
    harness.worker.may_change_state = False
    assert measure_shutdown_delay(harness) == 5


def test_preemption_deadline_applies_during_os_shutdown(create_harness):
    harness = create_harness("gce")
    harness.start_process()
    harness.cluster.submit_query(600)
    harness.metadata.preempt_instance()
    start_time, kill_times = harness.clock.now, []
    harness.agent.worker.kill_process = lambda pid: (
        kill_times.append(harness.clock.now - start_time),
        harness.worker.kill(),
    )
    assert measure_shutdown_delay(harness) == 27
    assert kill_times == [27]


def test_dry_run_does_not_delay_shutdown(create_harness):
    harness = create_harness(dry_run=True)
    assert (measure_shutdown_delay(harness), harness.worker.state) == (0, "ACTIVE")
