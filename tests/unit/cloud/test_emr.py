import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudError,
    InstanceRecreatedError,
    PoolBusyError,
    PoolChangeRefusedError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool


def open_emr_pool(aws, group=None):
    return open_pool({"provider": "emr", "cluster": aws.cluster_id, "group": group})


@pytest.mark.parametrize("group", ["core", "ig-CORE", "primary"])
def test_core_and_primary_groups_are_refused(emr, group):
    with pytest.raises(PoolChangeRefusedError, match=r"core or primary.*ig-TASK \(task\)"):
        open_emr_pool(emr.cloud, group).get_state()


def test_core_instance_is_not_deleted_through_task_group(emr):
    assert emr.pool.delete_instances([emr.cloud.groups[1].instances[0].ec2_id]) == []
    assert emr.cloud.get_calls("ModifyInstanceGroups") == []


def test_several_task_groups_require_group_option(emr):
    emr.cloud.add_emr_group("spot", 1)
    with pytest.raises(PoolChangeRefusedError, match=r"several.*ig-TASK \(task\), ig-SPOT \(spot\)"):
        emr.pool.get_state()
    assert open_emr_pool(emr.cloud, "spot").get_state().target_size == 1


def test_cluster_without_task_group_is_refused(aws):
    aws.add_emr_group("core", 2, role="CORE")
    with pytest.raises(PoolChangeRefusedError, match="Add a task instance group"):
        open_emr_pool(aws).get_state()


def test_unknown_cluster_error_names_cluster_id(aws):
    with pytest.raises(CloudError, match="j-NONE"):
        open_pool({"provider": "emr", "cluster": "j-NONE"}).get_state()


def test_reconfiguring_group_is_busy_and_terminated_cluster_is_refused(emr):
    emr.group.state = "RECONFIGURING"
    with pytest.raises(PoolBusyError, match="the group is RECONFIGURING"):
        emr.pool.increase_size(4)
    emr.cloud.cluster["Status"]["State"] = "TERMINATED"
    with pytest.raises(PoolChangeRefusedError, match="the cluster is TERMINATED"):
        emr.pool.increase_size(4)


def test_size_is_not_set_while_terminated_instances_are_listed_as_running(emr):
    emr.pool.delete_instances([instance.id for instance in emr.pool.get_state().instances[:2]])
    with pytest.raises(PoolBusyError, match="3 to 1"):
        emr.pool.increase_size(2)


def test_replacement_is_reported_if_emr_keeps_instance_count(emr, clock):
    emr.cloud.decrements_count = False
    removed = emr.pool.delete_instances([emr.group.instances[0].ec2_id])
    clock.sleep(60)
    with pytest.raises(InstanceRecreatedError, match=r"3 instances.*expected 2"):
        emr.pool.confirm_removal(removed, 2)
    assert emr.group.cloud_selected_instances == []


def test_managed_and_automatic_scaling_are_reported_as_conflicting(emr):
    limits = {"UnitType": "Instances", "MinimumCapacityUnits": 1, "MaximumCapacityUnits": 9}
    emr.cloud.managed_scaling = {"ComputeLimits": limits}
    assert "managed scaling" in emr.pool.get_state().rival
    emr.group.fields["AutoScalingPolicy"] = {"Status": {"State": "ATTACHED"}}
    assert "automatic scaling policy" in emr.pool.get_state().rival


def test_fleet_scales_down_only_to_zero(aws):
    fleet = aws.add_emr_fleet(size=3, weights={"m5.xlarge": 4})
    pool, instance_ids = open_emr_pool(aws), [instance.ec2_id for instance in fleet.instances]
    with pytest.raises(PoolChangeRefusedError, match=r"if-TASK.*size 0"):
        pool.delete_instances(instance_ids[:2])
    assert aws.get_calls("ModifyInstanceFleet") == []
    assert pool.confirm_removal(pool.delete_instances(instance_ids), 0)
    assert fleet.existing_instances == []


@pytest.mark.parametrize(
    ("weights", "market", "units", "expected_size"),
    [
        ({"m5.xlarge": 4}, "Spot", {"TargetSpotCapacity": 20, "TargetOnDemandCapacity": 0}, 5),
        ({"m5.xlarge": 1}, "OnDemand", {"TargetSpotCapacity": 0, "TargetOnDemandCapacity": 5}, 5),
        ({"m5.2xlarge": 8, "m5.xlarge": 4}, "Spot", {"TargetSpotCapacity": 40, "TargetOnDemandCapacity": 0}, 5),
        ({"m5.xlarge": 4, "m5.2xlarge": 8}, "Spot", {"TargetSpotCapacity": 32, "TargetOnDemandCapacity": 0}, 8),
    ],
)
def test_fleet_scales_up_in_weighted_units_of_its_market(aws, weights, market, units, expected_size):
    aws.add_emr_fleet(size=2, weights=weights, market=market)
    pool = open_emr_pool(aws)
    assert pool.increase_size(5)
    assert not pool.increase_size(5)
    assert aws.get_calls("ModifyInstanceFleet")[0]["InstanceFleet"] == {"InstanceFleetId": "if-TASK", **units}
    assert pool.get_state().target_size == expected_size


def test_empty_fleet_with_spot_specification_scales_up_on_spot(aws):
    fleet = aws.add_emr_fleet(market="OnDemand")
    spot = {"TimeoutDurationMinutes": 5, "TimeoutAction": "SWITCH_TO_ON_DEMAND"}
    fleet.fields["LaunchSpecifications"] = {"SpotSpecification": spot}
    open_emr_pool(aws).increase_size(2)
    assert (fleet.market, fleet.target_size) == ("Spot", 2)


def test_unfulfilled_fleet_capacity_is_cancelled(aws):
    fleet = aws.add_emr_fleet(size=2, weights={"m5.xlarge": 4})
    fleet.available_capacity, pool = 0, open_emr_pool(aws)
    pool.increase_size(5)
    assert not pool.increase_size(5)
    assert pool.decrease_target_size(3)
    assert fleet.target_size == 12
    assert pool.decrease_target_size()
    assert (fleet.target_size, fleet.cloud_selected_instances) == (8, [])
