"""A real coordinator and its workers, each on a separate lab host."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.lab import warehouse
from tests.lab.network import LoopbackNetwork, find_free_port
from tests.lab.node import Node
from tests.lab.sql import run_query
from tests.lab.waiting import wait_until

ALLOW_ALL = {"access-control.properties": "access-control.name=allow-all\n"}


class Cluster(ExitStack):
    """A context manager that starts all nodes on entry and kills them on exit.

    Pass `start=False` to edit files first, or to start the servers in another way.
    `files` are written to each node's etc directory; the default lets any user shut a worker down.
    A property whose value is None is omitted. For HTTPS, pass `tls`, the SSL context for the lab's own requests.
    With `hive`, the catalog `hive` reads tables from a directory that all nodes share.
    """

    def __init__(
        self,
        engine,
        workers=2,
        *,
        properties=None,
        coordinator_properties=None,
        worker_properties=None,
        files=ALLOW_ALL,
        plugins=(),
        hive=False,
        network=None,
        tls=None,
        start=True,
    ):
        super().__init__()
        self.engine, self.files, self.plugins, self.tls = engine, files, plugins, tls
        self.network = network or LoopbackNetwork()
        self.port = find_free_port()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ebbtide-lab-")))
        self.warehouse = warehouse.write_table_files(self.home / "warehouse") if hive else None
        if hive:
            self.files = files | warehouse.build_catalog_files(engine, self.warehouse)
            self.plugins = (*plugins, engine.hive_plugin)
        self.query_headers = {}
        self._start_on_enter = start
        self._scheme = "https" if tls else "http"
        host = self.network.add_host()
        self.url = f"{self._scheme}://{host.address}:{self.port}"
        common_properties = {
            f"http-server.{self._scheme}.port": self.port,
            "discovery.uri": self.url,
            **(properties or {}),
        }
        self._worker_properties = {"coordinator": "false", **common_properties, **(worker_properties or {})}
        coordinator_defaults = {"coordinator": "true", "node-scheduler.include-coordinator": "false"}
        if engine.name == "presto":
            coordinator_defaults["discovery-server.enabled"] = "true"
        self.coordinator = self._add_node(
            "coordinator", host, {**coordinator_defaults, **common_properties, **(coordinator_properties or {})}
        )
        self.workers = []
        for _ in range(workers):
            self.add_worker()

    def __enter__(self):
        if self._start_on_enter:
            try:
                self.start()
            except BaseException:
                self.close()
                raise
        return self

    @property
    def nodes(self):
        return [self.coordinator, *self.workers]

    def _add_node(self, name, host, properties):
        home = self.home / name
        node = Node(self.engine, home, host, self.port, properties, self.files, self.plugins, self._scheme, self.tls)
        if self.warehouse:
            node.shared_directories.append(self.warehouse)
        self.callback(node.kill)
        return node

    def add_worker(self, host=None, name=None):
        """Create a worker's installation and return its `Node`, without starting it."""
        name = name or f"worker-{len(self.workers) + 1}"
        self.workers.append(self._add_node(name, host or self.network.add_host(), self._worker_properties))
        return self.workers[-1]

    def start(self):
        for node in self.nodes:
            node.start()
        self.wait_until_active(*self.workers)

    def wait_until_active(self, *workers):
        for node in (self.coordinator, *workers):
            node.wait_until_ready()
        expected_ids = {worker.node_id for worker in workers}
        wait_until(lambda: expected_ids <= self.get_active_node_ids(), "the workers to join", interval=1)

    def get_active_node_ids(self):
        return {row[0] for row in self.execute_query("SELECT node_id FROM system.runtime.nodes WHERE state = 'active'")}

    def execute_query(self, sql, **options):
        return run_query(self.coordinator, sql, **{"headers": self.query_headers, **options})
