"""The keys of journal.json, and the transitions of `size_after_removal`."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.state import (
    AutoscalerState,
    ScaleDownCooldown,
    ScaleDownRequest,
    ScaleDownStep,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import CloudUnavailableError, PoolBusyError
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import Instance, PoolState

INSTANCES = tuple(Instance(f"id-{index}", f"name-{index}", started=5.0) for index in range(3))
POOL = PoolState("pool", 3, INSTANCES)


@pytest.fixture
def state():
    """A pool of three instances, with one unacknowledged removal."""
    state = AutoscalerState.for_pool(POOL, now=10.0)
    state.start_removals([ScaleDownRequest(INSTANCES[0], "http://worker")], POOL)
    return state


def test_journal_has_the_stored_keys(state):
    state.scale_down_cooldown, state.joined_instance_keys = ScaleDownCooldown(30.0, "reason"), {"id-0@5"}
    with state.track_scale_up(5, POOL, now=20.0):
        pass
    request = {"id": "id-0", "name": "name-0", "started": 5.0, "url": "http://worker", "step": "remove"}
    expected = {
        "pool": "pool",
        "adopted": 10.0,
        "size": 3,
        "order": {"size": 5, "time": 20.0, "accepted": True},
        "size_after_removal": 4,
        "hold": {"until": 30.0, "reason": "reason"},
        "departures": [{**request, "accepted": None}],
        "joined": ["id-0@5"],
    }
    assert state.to_json() == expected
    assert AutoscalerState.from_json(expected) == state
    assert [step.value for step in ScaleDownStep] == ["drain", "return", "remove"]


def test_repeated_removal_is_subtracted_once(state):
    state.start_removals(list(state.scale_down_requests.values()), POOL)
    assert state.get_size_after_removal(POOL) == 2


def test_canceled_removal_is_added_back(state):
    state.start_removals([ScaleDownRequest(INSTANCES[1], "")], POOL)
    state.cancel_scale_downs(["name-0"])
    assert state.get_size_after_removal(POOL) == 2
    state.cancel_scale_downs(["name-1"])
    assert not state.has_pending_resize


def test_external_scale_up_is_added(state):
    scaled_pool = PoolState("pool", 7, INSTANCES)
    assert state.observe_pool(scaled_pool, now=20.0)
    assert state.get_size_after_removal(scaled_pool) == 6


@pytest.mark.parametrize(("error_type", "expected_size"), [(PoolBusyError, 2), (CloudUnavailableError, 4)])
def test_scale_up_is_rolled_back_only_if_the_pool_rejected_it(state, error_type, expected_size):
    with pytest.raises(error_type), state.track_scale_up(5, POOL, now=20.0):
        raise error_type("injected")
    assert state.get_size_after_removal(POOL) == expected_size
