"""Nodes: their status, their state changes, and the endpoints from which a coordinator lists them.

`NodeClient` needs no coordinator. The worker's agent uses it, so this module has few imports.
"""

from __future__ import annotations

import json
from functools import partial
from typing import Any, Callable, NamedTuple

from .._common.clock import Clock
from .._common.http import (
    HttpConnectionRefusedError,
    HttpError,
    InvalidResponseError,
    Transport,
    parse_host_and_port,
    send_request,
)
from .._common.parsing import parse_duration
from .api import AccessDeniedError, ApiClient, HttpStatusError, translate_parse_errors
from .connection import ConnectionConfig, normalize_base_url
from .versions import EngineVersion

ACTIVE, SHUTTING_DOWN, DRAINING, DRAINED = "active", "shutting_down", "draining", "drained"
DRAIN_STATES = (SHUTTING_DOWN, DRAINING, DRAINED)
DOWN = "down"
"""The node's port refuses connections."""
UNRESPONSIVE = "silent"
"""The node returns no usable response. It may still be running tasks."""

# An unknown state name returns 400, but 500 in the versions from late 2024 to mid-2025.
_INVALID_STATE_STATUS_CODES = (400, 500)


class ClusterMember(NamedTuple):
    """A node that the coordinator lists. It stays listed for up to 30 s after its process has exited."""

    url: str
    node_id: str = ""
    """Empty if the endpoint does not report it, as from Trino 477."""
    is_coordinator: bool = False


class NodeDiscovery:
    def __init__(self, get_json: Callable[[str], Any]) -> None:
        self._get_json = get_json
        self._scheme: str | None = None

    def list_members(self, engine: str) -> list[ClusterMember] | None:
        """Return the nodes from the first endpoint that exists, or None if there is none, as with DNS discovery."""
        for source in (partial(self._list_from_services, engine), self._list_from_announcements):
            try:
                with translate_parse_errors("the coordinator's list of nodes"):
                    return source()
            except HttpStatusError as error:
                if error.status not in (404, 405):
                    raise
        return None

    def _list_from_services(self, engine: str) -> list[ClusterMember]:
        members = {}
        for service in self._get_json(f"/v1/service/{engine}")["services"]:
            properties = service["properties"]
            schemes = [scheme for scheme in ("http", "https") if scheme in properties]
            url = normalize_base_url(properties[schemes[0] if len(schemes) == 1 else self._get_internal_scheme()])
            is_coordinator = "true" in (properties.get("coordinator"), properties.get("resource_manager"))
            members[url] = ClusterMember(url, str(service["nodeId"]), is_coordinator)
        return list(members.values())

    def _get_internal_scheme(self) -> str:
        """Return the scheme that the coordinator uses for nodes that announce both HTTP and HTTPS."""
        if self._scheme is None and (heartbeats := self._get_json("/v1/node")):
            self._scheme = heartbeats[0]["uri"].partition(":")[0]
        return self._scheme or "http"

    def _list_from_announcements(self) -> list[ClusterMember]:
        return [ClusterMember(url) for url in sorted(set(map(normalize_base_url, self._get_json("/v1/announce"))))]


class ProcessIdentity(NamedTuple):
    """One server process. Addresses and node ids are reused, so the identity includes the start time."""

    node_id: str
    start_time: float
    """Seconds since the epoch, computed from an uptime with three or four significant digits."""
    start_time_tolerance: float
    """The maximum error of `start_time`. Compare identities with `is_same_process`, never with `==`."""

    def is_same_process(self, other: ProcessIdentity | None) -> bool:
        if other is None or other.node_id != self.node_id:
            return False
        return abs(self.start_time - other.start_time) <= self.start_time_tolerance + other.start_time_tolerance


class Node(NamedTuple):
    """A node's own status. If DOWN or UNRESPONSIVE, only `url`, `state`, `error` and perhaps `node_id` are set."""

    url: str
    node_id: str
    state: str
    process: ProcessIdentity | None = None
    error: str = ""
    version: str = ""
    environment: str = ""
    address: str = ""
    is_coordinator: bool = False
    uptime: float = 0.0
    processors: int = 0
    cpu_load: float = 0.0
    """The engine's fraction of all processors, from 0 to 1, since the previous status request of any client."""
    system_cpu_load: float = 0.0
    memory_bytes: int = 0
    reserved_bytes: int = 0

    @property
    def host(self) -> str:
        return parse_host_and_port(self.url)[0]

    @property
    def announced_host(self) -> str:
        """The host that the node announces to the cluster, normalized as by `normalize_base_url`."""
        if not self.address:
            return self.host
        address = self.address.strip("[]")
        return parse_host_and_port(
            normalize_base_url(f"http://[{address}]" if ":" in address else f"http://{address}")
        )[0]

    @property
    def name(self) -> str:
        return self.node_id or self.url

    @property
    def engine_version(self) -> EngineVersion:
        return EngineVersion.from_string(self.version)

    def is_incompatible_with(self, worker: Node) -> bool:
        """Return whether this coordinator never schedules on `worker`, because its version or environment differs."""
        return worker.process is not None and (worker.version, worker.environment) != (self.version, self.environment)


