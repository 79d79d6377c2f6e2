"""Simulates Spot interruptions and preemptions of real workers under load, with agents from `install_agents`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.lab.ansible import run_playbook
from tests.lab.cluster import Cluster
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

# Presto deduplicates identical blackhole splits.
SPLIT_COUNTS = {"trino": 3, "presto": 1}
WARM_UP_SECONDS = 3


@dataclass
class QueryAttempt:
    """One query. `started_at` and `ended_at` are seconds since the notice."""

    duration_seconds: int
    started_at: float
    ended_at: float = 0.0
    error: str = "the query did not complete"
    used_interrupted_worker: bool = False


@dataclass
class InterruptionResult:
    attempts: list[QueryAttempt] = field(default_factory=list)
    states: dict[str, float] = field(default_factory=dict)
    """Seconds from the notice to the first observation of each worker state."""
    powered_off_at: float | None = None


class NoticeClusterHarness(ExitStack):
    """A cluster with one worker container for each of `platforms`, and one worker that is never interrupted.

    With `with_quick_terminate`, the coordinator also runs in a container, with its agent.
    """

    def __init__(self, engine, directory, platforms, with_quick_terminate=False):
        super().__init__()
        self._engine, self._directory, self._platforms = engine, directory, platforms
        self._with_quick_terminate = with_quick_terminate
        self._split_count = SPLIT_COUNTS[engine.name]

    def start(self):
        self.network = self.enter_context(NamespaceNetwork())
        address = self.network.controller.address
        self.ec2, self.gce = self.enter_context(FakeEc2Metadata(address)), self.enter_context(FakeGceMetadata(address))
        worker_count = len(self._platforms) + 1
        self.cluster = cluster = self.enter_context(
            Cluster(self._engine, worker_count, network=self.network, start=False)
        )
        self.containers = {
            name: self._boot_container(node) for name, node in zip(self._platforms, cluster.workers, strict=False)
        }
        self.coordinator = self._boot_container(cluster.coordinator) if self._with_quick_terminate else None
        for node in [cluster.workers[-1]] if self._with_quick_terminate else [cluster.workers[-1], cluster.coordinator]:
            node.start()
        inventory = build_container_inventory(
            self.coordinator, self.containers.values(), ebbtide_wheelhouse=build_agent_wheelhouse()
        )
        for name, container in self.containers.items():
            inventory["all"]["children"]["trino_workers"]["hosts"][container.node.node_id]["ebbtide_platform"] = name
        run_playbook(self._directory, "ebbtide.trino.install_agents", inventory=inventory)
        cluster.wait_until_active(*cluster.workers)
        self._client = EngineClient(ConnectionConfig({"coordinator_url": cluster.url}))
        return self

    def _boot_container(self, node):
        container = self.enter_context(
            SystemdContainer(node.host, node, environment=self.ec2.environment | self.gce.environment)
        )
        container.start_engine()
        return container

    def simulate_spot_interruption(self, schedule):
        return self._interrupt_instance(
            self.containers["ec2"], 120, schedule, lambda: self.ec2.schedule_spot_interruption(time.time() + 120)
        )

    def simulate_preemption(self, schedule):
        """By default, Compute Engine starts an ACPI shutdown at the same time as it sends the notice."""
        container = self.containers["gce"]
        return self._interrupt_instance(
            container, 30, schedule, lambda: (self.gce.preempt_instance(), container.start_shutdown())
        )

    def _interrupt_instance(self, container, notice_seconds, schedule, send_notice):
        """Send the notice, and power `container` off after `notice_seconds`.

        `schedule` has a pair for each query: its start in seconds after the notice, and its duration.
        """
        for seconds in {0, *(seconds for _, seconds in schedule)}:
            table_properties = (
                f"split_count={self._split_count}, pages_per_split=1, rows_per_page=1, "
                f"page_processing_delay='{seconds}s'"
            )
            self.cluster.execute_query(
                f"CREATE TABLE IF NOT EXISTS blackhole.default.t{seconds} (x bigint) WITH ({table_properties})"
            )
        self.cluster.execute_query(_build_sql(0))
        result = InterruptionResult([QueryAttempt(seconds, offset) for offset, seconds in schedule])
        self._notice_at = time.monotonic() + WARM_UP_SECONDS
        clients = [
            threading.Thread(target=self._run_attempt, args=(attempt, container.node), daemon=True)
            for attempt in result.attempts
        ]
        for client in clients:
            client.start()
        self._sleep_until(0)
        with ThreadPoolExecutor(1) as executor:
            state_recorder = executor.submit(self._record_worker_states, container, notice_seconds, result)
            send_notice()
            state_recorder.result()
        self.network.disconnect_host(container.host)
        container.force_power_off()
        deadline = min(notice_seconds + 20, max(offset + seconds for offset, seconds in schedule) + 20)
        for client in clients:
            client.join(max(0, deadline - self._get_elapsed_seconds()))
        return result

    def _record_worker_states(self, container, notice_seconds, result):
        while self._get_elapsed_seconds() < notice_seconds and container.running:
            result.states.setdefault(self._client.probe_node(container.node.url).state, self._get_elapsed_seconds())
            time.sleep(0.1)
        result.powered_off_at = None if container.running else self._get_elapsed_seconds()

    def _run_attempt(self, attempt, interrupted_node):
        self._sleep_until(attempt.started_at)

        def record_placement(page):
            # Tasks are placed when a query starts; polling on every later page would load the coordinator.
            is_starting = self._get_elapsed_seconds() < attempt.started_at + 3 and page["stats"]["state"] == "RUNNING"
            if not attempt.used_interrupted_worker and (is_starting or "nextUri" not in page):
                attempt.used_interrupted_worker = any(
                    task.url == interrupted_node.url for task in self._client.get_task_placement(page["id"]).tasks
                )

        try:
            rows = self.cluster.execute_query(_build_sql(attempt.duration_seconds), on_page=record_placement)
            attempt.error = "" if rows == [[self._split_count]] else f"incorrect result: {rows}"
        except Exception as error:
            attempt.error = str(error)
        attempt.ended_at = self._get_elapsed_seconds()

    def _get_elapsed_seconds(self):
        return time.monotonic() - self._notice_at

    def _sleep_until(self, elapsed_seconds):
        time.sleep(max(0, elapsed_seconds - self._get_elapsed_seconds()))


def _build_sql(seconds):
    """Return a query that lasts `seconds`. The GROUP BY keeps a task on every worker until it completes."""
    return f"SELECT count(x) FROM blackhole.default.t{seconds} GROUP BY x"
