"""The cluster of a fault-injection run: real Trino in containers, with workers that a fake cloud launches."""

import threading
import time
from contextlib import ExitStack

from tests.fakes.aws import FakeAws
from tests.fakes.metadata import FakeEc2Metadata
from tests.lab.ansible import run_playbook
from tests.lab.boot import build_boot_bundle, run_bundle
from tests.lab.engines import TRINO
from tests.lab.failure_cluster import FailureTestCluster
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.waiting import wait_until

POOL_SIZE = 3
STATE_DIRECTORY = "/var/lib/ebbtide"
CLOCK_OFFSET_FILE = "/run/clock-offset"
# Containers share the host's clock, so the offset is applied by patching time.time in their Python processes.
_CLOCK_OFFSET_PATCH = f"""
import time as _time
def _get_offset_time(get_real_time=_time.time):
    with open("{CLOCK_OFFSET_FILE}", "rb") as offset_file:
        return get_real_time() + float(offset_file.read() or 0)
_time.time = _get_offset_time
"""
_NODE_SETTINGS = {
    "ebbtide_platform": "ec2",
    "node_config_node_failure": {},
    "node_config_worker_properties": {"shutdown.grace-period": "2m"},
}


class WorkerInstance:
    """A cloud instance and the worker on it. `container` is None until it has booted."""

    def __init__(self, cloud_instance, node, metadata):
        self.cloud_instance, self.node, self.metadata = cloud_instance, node, metadata
        self.container, self.is_powered_on, self.lock = None, True, threading.Lock()

    def __str__(self):
        return f"{self.node.node_id} at {self.node.host.address}"


class ChaosEnvironment(ExitStack):
    def __init__(self, output_directory, provider, log):
        super().__init__()
        self.output_directory, self._provider, self.log = output_directory, provider, log
        self.workers, self.desired_size, self.free_addresses = [], POOL_SIZE, []

    def start(self):
        wheelhouse = build_agent_wheelhouse()
        self._bundle = build_boot_bundle(self.output_directory / "bundle", "cloud_init", **_NODE_SETTINGS)[1]
        self.network = self.enter_context(NamespaceNetwork())
        self.cluster = self.enter_context(FailureTestCluster(TRINO, self.network, 0, start=False))
        self.cloud = FakeAws(self.network.controller.address)
        self.callback(self._stop_cloud)
        self.cloud.start()
        self.coordinator = self._start_container(self.cluster.coordinator, self.cloud.environment)
        self.callback(self.coordinator.close)
        self.coordinator.run_command(
            "mount", "--mkdir", "--types=tmpfs", "--options=size=4m,mode=755", "state", STATE_DIRECTORY
        )
        self.coordinator.start_engine()
        group_options = {"launch": self._launch_worker, "removal_time": 5}
        if self._provider == "emr":
            self.group = self.cloud.add_emr_group(**group_options)
            pool = {"provider": "emr", "cluster": self.cloud.cluster_id}
        else:
            self.group = self.cloud.add_auto_scaling_group(**group_options)
            pool = {"provider": "auto_scaling_group", "group": self.group.name}
        self.group.target_size = POOL_SIZE
        self._variables = {"ebbtide_pool": pool, "ebbtide_wheelhouse": wheelhouse, "ebbtide_platform": "ec2"}
        self._variables["quick_terminate_witnesses"] = {"ec2": {"region": "us-east-1"}}
        self.cluster.coordinator.wait_until_ready()
        self.wait_until_stable()
        self.install_agents()

    def _start_container(self, node, environment):
        container = SystemdContainer(node.host, node, shared=[self.cluster.spool], environment=environment).__enter__()
        container.write_file(CLOCK_OFFSET_FILE, "0")
        with container.resolve_path("/usr/lib/python3.11/encodings/__init__.py").open("a") as startup_module:
            startup_module.write(_CLOCK_OFFSET_PATCH)
        return container

    def _launch_worker(self, cloud_instance):
        host = self.network.add_host(self.free_addresses.pop() if self.free_addresses else None)
        metadata = FakeEc2Metadata(self.network.controller.address).start()
        worker = WorkerInstance(cloud_instance, self.cluster.add_worker(host, cloud_instance.ec2_id), metadata)
        cloud_instance.address, cloud_instance.power_off = host.address, lambda: self.power_off_worker(worker)
        self.workers.append(worker)
        self.log(f"launching {worker}")
        threading.Thread(target=self._boot_worker, args=(worker,), daemon=True).start()

    def _boot_worker(self, worker):
        with worker.lock:
            if worker.is_powered_on:
                container = self._start_container(worker.node, worker.metadata.environment)
                run_bundle(container, self._bundle)
                container.run_command("ln", "-s", worker.node.home, "/usr/lib/trino")
                container.start_engine()
                worker.container = container

    def power_off_worker(self, worker):
        with worker.lock:
            if worker.is_powered_on:
                worker.is_powered_on = False
                self.log(f"powering off {worker}")
                self.network.disconnect_host(worker.node.host)
                worker.metadata.stop()
                if worker.container:
                    self.save_journal(worker.container)
                    worker.container.close()

    def _stop_cloud(self):
        self.cloud.stop()
        for worker in self.workers:
            self.power_off_worker(worker)

    def save_journal(self, container):
        text = container.run_command("journalctl", "--output=short", "--unit=ebbtide-*", check=False)
        (self.output_directory / f"{container.node.node_id}.log").write_text(text)

    def list_active_workers(self):
        """Return the workers that are active according to both the coordinator and their own state endpoint."""
        try:
            with self.coordinator.host.enter_namespace():
                active_ids = self.cluster.get_active_node_ids()
            registered_workers = [
                worker
                for worker in self.workers
                if worker.is_powered_on and worker.container and worker.node.node_id in active_ids
            ]
            return [worker for worker in registered_workers if worker.node.get_json("/v1/info/state") == "ACTIVE"]
        except Exception:  # The coordinator is starting, or a worker has just been terminated.
            return []

    def wait_until_stable(self):
        """Wait until the pool has `desired_size` instances, each with an active worker."""

        def is_stable():
            return (
                len(self.group.existing_instances)
                == self.group.target_size
                == self.desired_size
                == len(self.list_active_workers())
            )

        wait_until(is_stable, f"the pool to stabilize at size {self.desired_size}", timeout=420, interval=2)

    def run_collection_playbook(self, name, *options, workers=None, check=True, **variables):
        run_directory = self.output_directory / f"{time.time():.0f}-{name}"
        run_directory.mkdir()
        inventory = build_container_inventory(
            self.coordinator, [worker.container for worker in workers or self.list_active_workers()], **self._variables
        )
        run_options = {"inventory": inventory, "variables": variables, "env": self.cloud.environment, "check": check}
        run = run_playbook(run_directory, f"ebbtide.trino.{name}", *options, **run_options)
        (run_directory / "output.log").write_text(run.output)
        return run

    def install_agents(self, *options, **variables):
        """Set the autoscaler's minimum and maximum to `desired_size`, so that every run resizes in the same way."""
        bounds = {"autoscaler_min_workers": self.desired_size, "autoscaler_max_workers": self.desired_size}
        return self.run_collection_playbook("install_agents", *options, **bounds, **variables)

    def get_agent_pid(self, name):
        """Return the agent's pid in the coordinator container's pid namespace, or 0 while it restarts."""
        return int(self.coordinator.get_unit_property(f"ebbtide-{name}", "MainPID"))
