"""Reads and writes an EMR cluster's configurations, with one interface for instance groups and instance fleets.

A reconfiguration replaces a group's whole configuration list, and the API redacts some secrets in that list.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ...module_utils._cloud.aws_client import AwsClient
from ...module_utils._cloud.emr import describe_cluster
from ...module_utils._common.errors import EbbtideError
from ...module_utils._host.installation import ENGINES
from .._formats.emr_json import Classifications, parse_configurations, render_configurations

type ConfigurationsByInstanceType = dict[str, Classifications]
"""A fleet has configurations for each instance type. An instance group has one set, under the empty string."""

# EMR returns this instead of a password. AWS does not document which keys are masked.
_PASSWORD_MASK = "********"
# EMR returns a Secrets Manager reference without the `EMR.secret@` prefix of its key.
_SECRET_ARN = re.compile(r"arn:[\w-]+:secretsmanager:")
_ROLES = {"MASTER": "primary", "CORE": "core", "TASK": "task"}
_TERMINAL_STATES = ("TERMINATING", "TERMINATED", "TERMINATED_WITH_ERRORS", "SHUTTING_DOWN", "ENDED")
_INSTANCE_TYPE_FIELDS = ("InstanceType", "WeightedCapacity", "CustomAmiId", "Priority")


@dataclass(frozen=True)
class InstanceGroup:
    """An instance group or fleet. `description` is its item in ListInstanceGroups or ListInstanceFleets."""

    description: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.id} ({self.role})"

    @property
    def id(self) -> str:
        return str(self.description["Id"])

    @property
    def is_fleet(self) -> bool:
        return "InstanceFleetType" in self.description

    @property
    def role(self) -> str:
        return _ROLES[self.description["InstanceFleetType" if self.is_fleet else "InstanceGroupType"]]

    @property
    def state(self) -> str:
        return str(self.description["Status"]["State"])

    @property
    def is_suspended(self) -> bool:
        """A suspended group stays in that state until it receives a new request."""
        return self.state in ("SUSPENDED", "ARRESTED")

    @property
    def state_change_reason(self) -> str:
        return str(self.description["Status"].get("StateChangeReason", {}).get("Message", ""))

    @property
    def requested_version(self) -> int:
        return int(self.description.get("ConfigurationsVersion", 0))

    @property
    def applied_version(self) -> int:
        return int(self.description.get("LastSuccessfullyAppliedConfigurationsVersion", 0))

    @property
    def reports_applied_configurations(self) -> bool:
        """For a fleet or an empty group, EMR reports only the requested configurations."""
        return not self.is_fleet and bool(self.description.get("RunningInstanceCount"))

    @property
    def requested_configurations(self) -> ConfigurationsByInstanceType:
        if not self.is_fleet:
            return {"": parse_configurations(self.description.get("Configurations", []))}
        return {
            specification["InstanceType"]: parse_configurations(specification.get("Configurations", []))
            for specification in self.description["InstanceTypeSpecifications"]
        }

    @property
    def applied_configurations(self) -> ConfigurationsByInstanceType:
        """The last successfully applied configurations if EMR reports them, or else the requested ones."""
        if self.reports_applied_configurations and self.applied_version:
            return {"": parse_configurations(self.description.get("LastSuccessfullyAppliedConfigurations", []))}
        return self.requested_configurations

    def matches_selector(self, selector: str) -> bool:
        """Return whether `selector` is this group's id, name or role."""
        role = _ROLES.get(selector.upper(), selector.lower())
        return role == self.role or selector in (self.id, self.description.get("Name"))