class NodeClient:
    def __init__(
        self, connection: ConnectionConfig, transport: Transport = send_request, clock: Clock | None = None
    ) -> None:
        self.clock = clock or Clock()
        self.api = ApiClient(connection, transport, self.clock)

    def read_node(self, url: str) -> Node:
        """Return the status of the node at the normalized `url`, or raise `HttpError`."""
        request_time = self.clock.time()
        status = self._get_public_json(url, "/v1/status", None)
        response_time = self.clock.time()
        with translate_parse_errors(f"{url}/v1/status"):
            node = _parse_status(url, status, request_time, response_time)
        state = self._get_public_json(url, "/v1/info/state", node.engine_version)
        if not isinstance(state, str):
            raise InvalidResponseError(f"{url}/v1/info/state did not return a state name")
        return node._replace(state=state.lower())

    def probe_node(self, url: str, node_id: str = "") -> Node:
        """Like `read_node`, but on `HttpError` return a DOWN or UNRESPONSIVE node with `node_id`."""
        try:
            return self.read_node(url)
        except HttpError as error:
            return Node(
                url, node_id, DOWN if isinstance(error, HttpConnectionRefusedError) else UNRESPONSIVE, error=str(error)
            )

    def is_starting(self, node: Node) -> bool:
        """Return whether the server is still starting. It reports ACTIVE before it accepts tasks."""
        with translate_parse_errors(f"{node.url}/v1/info"):
            return bool(self._get_public_json(node.url, "/v1/info", node.engine_version).get("starting"))

    def request_drain(self, worker: Node) -> str:
        """Set `worker` to DRAINING if it supports that, else to SHUTTING_DOWN. Return its resulting state."""
        if worker.state in DRAIN_STATES:
            return worker.state
        if worker.engine_version.engine == "trino":
            try:
                self.set_state(worker, DRAINING)
            except HttpStatusError as error:
                if error.status not in _INVALID_STATE_STATUS_CODES:
                    raise
                # An old version does not know DRAINING. A new one rejects it if another client changed the state first.
                if (state := self.read_node(worker.url).state) in DRAIN_STATES:
                    return state
                if worker.engine_version.guarantees_draining_state:
                    raise
            else:
                return DRAINING
        self.set_state(worker, SHUTTING_DOWN)
        return SHUTTING_DOWN

    def check_shutdown_permission(self, worker: Node) -> None:
        """Raise `AccessDeniedError` if `worker_user` may not change the state of `worker`.

        This sends an invalid state, which has no effect: the server checks the permission before it parses the body.
        """
        try:
            self.set_state(worker, "no_such_state")
        except HttpStatusError as error:
            if error.status not in _INVALID_STATE_STATUS_CODES:
                raise

    def set_state(self, worker: Node, state: str) -> None:
        self.api.call_endpoint("PUT", worker.url, "/v1/info/state", worker.engine_version, json.dumps(state.upper()))

    def _get_public_json(self, url: str, path: str, version: EngineVersion | None) -> Any:
        """Retry with credentials if necessary: Presto with an authenticator requires them on Trino's public paths."""
        try:
            return self.api.call_endpoint("GET", url, path, None).json()
        except AccessDeniedError:
            return self.api.call_endpoint("GET", url, path, version or EngineVersion("presto", 0)).json()


def _parse_status(url: str, status: Any, request_time: float, response_time: float) -> Node:
    uptime = parse_duration(status["uptime"])
    # The uptime has two decimals in a unit no larger than itself. The extra second allows for clock drift.
    tolerance = uptime * 0.005 + (response_time - request_time) / 2 + 1
    memory = status.get("memoryInfo") or {}
    pools = [memory["pool"]] if "pool" in memory else list(memory.get("pools", {}).values())
    # Presto's native workers report load in percent. Unlike a JVM, they report no non-heap memory.
    full_load = 100 if status.get("nonHeapUsed") == 0 else 1
    return Node(
        url,
        str(status["nodeId"]),
        ACTIVE,
        ProcessIdentity(str(status["nodeId"]), (request_time + response_time) / 2 - uptime, tolerance),
        version=str(status["nodeVersion"]["version"]),
        environment=str(status["environment"]),
        address=str(status.get("internalAddress", "")),
        is_coordinator=bool(status["coordinator"]),
        uptime=uptime,
        processors=int(status["processors"]),
        cpu_load=_clamp_cpu_load(float(status["processCpuLoad"]) / full_load),
        system_cpu_load=_clamp_cpu_load(float(status["systemCpuLoad"]) / full_load),
        memory_bytes=sum(int(pool["maxBytes"]) for pool in pools),
        reserved_bytes=sum(int(pool["reservedBytes"]) for pool in pools),
    )


def _clamp_cpu_load(load: float) -> float:
    """Clamp `load` to 0..1. The JVM reports -1 or NaN while the value is unavailable."""
    return min(load, 1.0) if load > 0 else 0.0
