"""A wall-clock jump, such as NTP's after a VM pause, must neither shorten a wait nor move a deadline."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.fakes.clock import SkewedClock
from tests.fakes.drain_store import InMemoryDrainStore
from tests.fakes.metadata import FakeEc2Metadata
from tests.unit.autoscaler.harness import AutoscalerHarness
from tests.unit.drain.harness import DrainHarness
from tests.unit.notices.harness import NoticeHarness

parametrize_clock_jumps = pytest.mark.parametrize("jump", [20, -20, 3600, -3600])


@parametrize_clock_jumps
@pytest.mark.parametrize("after", [1, 12])
def test_clock_jump_does_not_shorten_drain_verification(jump, after):
    harness = DrainHarness()
    # After weeks the reported uptime is so coarse that a small jump is not detected as a restart.
    for node in (harness.cluster.coordinator, harness.worker):
        node.start_time -= 30 * 86400
    host_clock = SkewedClock(harness.clock)
    engine = EngineClient(
        ConnectionConfig({"coordinator_url": harness.cluster.url}), harness.cluster.transport, host_clock, threads=1
    )
    harness.manager = DrainManager(engine, InMemoryDrainStore(host_clock), "ansible")
    harness.start_drains()
    assert not harness.wait_until_drained(after).is_drained
    host_clock.skew_seconds = jump
    assert not harness.wait_until_drained(14 - after).is_drained
    assert harness.wait_until_drained(3 if abs(jump) < 60 else 16).is_drained


def test_drain_resumes_after_host_reboot():
    harness = DrainHarness()
    harness.start_drains()
    harness.wait_until_drained(12)
    harness.clock.boot_timestamp = harness.clock.now - 1
    assert not harness.wait_until_drained(14).is_drained
    assert harness.wait_until_drained(3).is_drained


@parametrize_clock_jumps
def test_clock_jump_does_not_move_the_engine_stop_deadline(tmp_path, jump):
    with FakeEc2Metadata() as metadata:
        harness = NoticeHarness(tmp_path, metadata, "ec2")
        harness.runtime.clock = host_clock = SkewedClock(harness.clock)
        harness.restart_agent()
        with harness.start_process() as engine:
            metadata.schedule_spot_interruption(harness.clock.now + 120)
            harness.run_cycles(10)
            host_clock.skew_seconds = jump
            harness.run_cycles(106.9)
            early_stop_count = harness.engine_stop_count
            harness.run_cycles(0.2)
            engine.kill()
        assert (early_stop_count, harness.engine_stop_count) == (0, 1)


@parametrize_clock_jumps
def test_clock_jump_affects_neither_scale_up_nor_boot_time(tmp_path, jump):
    harness = AutoscalerHarness(tmp_path, boot_time=90)
    harness.run_for(30)
    harness.agent._cluster_state_registry._clock = host_clock = SkewedClock(harness.clock)
    host_clock.skew_seconds = jump
    harness.policy.target = 3
    harness.run_for(200)
    assert len(harness.group.instances) == 3
    (boot_time,) = [seconds for observation in harness.policy.observations for seconds in observation.boot_times]
    assert 90 <= boot_time <= 135
