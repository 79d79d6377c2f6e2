from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.selection import select_workers
from tests.fakes.clock import FakeClock
from tests.fakes.drain_store import InMemoryDrainStore
from tests.fakes.engine import SimulatedCluster

ENGINE_VERSIONS = ("351", "434", "467", "468", "472", "474", "476-amzn-0", "477", "481", "0.284")


class DrainHarness:
    """A simulated cluster, and drain managers that share only the state file."""

    def __init__(self, version="434", workers=3, **options):
        self.clock = FakeClock()
        self.cluster = SimulatedCluster(self.clock, version, workers, **options)
        self.worker = self.cluster.workers[0]
        self.files = {}
        self.manager = self.create_manager()

    def create_manager(self, owner="ansible", **options):
        return DrainManager(self.cluster.create_client(), InMemoryDrainStore(self.clock, self.files), owner, **options)

    def select_workers(self, *names):
        return select_workers(self.manager.engine, names, self.manager.get_records())

    def start_drains(self, *workers, **options):
        self.manager.start_drains(self.select_workers(*(worker.url for worker in workers or [self.worker])), **options)

    def poll_drain(self):
        (progress,) = self.manager.poll_drains([self.worker.url])
        return progress

    def wait_until_drained(self, timeout, before_poll=None):
        """Poll every second until `worker` is drained or `timeout` seconds pass, and return its progress."""
        for _ in range(timeout):
            if before_poll:
                before_poll()
            if (progress := self.poll_drain()).is_drained:
                assert not self.worker.has_active_tasks
                return progress
            self.clock.sleep(1)
        return self.poll_drain()

    def submit_short_query(self):
        self.cluster.submit_query(2)
