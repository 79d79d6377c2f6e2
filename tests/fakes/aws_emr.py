"""A fake of one EMR cluster, with instance groups or instance fleets."""

from tests.fakes.aws_protocol import AwsProtocol
from tests.fakes.cloud import FakeApiError
from tests.fakes.instances import FakeInstanceGroup

_INSTANCE_STATES = {"booting": "BOOTSTRAPPING", "running": "RUNNING", "leaving": "RUNNING", "gone": "TERMINATED"}


def get_private_dns_name(instance):
    return f"ip-{instance.address.replace('.', '-')}.ec2.internal"


def mask_emr_secrets(value, key=""):
    """Mask passwords and strip the `EMR.secret@` prefix of Secrets Manager references, as EMR's responses do."""
    if isinstance(value, dict):
        return {name.removeprefix("EMR.secret@"): mask_emr_secrets(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(mask_emr_secrets, value))
    return "********" if key.lower().endswith("password") and not key.startswith("EMR.secret@") else value


class EmrGroup(FakeInstanceGroup):
    """`state` overrides the state derived from the instances. `fields` are merged into the group's description."""

    id_prefix = "ig"

    def __init__(self, name, size=0, role="TASK", **keywords):
        super().__init__(name, size, **keywords)
        self.id = f"{self.id_prefix}-{name.upper()}"
        self.role = role
        self.state = None
        self.fields = {}

    def get_status(self):
        if self.is_out_of_capacity and not self.state:
            return {"State": "SUSPENDED", "StateChangeReason": {"Message": "Insufficient capacity."}}
        is_stable = not self.get_capacity_deficit() and all(
            instance.state == "running" for instance in self.existing_instances
        )
        return {"State": self.state or ("RUNNING" if is_stable else "RESIZING")}

    def describe_group(self):
        return {
            "Id": self.id,
            "Name": self.name,
            "InstanceGroupType": self.role,
            "RequestedInstanceCount": self.target_size,
            "RunningInstanceCount": sum(instance.state != "booting" for instance in self.existing_instances),
            "Status": self.get_status(),
            **mask_emr_secrets(self.fields),
        }


class EmrFleet(EmrGroup):
    """`target_size` is in capacity units, all in one `market`. It launches the first instance type of `weights`."""

    id_prefix = "if"

    def __init__(self, name, size=0, weights=None, market="Spot", **keywords):
        self.weights, self.market = weights or {"m5.xlarge": 1}, market
        super().__init__(name, size, **keywords)

    def add_instance(self, *arguments, **fields):
        instance = super().add_instance(*arguments, **self._get_instance_defaults() | fields)
        self.target_size += self.weights[instance.instance_type] - 1
        return instance

    def launch_instance(self):
        return super().launch_instance(**self._get_instance_defaults())

    def _get_instance_defaults(self):
        return {"instance_type": next(iter(self.weights)), "spot": self.market == "Spot"}

    def get_capacity_deficit(self):
        deficit = self.target_size - sum(self.weights[instance.instance_type] for instance in self.active_instances)
        min_weight = min((self.weights[instance.instance_type] for instance in self.active_instances), default=0)
        return 0 if -min_weight < deficit < 0 else deficit

    def describe_group(self):
        return {
            "Id": self.id,
            "Name": self.name,
            "InstanceFleetType": self.role,
            "TargetSpotCapacity": 0,
            "TargetOnDemandCapacity": 0,
            f"Target{self.market}Capacity": self.target_size,
            "InstanceTypeSpecifications": [
                {"InstanceType": instance_type, "WeightedCapacity": weight}
                for instance_type, weight in self.weights.items()
            ],
            "Status": self.get_status(),
            **mask_emr_secrets(self.fields),
        }


class FakeEmr(AwsProtocol):
    """`cluster` is the DescribeCluster response.

    `decrements_count` is whether terminating an instance by id decrements its group's requested count.
    """

    cluster_id = "j-2AXXXXXXGAPLF"

    def __init__(self, *arguments, decrements_count=True, **keywords):
        super().__init__(*arguments, **keywords)
        self.decrements_count = decrements_count
        self.managed_scaling = None
        self.cluster = {
            "Id": self.cluster_id,
            "Name": "trino",
            "Status": {"State": "WAITING"},
            "InstanceCollectionType": "INSTANCE_GROUP",
            "ReleaseLabel": "emr-7.3.0",
            "Applications": [{"Name": "Trino", "Version": "442"}],
        }

    def add_emr_group(self, name="task", size=0, **keywords):
        return self._register_group(EmrGroup(name, size, clock=self.clock, **keywords))

    def add_emr_fleet(self, name="task", size=0, **keywords):
        self.cluster["InstanceCollectionType"] = "INSTANCE_FLEET"
        return self._register_group(EmrFleet(name, size, clock=self.clock, **keywords))

    def get_emr_groups(self, cluster_id, collection_type=None):
        if cluster_id != self.cluster_id:
            raise FakeApiError("InvalidRequestException", f"Cluster id '{cluster_id}' is not valid.")
        if collection_type not in (None, self.cluster["InstanceCollectionType"]):
            raise FakeApiError("InvalidRequestException", "Instance fleets and instance groups are mutually exclusive.")
        return {group.id: group for group in self.groups if isinstance(group, EmrGroup)}

    def get_modifiable_group(self, cluster_id, group_id):
        group = self.get_emr_groups(cluster_id)[group_id]
        if self.cluster["Status"]["State"] not in ("RUNNING", "WAITING"):
            raise FakeApiError(
                "ValidationException", "A group may only be modified when the cluster is running or waiting."
            )
        if group.get_status()["State"] == "RECONFIGURING":
            raise FakeApiError("ValidationException", f"{group_id} cannot be modified while it is being reconfigured.")
        return group

    def emr_describe_cluster(self, ClusterId):
        self.get_emr_groups(ClusterId)
        return {"Cluster": self.cluster}

    def emr_get_managed_scaling_policy(self, ClusterId):
        if self.cluster["Status"]["State"].startswith("TERMINAT"):
            raise FakeApiError(
                "ValidationException", "A job flow that is shutting down or terminated may not be modified."
            )
        return self.managed_scaling and {"ManagedScalingPolicy": self.managed_scaling}

    def emr_list_instance_groups(self, ClusterId, Marker=None):
        groups, pagination = self.get_page(
            list(self.get_emr_groups(ClusterId, "INSTANCE_GROUP").values()), Marker, "Marker"
        )
        return {"InstanceGroups": [group.describe_group() for group in groups], **pagination}

    def emr_list_instance_fleets(self, ClusterId, Marker=None):
        fleets, pagination = self.get_page(
            list(self.get_emr_groups(ClusterId, "INSTANCE_FLEET").values()), Marker, "Marker"
        )
        return {"InstanceFleets": [fleet.describe_group() for fleet in fleets], **pagination}

    def emr_list_instances(self, ClusterId, InstanceGroupId=None, InstanceFleetId=None, InstanceStates=(), Marker=None):
        matches = [
            (group, instance)
            for group in self.get_emr_groups(ClusterId).values()
            if (InstanceGroupId or InstanceFleetId) in (None, group.id)
            for instance in group.instances
            if not InstanceStates or _INSTANCE_STATES[instance.state] in InstanceStates
        ]
        matches, pagination = self.get_page(matches, Marker, "Marker")
        return {"Instances": [_describe_instance(group, instance) for group, instance in matches], **pagination}

    def emr_modify_instance_groups(self, ClusterId, InstanceGroups):
        for change in InstanceGroups:
            self.modify_group(self.get_modifiable_group(ClusterId, change["InstanceGroupId"]), change)

    def modify_group(self, group, change):
        ids = change.get("EC2InstanceIdsToTerminate", [])
        assert not (ids and "InstanceCount" in change), "EMR does not document InstanceCount together with instance ids"
        instances_by_id = {instance.ec2_id: instance for instance in group.existing_instances}
        if unknown_ids := set(ids) - set(instances_by_id):
            raise FakeApiError("ValidationException", f"{min(unknown_ids)} is not an instance of {group.id}.")
        # The API has no idempotency token, so assume the worst case: a retry decrements the count again.
        group.target_size = change.get("InstanceCount", group.target_size - len(ids) * self.decrements_count)
        for instance_id in ids:
            group.terminate_instance(instances_by_id[instance_id])

    def emr_modify_instance_fleet(self, ClusterId, InstanceFleet):
        self.modify_fleet(self.get_modifiable_group(ClusterId, InstanceFleet["InstanceFleetId"]), InstanceFleet)

    def modify_fleet(self, fleet, change):
        targets = {market: change.get(f"Target{market}Capacity") for market in ("OnDemand", "Spot")}
        if set(targets.values()) == {None}:
            return
        if None in targets.values():
            raise FakeApiError("ValidationException", "Both On-Demand and Spot targets must be given.")
        fleet.target_size = sum(targets.values())
        fleet.market = max(targets, key=targets.get) if fleet.target_size else fleet.market


def _describe_instance(group, instance):
    timeline = {"CreationDateTime": instance.launch_time}
    if instance.state == "gone":
        timeline["EndDateTime"] = instance.termination_time
    return {
        "Id": f"ci-{instance.number:013X}",
        "Ec2InstanceId": instance.ec2_id,
        "PrivateIpAddress": instance.address,
        "PrivateDnsName": get_private_dns_name(instance),
        "InstanceFleetId" if isinstance(group, EmrFleet) else "InstanceGroupId": group.id,
        "Market": "SPOT" if instance.spot else "ON_DEMAND",
        "InstanceType": instance.instance_type,
        "Status": {"State": _INSTANCE_STATES[instance.state], "Timeline": timeline},
    }
