"""A fake of EMR, EC2 and Auto Scaling on one loopback endpoint. To add an operation, see `AwsProtocol`.

with FakeAws() as aws:
    group = aws.add_emr_group("task", size=3)
    open_pool({"provider": "emr", "cluster": aws.cluster_id, "endpoint_url": aws.url})
"""

from collections import Counter

from tests.fakes.aws_emr import FakeEmr, get_private_dns_name
from tests.fakes.cloud import FakeApiError
from tests.fakes.instances import FakeInstanceGroup

_LIFECYCLE_STATES = {"booting": "Pending", "running": "InService", "leaving": "Terminating"}
_EC2_STATES = {"booting": "pending", "running": "running", "leaving": "shutting-down", "gone": "terminated"}


class AutoScalingGroup(FakeInstanceGroup):
    """`fields` are merged into the group's description, and `instance_fields` into that of each instance."""

    def __init__(self, name, size=0, min_size=0, max_size=2000, **keywords):
        super().__init__(name, size, **keywords)
        self.min_size, self.max_size = min_size, max_size
        self.suspended, self.policies = [], []
        self.protected = False
        self.fields, self.instance_fields = {}, {}

    def advance_state(self):
        super().advance_state()
        counts = Counter(dict.fromkeys(self.zones, 0))
        counts.update(instance.zone for instance in self.active_instances)
        (largest_zone, max_count), (_, min_count) = counts.most_common()[0], counts.most_common()[-1]
        if max_count - min_count > 1 and "AZRebalance" not in self.suspended and not self.protected:
            self.cloud_selected_instances.append(
                next(instance for instance in self.active_instances if instance.zone == largest_zone)
            )
            self.terminate_instance(self.cloud_selected_instances[-1])

    def describe_group(self):
        members = [
            {
                "InstanceId": instance.ec2_id,
                "AvailabilityZone": f"us-east-1{instance.zone}",
                "LifecycleState": _LIFECYCLE_STATES[instance.state],
                "HealthStatus": "Healthy",
                "ProtectedFromScaleIn": self.protected,
                **self.instance_fields,
            }
            for instance in self.existing_instances
        ]
        return {
            "AutoScalingGroupName": self.name,
            "MinSize": self.min_size,
            "MaxSize": self.max_size,
            "DesiredCapacity": self.target_size,
            "DefaultCooldown": 300,
            "AvailabilityZones": [f"us-east-1{zone}" for zone in self.zones],
            "HealthCheckType": "EC2",
            "CreatedTime": 0,
            "Instances": members,
            "SuspendedProcesses": [{"ProcessName": name} for name in self.suspended],
            **self.fields,
        }

    def describe_activity(self):
        status = {"StatusCode": "Failed", "StatusMessage": "We currently do not have sufficient capacity."}
        return {
            "ActivityId": "1",
            "AutoScalingGroupName": self.name,
            "Cause": "a change of capacity",
            "StartTime": self.clock.time(),
            **(status if self.is_out_of_capacity else {"StatusCode": "InProgress"}),
        }


class FakeAws(FakeEmr):
    def add_auto_scaling_group(self, name="workers", size=0, **keywords):
        return self._register_group(AutoScalingGroup(name, size, clock=self.clock, **keywords))

    @property
    def _scaling_groups(self):
        return {group.name: group for group in self.groups if isinstance(group, AutoScalingGroup)}

    def autoscaling_describe_auto_scaling_groups(self, AutoScalingGroupNames):
        groups = [group for name, group in self._scaling_groups.items() if name in AutoScalingGroupNames]
        return {"AutoScalingGroups": [group.describe_group() for group in groups]}

    def autoscaling_describe_policies(self, AutoScalingGroupName):
        return {"ScalingPolicies": self._scaling_groups[AutoScalingGroupName].policies}

    def autoscaling_describe_scaling_activities(self, AutoScalingGroupName, MaxRecords):
        return {"Activities": [self._scaling_groups[AutoScalingGroupName].describe_activity()]}

    def autoscaling_set_desired_capacity(self, AutoScalingGroupName, DesiredCapacity):
        _set_target_size(self._scaling_groups[AutoScalingGroupName], DesiredCapacity)

    def autoscaling_terminate_instance_in_auto_scaling_group(self, InstanceId, ShouldDecrementDesiredCapacity):
        for group in self._scaling_groups.values():
            for instance in group.active_instances:
                if instance.ec2_id == InstanceId:
                    _set_target_size(group, group.target_size - ShouldDecrementDesiredCapacity)
                    group.terminate_instance(instance)
                    return {"Activity": group.describe_activity()}
        raise FakeApiError("ValidationError", f"Instance Id not found - No managed instance found for {InstanceId}")

    def ec2_describe_instances(self, InstanceIds=(), Filters=(), NextToken=None, MaxResults=None):
        matches = [(group, instance) for group in self.groups for instance in group.instances]
        if unknown_ids := set(InstanceIds) - {instance.ec2_id for _, instance in matches}:
            raise FakeApiError("InvalidInstanceID.NotFound", f"The instance ID '{min(unknown_ids)}' does not exist")
        for instance_filter in [*Filters, *([{"Name": "instance-id", "Values": InstanceIds}] if InstanceIds else [])]:
            matches = [
                pair
                for pair in matches
                if _get_filter_values(*pair)[instance_filter["Name"]] in instance_filter["Values"]
            ]
        matches, pagination = self.get_page(matches, NextToken, "NextToken")
        return {
            "Reservations": [{"Instances": [_describe_ec2_instance(instance)]} for _, instance in matches],
            **pagination,
        }


def _set_target_size(group, target_size):
    if not group.min_size <= target_size <= group.max_size:
        raise FakeApiError(
            "ValidationError", f"Desired capacity {target_size} must be between the minimum and the maximum."
        )
    group.target_size = target_size


def _get_filter_values(group, instance):
    row = _describe_ec2_instance(instance)
    return {
        "instance-id": instance.ec2_id,
        "instance-state-name": row["State"]["Name"],
        "private-ip-address": row.get("PrivateIpAddress"),
        "private-dns-name": row["PrivateDnsName"],
        "tag:aws:autoscaling:groupName": isinstance(group, AutoScalingGroup) and group.name,
    }


def _describe_ec2_instance(instance):
    row = {
        "InstanceId": instance.ec2_id,
        "InstanceType": instance.instance_type,
        "LaunchTime": instance.launch_time,
        "State": {"Name": _EC2_STATES[instance.state]},
        "PrivateDnsName": "",
        **({"InstanceLifecycle": "spot"} if instance.spot else {}),
    }
    # EC2 lists a terminated instance for about an hour, but without its addresses.
    if instance.state != "gone":
        row |= {"PrivateIpAddress": instance.address, "PrivateDnsName": get_private_dns_name(instance)}
    return row