@dataclass(frozen=True)
class EmrCluster:
    """A snapshot of DescribeCluster, and of the cluster's groups or fleets that are not terminated."""

    description: Mapping[str, Any]
    groups: list[InstanceGroup]

    @classmethod
    def fetch_cluster(cls, aws: AwsClient, cluster_id: str) -> Self:
        description, _, group_descriptions = describe_cluster(aws, cluster_id)
        groups = [group for group in map(InstanceGroup, group_descriptions) if group.state not in _TERMINAL_STATES]
        cluster = cls(description, groups)
        if cluster.state in _TERMINAL_STATES:
            raise EbbtideError(f"EMR cluster {cluster_id} is {cluster.state}. Check the cluster option.")
        return cluster

    @property
    def state(self) -> str:
        return str(self.description["Status"]["State"])

    @property
    def release(self) -> str:
        return str(self.description.get("ReleaseLabel", ""))

    @property
    def applications(self) -> dict[str, str | None]:
        """The version of each installed application, by lower-case name."""
        return {item["Name"].lower(): item.get("Version") for item in self.description.get("Applications", [])}

    @property
    def engine(self) -> str | None:
        return next((name for name in ENGINES if name in self.applications), None)

    @property
    def cluster_configurations(self) -> Classifications:
        """The immutable configurations from cluster creation. A group can override their values."""
        return parse_configurations(self.description.get("Configurations", []))

    def select_groups(self, selectors: Sequence[str]) -> list[InstanceGroup]:
        """Return the groups that match any of `selectors`, or all groups if it is empty."""
        for selector in selectors:
            if not any(group.matches_selector(selector) for group in self.groups):
                raise EbbtideError(
                    f"The cluster has no group or fleet {selector}. "
                    f"Set groups to the id, name or role of: {', '.join(map(str, self.groups))}."
                )
        return [group for group in self.groups if not selectors or any(map(group.matches_selector, selectors))]


def find_redacted_keys(configurations: Mapping[str, Any], classification: str = "") -> Iterator[tuple[str, str]]:
    """Yield (top-level classification, key) for each redacted value. Sending one back would corrupt the secret."""
    for key, value in configurations.items():
        if isinstance(value, Mapping):
            yield from find_redacted_keys(value, classification or key)
        elif value == _PASSWORD_MASK or _SECRET_ARN.match(value):
            yield classification, key


def matches_with_redaction(reported: object, submitted: object) -> bool:
    """Compare configurations recursively. A masked password in `reported` matches any value in `submitted`."""
    if isinstance(reported, Mapping) and isinstance(submitted, Mapping):
        return reported.keys() == submitted.keys() and all(
            matches_with_redaction(value, submitted[key]) for key, value in reported.items()
        )
    return reported in (submitted, _PASSWORD_MASK)


def modify_configurations(
    aws: AwsClient, cluster_id: str, changes: Sequence[tuple[InstanceGroup, ConfigurationsByInstanceType]]
) -> None:
    """Replace the configurations of any number of groups, or of one fleet, in one API call without retries."""
    first_group, desired_configurations = changes[0]
    if first_group.is_fleet:
        type_configs = [
            _build_instance_type_config(specification, desired_configurations[specification["InstanceType"]])
            for specification in first_group.description["InstanceTypeSpecifications"]
        ]
        fleet = {"InstanceFleetId": first_group.id, "InstanceTypeConfigs": type_configs}
        aws.call_api_once("emr", "modify_instance_fleet", ClusterId=cluster_id, InstanceFleet=fleet)
    else:
        groups = [
            {"InstanceGroupId": group.id, "Configurations": render_configurations(configurations[""])}
            for group, configurations in changes
        ]
        aws.call_api_once("emr", "modify_instance_groups", ClusterId=cluster_id, InstanceGroups=groups)


def _build_instance_type_config(specification: Mapping[str, Any], classifications: Classifications) -> dict[str, Any]:
    """ModifyInstanceFleet replaces each instance type, so its price, image and volumes must be resubmitted."""
    price_field = "BidPrice" if "BidPrice" in specification else "BidPriceAsPercentageOfOnDemandPrice"
    config = {field: specification[field] for field in (*_INSTANCE_TYPE_FIELDS, price_field) if field in specification}
    volumes = [
        {"VolumeSpecification": device["VolumeSpecification"], "VolumesPerInstance": 1}
        for device in specification.get("EbsBlockDevices", [])
    ]
    ebs_configuration: dict[str, Any] = {"EbsBlockDeviceConfigs": volumes} if volumes else {}
    if "EbsOptimized" in specification:
        ebs_configuration["EbsOptimized"] = specification["EbsOptimized"]
    if ebs_configuration:
        config["EbsConfiguration"] = ebs_configuration
    return {**config, "Configurations": render_configurations(classifications)}
