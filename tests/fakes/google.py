"""A loopback fake of one Dataproc cluster and its Compute instances. To add a method, see `handle_api_method`.

with FakeGoogle() as google:  # also add google.environment to the environment
    google.secondary.add_instance()
    open_pool(google.pool_options)
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from tests.fakes.cloud import FakeApiError
from tests.fakes.google_protocol import GoogleProtocol, handle_api_method
from tests.fakes.instances import FakeInstanceGroup

GET_CLUSTER = "dataproc.projects.regions.clusters.get"
PATCH = "dataproc.projects.regions.clusters.patch"
REPAIR = "dataproc.projects.regions.clusters.repair"
LIST_INSTANCES = "compute.instances.list"
_INSTANCE_STATUSES = {"booting": "STAGING", "running": "RUNNING", "leaving": "STOPPING", "gone": "TERMINATED"}


@dataclass
class _Operation:
    name: str
    state: str
    end_time: float
    error: str | None


class FakeGoogle(GoogleProtocol):
    """`primary` and `secondary` are the cluster's worker groups; `group_options` are passed to `secondary`.

    The effect of the repair API on the pool's size is not documented, so `repair` selects one: "lowers" decrements it,
    "keeps" leaves it with a missing instance, "recreates" launches an instance with the same name, and "replaces"
    launches one with a new name.

    `state` overrides the cluster's state. `next_error` fails the next operation. Compute still lists the terminated
    `stopped_instances`, as it does preempted ones. `stale_names` overrides Dataproc's list of instance names.
    """

    region, zone, cluster_name, cluster_uuid = "us-central1", "us-central1-a", "trino", "5f3c0a52-lab"

    def __init__(
        self, address="127.0.0.1", *, repair="lowers", operation_time=0.0, clock=None, page_size=50, **group_options
    ):
        super().__init__(address, clock=clock, page_size=page_size)
        self.repair, self.operation_time = repair, operation_time
        self.masters = self._register_group(FakeInstanceGroup(f"{self.cluster_name}-m", clock=self.clock))
        self.primary = self._register_group(FakeInstanceGroup(f"{self.cluster_name}-w", clock=self.clock))
        self.secondary = self._register_group(
            FakeInstanceGroup(f"{self.cluster_name}-sw", clock=self.clock, **group_options)
        )
        self.state = self.next_error = self.autoscaling_policy = None
        self.stopped_instances = []
        self.stale_names = None
        self.multi_zone = False
        self._operations = {}
        self._missing_instance_count = 0
        self._recreating_instances = []

    @property
    def pool_options(self):
        return {"provider": "dataproc", "cluster": self.cluster_name, "region": self.region, **self.credentials}

    def advance_state(self):
        with self.lock:
            for instance in [instance for instance in self._recreating_instances if instance.state == "gone"]:
                self._recreating_instances.remove(instance)
                self._missing_instance_count -= 1
                self.secondary.target_size += 1
                self.secondary.launch_instance(name=instance.name)
            super().advance_state()

    def _get_cluster_state(self):
        running_states = [
            operation.state for operation in self._operations.values() if not self._is_operation_done(operation)
        ]
        return self.state or next(iter(running_states), "RUNNING")

    def _is_operation_done(self, operation):
        return self.clock.time() >= operation.end_time

    def _require_cluster(self, project, region, name):
        if (project, region, name) != (self.project, self.region, self.cluster_name):
            raise FakeApiError(
                "NOT_FOUND", f"Not found: Cluster projects/{project}/regions/{region}/clusters/{name}", 404
            )

    @handle_api_method(GET_CLUSTER, "dataproc.clusters.get")
    def get_cluster(self, projectId, region, clusterName):
        self._require_cluster(projectId, region, clusterName)
        zone_config = {"multiZoneConfig": {"targetShape": "ANY"}} if self.multi_zone else {"zoneUri": self._zone_uri}
        config = {
            "gceClusterConfig": zone_config,
            "masterConfig": _describe_group(self.masters, 0),
            "workerConfig": _describe_group(self.primary, 0),
            "secondaryWorkerConfig": _describe_group(self.secondary, self._missing_instance_count),
            "autoscalingConfig": self.autoscaling_policy and {"policyUri": self.autoscaling_policy},
        }
        if self.stale_names:
            config["secondaryWorkerConfig"]["instanceNames"] = self.stale_names
        return {
            "clusterName": clusterName,
            "clusterUuid": self.cluster_uuid,
            "status": {"state": self._get_cluster_state()},
            "config": _drop_empty_fields(config),
        }

    @handle_api_method(PATCH, "dataproc.clusters.update")
    def patch_cluster(self, projectId, region, clusterName, updateMask, requestId, body):
        self._require_cluster(projectId, region, clusterName)
        assert updateMask == "config.secondary_worker_config.num_instances"

        def resize_group():
            self.secondary.target_size = body["config"]["secondaryWorkerConfig"]["numInstances"]
            self._missing_instance_count = 0

        return self._start_operation(requestId, "UPDATING", resize_group)

    @handle_api_method(REPAIR, "dataproc.clusters.update")
    def repair_cluster(self, projectId, region, clusterName, body):
        self._require_cluster(projectId, region, clusterName)
        (pool,) = body["nodePools"]
        assert (pool["id"], pool["repairAction"]) == ("SECONDARY_WORKER_POOL", "DELETE")
        if body["clusterUuid"] != self.cluster_uuid:
            raise FakeApiError("NOT_FOUND", "No cluster has this UUID.", 404)

        def delete_instances():
            instances = [
                instance for instance in self.secondary.existing_instances if instance.name in pool["instanceNames"]
            ]
            if len(instances) < len(pool["instanceNames"]):
                raise FakeApiError("INVALID_ARGUMENT", "An instance does not belong to the pool.")
            for instance in instances:
                self.secondary.target_size -= self.repair != "replaces"
                self._missing_instance_count += self.repair in ("keeps", "recreates")
                self._recreating_instances += [instance] * (self.repair == "recreates")
                self.secondary.terminate_instance(instance)

        return self._start_operation(body["requestId"], "REPAIRING", delete_instances)

    def _start_operation(self, request_id, state, apply_change):
        assert re.fullmatch(r"[\w-]{1,40}", request_id)
        if request_id not in self._operations:
            if self._get_cluster_state() != "RUNNING":
                raise FakeApiError(
                    "FAILED_PRECONDITION", f"Cluster must be running, but is {self._get_cluster_state()}."
                )
            error, self.next_error = self.next_error, None
            if not error:
                apply_change()
                self.advance_state()
                error = "ZONE_RESOURCE_POOL_EXHAUSTED" if self.secondary.is_out_of_capacity else None
            name = f"projects/{self.project}/regions/{self.region}/operations/{request_id}"
            self._operations[request_id] = _Operation(name, state, self.clock.time() + self.operation_time, error)
        return {"name": self._operations[request_id].name}

    @handle_api_method("dataproc.projects.regions.operations.get", "dataproc.operations.get")
    def get_operation(self, projectsId, regionsId, operationsId):
        operation = self._operations[operationsId]
        if not self._is_operation_done(operation):
            return {"name": operation.name}
        result = {"error": {"code": 8, "message": operation.error}} if operation.error else {"response": {}}
        return {"name": operation.name, "done": True, **result}

    @handle_api_method(LIST_INSTANCES, "compute.instances.list")
    def list_instances(self, project, zone, filter="", pageToken=None, maxResults=None, fields=None):
        """`filter` supports only `key = "value"` terms joined by OR."""
        instances = [
            instance for group in self.groups for instance in group.existing_instances
        ] + self.stopped_instances
        rows = [
            self._describe_instance(instance) for instance in instances if (project, zone) == (self.project, self.zone)
        ]
        if filter:
            terms = {re.fullmatch(r'\(?([\w.-]+) ?= ?"([^"]*)"\)?', term).groups() for term in filter.split(" OR ")}
            rows = [row for row in rows if any(_get_nested_value(row, key) == value for key, value in terms)]
        rows, pagination = self.get_page(rows, pageToken, "nextPageToken")
        if fields:
            requested_fields = re.search(r"\((.*)\)", fields)[1].split(",")
            rows = [{key: value for key, value in row.items() if key in requested_fields} for row in rows]
            pagination = pagination if "nextPageToken" in fields else {}
        return _drop_empty_fields({"items": rows, **pagination})

    @handle_api_method("compute.instances.aggregatedList", "compute.instances.list")
    def list_instances_of_all_zones(self, project, **query):
        page = self.list_instances(project, self.zone, **query)
        zones = {
            f"zones/{self.region}-f": {},
            f"zones/{self.zone}": _drop_empty_fields({"instances": page.get("items")}),
        }
        return {**page, "items": zones}

    @property
    def _zone_uri(self):
        return f"https://www.googleapis.com/compute/v1/projects/{self.project}/zones/{self.zone}"

    def _describe_instance(self, instance):
        row = {
            "id": str(10**18 + instance.number),
            "name": instance.name,
            "zone": self._zone_uri,
            "status": _INSTANCE_STATUSES[instance.state],
            "creationTimestamp": _format_timestamp(instance.launch_time),
            "lastStartTimestamp": _format_timestamp(instance.launch_time),
            "lastStopTimestamp": instance.state == "gone" and _format_timestamp(instance.termination_time),
            "networkInterfaces": [{"networkIP": instance.address}],
            "scheduling": {"preemptible": instance.spot},
            "labels": {
                "goog-dataproc-cluster-name": self.cluster_name,
                "goog-dataproc-cluster-uuid": self.cluster_uuid,
            },
        }
        return _drop_empty_fields(row)


def _describe_group(group, missing_count):
    names = [instance.name for instance in group.existing_instances]
    return _drop_empty_fields({"numInstances": group.target_size + missing_count, "instanceNames": names})


def _drop_empty_fields(message):
    """Omit zeros and empty lists, as Google's JSON encoding does."""
    return {key: value for key, value in message.items() if value}


def _get_nested_value(row, path):
    for key in path.split("."):
        row = row[key]
    return row


def _format_timestamp(seconds):
    return datetime.fromtimestamp(seconds, timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")
