import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudNotFoundError,
    PoolBusyError,
    PoolChangeRefusedError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool


def open_auto_scaling_pool(name):
    return open_pool({"provider": "auto_scaling_group", "group": name})


def test_group_size_limits_are_enforced(auto_scaling):
    auto_scaling.group.min_size, auto_scaling.group.max_size = 2, 4
    with pytest.raises(PoolChangeRefusedError, match=r"\b4\b"):
        auto_scaling.pool.increase_size(5)
    with pytest.raises(PoolChangeRefusedError, match=r"\b2\b"):
        auto_scaling.pool.delete_instances([instance.ec2_id for instance in auto_scaling.group.instances[:2]])
    assert len(auto_scaling.group.active_instances) == 3


@pytest.mark.parametrize("group_settings", [{"suspended": ["AZRebalance"]}, {"protected": True}])
def test_unbalanced_removal_requires_suspended_rebalancing_or_protection(aws, group_settings):
    group = aws.add_auto_scaling_group("workers", 4, zones="ab")
    pool, zone_a_ids = (
        open_auto_scaling_pool("workers"),
        [instance.ec2_id for instance in group.instances if instance.zone == "a"],
    )
    with pytest.raises(PoolChangeRefusedError, match=r"suspend-processes .* workers"):
        pool.delete_instances(zone_a_ids)
    assert pool.delete_instances(zone_a_ids[:1])
    vars(group).update(group_settings)
    assert pool.delete_instances(zone_a_ids[1:])
    assert (len(pool.get_state().instances), group.cloud_selected_instances) == (2, [])


def test_weighted_group_is_refused(auto_scaling):
    auto_scaling.group.instance_fields["WeightedCapacity"] = "4"
    with pytest.raises(PoolChangeRefusedError, match="weighted"):
        auto_scaling.pool.increase_size(4)


def test_standby_instances_are_excluded(auto_scaling):
    auto_scaling.group.instance_fields["LifecycleState"] = "Standby"
    assert auto_scaling.pool.get_state().instances == ()


def test_only_enabled_policy_is_reported_as_conflicting(auto_scaling):
    auto_scaling.group.policies += [{"PolicyName": "old", "Enabled": False}, {"PolicyName": "cpu", "Enabled": True}]
    assert auto_scaling.pool.get_state().rival == "the scaling policy cpu of workers"


def test_scaling_activity_in_progress_raises_busy_error(auto_scaling):
    auto_scaling.cloud.inject_error("SetDesiredCapacity", "ScalingActivityInProgress")
    with pytest.raises(PoolBusyError):
        auto_scaling.pool.increase_size(4)


def test_unknown_group_raises_not_found_error(aws):
    with pytest.raises(CloudNotFoundError, match="typo"):
        open_auto_scaling_pool("typo").get_state()
