"""The real reconciler, drain procedure and pool rules, on a simulated cluster and cloud with a fake clock."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.load_metrics import (
    LoadCollector,
    QueryCountingTransport,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import PolicyDecision
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.reconciler import (
    Reconciler,
    ReconcilerDependencies,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common import schema
from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import StateFile
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.fakes.clock import FakeClock
from tests.fakes.drain_store import InMemoryDrainStore
from tests.fakes.engine import SimulatedCluster
from tests.fakes.instances import FakeInstanceGroup
from tests.fakes.pool import InMemoryPool
from tests.fakes.worker_agent import poll_restart_guard

SCHEMA = schema.load_schema("autoscale")


def build_load_collector(cluster, transport):
    counting_transport = QueryCountingTransport(cluster.url, transport)
    engine = EngineClient(
        ConnectionConfig({"coordinator_url": cluster.url}), counting_transport, cluster.clock, threads=1
    )
    return LoadCollector(engine, counting_transport), engine


class AgentKilledError(BaseException):
    """Simulates SIGKILL: until the next start the agent has no side effects, even in a `finally` block."""


class ScriptedPolicy:
    """Returns `target` for any load, and records its observations."""

    def __init__(self, target, min_size=0, max_size=10):
        self.target, self.observations = target, []
        self.bounds = SimpleNamespace(get_size_range=lambda time: (min_size, max_size))

    def compute_target(self, observation, state):
        self.observations.append(observation)
        return PolicyDecision(self.target, "scripted target", {"cycles": state.get("cycles", 0) + 1})

    def rank_candidates(self, candidates):
        return sorted(candidates, key=lambda candidate: (candidate.query_count, candidate.name))


class AutoscalerHarness:
    """`step_hook(name)` is called before and after each side effect of the agent, and may raise."""

    def __init__(
        self,
        state_directory,
        workers=2,
        *,
        version="434",
        policy=None,
        settings=None,
        pool=None,
        group=None,
        open_pool=None,
        **times,
    ):
        """`group` and `open_pool` replace the in-memory pool with an HTTP cloud fake."""
        self.group = group or FakeInstanceGroup(
            "sw", clock=FakeClock(), **{"boot_time": 30, "removal_time": 10} | times
        )
        self.state_directory, self.clock, self.group.launch = state_directory, self.group.clock, self._handle_launch
        self.policy = policy or ScriptedPolicy(workers)
        required = {"pool": {"provider": "emr", "cluster": "j-1"}, "policy": {"max_workers": 1}}
        self.cluster = SimulatedCluster(self.clock, version, 0)
        self.settings = schema.validate_settings(
            SCHEMA, {"coordinator_url": self.cluster.url, **required, **(settings or {})}
        )
        self.pool = InMemoryPool(self.group, step_hook=self._call_step_hook, **(pool or {}))
        self.open_pool, self.cloud_lock, self.cloud_cpu_collector = (
            open_pool or (lambda: self.pool),
            nullcontext(),
            None,
        )
        self.workers, self.stored_files, self.log_messages = {}, {}, []
        self.new_workers_join, self.read_query_wait_timeout = True, lambda: 300.0
        self.new_worker_network, self.new_workers_accept_drain = "primary", True
        self.removed_busy_instances, self._provisioning_instances = [], []
        self.step_hook, self.is_killed = lambda name: None, False
        for _ in range(workers):
            self._start_worker(self._attach_power_off_hook(self.group.add_instance()), uptime=3000)
        self.clock.sleep(10)
        self.start_agent()

    def start_agent(self, **settings):
        """Simulate a new process, which has only the stored files."""
        self.is_killed = False
        self.settings |= settings
        self.runtime = AgentRuntime(
            self.state_directory, self.clock, AgentLogger(lambda _, message: self.log_messages.append(message))
        )
        collector, engine = build_load_collector(self.cluster, self._send_request)
        drain_store = InMemoryDrainStore(self.clock, self.stored_files)
        drain_store._write_bytes = self._wrap_with_step_hooks("ledger", drain_store._write_bytes)
        drain_manager = DrainManager(engine, drain_store, "autoscaler")
        dependencies = ReconcilerDependencies(
            self.policy,
            collector,
            drain_manager,
            self.open_pool,
            self.read_query_wait_timeout,
            self.cloud_cpu_collector,
            self._open_state_file,
        )
        # Periodic tasks run before each cycle instead of in a thread.
        self._periodic_tasks = {}
        self.runtime.start_periodic_task = lambda topic, step, **_: self._periodic_tasks.update({topic: step})
        self.agent = Reconciler(self.settings, dependencies, self.runtime)
        self.agent.start()

    def run_cycle(self):
        with self.cloud_lock:
            self.clock.sleep(self.settings["interval"])
            self.group.advance_state()
        for topic, step in self._periodic_tasks.items():
            with self.runtime.catch_errors(topic):
                step()
        for instance in [instance for instance in self._provisioning_instances if instance.state != "booting"]:
            self._provisioning_instances.remove(instance)
            if instance.state == "running":
                self._start_worker(instance)
        try:
            self.agent.run_cycle()
        except AgentKilledError:
            self.start_agent()
        assert not [line for line in self.problems.values() if "unexpected" in line]

    def run_for(self, seconds):
        deadline = self.clock.time() + seconds
        while self.clock.time() < deadline:
            self.run_cycle()

    def run_until(self, condition, timeout=600):
        """Run cycles until `condition()` is true, and return the elapsed seconds."""
        start_time = self.clock.time()
        while not condition():
            assert self.clock.time() - start_time < timeout, "\n".join(self.log_messages)
            self.run_cycle()
        return self.clock.time() - start_time

    def kill_agent(self):
        self.is_killed = True
        raise AgentKilledError

    def restart_coordinator(self):
        """Each worker's agent polls once while the new coordinator reports that it is starting."""
        self.cluster.coordinator.restart().starting = True
        for worker in self.workers.values():
            poll_restart_guard(worker, self.state_directory)
        self.cluster.coordinator.starting = False

    def create_external_drain_manager(self):
        return DrainManager(self.cluster.create_client(), InMemoryDrainStore(self.clock, self.stored_files), "ansible")

    def list_decisions(self, action):
        records = json.loads(self.stored_files["decisions.json"])["decisions"]
        return [record for record in records if record["action"] == action]

    def get_cooldown_seconds(self):
        """Return the remaining time of the journaled scale-down cooldown."""
        return json.loads(self.stored_files["journal.json"])["hold"]["until"] - self.clock.time()

    def find_log_messages(self, text):
        return [message for message in self.log_messages if text in message]

    @property
    def problems(self):
        return self.runtime.log.problems

    @property
    def size(self):
        return len(self.group.existing_instances)

    @property
    def active_workers(self):
        workers = [self.workers.get(instance) for instance in self.group.active_instances]
        return [worker for worker in workers if worker and worker.running and worker.state == "ACTIVE"]

    def _attach_power_off_hook(self, instance):
        def power_off():
            if worker := self.workers.get(instance):
                self.removed_busy_instances += [instance] * worker.has_active_tasks
                worker.fail_host()

        instance.power_off = power_off
        return instance

    def _handle_launch(self, instance):
        self._attach_power_off_hook(instance)
        if self.new_workers_join:
            self._provisioning_instances.append(instance)

    def _start_worker(self, instance, uptime=0.0):
        """On the networks "secondary" and "nat" it announces an address that the cloud does not list.

        On "secondary" it also responds at the instance's address; on "nat" it does not.
        """
        network = self.new_worker_network
        worker = self.cluster.add_worker(instance.name, instance.address if network == "primary" else None, uptime)
        worker.may_change_state = self.new_workers_accept_drain
        if network == "secondary":
            self.cluster.nodes_by_url[f"http://{instance.address}:{self.cluster.port}"] = worker
        self.workers[instance] = worker

    def _call_step_hook(self, name):
        if self.is_killed:
            raise AgentKilledError
        self.step_hook(name)

    def _wrap_with_step_hooks(self, name, action):
        def run_step(*arguments):
            self._call_step_hook(f"before {name}")
            result = action(*arguments)
            self._call_step_hook(f"after {name}")
            return result

        return run_step

    def _send_request(self, request):
        if request.method == "PUT":
            return self._wrap_with_step_hooks("state change", self.cluster.transport)(request)
        if request.method == "POST":
            # A real coordinator counts the drains' own SQL among its queries.
            self.cluster.submit_query(0, is_held_in_queue=True).set_final_state("FINISHED")
        return self.cluster.transport(request)

    def _open_state_file(self, path):
        state_file = StateFile(path)
        state_file._read_bytes = lambda: self.stored_files.get(path.name)
        state_file._write_bytes = self._wrap_with_step_hooks(
            path.stem, lambda content: self.stored_files.update({path.name: content})
        )
        return state_file
