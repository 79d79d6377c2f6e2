import copy
from datetime import datetime

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import Load, Observation
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from tests.unit.autoscaler.policies.harness import IDLE_LOAD, PolicyHarness, store_and_load_state

WEEKLY_SETTINGS = yaml.safe_load("""
max_workers: 20
min_workers: 2
time_zone: Europe/Berlin
schedules:
  - {days: [mon, tue, wed, thu, fri], start: 08:00, end: 17:30, min_workers: 8}
  - {days: [fri], start: "22:00", end: "06:00", max_workers: 1}
  - {days: [mon], start: "12:00", end: "13:00", min_workers: 3}
""")


def parse_utc_timestamp(text):
    return datetime.fromisoformat(text + "+00:00").timestamp()


@pytest.mark.parametrize(
    ("utc", "limits"),
    [
        ("2026-03-27 06:59", (2, 20)),
        ("2026-03-27 07:00", (8, 20)),
        ("2026-03-27 16:29", (8, 20)),
        ("2026-03-27 16:30", (2, 20)),
        ("2026-03-28 04:59", (1, 1)),
        ("2026-03-28 09:00", (2, 20)),
        ("2026-03-27 04:00", (2, 20)),
        ("2026-03-30 06:00", (8, 20)),  # Daylight saving time began the day before.
        ("2026-03-30 10:30", (3, 20)),
    ],
)
def test_schedules_follow_local_time(utc, limits):
    assert build_policy(WEEKLY_SETTINGS).bounds.get_size_range(parse_utc_timestamp(utc)) == limits


def test_scheduled_minimum_applies_one_boot_time_early():
    policy = build_policy({**WEEKLY_SETTINGS, "boot_time": "5m"})
    targets = [
        policy.compute_target(Observation(parse_utc_timestamp(f"2026-03-27 {time}"), 0, IDLE_LOAD), {}).target
        for time in ("06:54", "06:55")
    ]
    assert targets == [2, 8]


@pytest.mark.parametrize(("wait_timeout", "target"), [(None, 0), (200, 1), (600, 0)])
def test_scale_to_zero_requires_wait_timeout_above_boot_time(wait_timeout, target):
    assert PolicyHarness(1, min_workers=0).apply_load(IDLE_LOAD, 3600, query_wait_timeout=wait_timeout).target == target


def test_query_on_last_draining_worker_scales_up_to_one():
    assert PolicyHarness(0, min_workers=0).apply_load(Load(0.1, 1), draining_count=1).target == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_workers": None}, "max_workers"),
        ({"min_workers": 30}, r"min_workers \(30\).*max_workers \(20\)"),
        ({"responsiveness": 11}, "responsiveness.*10"),
        ({"time_zone": "Berlin"}, "time_zone 'Berlin'.*Europe/Berlin"),
        ({"time_zone": "../x"}, "time_zone.*Europe/Berlin"),
        ({"boot_time": 0}, "boot_time.*0s"),
        ({"schedules": [{"start": 8, "end": "17:00", "min_workers": 1}]}, r"schedules\[0\]\.start.*08:00"),
        ({"schedules": [{"start": "8:00", "end": "17:00"}]}, r"schedules\[0\].*min_workers, max_workers"),
        ({"schedules": [{"start": "8:00", "end": "17:00", "min_workers": 21}]}, r"schedules\[0\].*max_workers \(20\)"),
        ({"schedules": [{"start": "8:00", "end": "17:00", "max_workers": 0}]}, r"schedules\[0\]\.max_workers.*1"),
        ({"name": "cpu_threshold", "cpu_threshold": {"low": 0.8}}, r"low \(0.8\).*high \(0.7\)"),
    ],
)
def test_invalid_settings_error_names_setting(changes, message):
    with pytest.raises(EbbtideError, match=message):
        build_policy({"max_workers": 20, **changes})


COUNT_STRATEGY = st.integers(0, 30)
LOAD_STRATEGY = st.builds(
    Load, st.floats(0, 500), COUNT_STRATEGY, st.integers(0, 1), COUNT_STRATEGY, COUNT_STRATEGY, st.floats(0, 1)
)
SAMPLE_STRATEGY = st.tuples(
    st.sampled_from([0, 5, 5, 60, 300, 1e6, -1000]), st.integers(0, 12), st.none() | LOAD_STRATEGY, st.integers(0, 3)
)


@pytest.mark.parametrize("name", ["default", "cpu_threshold"])
@settings(max_examples=60)
@given(st.integers(0, 2), st.floats(0, 10), st.lists(SAMPLE_STRATEGY, max_size=25))
@pytest.mark.slow
def test_invariants_hold_for_any_observations(name, min_workers, responsiveness, history):
    rule = {"poll_interval": 5, "cooldown": 0}
    policy = build_policy(
        {
            "name": name,
            "min_workers": min_workers,
            "max_workers": 15,
            "responsiveness": responsiveness,
            "cpu_threshold": rule,
        }
    )
    state, time = {}, 1.8e9
    for step, active_count, load, provisioning_count in history:
        time += step
        observation = Observation(
            time, active_count, load, provisioning_count, worker_cores=8 if active_count else None
        )
        original_state = copy.deepcopy(state)
        decision = policy.compute_target(observation, state)
        assert state == original_state
        assert decision == policy.compute_target(observation, state)
        assert min_workers <= decision.target <= 15
        if load is None:
            assert decision.target >= observation.size
        elif load.waiting_queries or (load.running_queries and active_count):
            assert decision.target >= 1
        state = store_and_load_state(decision.state)
