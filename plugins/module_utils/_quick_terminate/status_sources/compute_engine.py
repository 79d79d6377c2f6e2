"""The instance status source for Compute Engine. It also serves Dataproc, whose API reports no instance state."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from ..._cloud.errors import CloudAccessDeniedError
from ..._cloud.options import CloudOptions
from ..._common.clock import Clock
from ..._common.errors import EbbtideError
from ..settings import ComputeEngineSettings
from ..topics import QuickTerminateTopic
from .host_location import find_dataproc_cluster
from .instance_status import InstanceStatus, UnreachableWorker

if TYPE_CHECKING:
    from ..._cloud.google_client import GoogleClient

_STOPPING_STATES = ("STOPPING", "SUSPENDING", "DEPROVISIONING")
_STOPPED_STATES = ("TERMINATED", "STOPPED", "SUSPENDED")
_STOP_TIME_FIELDS = ("lastStopTimestamp", "lastSuspendedTimestamp")
_INSTANCE_FIELDS = f"name,zone,status,creationTimestamp,networkInterfaces,{','.join(_STOP_TIME_FIELDS)}"


class ComputeEngineStatusSource:
    """Without the option `zone` it lists all zones, and tries the zone of the previous result first."""

    name = "Compute Engine"
    status_topic = QuickTerminateTopic.COMPUTE_STATUS
    access_topic = QuickTerminateTopic.COMPUTE_ACCESS
    min_poll_interval = 1.0
    is_authoritative = True

    def __init__(self, options: ComputeEngineSettings, clock: Clock) -> None:
        self._options, self._clock = options, clock
        self._cluster = options.get("dataproc_cluster") or (None if "zone" in options else find_dataproc_cluster())
        self._cached_zone: str | None = options.get("zone")

    @cached_property
    def _google(self) -> GoogleClient:
        from ..._cloud.google_client import GoogleClient

        return GoogleClient(cast(CloudOptions, self._options), timeout=5, attempts=1)

    def check_access(self) -> None:
        try:
            statuses = self._list_instances(self._options.get("zone"))
        except CloudAccessDeniedError as error:
            raise CloudAccessDeniedError(f"{error} The permission is compute.instances.list.", error.code) from None
        if self._cluster and not statuses:
            raise EbbtideError(
                f"Found no instance of Dataproc cluster {self._cluster} in project {self._google.project}. "
                "Check dataproc_cluster, project and zone."
            )

    def list_statuses(self, workers: Collection[UnreachableWorker]) -> list[InstanceStatus]:
        zone = self._cached_zone
        statuses = self._list_instances(zone)
        identifiers = {key for status in statuses for key in status.identifiers}
        if (
            zone
            and "zone" not in self._options
            and any(identifiers.isdisjoint(worker.identifiers) for worker in workers)
        ):
            return self._list_instances(None)
        return statuses

    def _list_instances(self, zone: str | None) -> list[InstanceStatus]:
        project = f"compute/v1/projects/{self._google.project}"
        query = {"filter": f'labels.goog-dataproc-cluster-name = "{self._cluster}"'} if self._cluster else {}
        if zone:
            query["fields"] = f"nextPageToken,items({_INSTANCE_FIELDS})"
            instances = self._google.list_items("compute", f"{project}/zones/{zone}/instances", "items", query)
        else:
            query["fields"] = f"nextPageToken,items/*/instances({_INSTANCE_FIELDS})"
            pages = self._google.iterate_pages("compute", f"{project}/aggregated/instances", query)
            scopes = [scope for page in pages for scope in page.get("items", {}).values()]
            instances = [instance for scope in scopes for instance in scope.get("instances", ())]
            zones = {instance["zone"].rpartition("/")[2] for instance in instances}
            self._cached_zone = zones.pop() if len(zones) == 1 else None
        return list(map(self._parse_instance, instances))

    def _parse_instance(self, instance: Mapping[str, Any]) -> InstanceStatus:
        name, state = instance["name"], instance["status"]
        addresses = [
            interface["networkIP"] for interface in instance.get("networkInterfaces", ()) if "networkIP" in interface
        ]
        last_alive_at = (
            max(_parse_timestamp(instance, key) for key in _STOP_TIME_FIELDS)
            if state in _STOPPED_STATES
            else self._clock.time()
        )
        is_terminated = state in (*_STOPPING_STATES, *_STOPPED_STATES)
        return InstanceStatus(
            name,
            {name, *addresses},
            state,
            is_terminated,
            _parse_timestamp(instance, "creationTimestamp"),
            last_alive_at,
        )


def _parse_timestamp(instance: Mapping[str, Any], key: str) -> float:
    return datetime.fromisoformat(instance[key].replace("Z", "+00:00")).timestamp() if key in instance else 0
