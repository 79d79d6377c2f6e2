"""An in-memory pool, for tests that run thousands of times on a fake clock."""

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import PoolBusyError
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import Instance, InstancePhase, Pool, PoolState


class InMemoryPool(Pool):
    """A `Pool`, with its real safety checks, over a `FakeInstanceGroup`.

    `step_hook(step)` is called with "read", "before resize", "after resize", "before remove" and "after remove".
    Raise from it to inject an error, a lost response or a crash.
    The pool is busy for `busy_time` seconds after each change. `state_overrides` are passed to each `PoolState`.
    """

    def __init__(self, group, *, busy_time=0.0, lowers_target=True, step_hook=lambda step: None, **state_overrides):
        self.group, self.busy_time, self.lowers_target, self.step_hook = group, busy_time, lowers_target, step_hook
        self.state_overrides = state_overrides
        self.changes = []
        self._busy_until = float("-inf")

    def get_state(self):
        self.step_hook("read")
        self.group.advance_state()
        instances = tuple(
            Instance(
                instance.ec2_id, instance.name, (instance.address,), InstancePhase(instance.state), instance.launch_time
            )
            for instance in self.group.existing_instances
        )
        conditions = {
            "busy": "an update is running" if self.group.clock.time() < self._busy_until else None,
            "failure": "no capacity" if self.group.is_out_of_capacity else None,
        }
        return PoolState("the test pool", self.group.target_size, instances, **conditions | self.state_overrides)

    def _record_change(self, step, change):
        self.step_hook(f"before {step}")
        if self.group.clock.time() < self._busy_until:
            raise PoolBusyError("an update is running")
        self._busy_until = self.group.clock.time() + self.busy_time
        self.changes.append((step, change))

    def _set_target_size(self, state, size):
        self._record_change("resize", size)
        self.group.target_size = size
        self.group.advance_state()
        self.step_hook("after resize")

    def _request_deletion(self, state, instances):
        ids = [instance.id for instance in instances]
        self._record_change("remove", ids)
        for instance in self.group.active_instances:
            if instance.ec2_id in ids:
                self.group.target_size -= self.lowers_target
                self.group.terminate_instance(instance)
        self.step_hook("after remove")
