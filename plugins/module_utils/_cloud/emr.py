"""The pool implementation for the task nodes of an EMR cluster: an instance group or an instance fleet."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from .aws_client import AwsClient
from .errors import PoolChangeRefusedError
from .pool import Instance, InstancePhase, InstanceRole, Pool, PoolState, normalize_addresses

# Without a state filter, EMR also lists the instances terminated in the last month.
_LIVE_STATES = ["PROVISIONING", "BOOTSTRAPPING", "RUNNING"]
_BUSY_STATES = ("STARTING", "PROVISIONING", "BOOTSTRAPPING", "RECONFIGURING")
_TERMINAL_STATES = ("TERMINATING", "TERMINATED", "TERMINATED_WITH_ERRORS", "SHUTTING_DOWN", "ENDED")
_SUSPENDED_STATES = ("SUSPENDED", "ARRESTED")
_ROLE_BY_GROUP_TYPE = {"MASTER": InstanceRole.PRIMARY, "CORE": InstanceRole.CORE, "TASK": InstanceRole.REMOVABLE}


class _InstanceFleet(NamedTuple):
    """Converts between a fleet's target capacity, in weighted units per market, and an instance count."""

    description: Any
    instance_descriptions: Sequence[Any]

    @property
    def _weights(self) -> dict[str, int]:
        specifications = self.description.get("InstanceTypeSpecifications", [])
        return {spec["InstanceType"]: spec.get("WeightedCapacity") or 1 for spec in specifications}

    @property
    def _max_weight(self) -> int:
        return max(self._weights.values(), default=1)

    @property
    def _target_capacity(self) -> dict[str, int]:
        return {market: self.description.get(f"Target{market}Capacity", 0) for market in ("OnDemand", "Spot")}

    @property
    def _provisioned_capacity(self) -> dict[str, int]:
        weights, provisioned = self._weights, {"OnDemand": 0, "Spot": 0}
        for description in self.instance_descriptions:
            provisioned["Spot" if description.get("Market") == "SPOT" else "OnDemand"] += weights.get(
                description.get("InstanceType"), 1
            )
        return provisioned

    @property
    def target_size(self) -> int:
        if not any(self._target_capacity.values()):
            return 0
        provisioned = self._provisioned_capacity
        missing_units = sum(max(0, units - provisioned[market]) for market, units in self._target_capacity.items())
        return len(self.instance_descriptions) + math.ceil(missing_units / self._max_weight)

    def compute_target_capacity(self, size: int) -> dict[str, int]:
        """Return the units per market for at least `size` instances.

        Additional capacity is Spot if the fleet has a Spot target, or a Spot specification and no On-Demand target.
        """
        current_targets = self._target_capacity
        if size < self.target_size:
            targets = {
                market: min(units, current_targets[market]) for market, units in self._provisioned_capacity.items()
            }
            additional_count = size - len(self.instance_descriptions)
        else:
            targets = {
                market: max(units, current_targets[market]) for market, units in self._provisioned_capacity.items()
            }
            additional_count = size - self.target_size
        allows_spot = "SpotSpecification" in self.description.get("LaunchSpecifications", {})
        market = "Spot" if current_targets["Spot"] or (allows_spot and not current_targets["OnDemand"]) else "OnDemand"
        targets[market] += additional_count * self._max_weight
        return targets


def describe_cluster(aws: AwsClient, cluster_id: str) -> tuple[Any, str, list[Any]]:
    """Return the cluster, its collection type (`Group` or `Fleet`, as in API names), and its groups or fleets."""
    cluster = aws.call_api("emr", "describe_cluster", ClusterId=cluster_id)["Cluster"]
    collection_type = "Fleet" if cluster.get("InstanceCollectionType") == "INSTANCE_FLEET" else "Group"
    return (
        cluster,
        collection_type,
        aws.list_items(
            "emr", f"list_instance_{collection_type.lower()}s", f"Instance{collection_type}s", ClusterId=cluster_id
        ),
    )


