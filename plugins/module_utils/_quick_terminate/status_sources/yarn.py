"""The instance status source for YARN's ResourceManager."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from ..._common.http import InvalidResponseError, Request, Transport, resolve_host, send_request
from ..topics import QuickTerminateTopic
from .instance_status import MAX_STATUS_AGE_SECONDS, InstanceStatus, UnreachableWorker

# A DECOMMISSIONING or UNHEALTHY node is still running, possibly for an hour.
_TERMINATED_STATES = ("LOST", "DECOMMISSIONED", "SHUTDOWN")
_EC2_HOSTNAME_PATTERN = re.compile(r"ip-(\d+)-(\d+)-(\d+)-(\d+)(?:\.|$)")
_REQUEST_TIMEOUT_SECONDS = 5.0


class YarnStatusSource:
    name = "YARN"
    status_topic = QuickTerminateTopic.YARN_STATUS
    min_poll_interval = 0.4
    is_authoritative = False

    def __init__(self, url: str, transport: Transport = send_request) -> None:
        self._url = url.rstrip("/") + "/ws/v1/cluster/nodes"
        self._transport = transport

    def list_statuses(self, workers: Collection[UnreachableWorker]) -> Iterator[InstanceStatus]:
        nodes = self._fetch_nodes()
        min_last_alive_at = min(worker.last_response_at for worker in workers) - MAX_STATUS_AGE_SECONDS
        recently_terminated = {
            host
            for host, state, last_alive_at in nodes
            if state in _TERMINATED_STATES and last_alive_at >= min_last_alive_at
        }
        identifiers_by_host = {host: _resolve_identifiers(host) for host in recently_terminated}
        for host, state, last_alive_at in nodes:
            if host in identifiers_by_host:
                yield InstanceStatus(
                    host, identifiers_by_host[host], state, state in _TERMINATED_STATES, last_alive_at=last_alive_at
                )

    def _fetch_nodes(self) -> list[tuple[str, str, float]]:
        request = Request(
            "GET", self._url, {"Accept": "application/json"}, timeout=_REQUEST_TIMEOUT_SECONDS, max_bytes=32 * 2**20
        )
        response = self._transport(request)
        if response.status == 307 and "location" in response.headers:  # A standby redirects to the active one.
            response = self._transport(request._replace(url=response.headers["location"]))
        if response.status != 200:
            raise InvalidResponseError(f"{self._url} returned HTTP {response.status}. Check witnesses.yarn.url.")
        try:
            return [
                (node["nodeHostName"].lower(), node["state"], node.get("lastHealthUpdate", 0) / 1000)
                for node in (response.json()["nodes"] or {}).get("node") or ()
            ]
        except (LookupError, TypeError, AttributeError):
            raise InvalidResponseError(
                f"{self._url} did not return a YARN node list. Check witnesses.yarn.url."
            ) from None


def _resolve_identifiers(host: str) -> set[str]:
    """Return `host` and its addresses. YARN lists hosts by name, and the engine usually by address."""
    if match := _EC2_HOSTNAME_PATTERN.match(host):
        return {host, ".".join(match.groups())}
    with suppress(OSError):
        return {host, *resolve_host(host, timeout=0.5)}
    return {host}
