import pytest

from tests.lab.engines import PRESTO
from tests.lab.notice_cluster import NoticeClusterHarness


@pytest.mark.root
@pytest.mark.cluster
@pytest.mark.on_demand
def test_preemption_with_os_shutdown_fails_no_short_query(tmp_path):
    """The benchmark `notices` covers both engines and EC2's Spot notice."""
    with NoticeClusterHarness(PRESTO, tmp_path, ["gce"]) as harness:
        result = harness.start().simulate_preemption([(start_time, 5) for start_time in range(-2, 18, 2)])
    assert [attempt for attempt in result.attempts if attempt.error] == []
    assert result.attempts[0].used_interrupted_worker
    assert not result.attempts[-1].used_interrupted_worker
    assert "shutting_down" in result.states
