"""The instance status sources for EMR and EC2."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from ..._cloud.options import CloudOptions, get_option_or_environment
from ..._common.clock import Clock
from ..settings import AwsSettings, EmrSettings
from ..topics import QuickTerminateTopic
from .host_location import find_aws_region
from .instance_status import InstanceStatus, UnreachableWorker

if TYPE_CHECKING:
    from ..._cloud.aws_client import AwsClient

_EMR_ACTIVE_STATES = ["PROVISIONING", "BOOTSTRAPPING", "RUNNING"]
_EC2_STOPPING_STATES = ("shutting-down", "stopping")
_EC2_STOPPED_STATES = ("terminated", "stopped")
_EC2_STOP_TIME_PATTERN = re.compile(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)")
_EC2_MAX_FILTER_VALUES = 200


class _AwsStatusSource:
    def __init__(self, options: AwsSettings, clock: Clock) -> None:
        self._options, self._clock = options, clock

    @cached_property
    def _aws(self) -> AwsClient:
        from ..._cloud.aws_client import AwsClient

        region = get_option_or_environment(self._options, "region", "AWS_REGION", "AWS_DEFAULT_REGION")
        if not region and not self._options.get("profile"):
            region = find_aws_region()
        return AwsClient(cast(CloudOptions, {**self._options, "region": region}), timeout=5, attempts=1)


class EmrStatusSource(_AwsStatusSource):
    """ListInstances has a quota per account of ten calls in a burst, then one per 2 s. This uses at most half."""

    name = "EMR"
    status_topic = QuickTerminateTopic.EMR_STATUS
    access_topic = QuickTerminateTopic.EMR_ACCESS
    min_poll_interval = 8.0
    is_authoritative = False
    _MAX_BURST_CALLS = 5
    _PAGE_INTERVAL_SECONDS = 4.0

    def __init__(self, options: EmrSettings, clock: Clock) -> None:
        super().__init__(options, clock)
        self._cluster_id = options["cluster_id"]

    def check_access(self) -> None:
        self._aws.call_api("emr", "list_instances", ClusterId=self._cluster_id, InstanceStates=_EMR_ACTIVE_STATES)

    def list_statuses(self, workers: Collection[UnreachableWorker]) -> Iterator[InstanceStatus]:
        call_numbers = count(1)
        unmatched_workers = list(workers)
        # Terminated instances stay listed for 30 days, so stop paging once every worker is matched.
        for states in (_EMR_ACTIVE_STATES, ["TERMINATED"]):
            page: Mapping[str, Any] | None = {}
            while unmatched_workers and page is not None:
                if next(call_numbers) > self._MAX_BURST_CALLS:
                    self._clock.sleep(self._PAGE_INTERVAL_SECONDS)
                response = self._aws.call_api(
                    "emr", "list_instances", ClusterId=self._cluster_id, InstanceStates=states, **page
                )
                for status in map(_parse_emr_instance, response["Instances"]):
                    unmatched_workers = [
                        worker for worker in unmatched_workers if not _is_conclusive_status(status, worker)
                    ]
                    yield status
                page = {"Marker": response["Marker"]} if response.get("Marker") else None


def _is_conclusive_status(status: InstanceStatus, worker: UnreachableWorker) -> bool:
    return not worker.identifiers.isdisjoint(status.identifiers) and (
        not status.is_terminated or status.last_alive_at >= worker.started_at
    )


def _parse_emr_instance(instance: Mapping[str, Any]) -> InstanceStatus:
    state, timeline = instance["Status"]["State"], instance["Status"].get("Timeline", {})
    created_at, ended_at = (
        timeline[key].timestamp() if key in timeline else 0 for key in ("CreationDateTime", "EndDateTime")
    )
    instance_id = instance.get("Ec2InstanceId", "")
    return InstanceStatus(
        instance_id, _collect_identifiers(instance_id, instance), state, state == "TERMINATED", created_at, ended_at
    )


class Ec2StatusSource(_AwsStatusSource):
    name = "EC2"
    status_topic = QuickTerminateTopic.EC2_STATUS
    access_topic = QuickTerminateTopic.EC2_ACCESS
    min_poll_interval = 1.0
    is_authoritative = True

    def check_access(self) -> None:
        self._aws.call_api("ec2", "describe_instances", MaxResults=5)

    def list_statuses(self, workers: Collection[UnreachableWorker]) -> Iterator[InstanceStatus]:
        # A terminated instance has no address, so it is found only if node.id is the instance id, as on EMR.
        filters = {
            "private-ip-address": [worker.address for worker in workers],
            "instance-id": [worker.node_id for worker in workers if worker.node_id.startswith("i-")],
        }
        for name, values in filters.items():
            for offset in range(0, len(values), _EC2_MAX_FILTER_VALUES):
                batch_filter = [{"Name": name, "Values": values[offset : offset + _EC2_MAX_FILTER_VALUES]}]
                instances = self._aws.list_items(
                    "ec2", "describe_instances", "Reservations[].Instances[]", Filters=batch_filter
                )
                yield from map(self._parse_instance, instances)

    def _parse_instance(self, instance: Mapping[str, Any]) -> InstanceStatus:
        instance_id, state = instance["InstanceId"], instance["State"]["Name"]
        last_alive_at = self._clock.time()
        if state in _EC2_STOPPED_STATES:
            match = _EC2_STOP_TIME_PATTERN.search(instance.get("StateTransitionReason", ""))
            last_alive_at = datetime.fromisoformat(f"{match[1]}+00:00").timestamp() if match else 0
        is_terminated = state in (*_EC2_STOPPING_STATES, *_EC2_STOPPED_STATES)
        return InstanceStatus(
            instance_id,
            _collect_identifiers(instance_id, instance),
            state,
            is_terminated,
            instance["LaunchTime"].timestamp(),
            last_alive_at,
        )


def _collect_identifiers(instance_id: str, instance: Mapping[str, Any]) -> set[str]:
    names = (instance_id, instance.get("PrivateIpAddress"), instance.get("PrivateDnsName"))
    return {name.lower() for name in names if name}
