"""The instances and instance groups of all fake clouds."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock


@dataclass(eq=False)
class FakeInstance:
    number: int
    name: str
    address: str
    launch_time: float
    ready_time: float
    power_off: Callable[[], None] | None = None
    state: str = "booting"  # then running, leaving, gone
    termination_time: float | None = None
    zone: str = "a"
    spot: bool = True
    instance_type: str = "m5.xlarge"

    @property
    def ec2_id(self):
        return f"i-{self.number:017x}"

    @property
    def is_active(self):
        return self.state in ("booting", "running")


class FakeInstanceGroup:
    """Launches or terminates instances until `target_size` are active. State changes only in `advance_state`.

    `launch(instance)` is called for each new instance, and may set its `address` and `power_off`.
    `available_capacity` is how many more instances the cloud can launch; None is unlimited.
    `cloud_selected_instances` are those that the cloud chose to terminate, because `target_size` was too low.
    """

    _instance_numbers = itertools.count(1)

    def __init__(self, name, size=0, *, clock=None, boot_time=0.0, removal_time=0.0, launch=None, zones="a"):
        self.name, self.clock, self.launch, self.zones = name, clock or Clock(), launch, zones
        self.boot_time, self.removal_time = boot_time, removal_time
        self.target_size = 0
        self.available_capacity = None
        self.instances = []
        self.cloud_selected_instances = []
        for _ in range(size):
            self.add_instance()

    @property
    def existing_instances(self):
        return [instance for instance in self.instances if instance.state != "gone"]

    @property
    def active_instances(self):
        return [instance for instance in self.instances if instance.is_active]

    @property
    def is_out_of_capacity(self):
        return self.available_capacity == 0 and self.get_capacity_deficit() > 0

    def get_capacity_deficit(self):
        return self.target_size - len(self.active_instances)

    def add_instance(self, address=None, power_off=None, **fields):
        """Add an instance that was launched an hour ago. For a lab worker: `add_instance(address, worker.kill)`."""
        self.target_size += 1
        instance = self._create_instance(self.clock.time() - 3600, state="running", power_off=power_off, **fields)
        instance.address = address or instance.address
        return instance

    def _create_instance(self, now, **fields):
        number = next(self._instance_numbers)
        defaults = {
            "name": f"{self.name}-{number:04x}",
            "zone": min(self.zones, key=[instance.zone for instance in self.active_instances].count)
            if self.zones[1:]
            else self.zones[0],
        }
        address = f"127.1.{number // 250 % 250}.{number % 250 + 1}"
        instance = FakeInstance(
            number, address=address, launch_time=now, ready_time=now + self.boot_time, **defaults | fields
        )
        self.instances.append(instance)
        return instance

    def launch_instance(self, **fields):
        instance = self._create_instance(self.clock.time(), **fields)
        if self.launch:
            self.launch(instance)
        return instance

    def terminate_instance(self, instance, delay=None):
        """Terminate `instance` after `delay` seconds, by default `removal_time`.

        `target_size` is unchanged, so `terminate_instance(instance, 0)` simulates a Spot interruption.
        """
        if instance.is_active:
            instance.state = "leaving"
            instance.termination_time = self.clock.time() + (self.removal_time if delay is None else delay)
        self._update_instance_states()

    def advance_state(self):
        while self.get_capacity_deficit() > 0 and self.available_capacity != 0:
            self.available_capacity = self.available_capacity and self.available_capacity - 1
            self.launch_instance()
        while self.get_capacity_deficit() < 0:
            self.cloud_selected_instances += self.active_instances[:1] if self.target_size else []
            self.terminate_instance(self.active_instances[0])
        self._update_instance_states()

    def _update_instance_states(self):
        now = self.clock.time()
        for instance in self.instances:
            if instance.state == "booting" and now >= instance.ready_time:
                instance.state = "running"
            elif instance.state == "leaving" and now >= instance.termination_time:
                instance.state = "gone"
                if instance.power_off:
                    instance.power_off()
