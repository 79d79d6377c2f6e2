"""The pool implementation for the secondary workers of a Dataproc cluster."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from .errors import CloudError, PoolBusyError
from .google_client import GoogleClient
from .pool import Instance, InstancePhase, InstanceRole, Pool, PoolState, normalize_addresses

_UNUSABLE_STATES = ("ERROR", "ERROR_DUE_TO_UPDATE", "DELETING", "STOPPING", "STOPPED")
_LIVE_STATES = ("PROVISIONING", "STAGING", "RUNNING")
# A full description includes the instance metadata, which is tens of kilobytes on Dataproc.
_INSTANCE_FIELDS = "id,name,status,zone,lastStartTimestamp,networkInterfaces,scheduling"


class DataprocPool(Pool):
    required_permissions = (
        "compute.instances.list",
        "dataproc.clusters.get",
        "dataproc.clusters.update",
        "dataproc.operations.get",
    )

    def __init__(self, google: GoogleClient, region: str, cluster: str) -> None:
        self._google, self._cluster_name = google, cluster
        project, region, cluster = (quote(part, safe=":") for part in (google.project, region, cluster))
        self._cluster_path = f"v1/projects/{project}/regions/{region}/clusters/{cluster}"
        self._compute_path = f"compute/v1/projects/{project}"
        self._operation: Any = {"done": True}

    def get_state(self) -> PoolState:
        # Read the operation first: if it is done, the cluster state read afterwards includes its effect.
        if not self._operation.get("done"):
            self._operation = self._google.call_api("GET", "dataproc", f"v1/{self._operation['name']}")
        cluster = self._google.call_api("GET", "dataproc", self._cluster_path)
        config, status = cluster.get("config", {}), cluster["status"]
        secondary_config = config.get("secondaryWorkerConfig", {})
        status_message = f"the cluster is {status['state']}" + (
            f" ({status['detail']})" if status.get("detail") else ""
        )
        pending_operation = None if self._operation.get("done") else "the last operation is still running"
        policy_uri = config.get("autoscalingConfig", {}).get("policyUri")
        return PoolState(
            name=f"the secondary pool of Dataproc cluster {self._cluster_name}",
            target_size=secondary_config.get("numInstances", 0),
            instances=self._list_secondary_instances(secondary_config, self._list_compute_instances(cluster)),
            busy=pending_operation if status["state"] == "RUNNING" else status_message,
            broken=status_message if status["state"] in _UNUSABLE_STATES else None,
            failure=self._operation.get("error", {}).get("message", "").rstrip(".") or None,
            rival=f"the Dataproc autoscaling policy {policy_uri.rpartition('/')[2]}" if policy_uri else None,
            provider_details=cluster,
        )

    def list_cluster_instances(self) -> dict[Instance, InstanceRole]:
        cluster = self._google.call_api("GET", "dataproc", self._cluster_path)
        config, descriptions_by_name = cluster.get("config", {}), self._list_compute_instances(cluster)
        non_removable = {
            _parse_instance(descriptions_by_name[name]): role
            for key, role in (("masterConfig", InstanceRole.PRIMARY), ("workerConfig", InstanceRole.CORE))
            for name in config.get(key, {}).get("instanceNames", [])
            if name in descriptions_by_name
        }
        return non_removable | dict.fromkeys(
            self._list_secondary_instances(config.get("secondaryWorkerConfig", {}), descriptions_by_name),
            InstanceRole.REMOVABLE,
        )

    def _list_secondary_instances(
        self, secondary_config: Any, descriptions_by_name: dict[str, Any]
    ) -> tuple[Instance, ...]:
        """Return the secondary workers. Dataproc's `instanceNames` may be stale, so reconcile it with Compute."""
        names = set(secondary_config.get("instanceNames", []))
        existing = [
            _parse_instance(description)
            for name, description in descriptions_by_name.items()
            if name in names or (name.startswith(f"{self._cluster_name}-sw-") and description["status"] in _LIVE_STATES)
        ]
        # These instances are being created, or recreated after a preemption.
        pending_names = sorted(names - set(descriptions_by_name))[
            : max(0, secondary_config.get("numInstances", 0) - len(existing))
        ]
        return (*existing, *(Instance(name, name, phase=InstancePhase.BOOTING) for name in pending_names))

    def _list_compute_instances(self, cluster: Any) -> dict[str, Any]:
        """Return Compute's instance descriptions by name. Dataproc reports neither addresses nor states."""
        gce_config = cluster.get("config", {}).get("gceClusterConfig", {})
        query = {"filter": f'labels.goog-dataproc-cluster-uuid = "{cluster["clusterUuid"]}"'}
        descriptions = []
        if "multiZoneConfig" in gce_config:
            query["fields"] = f"nextPageToken,items/*/instances({_INSTANCE_FIELDS})"
            for page in self._google.iterate_pages("compute", f"{self._compute_path}/aggregated/instances", query):
                descriptions += [
                    description for zone in page.get("items", {}).values() for description in zone.get("instances", [])
                ]
        elif zone := gce_config.get("zoneUri", "").rpartition("/")[2]:
            query["fields"] = f"nextPageToken,items({_INSTANCE_FIELDS})"
            descriptions = self._google.list_items(
                "compute", f"{self._compute_path}/zones/{zone}/instances", "items", query
            )
        return {description["name"]: description for description in descriptions}

    def _set_target_size(self, state: PoolState, size: int) -> None:
        query = {"updateMask": "config.secondary_worker_config.num_instances", "requestId": str(uuid.uuid4())}
        body = {"config": {"secondaryWorkerConfig": {"numInstances": size}}}
        self._start_operation("PATCH", self._cluster_path, query, body)

    def _request_deletion(self, state: PoolState, instances: Sequence[Instance]) -> None:
        names = [instance.name for instance in instances]
        body = {
            "clusterUuid": state.provider_details["clusterUuid"],
            "requestId": str(uuid.uuid4()),
            "nodePools": [{"id": "SECONDARY_WORKER_POOL", "instanceNames": names, "repairAction": "DELETE"}],
        }
        self._start_operation("POST", f"{self._cluster_path}:repair", None, body)

    def _start_operation(self, method: str, path: str, query: Mapping[str, str] | None, body: object) -> None:
        try:
            self._operation = self._google.call_api(method, "dataproc", path, query, body)
        except CloudError as error:
            # Another client may have started an operation since the last read. That has no documented error code.
            if type(error) is CloudError and self.get_state().busy:
                raise PoolBusyError(str(error), error.code) from None
            raise


def _parse_instance(description: Any) -> Instance:
    name, started = description["name"], description.get("lastStartTimestamp")
    scheduling = description.get("scheduling", {})
    return Instance(
        id=description["id"],
        name=name,
        addresses=normalize_addresses(
            *(interface.get("networkIP") for interface in description.get("networkInterfaces", [])), name
        ),
        phase=InstancePhase.RUNNING if description["status"] == "RUNNING" else InstancePhase.BOOTING,
        started=datetime.fromisoformat(started).timestamp() if started else None,
        zone=description["zone"].rpartition("/")[2],
        spot=scheduling.get("preemptible", False) or scheduling.get("provisioningModel") == "SPOT",
    )
