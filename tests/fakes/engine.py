"""A simulated Trino or Presto cluster of any version and size, which records the queries that fail.

    cluster = SimulatedCluster(FakeClock(), version="476", workers=3)
    query = cluster.submit_query(seconds=60)
    client = cluster.create_client()       # in process; `SimulatedHttpCluster` listens on sockets instead
    cluster.workers[0].kill()
    assert cluster.failed_queries == [query]
    cluster.start_query_stream(rate=60)    # a busy coordinator: short queries and slow responses

It models the worst-case propagation delays of the real engines: a worker's state reaches the scheduler after two 5 s
polls, a node that has not been polled yet counts as active, and a new query may use a node list that is 5 s old.
"""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.fakes.engine_api import SimulatedEngineApi

POLL_INTERVAL_SECONDS = 5.0
ANNOUNCEMENT_TTL_SECONDS = 30.0


class SimulatedNode:
    """A simulated server. Tests may set `unresponsive`, `cpu_load`, `reserved_bytes` and `may_change_state`.

    `restart_after` simulates a supervisor that restarts the process after that many seconds.
    """

    def __init__(self, cluster, node_id, address, coordinator=False, processors=8):
        self.cluster, self.node_id, self.address, self.coordinator = cluster, node_id, address, coordinator
        self.url = f"{cluster.scheme}://{address}:{cluster.port}"
        self.processors, self.cpu_load = processors, 0.0
        self.memory_bytes, self.reserved_bytes = 2**34, 0
        self.running = self.unresponsive = self.starting = False
        self.native = False
        """Whether it is a Presto C++ worker."""
        self.may_change_state = True
        self.version, self.environment = None, "lab"
        """The coordinator ignores a worker whose `version` is set, or whose `environment` is changed."""
        self.reachable_from_coordinator = True
        self.restart_after = None
        self.start_time = self.last_announcement_time = self.stop_time = self.idle_since = self.state_change_time = 0.0
        self.state = "ACTIVE"

    def start(self, node_id=None, uptime=0.0):
        with self.cluster.synchronize_time() as now:
            self.node_id = node_id or self.node_id
            self.running, self.unresponsive, self.state = True, False, "ACTIVE"
            self.start_time, self.last_announcement_time = now - uptime, now
            self.cluster.handle_process_change(self)
        return self

    def kill(self):
        """Kill the process: its port refuses connections, and every query that needs it fails."""
        with self.cluster.synchronize_time() as now:
            for query in self.cluster.list_unfinished_queries():
                if self.coordinator or query.needs_worker(self, now):
                    query.set_final_state("FAILED", f"{self.node_id} was lost")
            self.running, self.stop_time = False, now
            self.cluster.handle_process_change(self)

    def fail_host(self):
        """Simulate the loss of the host: the process is not restarted, and requests to it time out."""
        self.restart_after = None
        self.kill()
        self.unresponsive = True

    def restart(self, node_id=None):
        self.kill()
        return self.start(node_id)

    @property
    def is_compatible(self):
        return (self.version, self.environment) == (None, "lab")

    @property
    def has_active_tasks(self):
        """Whether stopping it now would fail a query."""
        with self.cluster.synchronize_time() as now:
            return any(query.needs_worker(self, now) for query in self.cluster.list_unfinished_queries())


@dataclass(eq=False)
class SimulatedQuery:
    query_id: str
    create_time: float
    seconds: float
    user: str = "alice"
    state: str = "QUEUED"
    is_held_in_queue: bool = False
    """Whether a resource group keeps it queued."""
    workers: list | None = None
    last_stage_after: float = 0.0
    """The last stage selects its nodes when the query starts, but creates tasks only after this many seconds."""
    connector: str = "hive"
    """The last stage's connector. On Trino, tpch fails the query if a worker is not active when that stage starts."""
    assigns_splits_for: float = 0.0
    """Seconds for which the last stage has tasks but unassigned splits, so that tpch fails it on Presto too."""
    task_seconds_by_worker: dict = field(default_factory=dict)
    """By worker, the seconds after which its tasks finish, if that is before the query finishes."""
    retry_policy: str = "NONE"
    session: dict = field(default_factory=dict)
    resource_group: str = "global"
    output_catalog: str | None = None
    running_drivers: int = 1
    queued_drivers: int = 0
    start_time: float | None = None
    error: str | None = None

    @property
    def is_done(self):
        return self.state in ("FINISHED", "FAILED")

    @property
    def transaction_id(self):
        return f"transaction-{self.query_id}"

    @cached_property
    def _worker_set(self):
        return set(self.workers)

    def needs_worker(self, worker, now):
        if self.start_time is None or worker not in self._worker_set:
            return False
        return now - self.start_time < self.task_seconds_by_worker.get(worker, self.seconds)

    def set_final_state(self, state, error=None):
        self.state, self.error = state, error


