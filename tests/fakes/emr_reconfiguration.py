"""An EMR fake that reconfigures groups and fleets over time, with each failure mode that AWS documents."""

from dataclasses import dataclass

from tests.fakes.aws import FakeAws
from tests.fakes.aws_emr import EmrFleet
from tests.fakes.cloud import FakeApiError


@dataclass
class _Reconfiguration:
    previous_description: dict
    start_time: float


class ReconfiguringAws(FakeAws):
    """A group stays RUNNING for `delay` seconds after a request, and is then RECONFIGURING for `duration` seconds.

    `failure_modes[group_id]` makes the reconfiguration fail: "reverted" (the previous content under a new version),
    "abandoned" (the request is listed, but never reported as applied) or "suspended" (the revert also failed).
    """

    def __init__(self, *arguments, delay=20, duration=300, **keywords):
        super().__init__(*arguments, **keywords)
        self.delay, self.duration = delay, duration
        self.failure_modes = {}
        self._reconfigurations = {}

    def modify_group(self, group, change):
        if "Configurations" not in change:
            return super().modify_group(group, change)
        version = group.fields.get("ConfigurationsVersion", 0) + 1
        return self._start_reconfiguration(
            group, {"Configurations": change["Configurations"], "ConfigurationsVersion": version}
        )

    def modify_fleet(self, fleet, change):
        if "InstanceTypeConfigs" not in change:
            return super().modify_fleet(fleet, change)
        return self._start_reconfiguration(
            fleet, {"InstanceTypeSpecifications": list(map(_describe_instance_type, change["InstanceTypeConfigs"]))}
        )

    def _start_reconfiguration(self, group, fields):
        if group.get_status()["State"] == "RESIZING":
            raise FakeApiError("ValidationException", f"{group.id} cannot be reconfigured while it is being resized.")
        self._reconfigurations[group] = _Reconfiguration(group.describe_group(), self.clock.time())
        group.state = None
        group.fields = group.fields | fields

    def advance_state(self):
        with self.lock:
            super().advance_state()
            for group, reconfiguration in list(self._reconfigurations.items()):
                elapsed = self.clock.time() - reconfiguration.start_time
                if elapsed >= self.delay + self.duration:
                    del self._reconfigurations[group]
                    self._finish_reconfiguration(
                        group, reconfiguration.previous_description, self.failure_modes.get(group.id)
                    )
                elif elapsed >= self.delay:
                    group.state = "RECONFIGURING"

    @staticmethod
    def _finish_reconfiguration(group, previous, failure_mode):
        group.state = "SUSPENDED" if failure_mode == "suspended" else None
        fields = group.fields
        if isinstance(group, EmrFleet):
            if failure_mode:
                fields["InstanceTypeSpecifications"] = previous["InstanceTypeSpecifications"]
        elif failure_mode in (None, "reverted"):
            if failure_mode:
                fields["Configurations"] = previous.get("Configurations", [])
                fields["ConfigurationsVersion"] += 1
            fields["LastSuccessfullyAppliedConfigurations"] = fields["Configurations"]
            fields["LastSuccessfullyAppliedConfigurationsVersion"] = fields["ConfigurationsVersion"]


def _describe_instance_type(config):
    config = dict(config)
    ebs = config.pop("EbsConfiguration", {})
    disks = [
        {"VolumeSpecification": disk["VolumeSpecification"]}
        for disk in ebs.get("EbsBlockDeviceConfigs", ())
        for _ in range(disk["VolumesPerInstance"])
    ]
    ebs_fields = {"EbsBlockDevices": disks or None, "EbsOptimized": ebs.get("EbsOptimized")}
    return config | {field: value for field, value in ebs_fields.items() if value is not None}
