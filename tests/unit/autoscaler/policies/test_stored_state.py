"""The literal form of the policies' state in policy.json. Every value is distinct, so that a swap is detected."""

from typing import get_type_hints

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import (
    CpuThresholdSettings,
    Observation,
    PolicySettings,
    ScheduleSettings,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.cpu_threshold import (
    CpuThresholdState,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.demand import DemandState
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.demand_model import (
    DecayingWindow,
    DemandEstimator,
    OverloadState,
    SeasonalForecast,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import encode_policy_state
from ansible_collections.ebbtide.trino.plugins.module_utils._common.schema import load_schema
from tests.unit.autoscaler.policies.harness import IDLE_LOAD, PolicyHarness


def test_demand_state_has_stored_positions():
    state = DemandState(
        estimator=DemandEstimator(
            time=1,
            open_queries=2,
            saturation=3,
            unsaturated_cores=4,
            unsaturated_queries=5,
            windows=[DecayingWindow(seconds=6, started_queries=7, ended_queries=8, core_seconds=9)],
        ),
        forecast=SeasonalForecast(
            minute=10, baseline_cores=11, surges=[12], autocorrelation_sums=[[13, 14, 15]], predicted_surge_cores=16
        ),
        overload=OverloadState(overloaded_worker_count=17, pinned_query_count=18),
        retained_cores=19,
        idle_seconds=20,
        worker_cores=21,
    )
    expected = [[1, 2, 3, 4, 5, [[6, 7, 8, 9]]], [10, 11, [12], [[13, 14, 15]], 16], [17, 18], 19, 20, 21]
    assert state.to_json() == expected
    assert DemandState.from_json(expected) == state


def test_autocorrelation_sums_are_numerator_denominator_and_count():
    forecast = SeasonalForecast(minute=0, baseline_cores=0.0, surges=[2.0] * 60).add_sample(60, 10.0, 180)
    assert forecast.surges[-1] == 9
    assert forecast.to_json()[3] == [(2 * 9 * 2, 9**2 + 2**2, 1), (0, 0, 0)]


def test_demand_policy_state_has_stored_keys():
    harness = PolicyHarness(1)
    harness.apply_load(IDLE_LOAD, boot_times=[70])
    stored_state = encode_policy_state(harness.policy_state)
    assert stored_state.keys() == {"learned", "boots"}
    assert stored_state["boots"] == [70]
    assert DemandState.from_json(stored_state["learned"]).estimator.time == harness.time


def test_cpu_threshold_state_has_stored_keys():
    state = CpuThresholdState(
        time=1,
        next_poll_time=2,
        cooldown_end_time=3,
        size=4,
        pending_target=5,
        buckets=[[6, 7, 8]],
        boot_history=[9],
    )
    expected = {"time": 1, "due": 2, "calm": 3, "size": 4, "wish": 5, "buckets": [[6, 7, 8]], "boots": [9]}
    assert state.to_json() == expected
    assert CpuThresholdState.from_json(expected, Observation(100, 0, None)) == state


def test_cpu_bucket_is_start_time_sum_and_count():
    harness = PolicyHarness(1, name="cpu_threshold")
    harness.apply_load(IDLE_LOAD._replace(busy_cores=2), 15)
    assert harness.policy_state["buckets"] == [[5, 0.75, 3]]


@pytest.mark.parametrize(("previous_name", "name"), [("default", "cpu_threshold"), ("cpu_threshold", "default")])
def test_boot_history_survives_change_of_policy(previous_name, name):
    previous, harness = PolicyHarness(1, name=previous_name), PolicyHarness(1, name=name)
    previous.apply_load(IDLE_LOAD, boot_times=[70])
    harness.policy_state = previous.policy_state
    assert harness.apply_load(IDLE_LOAD).state["boots"] == [70]


def test_settings_types_have_schema_keys():
    properties = load_schema("scaling-policy")["properties"]
    assert get_type_hints(PolicySettings).keys() == properties.keys()
    assert get_type_hints(ScheduleSettings).keys() == properties["schedules"]["items"]["properties"].keys()
    assert get_type_hints(CpuThresholdSettings).keys() == properties["cpu_threshold"]["properties"].keys()
