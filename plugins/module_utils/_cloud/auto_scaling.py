"""The pool implementation for an EC2 Auto Scaling group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from .aws_client import AwsClient
from .errors import CloudNotFoundError, PoolChangeRefusedError
from .pool import Instance, InstancePhase, Pool, PoolState, normalize_addresses

# Keyed by the part before the colon. Standby and detached instances do not count towards the group's size.
_PHASE_BY_LIFECYCLE_STATE = {
    "Pending": InstancePhase.BOOTING,
    "InService": InstancePhase.RUNNING,
    "Quarantined": InstancePhase.RUNNING,
    "ReplacingRootVolume": InstancePhase.BOOTING,
    "RootVolumeReplaced": InstancePhase.BOOTING,
    "Terminating": InstancePhase.LEAVING,
}


class AutoScalingPool(Pool):
    required_permissions = (
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribePolicies",
        "autoscaling:DescribeScalingActivities",
        "autoscaling:SetDesiredCapacity",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
        "ec2:DescribeInstances",
    )

    def __init__(self, aws: AwsClient, group: str) -> None:
        self._aws, self._group_name = aws, group

    def get_state(self) -> PoolState:
        groups = self._aws.list_items(
            "autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups", AutoScalingGroupNames=[self._group_name]
        )
        if not groups:
            raise CloudNotFoundError(
                f"Auto Scaling group {self._group_name} does not exist in this region. Check group and region."
            )
        group = groups[0]
        instances = self._list_instances(group)
        is_below_target = (
            sum(instance.phase is not InstancePhase.LEAVING for instance in instances) < group["DesiredCapacity"]
        )
        return PoolState(
            name=f"Auto Scaling group {self._group_name}",
            target_size=group["DesiredCapacity"],
            instances=instances,
            min_size=group["MinSize"],
            max_size=group["MaxSize"],
            broken=_get_unusable_reason(group),
            failure=self._get_latest_failure() if is_below_target else None,
            rival=self._find_conflicting_autoscaler(),
            provider_details=group,
        )

    def _list_instances(self, group: Any) -> tuple[Instance, ...]:
        tag_filters = [{"Name": "tag:aws:autoscaling:groupName", "Values": [self._group_name]}]
        descriptions = self._aws.list_items(
            "ec2",
            "describe_instances",
            "Reservations[].Instances[]",
            Filters=tag_filters,
            PaginationConfig={"PageSize": 1000},
        )
        descriptions_by_id = {description["InstanceId"]: description for description in descriptions}
        return tuple(
            # EC2 may not list a new instance yet.
            _parse_instance(member, phase, descriptions_by_id.get(member["InstanceId"], {}))
            for member in group.get("Instances", [])
            if (phase := _PHASE_BY_LIFECYCLE_STATE.get(member["LifecycleState"].partition(":")[0]))
        )

    def _get_latest_failure(self) -> str | None:
        response = self._aws.call_api(
            "autoscaling", "describe_scaling_activities", AutoScalingGroupName=self._group_name, MaxRecords=1
        )
        failed_activities = [
            activity for activity in response["Activities"] if activity["StatusCode"] in ("Failed", "Cancelled")
        ]
        return (
            str(failed_activities[0].get("StatusMessage", "a launch failed")).rstrip(".") if failed_activities else None
        )

    def _find_conflicting_autoscaler(self) -> str | None:
        policies = self._aws.list_items(
            "autoscaling", "describe_policies", "ScalingPolicies", AutoScalingGroupName=self._group_name
        )
        names = [policy["PolicyName"] for policy in policies if policy.get("Enabled", True)]
        return f"the scaling policy {', '.join(names)} of {self._group_name}" if names else None

    def check_removal(self, state: PoolState, instances: Collection[Instance]) -> None:
        super().check_removal(state, instances)
        group = state.provider_details
        suspended_processes = {process["ProcessName"] for process in group.get("SuspendedProcesses", [])}
        protected_ids = {
            member["InstanceId"] for member in group.get("Instances", []) if member["ProtectedFromScaleIn"]
        }
        remaining = set(state.remaining_instances) - set(instances)
        if "AZRebalance" in suspended_processes or all(instance.id in protected_ids for instance in remaining):
            return
        count_by_zone = Counter(instance.zone for instance in remaining)
        counts = [count_by_zone[zone] for zone in group["AvailabilityZones"]]
        if max(counts, default=0) - min(counts, default=0) > 1:
            raise PoolChangeRefusedError(
                f"This removal would unbalance the zones of {state.name}, and AWS would terminate a busy worker "
                "to rebalance them. Suspend rebalancing first: aws autoscaling suspend-processes "
                f"--scaling-processes AZRebalance --auto-scaling-group-name {self._group_name}"
            )

    def _set_target_size(self, state: PoolState, size: int) -> None:
        self._aws.call_api_once(
            "autoscaling", "set_desired_capacity", AutoScalingGroupName=self._group_name, DesiredCapacity=size
        )

    def _request_deletion(self, state: PoolState, instances: Sequence[Instance]) -> None:
        for instance in instances:
            self._aws.call_api_once(
                "autoscaling",
                "terminate_instance_in_auto_scaling_group",
                InstanceId=instance.id,
                ShouldDecrementDesiredCapacity=True,
            )


def _parse_instance(member: Any, phase: InstancePhase, description: Any) -> Instance:
    return Instance(
        id=member["InstanceId"],
        name=member["InstanceId"],
        addresses=normalize_addresses(*map(description.get, ("PrivateIpAddress", "PrivateDnsName", "Ipv6Address"))),
        phase=phase,
        started=description["LaunchTime"].timestamp() if "LaunchTime" in description else None,
        zone=member["AvailabilityZone"],
        spot=description.get("InstanceLifecycle") == "spot",
    )


def _get_unusable_reason(group: Any) -> str | None:
    if group.get("Status"):
        return f"its status is '{group['Status']}'"
    weights = {member.get("WeightedCapacity", "1") for member in group.get("Instances", [])}
    if weights - {"1"} or group.get("DesiredCapacityType", "units") != "units":
        return "its capacity is weighted, so its size is not an instance count. Use a group without weights"
    return None
