"""The contract of `Pool`, tested for every provider through the real SDKs."""

from contextlib import suppress
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudAccessDeniedError,
    CloudUnavailableError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import InstancePhase


def test_get_state_lists_only_this_pool_across_pages(provider):
    state = provider.pool.get_state()
    assert state.target_size == 3
    assert [instance.addresses[0] for instance in state.instances] == [
        instance.address for instance in provider.group.instances
    ]
    assert {(instance.phase, instance.spot) for instance in state.instances} == {(InstancePhase.RUNNING, True)}
    assert (state.busy, state.broken, state.failure, state.rival) == (None,) * 4


def test_increase_size_does_not_block_and_counts_booting_instances(provider, clock):
    assert provider.pool.increase_size(5)
    assert [instance.phase for instance in provider.pool.get_state().remaining_instances] == [
        InstancePhase.RUNNING
    ] * 3 + [InstancePhase.BOOTING] * 2
    assert not provider.pool.increase_size(5)
    assert not provider.pool.increase_size(1)
    clock.sleep(90)
    assert [instance.phase for instance in provider.pool.get_state().instances] == [InstancePhase.RUNNING] * 5
    assert len(provider.cloud.get_calls(provider.resize_call)) == 1


def test_delete_instances_deletes_only_specified_instance(provider, clock):
    first, second, third = provider.group.instances
    removed = provider.pool.delete_instances([provider.pool.get_state().find_instance(second.address).id])
    assert not provider.pool.confirm_removal(removed, 2)
    clock.sleep(60)
    assert provider.pool.confirm_removal(removed, 2)
    assert (provider.group.existing_instances, provider.group.target_size) == ([first, third], 2)


def test_deletion_retried_after_lost_response_is_idempotent(provider, clock):
    removal_candidate = provider.pool.get_state().instances[1]
    provider.cloud.drop_next_response(provider.remove_call)
    for _ in range(4):
        with suppress(CloudUnavailableError):
            provider.pool.delete_instances([removal_candidate.id])
        clock.sleep(31)
    assert (len(provider.group.existing_instances), provider.group.target_size) == (2, 2)


@pytest.mark.slow
def test_insufficient_capacity_is_reported_and_can_be_cancelled(provider, clock):
    provider.group.available_capacity = 1
    provider.pool.increase_size(6)
    clock.sleep(100)
    state = provider.pool.get_state()
    assert (state.target_size, len(state.remaining_instances)) == (6, 4)
    assert "capacity" in state.failure or "EXHAUSTED" in state.failure
    assert provider.pool.retry_scale_up()
    assert provider.group.target_size == 6
    clock.sleep(30)
    assert provider.pool.decrease_target_size()
    assert provider.group.target_size == 4
    assert not provider.pool.retry_scale_up()
    assert not provider.pool.decrease_target_size()


def test_lost_instance_is_replaced_in_state(provider):
    lost_instance = provider.group.instances[0]
    provider.group.terminate_instance(lost_instance, 0)
    state = provider.pool.get_state()
    assert state.find_instance(lost_instance.address) is None
    assert [instance.phase for instance in state.instances].count(InstancePhase.BOOTING) == 1


@pytest.mark.slow
def test_pool_scales_to_zero_and_back(provider, clock):
    removed = provider.pool.delete_instances([instance.id for instance in provider.pool.get_state().instances])
    clock.sleep(60)
    assert provider.pool.confirm_removal(removed, 0)
    assert provider.pool.get_state().instances == ()
    assert provider.pool.increase_size(1)
    assert len(provider.pool.get_state().instances) == 1


@pytest.mark.slow
def test_required_permissions_are_sufficient(provider, clock):
    provider.cloud.permissions = set(provider.pool.required_permissions)
    provider.group.available_capacity = 0
    provider.pool.increase_size(4)
    clock.sleep(30)
    assert provider.pool.decrease_target_size()
    clock.sleep(30)
    assert provider.pool.delete_instances([provider.pool.get_state().instances[0].id])


def test_access_denied_error_names_permission(provider):
    provider.cloud.permissions = set()
    with pytest.raises(CloudAccessDeniedError) as raised:
        provider.pool.get_state()
    assert any(permission in str(raised.value) for permission in provider.pool.required_permissions)


def test_docs_list_required_permissions(provider):
    text = (Path(__file__).parents[3] / "docs" / "pools.md").read_text()
    assert [permission for permission in provider.pool.required_permissions if f"`{permission}`" not in text] == []
