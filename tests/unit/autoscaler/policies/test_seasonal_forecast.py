import random

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.demand_model import SeasonalForecast
from tests.unit.autoscaler.policies.harness import IDLE_LOAD, PolicyHarness, build_steady_load

MINUTES_PER_DAY = 1440


def predict_surges_by_minute(is_surge, minutes):
    forecast, predictions = SeasonalForecast(-1, 10.0), {}
    for minute in minutes:
        forecast = forecast.add_sample(minute * 60, 110.0 if is_surge(minute) else 10.0, 180)
        predictions[minute] = forecast.predicted_surge_cores
    return predictions


@pytest.mark.parametrize("period", [60, MINUTES_PER_DAY])
def test_surge_is_predicted_after_two_occurrences_until_it_is_missed(period):
    predictions = predict_surges_by_minute(
        lambda minute: minute < 3 * period and 30 <= minute % period < 40, range(5 * period)
    )
    assert [predictions[period_index * period + 26] > 50 for period_index in range(5)] == [
        False,
        False,
        True,
        True,
        False,
    ]
    assert not predictions[2 * period + 15]


def test_metrics_gap_does_not_shift_phase():
    predictions = predict_surges_by_minute(lambda minute: 30 <= minute % 60 < 40, [*range(165), *range(185, 240)])
    assert predictions[206] > 50
    assert not predictions[195]


def test_random_surges_are_not_predicted():
    start_minutes = random.Random(1).sample(range(3 * MINUTES_PER_DAY), 72)
    surge_minutes = {start + minute for start in start_minutes for minute in range(10)}
    predictions = predict_surges_by_minute(surge_minutes.__contains__, range(3 * MINUTES_PER_DAY))
    assert sum(map(bool, predictions.values())) < 0.02 * len(predictions)


def test_empty_pool_scales_up_before_hourly_job():
    harness = PolicyHarness(0, min_workers=0)
    for _ in range(3):
        harness.apply_load(IDLE_LOAD, 1800)
        harness.apply_load(build_steady_load(80), 300)
        assert harness.apply_load(IDLE_LOAD, 1500).target == 0
    decision = harness.apply_load(IDLE_LOAD, 1800 - 180)
    assert decision.target >= 10
    assert "recurring surge" in decision.reason
