"""worker_pool's controller and coordinator code, connected through JSON, on a simulated cluster and cloud."""

import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import Instance, InstanceRole
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainStore
from ansible_collections.ebbtide.trino.plugins.module_utils._scale_down.coordinator_steps import execute_step
from ansible_collections.ebbtide.trino.plugins.modules.worker_pool import OPTIONS
from ansible_collections.ebbtide.trino.plugins.plugin_utils._pool_resize.job import ResizeJob, ResizeRequest
from ansible_collections.ebbtide.trino.plugins.plugin_utils._pool_resize.resize import resize_pool
from tests.fakes.engine import SimulatedCluster
from tests.fakes.instances import FakeInstanceGroup
from tests.fakes.pool import InMemoryPool

DEFAULT_OPTIONS = {name: option.get("default") for name, option in OPTIONS.items()}


class WorkerPoolHarness:
    """The first worker is a core node; each other one has an instance in `group`. A query starts every second."""

    def __init__(self, clock, state_directory, version="434", group=None, pool=None, size=3, **options):
        self.clock, self.state_directory = clock, state_directory
        self.cluster = SimulatedCluster(clock, version, size + 1, **options)
        self.core_worker, *self.workers = self.cluster.workers
        self.group = group or FakeInstanceGroup("sw", clock=clock, removal_time=40, boot_time=90)
        self.instances = [self.group.add_instance(worker.address, worker.fail_host) for worker in self.workers]
        self.pool = pool or InMemoryPool(self.group)
        if pool is None:
            self.pool.list_cluster_instances = lambda: {
                Instance("core", "core", (self.core_worker.address,)): InstanceRole.CORE
            }
        self.progress_messages, self.scheduled_events = [], []
        self.before_step = lambda name: None
        clock.sleep = self._advance_time

    def _advance_time(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.clock.now = min(end, self.clock.now + 1)
            self.group.advance_state()
            self.cluster.submit_query(2)
            while self.scheduled_events and self.scheduled_events[0][0] <= self.clock.now:
                self.scheduled_events.pop(0)[1]()

    def schedule_event(self, seconds, action):
        self.scheduled_events.append((self.clock.now + seconds, action))

    def create_drain_manager(self, owner="ansible"):
        return DrainManager(self.cluster.create_client(), DrainStore(str(self.state_directory), self.clock), owner)

    def _send_step(self, call):
        self.before_step(call["name"])
        self.clock.sleep(0.5)
        result = execute_step(self.create_drain_manager(), json.loads(json.dumps(call)))
        return json.loads(json.dumps(result))

    def run_resize(self, check_mode=False, **options):
        request = ResizeRequest.from_options(DEFAULT_OPTIONS | {"coordinator_url": self.cluster.url} | options)
        job = ResizeJob(request, self.pool, self._send_step, self.progress_messages.append, check_mode, self.clock)
        resize_pool(job)
        return job

    def assert_refused(self, error_type=EbbtideError, match=None, **options):
        with pytest.raises(error_type, match=match):
            self.run_resize(**options)
        assert {worker.state for worker in self.cluster.workers} == {"ACTIVE"}
        assert self.group.active_instances == self.instances

    def assert_remaining_instances(self, *instances):
        assert (self.group.existing_instances, self.group.target_size) == (list(instances), len(instances))
        assert (self.cluster.failed_queries, self.group.cloud_selected_instances) == ([], [])
