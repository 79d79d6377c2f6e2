"""The set of monitored workers. Background threads refresh it, so that a slow response cannot delay detection."""

from __future__ import annotations

import math
import socket
from collections.abc import Mapping
from contextlib import suppress

from .._common.errors import EbbtideError
from .._common.http import parse_host_and_port, resolve_host
from .._engine.client import EngineClient
from .._engine.nodes import DRAIN_STATES, Node, NodeClient
from .endpoint import Endpoint
from .monitored_worker import MonitoredWorker

UNLISTED_RETENTION_SECONDS = 600.0
"""A worker that is no longer listed may still have tasks, or be assigned some by a query that started earlier."""

_MIN_REFRESH_INTERVAL_SECONDS = 2.0
_MAX_LISTED_WORKERS_PER_SECOND = 250
_MAX_STATE_POLLS_PER_SECOND = 40
_CACHE_TTL_SECONDS = 30.0


class WorkerRegistry:
    """`workers` is replaced, never mutated, so any thread may read it. `node_client` should have a short timeout."""

    def __init__(self, engine: EngineClient, node_client: NodeClient) -> None:
        self.workers: Mapping[Endpoint, MonitoredWorker] = {}
        self.coordinator: Node | None = None
        self.is_coordinator_local = True
        self._engine, self._node_client, self._clock = engine, node_client, engine.clock
        self._endpoints: dict[str, Endpoint] = {}
        self._refreshed_at = -math.inf

    def refresh_workers(self) -> float:
        """Update `workers` from the coordinator's node list, and return the delay before the next refresh."""
        # If this refresh fails, the coordinator may be restarting, so the next one must not use the cache.
        refreshed_at, self._refreshed_at = self._refreshed_at, -math.inf
        if self._clock.monotonic() - refreshed_at >= _CACHE_TTL_SECONDS:
            self.coordinator = self._engine.get_coordinator()
            self.is_coordinator_local = _has_local_address(self.coordinator)
            self._endpoints, refreshed_at = {}, self._clock.monotonic()
        members = self._engine.list_members()
        self._refreshed_at = refreshed_at
        now, wall_time, workers, unresolved_urls = self._clock.monotonic(), self._clock.time(), {}, []
        for member in members:
            try:
                endpoint = self._resolve_endpoint(member.url)
            except OSError:
                unresolved_urls.append(member.url)
                continue
            workers[endpoint] = self.workers.get(endpoint) or MonitoredWorker(
                endpoint, member.url, member.node_id, wall_time
            )
            workers[endpoint].update_from_discovery(member)
        for endpoint, worker in self.workers.items():
            if endpoint not in workers:
                worker.unlisted_since = worker.unlisted_since or now
                if now - worker.unlisted_since < UNLISTED_RETENTION_SECONDS:
                    workers[endpoint] = worker
        if workers.keys() != self.workers.keys():
            self.workers = workers
        if unresolved_urls:
            raise EbbtideError(
                f"Cannot resolve the host names of {len(unresolved_urls)} workers, such as {unresolved_urls[0]}. "
                "They are not monitored; check DNS on this host."
            )
        return max(_MIN_REFRESH_INTERVAL_SECONDS, len(workers) / _MAX_LISTED_WORKERS_PER_SECOND)

    def poll_worker_states(self) -> float:
        """Poll the identity or drain state of the least recently polled workers, and return the next delay."""
        # The address of an unlisted worker may have been reassigned, so it must not receive credentials.
        workers = [worker for worker in self.workers.values() if worker.serving and worker.unlisted_since is None]
        oldest_first = sorted(workers, key=lambda worker: worker.last_polled_at)
        self._engine.map_in_parallel(self._poll_worker_state, oldest_first[:_MAX_STATE_POLLS_PER_SECOND], limit=4)
        return 1.0

    def _poll_worker_state(self, worker: MonitoredWorker) -> None:
        worker.last_polled_at = self._clock.monotonic()
        # After an error `started_at` stays an upper bound, which only makes fewer termination reports match.
        with suppress(EbbtideError):
            if worker.is_identified:
                state = str(
                    self._node_client.api.call_endpoint("GET", worker.url, "/v1/info/state", None).json()
                ).lower()
            else:
                node = self._node_client.read_node(worker.url)
                if node.process:
                    worker.started_at = min(
                        worker.started_at, node.process.start_time + node.process.start_time_tolerance
                    )
                worker.node_id, worker.is_identified, state = node.node_id, True, node.state
            if state in DRAIN_STATES:
                worker.draining_since = worker.draining_since or worker.last_polled_at
            else:
                worker.draining_since, worker.reported_active_at = None, worker.last_polled_at

    def _resolve_endpoint(self, url: str) -> Endpoint:
        if url not in self._endpoints:
            host, port = parse_host_and_port(url)
            # Like Java, use the first address and prefer IPv4.
            self._endpoints[url] = Endpoint(
                min(resolve_host(host, timeout=2), key=lambda address: ":" in address), port
            )
        return self._endpoints[url]


def _has_local_address(coordinator: Node) -> bool:
    """Check the announced address, because `localhost` may be forwarded to a container or through a tunnel."""
    try:
        addresses = resolve_host(coordinator.announced_host, timeout=2)
    except OSError:
        return False
    for address in addresses:
        with suppress(OSError), socket.socket(Endpoint(address, 0).family) as test_socket:
            test_socket.bind((address, 0))
            return True
    return False
