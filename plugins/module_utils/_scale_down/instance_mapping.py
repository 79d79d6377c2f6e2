"""Match workers to cloud instances, for the autoscaler, worker_pool and the inventory.

A worker is matched by its node id, then by its announced address or the addresses that this name resolves to, and
last by probing each instance without a worker for the same engine process. A worker that is still unmatched
may run on any instance that is not newer than its process, and that has had no worker of its own since it started.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from .._cloud.pool import Instance, InstancePhase, PoolState, is_ec2_instance_id
from .._common.http import parse_host_and_port, resolve_host
from .._drain.store import DrainRecord
from .._engine.client import EngineClient
from .._engine.nodes import Node, ProcessIdentity

CLOCK_SKEW_SECONDS = 120.0
_DNS_CACHE_SECONDS = 60.0
_PROBE_INTERVAL_SECONDS = 15.0


class WorkerMapping(NamedTuple):
    workers_by_instance: Mapping[str, Sequence[Node]]
    """Keyed by instance name, which is all that Dataproc lists of an instance that it is deleting."""
    unmatched_workers: Sequence[Node]
    possible_workers: Mapping[str, Sequence[Node]]
    """For each instance without a matched worker, the unmatched workers that could run on it, oldest first."""


class _ProbeMatch(NamedTuple):
    process: ProcessIdentity
    instance_id: str


class InstanceMapper:
    """The constructor does no I/O.

    `list_cluster_instances` returns the cluster's instances in any pool or role. It is called only when an unmatched
    worker could otherwise be on an instance of the pool.
    """

    def __init__(self, engine: EngineClient, list_cluster_instances: Callable[[], Iterable[Instance]] = tuple) -> None:
        self._engine, self._clock = engine, engine.clock
        self._list_cluster_instances = list_cluster_instances
        self._dns_cache: dict[str, tuple[float, list[str]]] = {}
        self._probe_matches: dict[str, _ProbeMatch] = {}
        """Keyed by the worker's URL."""
        self._probed_at: dict[Instance, float] = {}
        self._first_listed_at: dict[tuple[str, float | None], float] = {}
        self._last_matched_at: dict[tuple[str, float | None], float] = {}
        self._worker_ports: set[tuple[str, int]] = set()

    def find_instance(self, pool: PoolState, node_id: str, host: str) -> Instance | None:
        """Return the instance that `node_id` names or that has the address `host`. No worker is called."""
        if instance := pool.find_worker_instance(node_id, host):
            return instance
        return next(
            filter(None, (pool.find_worker_instance(node_id, address) for address in self._resolve_host(host))), None
        )

    def find_coordinator_instance(self, pool: PoolState, coordinator: Node) -> Instance | None:
        return self.find_instance(pool, coordinator.node_id, coordinator.announced_host)

    def find_record_instance(self, pool: PoolState, record: DrainRecord) -> Instance | None:
        """Return the instance whose worker `record` describes, never a newer one with the same address or name."""
        instance = pool.find_instance(record.instance_name) if record.instance_name else None
        instance = instance or self._find_by_url(pool, record.url, record.node_id, record.process)
        if instance is None or instance.phase is InstancePhase.BOOTING or record.created_at < (instance.started or 0):
            return None
        return instance

    def map_workers(self, pool: PoolState, workers: Sequence[Node]) -> WorkerMapping:
        self._update_caches(pool, workers)
        mapping = self._match_workers(pool, workers)
        if self._probe_for_matches(pool, mapping):
            mapping = self._match_workers(pool, workers)
        now, previous = self._clock.monotonic(), self._last_matched_at
        self._last_matched_at = {key: time for key, time in previous.items() if key in self._first_listed_at}
        self._last_matched_at.update(
            (_get_launch_key(instance), now)
            for instance in pool.instances
            if any(worker.process for worker in mapping.workers_by_instance.get(instance.name, ()))
        )
        return mapping

    def probe_instances(self, instances: Sequence[Instance]) -> dict[str, list[Node]]:
        """Call each instance on every port that a worker has used. The result is keyed by instance name.

        Before any worker has been observed, the coordinator's port is used. An instance without an address is omitted.
        """
        ports = sorted(self._worker_ports) or [_get_scheme_and_port(self._engine.url)]

        def probe_instance(instance: Instance) -> list[Node]:
            address = instance.addresses[0]
            host = f"[{address}]" if ":" in address else address
            return [self._engine.probe_node(f"{scheme}://{host}:{port}") for scheme, port in ports]

        addressable_instances = [instance for instance in instances if instance.addresses]
        results = self._engine.map_in_parallel(probe_instance, addressable_instances)
        return {instance.name: nodes for instance, nodes in zip(addressable_instances, results)}

    def _update_caches(self, pool: PoolState, workers: Sequence[Node]) -> None:
        now = self._clock.monotonic()
        self._first_listed_at = {
            key: self._first_listed_at.get(key, now) for key in map(_get_launch_key, pool.instances)
        }
        self._probed_at = {key: time for key, time in self._probed_at.items() if now - time < _PROBE_INTERVAL_SECONDS}
        self._probe_matches = {
            url: match for url, match in self._probe_matches.items() if pool.find_instance(match.instance_id)
        }
        self._dns_cache = {host: entry for host, entry in self._dns_cache.items() if now < entry[0]}
        self._worker_ports.update(_get_scheme_and_port(worker.url) for worker in workers)
        # A name that does not resolve takes a timeout, so all names are resolved at once.
        hosts = {worker.host for worker in workers if not pool.find_worker_instance(worker.node_id, worker.host)}
        self._engine.map_in_parallel(self._resolve_host, sorted(hosts - self._dns_cache.keys()))

    def _resolve_host(self, host: str) -> list[str]:
        if host not in self._dns_cache:
            try:
                addresses = resolve_host(host, self._engine.api.connection.request_timeout)
            except OSError:
                # The worker stays unmatched, which protects every instance that it could be on.
                addresses = []
            self._dns_cache[host] = self._clock.monotonic() + _DNS_CACHE_SECONDS, addresses
        return self._dns_cache[host][1]

    def _find_by_url(self, pool: PoolState, url: str, node_id: str, process: ProcessIdentity | None) -> Instance | None:
        match = self._probe_matches.get(url)
        if match and (process is None or process.is_same_process(match.process)):
            return pool.find_instance(match.instance_id)
        instance = self.find_instance(pool, node_id, parse_host_and_port(url)[0])
        return None if instance and self._predates_instance(process, instance) else instance

    def _predates_instance(self, process: ProcessIdentity | None, instance: Instance) -> bool:
        """Whether `process` is older than `instance`, and therefore runs on another instance."""
        if instance.started is None:
            return False
        # The monotonic lower bound holds even if this host's date is wrong.
        now, wall_time = self._clock.monotonic(), self._clock.time()
        listed_seconds = now - self._first_listed_at.get(_get_launch_key(instance), math.inf)
        return self._is_older_than(process, max(wall_time - instance.started, listed_seconds))

    def _is_older_than(self, process: ProcessIdentity | None, seconds: float) -> bool:
        return (
            process is not None
            and self._clock.time() - process.start_time - process.start_time_tolerance > seconds + CLOCK_SKEW_SECONDS
        )

    def _could_run_on(self, worker: Node, instance: Instance) -> bool:
        empty_seconds = self._clock.monotonic() - self._last_matched_at.get(_get_launch_key(instance), -math.inf)
        return not (
            self._predates_instance(worker.process, instance) or self._is_older_than(worker.process, empty_seconds)
        )

    def _match_workers(self, pool: PoolState, workers: Sequence[Node]) -> WorkerMapping:
        matched: dict[str, list[Node]] = defaultdict(list)
        unmatched: list[Node] = []
        for worker in workers:
            instance = self._find_by_url(pool, worker.url, worker.node_id, worker.process)
            (matched[instance.name] if instance else unmatched).append(worker)
        empty_instances = [instance for instance in pool.instances if instance.name not in matched]
        # A node id that is an EC2 instance id names the worker's instance, as on EMR.
        unlocated_workers = [worker for worker in unmatched if not is_ec2_instance_id(worker.node_id)]
        possible_workers = self._find_possible_workers(empty_instances, unlocated_workers)
        if possible_workers:
            instances = tuple(
                instance for instance in self._list_cluster_instances() if not pool.find_instance(instance.id)
            )
            other_instances = PoolState("the cluster", len(instances), instances)
            unlocated_workers = [
                worker
                for worker in unlocated_workers
                if not self.find_instance(other_instances, worker.node_id, worker.host)
            ]
            possible_workers = self._find_possible_workers(empty_instances, unlocated_workers)
        for worker in unlocated_workers:
            # It has the instance's address but seems older, which may only mean that this host's date is wrong.
            if (instance := self.find_instance(pool, worker.node_id, worker.host)) and instance.name not in matched:
                possible_workers.setdefault(instance.name, []).insert(0, worker)
        return WorkerMapping(dict(matched), unmatched, possible_workers)

    def _find_possible_workers(self, instances: Sequence[Instance], workers: Sequence[Node]) -> dict[str, list[Node]]:
        workers = sorted(workers, key=lambda worker: -worker.uptime)
        return {
            instance.name: possible_workers
            for instance in instances
            if (possible_workers := [worker for worker in workers if self._could_run_on(worker, instance)])
        }

    def _probe_for_matches(self, pool: PoolState, mapping: WorkerMapping) -> bool:
        """Record the unmatched workers that respond at an instance's own address. Return whether there are any."""
        instances = [
            instance
            for instance in pool.instances
            if instance.name in mapping.possible_workers and instance not in self._probed_at
        ]
        self._probed_at.update(dict.fromkeys(instances, self._clock.monotonic()))
        responses = self.probe_instances(instances) if instances else {}
        matches = {
            worker.url: _ProbeMatch(worker.process, instance.id)
            for instance in instances
            for node in responses.get(instance.name, ())
            for worker in mapping.possible_workers[instance.name]
            if worker.process and worker.process.is_same_process(node.process) and worker.url != node.url
        }
        self._probe_matches.update(matches)
        return bool(matches)


def _get_launch_key(instance: Instance) -> tuple[str, float | None]:
    """An instance that is stopped and started keeps its id, but not its launch time."""
    return instance.id, instance.started


def _get_scheme_and_port(url: str) -> tuple[str, int]:
    return urlsplit(url).scheme, parse_host_and_port(url)[1]