class EmrPool(Pool):
    required_permissions = (
        "elasticmapreduce:DescribeCluster",
        "elasticmapreduce:GetManagedScalingPolicy",
        "elasticmapreduce:ListInstanceFleets",
        "elasticmapreduce:ListInstanceGroups",
        "elasticmapreduce:ListInstances",
        "elasticmapreduce:ModifyInstanceFleet",
        "elasticmapreduce:ModifyInstanceGroups",
    )

    def __init__(self, aws: AwsClient, cluster: str, group: str | None = None) -> None:
        self._aws, self._cluster_id, self._group = aws, cluster, group

    def get_state(self) -> PoolState:
        cluster, collection_type, groups = describe_cluster(self._aws, self._cluster_id)
        group = self._select_task_group(collection_type, groups)
        descriptions = self._list_instances(**{f"Instance{collection_type}Id": group["Id"]})
        fleet = _InstanceFleet(group, descriptions) if collection_type == "Fleet" else None
        statuses = {"the cluster": cluster["Status"], f"the {collection_type.lower()}": group["Status"]}
        terminal_status = _describe_matching_status(_TERMINAL_STATES, statuses)
        return PoolState(
            name=f"EMR task {collection_type.lower()} {group['Id']}",
            target_size=fleet.target_size if fleet else group.get("RequestedInstanceCount", 0),
            instances=tuple(map(_parse_instance, descriptions)),
            all_or_nothing=fleet is not None,
            busy=_describe_matching_status(_BUSY_STATES, statuses),
            broken=terminal_status,
            failure=_describe_matching_status(_SUSPENDED_STATES, statuses),
            # GetManagedScalingPolicy fails on a terminated cluster.
            rival=None if terminal_status else self._find_conflicting_autoscaler(group),
            provider_details=fleet or group,
        )

    def list_cluster_instances(self) -> dict[Instance, InstanceRole]:
        _, collection_type, groups = describe_cluster(self._aws, self._cluster_id)
        roles = {group["Id"]: _ROLE_BY_GROUP_TYPE[group[f"Instance{collection_type}Type"]] for group in groups}
        # A group that was added between the two calls can only be a task group.
        return {
            _parse_instance(description): roles.get(description[f"Instance{collection_type}Id"], InstanceRole.REMOVABLE)
            for description in self._list_instances()
        }

    def _list_instances(self, **filters: str) -> list[Any]:
        descriptions = self._aws.list_items(
            "emr", "list_instances", "Instances", ClusterId=self._cluster_id, InstanceStates=_LIVE_STATES, **filters
        )
        return [description for description in descriptions if description.get("Ec2InstanceId")]

    def _select_task_group(self, collection_type: str, groups: Sequence[Any]) -> Any:
        group_label = f"instance {collection_type.lower()}"
        task_groups = [group for group in groups if group[f"Instance{collection_type}Type"] == "TASK"]
        matches = (
            [group for group in groups if self._group in (group["Id"], group.get("Name"))]
            if self._group
            else task_groups
        )
        if len(matches) == 1 and matches[0] in task_groups:
            return matches[0]
        if len(matches) == 1:
            message = f"{self._group} contains core or primary nodes, which are never removed"
        elif matches:
            message = f"EMR cluster {self._cluster_id} has several matching {group_label}s"
        else:
            message = f"EMR cluster {self._cluster_id} has no task {group_label}" + (
                f" {self._group}" if self._group else ""
            )
        choices = ", ".join(f"{group['Id']} ({group.get('Name', 'unnamed')})" for group in task_groups)
        raise PoolChangeRefusedError(
            f"{message}. " + (f"Set group to one of: {choices}." if task_groups else f"Add a task {group_label}.")
        )

    def _find_conflicting_autoscaler(self, group: Any) -> str | None:
        if group.get("AutoScalingPolicy", {}).get("Status", {}).get("State") in ("PENDING", "ATTACHING", "ATTACHED"):
            return f"the automatic scaling policy of {group['Id']}"
        if self._aws.call_api("emr", "get_managed_scaling_policy", ClusterId=self._cluster_id).get(
            "ManagedScalingPolicy"
        ):
            return f"EMR managed scaling on {self._cluster_id}"
        return None

    def check_removal(self, state: PoolState, instances: Collection[Instance]) -> None:
        super().check_removal(state, instances)
        if state.all_or_nothing and len(instances) < len(state.remaining_instances):
            raise PoolChangeRefusedError(
                f"{state.name} cannot be told which instance to remove, so EMR might terminate a busy worker. "
                "Drain all of it with size 0, or use instance groups."
            )

    def _set_target_size(self, state: PoolState, size: int) -> None:
        if state.all_or_nothing:
            self._modify_fleet(state.provider_details, state.provider_details.compute_target_capacity(size))
        else:
            self._modify_group(state.provider_details, InstanceCount=size)

    def _request_deletion(self, state: PoolState, instances: Sequence[Instance]) -> None:
        if state.all_or_nothing:
            self._modify_fleet(state.provider_details, {"OnDemand": 0, "Spot": 0})
        else:
            self._modify_group(
                state.provider_details, EC2InstanceIdsToTerminate=[instance.id for instance in instances]
            )

    def _modify_group(self, group: Any, **change: Any) -> None:
        changes = [{"InstanceGroupId": group["Id"], **change}]
        self._aws.call_api_once("emr", "modify_instance_groups", ClusterId=self._cluster_id, InstanceGroups=changes)

    def _modify_fleet(self, fleet: _InstanceFleet, targets: dict[str, int]) -> None:
        change: dict[str, Any] = {f"Target{market}Capacity": units for market, units in targets.items()}
        change["InstanceFleetId"] = fleet.description["Id"]
        self._aws.call_api_once("emr", "modify_instance_fleet", ClusterId=self._cluster_id, InstanceFleet=change)


def _parse_instance(description: Any) -> Instance:
    created = description["Status"].get("Timeline", {}).get("CreationDateTime")
    return Instance(
        id=description["Ec2InstanceId"],
        name=description["Ec2InstanceId"],
        addresses=normalize_addresses(description.get("PrivateIpAddress"), description.get("PrivateDnsName")),
        phase=InstancePhase.RUNNING if description["Status"]["State"] == "RUNNING" else InstancePhase.BOOTING,
        started=created.timestamp() if created else None,
        spot=description.get("Market") == "SPOT",
    )


def _describe_matching_status(states: Collection[str], statuses: dict[str, Any]) -> str | None:
    for subject, status in statuses.items():
        if status["State"] in states:
            reason = status.get("StateChangeReason", {}).get("Message", "").rstrip(".")
            return f"{subject} is {status['State']}" + (f" ({reason})" if reason else "")
    return None
