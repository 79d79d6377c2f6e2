from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import Load, ScaleDownCandidate
from tests.unit.autoscaler.policies.harness import IDLE_LOAD, PolicyHarness

SAMPLE_SETTINGS = {"high": 0.4, "low": 0.2, "grow_step": 5, "shrink_step": 2, "poll_interval": "2m", "cooldown": "5m"}


def create_sample_harness(active_count):
    return PolicyHarness(active_count, name="cpu_threshold", cpu_threshold=SAMPLE_SETTINGS, max_workers=12)


def test_sample_settings_scale_up_every_six_minutes_to_maximum():
    harness = create_sample_harness(1)
    harness.apply_load(Load(1000), 1800)
    assert harness.changes == [(305, 6), (665, 11), (1025, 12)]


def test_idle_pool_scales_down_to_minimum():
    harness = create_sample_harness(6)
    harness.apply_load(IDLE_LOAD, 1800)
    assert harness.changes == [(305, 4), (665, 2), (1025, 1)]


def test_short_spike_between_thresholds_causes_no_resize():
    harness = create_sample_harness(10)
    harness.apply_load(Load(24), 870)
    harness.apply_load(Load(80), 30)
    harness.apply_load(Load(24), 900)
    assert harness.changes == []


def test_step_stays_pending_until_applied_once():
    harness = create_sample_harness(2)
    assert harness.apply_load(Load(16), 400, apply_target=False).target == 7
    assert harness.apply_load(Load(16), 200, apply_target=False, provisioning_count=5).target == 7


def test_unapplied_step_starts_no_cooldown():
    harness = create_sample_harness(2)
    targets = {harness.apply_load(Load(16), apply_target=False).target for _ in range(61)}
    assert targets == {2, 7}
    assert {harness.apply_load(Load(16), apply_target=False).target for _ in range(200)} == {7}


def test_cloud_cpu_average_takes_precedence():
    assert create_sample_harness(2).apply_load(Load(0, average_cpu=0.5), 305).target == 7


def test_partial_window_after_gap_causes_no_resize():
    harness = create_sample_harness(10)
    harness.apply_load(None, 640)
    assert harness.apply_load(IDLE_LOAD, 60).target == 10


def test_lowest_cpu_candidate_ranks_first():
    workers = [ScaleDownCandidate("b", cpu_utilization=0.5), ScaleDownCandidate("a", 9, 99, cpu_utilization=0.1)]
    assert create_sample_harness(2).policy.rank_candidates(workers)[0].name == "a"
