"""The worker's agent kills an engine that is shutting down, but only while a new coordinator is starting."""

import pytest

from tests.fakes.metadata import FakeEc2Metadata
from tests.unit.notices.harness import NoticeHarness


@pytest.mark.parametrize(
    ("worker_state", "coordinator_state", "expected_stop"),
    [
        ("SHUTTING_DOWN", "starting", True),
        ("SHUTTING_DOWN", "running", False),
        ("SHUTTING_DOWN", "refusing", False),
        ("SHUTTING_DOWN", "unresponsive", False),
        ("DRAINING", "starting", False),
        ("DRAINED", "starting", False),
        ("ACTIVE", "starting", False),
    ],
)
def test_engine_is_killed_only_when_no_query_can_exist(tmp_path, worker_state, coordinator_state, expected_stop):
    with FakeEc2Metadata() as metadata:
        harness = NoticeHarness(tmp_path, metadata, "ec2", version="476")
        harness.cluster.change_state(harness.worker, worker_state)
        coordinator = harness.cluster.coordinator
        coordinator.starting, coordinator.unresponsive = (
            coordinator_state == "starting",
            coordinator_state == "unresponsive",
        )
        coordinator.running = coordinator_state != "refusing"
        with harness.start_process() as engine:
            harness.agent.restart_guard.poll_coordinator()
            engine.terminate()
        assert (engine.returncode, harness.stay_down_marker.exists()) == ((-9, True) if expected_stop else (-15, False))
        harness.run_cycles(40)
        assert not harness.stay_down_marker.exists()
