"""Real clusters for worker failure tests, and queries whose task placement is known."""

import re
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError

from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.quick_terminate_process import QuickTerminateProcess
from tests.lab.sql import QueryFailedError
from tests.lab.waiting import wait_until

SPLIT_COUNT = 4


class BackgroundQuery(threading.Thread):
    """Runs a query in a thread. On completion it sets `rows` or `error`, and the monotonic time `ended_at`."""

    def __init__(self, cluster, sql, session=None):
        super().__init__(daemon=True)
        self.cluster, self.sql, self.session = cluster, sql, session
        self.id = self.rows = self.error = self.ended_at = None
        self.has_rows = False
        self.start()

    def run(self):
        try:
            self.rows = self.cluster.execute_query(self.sql, session=self.session, on_page=self._record_page)
        except (QueryFailedError, OSError) as error:
            self.error = str(error)
        self.ended_at = time.monotonic()

    def _record_page(self, page):
        self.id = page["id"]
        self.has_rows = self.has_rows or bool(page.get("data"))

    def get_worker_addresses(self):
        """Return the addresses of the workers that have its tasks; empty unless the query is RUNNING."""
        try:
            info = self.cluster.coordinator.get_json(f"/v1/query/{self.id or 'unsent'}")
        except HTTPError:  # The coordinator has not registered the query yet.
            return set()
        if info["state"] != "RUNNING":
            return set()
        hosts = re.findall(r"//([\d.-]+?)(?:\.ip)?:\d+/v1/task/", str(info))
        return {host.replace("-", ".") for host in hosts}

    def wait_for_completion(self, timeout=90):
        self.join(timeout)
        assert self.ended_at, f"{self.sql} with session {self.session} did not complete within {timeout} s"
        return self


class FailureTestCluster(Cluster):
    """A cluster with the engine's default access control, and an exchange manager for Trino's task retries."""

    def __init__(self, engine, network, workers=2, **options):
        self._spool = tempfile.TemporaryDirectory(prefix="ebbtide-spool-")
        self.spool = Path(self._spool.name)
        self.spool.chmod(0o1777)
        exchange = f"exchange-manager.name=filesystem\nexchange.base-directories={self.spool}\n"
        files = {"exchange-manager.properties": exchange} if engine is TRINO else {}
        super().__init__(engine, workers, network=network, files=files, **options)
        self.callback(self._spool.cleanup)
        self.push(self._print_logs)
        self._tables = {}

    def _print_logs(self, exception_type, *_):
        for node in self.nodes if exception_type else ():
            if node.log.exists():
                print(f"--- {node.node_id}", node.log.read_text(errors="replace")[-3000:], sep="\n")

    def build_retry_sessions(self, delay="10s"):
        if self.engine is not TRINO:
            return {"retry limit 1": {"query_retry_limit": 1}}
        small_tasks = {
            "fault_tolerant_execution_max_task_split_count": 1,
            "fault_tolerant_execution_task_memory": "64MB",
        }
        return {
            "QUERY": {"retry_policy": "QUERY", "retry_initial_delay": delay},
            "TASK": {"retry_policy": "TASK", "retry_initial_delay": delay, **small_tasks},
        }

    def _create_table(self, seconds, splits):
        name = f"blackhole.default.t_{seconds}_{splits}"
        if name not in self._tables:
            table_properties = (
                f"split_count={splits}, pages_per_split={seconds}, rows_per_page=1, page_processing_delay='1s'"
            )
            self._tables[name] = f"CREATE TABLE IF NOT EXISTS {name} (x bigint) WITH ({table_properties})"
            self.execute_query(self._tables[name])
        return name

    def recreate_tables(self):
        for statement in self._tables.values():
            with suppress(QueryFailedError, OSError):
                self.execute_query(statement)

    def build_distributed_sql(self, seconds):
        """Return a query that keeps a task on every worker for `seconds` and uses no CPU.

        It returns its only row, `get_expected_rows(seconds)`, on completion.
        """
        return (
            f"SELECT sum(n) FROM (SELECT count(*) n FROM {self._create_table(seconds, self._split_count)} GROUP BY x)"
        )

    def start_distributed_query(self, seconds, session=None):
        return BackgroundQuery(self, self.build_distributed_sql(seconds), session)

    def get_expected_rows(self, seconds):
        return [[seconds * self._split_count]]

    @property
    def _split_count(self):
        return SPLIT_COUNT if self.engine is TRINO else 1  # Presto's blackhole connector ignores split_count.

    def start_pinned_queries(self, seconds, *workers, session=None):
        """Return, for each of `workers`, a query that runs only on that worker and produces one row per second."""
        sql, queries_by_address = f"SELECT x FROM {self._create_table(seconds, 1)}", {}
        while not all(worker.host.address in queries_by_address for worker in workers):
            batch = [BackgroundQuery(self, sql, session) for _ in range(2 * len(self.workers))]
            for query in batch:
                wait_until(query.get_worker_addresses, "a query to start", interval=0.1)
            time.sleep(0.5)  # Presto adds a second stage to such a query, possibly on another worker.
            queries_by_address |= {
                addresses.pop(): query for query in batch if len(addresses := query.get_worker_addresses()) == 1
            }
        return [queries_by_address[worker.host.address] for worker in workers]

    @contextmanager
    def run_agent(self, **settings):
        settings = {"engine_config": str(self.coordinator.config), **settings}
        with QuickTerminateProcess(self.coordinator.host, self.url, **settings) as agent:
            yield agent.wait_for_workers(len(self.workers))

    def replace_worker(self, worker):
        """Replace `worker` by a new one on a new host with the same address. Return it once it is active."""
        worker.kill()
        self.network.disconnect_host(worker.host)
        replacement = self._add_node(
            f"{worker.node_id}x", self.network.add_host(worker.host.address), self._worker_properties
        )
        self.workers[self.workers.index(worker)] = replacement.start()
        self.wait_until_active(replacement)
        return replacement


def wait_until_running_on(worker, *queries):
    for query in queries:
        wait_until(
            lambda query=query: worker.host.address in query.get_worker_addresses(),
            f"a query to have a task on {worker.node_id}",
            timeout=30,
            interval=0.1,
        )
