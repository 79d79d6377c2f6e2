"""The faults of a run. Primary faults run one at a time, each concurrently with one background fault."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tests.chaos.environment import CLOCK_OFFSET_FILE, POOL_SIZE, STATE_DIRECTORY
from tests.lab.waiting import wait_until

WORKER_FAILURE, STALL, OUTAGE, AGENT_DOWN = "worker failure", "stall", "outage", "agent down"


@dataclass
class FaultWindow:
    """The monotonic time interval of a fault. `kind` determines which query failures and delays it allows."""

    kind: str
    started_at: float
    ended_at: float = 0.0


class FaultInjector:
    def __init__(self, environment, rng):
        self._environment, self._random, self._log = environment, rng, environment.log
        self.fault_windows, self.failure_times, self.playbook_retries = [], {}, []
        self.primary_faults = [
            self.inject_spot_interruption,
            self.inject_unreported_host_failure,
            self.inject_termination_with_address_reuse,
            self.suspend_worker,
            self.partition_coordinator,
            self.restart_coordinator,
            self.run_drain_and_remove,
            self.run_rolling_restart,
        ]
        self.background_faults = [
            self.inject_throttling,
            self.inject_cloud_errors,
            self.fill_disk,
            self.shift_clock_forward,
            self.shift_clock_backward,
            self.kill_quick_terminate,
            self.kill_autoscaler,
            self.kill_worker_agents,
        ]

    @contextmanager
    def _record_fault_window(self, kind):
        window = FaultWindow(kind, time.monotonic())
        self.fault_windows.append(window)
        yield
        window.ended_at = time.monotonic()

    def _choose_target_worker(self):
        worker = self._random.choice(wait_until(self._environment.list_active_workers, "a worker"))
        self._log(f"target worker: {worker}")
        return worker

    def _terminate_instance(self, worker):
        self.failure_times[worker.node.host.address] = time.monotonic()
        with self._environment.cloud.lock:
            self._environment.group.terminate_instance(worker.cloud_instance, 0)

    def inject_spot_interruption(self):
        worker = self._choose_target_worker()
        worker.metadata.schedule_spot_interruption(time.time() + 120)
        time.sleep(120)
        self._terminate_instance(worker)

    def inject_unreported_host_failure(self):
        """Power a worker off. The cloud reports its instance as terminated only 22 s later."""
        worker = self._choose_target_worker()
        with self._record_fault_window(WORKER_FAILURE):
            self._environment.power_off_worker(worker)
        time.sleep(22)
        self._terminate_instance(worker)

    def inject_termination_with_address_reuse(self):
        worker = self._choose_target_worker()
        self._environment.free_addresses.append(worker.node.host.address)
        with self._record_fault_window(WORKER_FAILURE):
            self._terminate_instance(worker)

    def suspend_worker(self):
        container = self._choose_target_worker().container
        with self._record_fault_window(STALL):
            container.run_command("systemctl", "kill", "--signal=STOP", "trino")
            time.sleep(self._random.uniform(25, 45))
            container.run_command("systemctl", "kill", "--signal=CONT", "trino")

    def partition_coordinator(self):
        environment = self._environment
        with self._record_fault_window(OUTAGE):
            environment.network.disconnect_host(environment.coordinator.host)
            time.sleep(self._random.uniform(25, 40))
            environment.network.reconnect_host(environment.coordinator.host)
            environment.wait_until_stable()

    def restart_coordinator(self):
        with self._record_fault_window(OUTAGE):
            self._environment.coordinator.run_command("systemctl", "restart", "trino")
            self._environment.wait_until_stable()

    def run_drain_and_remove(self):
        """Remove one worker. That takes the pool below the autoscaler's minimum, so it launches a replacement."""
        worker = self._choose_target_worker()
        run_playbook = partial(
            self._environment.run_collection_playbook,
            "drain_and_remove",
            check=False,
            ebbtide_workers=worker.cloud_instance.ec2_id,
        )
        self._retry_playbook("drain_and_remove", run_playbook)
        assert not worker.is_powered_on

    def run_rolling_restart(self):
        """Restart the workers while the autoscaler drains and removes one of them, then restore the pool's size."""
        inventories = [self._environment.list_active_workers()]
        self._resize_pool(POOL_SIZE - 1)
        wait_until(
            lambda: len(self._environment.list_active_workers()) == POOL_SIZE - 1,
            "the autoscaler to drain",
            timeout=300,
            interval=1,
        )

        def run_playbook():
            return self._environment.run_collection_playbook(
                "rolling_restart", workers=inventories.pop() if inventories else None, check=False
            )

        self._retry_playbook("rolling_restart", run_playbook)
        self._environment.wait_until_stable()
        self._resize_pool(POOL_SIZE)

    def _resize_pool(self, size):
        self._environment.desired_size = size
        self._retry_playbook(
            "install_agents", lambda: self._environment.install_agents("--limit=coordinator", check=False)
        )

    def _retry_playbook(self, name, run_playbook):
        """Call `run_playbook` up to 4 times. A fault may fail a playbook, provided that a retry completes it."""
        for _ in range(4):
            if (run := run_playbook()).status == 0:
                return
            self.playbook_retries.append(f"{name}: {run.tasks[-1]['result'].get('msg')}")
            self._log(f"retrying after {self.playbook_retries[-1]}")
            time.sleep(15)
        raise AssertionError(run.output)

    def _fail_cloud_operations(self, code, status):
        operations = {name for name, _ in self._environment.cloud.calls}
        write_operations = {"ModifyInstanceGroups", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"}
        for operation in sorted(operations | write_operations):
            self._environment.cloud.inject_error(operation, code, status, times=self._random.randint(1, 2))
        return write_operations

    def inject_throttling(self):
        self._fail_cloud_operations("ThrottlingException", 400)

    def inject_cloud_errors(self):
        for operation in self._fail_cloud_operations("InternalFailure", 500):
            self._environment.cloud.drop_next_response(operation)

    def fill_disk(self):
        self._environment.coordinator.run_command(
            "dd", "if=/dev/zero", f"of={STATE_DIRECTORY}/padding", "bs=4k", check=False
        )
        time.sleep(30)
        self._environment.coordinator.run_command("rm", f"{STATE_DIRECTORY}/padding")

    def _shift_clock(self, seconds):
        containers = [
            self._environment.coordinator,
            *(worker.container for worker in self._environment.workers if worker.container),
        ]
        for offset in (seconds, 0):
            for container in containers:
                if container.running:
                    container.write_file(CLOCK_OFFSET_FILE, str(offset))
            time.sleep(30 if offset else 0)

    def shift_clock_forward(self):
        self._shift_clock(self._random.choice([40, 3600]))

    def shift_clock_backward(self):
        self._shift_clock(-self._random.choice([40, 3600]))

    def _kill_agent(self, name):
        pid = self._environment.get_agent_pid(name)
        self._environment.coordinator.run_command("systemctl", "kill", "--signal=KILL", f"ebbtide-{name}")

        def is_restarted():
            has_new_pid = self._environment.get_agent_pid(name) not in (0, pid)
            return has_new_pid and self._environment.coordinator.get_unit_state(f"ebbtide-{name}") == "active"

        wait_until(is_restarted, f"{name} to be restarted")

    def kill_quick_terminate(self):
        with self._record_fault_window(AGENT_DOWN):
            self._kill_agent("quick-terminate")

    def kill_autoscaler(self):
        self._kill_agent("autoscale")

    def kill_worker_agents(self):
        for worker in self._environment.workers:
            if worker.is_powered_on and worker.container:
                worker.container.run_command("systemctl", "kill", "--signal=KILL", "ebbtide-watch-notices", check=False)
