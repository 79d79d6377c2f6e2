import re

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import Load, ScaleDownCandidate
from tests.unit.autoscaler.policies.harness import PolicyHarness, build_steady_load

BURST_LOAD = Load(80, running_queries=200, started_queries=30, runnable_drivers=800)


def get_decision_after_burst(new_worker_count, load=BURST_LOAD, **observation_fields):
    """Return the decision of the cycle in which `new_worker_count` workers join 10 workers."""
    harness = PolicyHarness(10)
    harness.apply_load(build_steady_load(40), 600, apply_target=False, **observation_fields)
    harness.apply_load(load, 60, apply_target=False, **observation_fields)
    harness.active_count += new_worker_count
    return harness.apply_load(load, apply_target=False, boot_times=[60] * new_worker_count, **observation_fields)


def test_overloaded_workers_are_replaced_by_new_workers():
    decision = get_decision_after_burst(12)
    assert decision.target == 12
    assert re.findall(r"\d+", decision.reason) == ["10", "12"]


@pytest.mark.parametrize(
    ("new_worker_count", "load", "observation_fields"),
    [
        pytest.param(3, BURST_LOAD, {}, id="too few new workers"),
        pytest.param(12, BURST_LOAD, {"unmanaged_cores": 16}, id="unmanaged workers"),
        pytest.param(12, BURST_LOAD._replace(running_queries=30), {}, id="a short backlog"),
        pytest.param(12, BURST_LOAD._replace(busy_cores=60, running_drivers=800), {}, id="CPU not saturated"),
        pytest.param(12, BURST_LOAD._replace(waiting_queries=1), {}, id="a query waits for more workers"),
    ],
)
def test_workers_are_not_replaced(new_worker_count, load, observation_fields):
    assert get_decision_after_burst(new_worker_count, load, **observation_fields).target > max(new_worker_count, 10)


def test_backlog_without_arrivals_causes_no_scale_up():
    harness = PolicyHarness(10)
    assert harness.apply_load(BURST_LOAD._replace(started_queries=0), 600, apply_target=False).target == 10


def test_candidates_rank_overloaded_then_idle_then_busy():
    workers = [
        ScaleDownCandidate("busy", 2, 60, cpu_utilization=1.0),
        ScaleDownCandidate("idle"),
        ScaleDownCandidate("overloaded", 40, 90, cpu_utilization=1.0),
    ]
    assert [worker.name for worker in PolicyHarness(3).policy.rank_candidates(workers)] == [
        "overloaded",
        "idle",
        "busy",
    ]