@dataclass
class QueryStream:
    """`rate` queries per second from `start_time`, each of which lasts `seconds`."""

    rate: float
    seconds: float
    user: str
    start_time: float
    arrival_count: int = 0


class SimulatedCluster:
    """Tests may set `visible_users`, `queue_is_full`, `may_read_system_information`, `denied_sql` and `beans`."""

    scheme = "http"

    def __init__(
        self, clock, version="434", workers=2, *, grace_period=120.0, discovery=None, subnet="127.77", port=8080
    ):
        self.clock, self.version, self.grace_period, self.subnet, self.port = clock, version, grace_period, subnet, port
        self.is_presto = version.startswith("0.")
        self.version_number = int(version.removeprefix("0.")[:3])
        self.discovery = discovery or ("announce" if self.is_trino_at_least(477) else "services")
        self.visible_users = None
        self.login = None
        """The user that every token or certificate authenticates as. It may not impersonate other users."""
        self.queue_is_full = False
        self.may_read_system_information = True
        self.denied_sql = ()
        """A statement that contains one of these strings fails with PERMISSION_DENIED."""
        self.beans = {}
        self.required_workers = 1
        """query-manager.required-workers. Queries wait while fewer workers are active."""
        self.catalogs = {"hive": "hive"}
        """Connector names, by catalog name."""
        self.table_row_counts = {}
        """By (catalog, schema, table)."""
        self.stream, self.response_delay = None, 0.0
        self.submitted_count = 0
        self._stream_queries = []
        self.queries, self.workers, self.nodes_by_url = [], [], {}
        self.scheduler_states, self._polled_states, self._cached_scheduler_states = {}, {}, {}
        self._unfinished_queries, self._transitioning_nodes = [], set()
        self._node_numbers = count(2)
        self._lock = threading.RLock()
        self._time = self._last_poll_time = self._last_node_step_time = clock.time()
        self._advancing = False
        self.transport = SimulatedEngineApi(self)
        self.coordinator = self._add_node("coordinator", None, coordinator=True).start(uptime=600)
        self.url = self.coordinator.url
        for _ in range(workers):
            self.add_worker(uptime=600)
        self._poll_worker_states()
        self._poll_worker_states()

    def create_client(self, **options):
        return EngineClient(
            ConnectionConfig({"coordinator_url": self.url, **options}), self.transport, self.clock, threads=1
        )

    def is_trino_at_least(self, version_number):
        return not self.is_presto and self.version_number >= version_number

    def add_worker(self, node_id=None, address=None, uptime=0.0, **options):
        """Add a running worker. The scheduler uses it after the coordinator's next poll."""
        worker = self._add_node(node_id or f"worker-{len(self.workers) + 1}", address, **options)
        self.workers.append(worker)
        return worker.start(uptime=uptime)

    def _add_node(self, node_id, address, **options):
        index = next(self._node_numbers)
        node = SimulatedNode(self, node_id, address or f"{self.subnet}.{index // 250}.{index % 250 + 1}", **options)
        self.nodes_by_url[node.url] = node
        return node

    def submit_query(self, seconds, **options):
        """Submit a query of `seconds`. By default it runs on all workers that the scheduler lists as active."""
        with self.synchronize_time() as now:
            self.queries.append(query := self._create_query(now, seconds, **options))
        return query

    def _create_query(self, create_time, seconds, **options):
        query = SimulatedQuery(f"20270101_000000_{self.submitted_count:05}_lab00", create_time, seconds, **options)
        self.submitted_count += 1
        self._unfinished_queries.append(query)
        self._step_query(query)
        return query

    def start_query_stream(self, rate=60, seconds=0.2, response_delay=0.05, user="alice"):
        """Submit `rate` short queries per second, and delay each coordinator response by `response_delay` seconds.

        These queries appear in the API, in `has_active_tasks` and in `failed_queries`, but not in `queries`. Only
        those that are unfinished when the cluster is observed are instantiated, so a simulated hour stays cheap.
        """
        with self.synchronize_time() as now:
            self.stream, self.response_delay = QueryStream(rate, seconds, user, now), response_delay

    def stop_query_stream(self):
        with self.synchronize_time():
            self.stream, self.response_delay = None, 0.0

    def _step_stream(self):
        for query in self._stream_queries:
            if not query.is_done and self._time - query.create_time >= query.seconds:
                query.set_final_state("FINISHED")
        self._stream_queries = [query for query in self._stream_queries if query.state != "FINISHED"]
        if (stream := self.stream) is None:
            return
        elapsed = self._time - stream.start_time
        first_unfinished = max(int((elapsed - stream.seconds) * stream.rate), stream.arrival_count)
        arrival_count = int(elapsed * stream.rate)
        if self.coordinator.running:
            self.submitted_count += first_unfinished - stream.arrival_count
            for index in range(first_unfinished, arrival_count):
                create_time = stream.start_time + (index + 1) / stream.rate
                self._stream_queries.append(self._create_query(create_time, stream.seconds, user=stream.user))
        stream.arrival_count = arrival_count

    def list_known_queries(self):
        """Return the queries that the coordinator's API lists."""
        return [*self.queries, *self._stream_queries]

    def list_unfinished_queries(self):
        return [query for query in self._unfinished_queries if not query.is_done]

    @property
    def failed_queries(self):
        with self.synchronize_time():
            return [query for query in self.list_known_queries() if query.state == "FAILED"]

    def list_announced_workers(self):
        """Return the workers whose announcement has not expired."""
        min_announcement_time = self._time - ANNOUNCEMENT_TTL_SECONDS
        return [
            node
            for node in self.nodes_by_url.values()
            if not node.coordinator and node.last_announcement_time > min_announcement_time
        ]

    def change_state(self, worker, state):
        worker.state, worker.state_change_time, worker.idle_since = state, self._time, self._time + self.grace_period
        self._transitioning_nodes.add(worker)

    def handle_process_change(self, node):
        """Called when a node has started or stopped."""
        self._transitioning_nodes.add(node)
        if node.coordinator:
            self.scheduler_states, self._polled_states, self._cached_scheduler_states = {}, {}, {}

    @contextmanager
    def synchronize_time(self):
        """Lock the cluster, advance the simulation to the clock's time, and yield that time."""
        with self._lock:
            self._advance_simulation()
            yield self._time

    def _advance_simulation(self):
        target_time = self.clock.time()
        if self._advancing or target_time == self._time:
            return
        self._advancing = True
        while self._time < target_time:
            self._time = min(target_time, self._last_poll_time + POLL_INTERVAL_SECONDS)
            for query in self._unfinished_queries:
                self._step_query(query)
            self._step_stream()
            self._unfinished_queries = self.list_unfinished_queries()
            # Stepping 100 draining nodes on every request would dominate a benchmark's run time.
            if self._time - self._last_node_step_time >= 0.05:
                self._last_node_step_time = self._time
                for node in list(self._transitioning_nodes):
                    self._step_node(node)
            if self._time >= self._last_poll_time + POLL_INTERVAL_SECONDS:
                self._last_poll_time = self._time
                self._poll_worker_states()
        self._advancing = False

    def _poll_worker_states(self):
        reachable = [worker for worker in self.workers if worker.running and not worker.unresponsive]
        for worker in reachable:
            worker.last_announcement_time = self._time
        reachable = [worker for worker in reachable if worker.is_compatible and worker.reachable_from_coordinator]
        self._cached_scheduler_states = self.scheduler_states
        self.scheduler_states = {worker: self._polled_states.get(worker, "ACTIVE") for worker in reachable}
        self._polled_states = {worker: worker.state for worker in reachable}

    def _step_query(self, query):
        if query.is_done or query.is_held_in_queue:
            return
        if query.start_time is not None:
            unassigned_seconds = max(query.assigns_splits_for, 0 if self.is_presto else query.last_stage_after)
            if query.connector == "tpch" and self._time - query.start_time < unassigned_seconds:
                if any(self.scheduler_states.get(worker) != "ACTIVE" for worker in query.workers):
                    query.set_final_state("FAILED", "NO_NODES_AVAILABLE")
            elif self._time - query.start_time >= query.seconds:
                query.set_final_state("FINISHED")
            return
        known_states = (*self._cached_scheduler_states.items(), *self.scheduler_states.items())
        # The real scheduler also uses dead workers, but a drain is not the cause of those failures.
        active = list(dict.fromkeys(worker for worker, state in known_states if state == "ACTIVE" and worker.running))
        can_start = query.workers or len(active) >= self.get_required_workers(query)
        query.state = "RUNNING" if can_start else "WAITING_FOR_RESOURCES"
        if query.state == "RUNNING":
            query.workers, query.start_time = query.workers or active, self._time

    def get_required_workers(self, query):
        return int(query.session.get("required_workers_count", self.required_workers))

    def _step_node(self, node):
        if not node.running and node.restart_after is not None:
            if self._time - node.stop_time >= node.restart_after:
                node.start()
        elif not node.running or node.state not in ("SHUTTING_DOWN", "DRAINING"):
            self._transitioning_nodes.discard(node)
        elif node.state == "SHUTTING_DOWN" and not self.is_presto and 473 <= self.version_number <= 475:
            if self._time - node.state_change_time >= self.grace_period:
                node.kill()
        elif node.has_active_tasks:
            node.idle_since = max(node.idle_since, self._time)
        elif self._time - node.idle_since >= self.grace_period:
            node.kill() if node.state == "SHUTTING_DOWN" else self.change_state(node, "DRAINED")
