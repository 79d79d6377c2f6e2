"""Under agent kills and cloud faults, no busy worker is removed, no instance leaks, and the size limits hold."""

import json
import random
from collections import Counter

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudAccessDeniedError,
    CloudUnavailableError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import FileError
from tests.unit.autoscaler.harness import AutoscalerHarness, ScriptedPolicy

MIN_WORKERS, MAX_WORKERS = 1, 5
SIDE_EFFECTS = ("journal", "ledger", "state change", "resize", "remove")
STEPS = {f"{when} {effect}" for when in ("before", "after") for effect in SIDE_EFFECTS}
FAULTS = {
    *("unmatched address", "lost instance", "dead engine", "lost records", "lost journal", "full disk"),
    *("coordinator restart", "coordinator restart in removal", "busy coordinator"),
}
CLOUD_STEPS = ("read", "before resize", "after resize", "before remove", "after remove")


def assert_invariants(harness):
    assert not harness.removed_busy_instances, "a busy worker was removed"
    assert not harness.group.cloud_selected_instances, "the cloud selected an instance to terminate"
    # Unregistered instances may have to be removed before others can be added.
    assert min(MIN_WORKERS, len(harness.active_workers)) <= harness.group.target_size <= MAX_WORKERS
    assert len(harness.group.active_instances) <= MAX_WORKERS


def has_converged(harness):
    journal = json.loads(harness.stored_files["journal.json"])
    is_state_empty = (
        not journal["departures"] and not harness.create_external_drain_manager().store.read_state().records
    )
    return (
        is_state_empty
        and harness.size == harness.group.target_size == len(harness.active_workers) == harness.policy.target
    )


def run_scale_up_down_up(state_directory, version, kill_at):
    """Return the steps taken. The target rises during a drain: newer versions reactivate, older ones scale up."""
    harness = AutoscalerHarness(
        state_directory,
        1,
        version=version,
        policy=ScriptedPolicy(1, MIN_WORKERS, MAX_WORKERS),
        settings={"interval": 10},
    )
    steps = []

    def step_hook(name):
        if name in STEPS:
            steps.append(name)
            if len(steps) == kill_at:
                harness.kill_agent()

    harness.step_hook = step_hook
    for target, seconds in ((3, 70), (1, 30), (2, 60), (1, 30)):
        harness.policy.target = target
        harness.cluster.submit_query(45)
        for _ in range(seconds // 10):
            harness.run_cycle()
            assert_invariants(harness)
            assert len(harness.active_workers) >= MIN_WORKERS
    harness.run_until(lambda: has_converged(harness), timeout=300)
    assert_invariants(harness)
    assert not harness.cluster.failed_queries
    return steps


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.slow
def test_invariants_hold_after_a_kill_at_each_step(tmp_path, version):
    steps = run_scale_up_down_up(tmp_path, version, kill_at=None)
    assert set(steps) == STEPS
    for number in range(1, len(steps) + 1):
        assert run_scale_up_down_up(tmp_path, version, kill_at=number)[:number] == steps[:number]


class FaultInjector(AutoscalerHarness):
    """A random run with agent kills at random steps, cloud errors, lost replies and the faults in `inject_faults`."""

    def __init__(self, state_directory, seed, fault_counts):
        self.random = generator = random.Random(seed)
        super().__init__(
            state_directory,
            generator.randint(MIN_WORKERS, 4),
            version=generator.choice(["434", "0.284", "476", "480"]),
            policy=ScriptedPolicy(2, MIN_WORKERS, MAX_WORKERS),
            settings={"interval": 10, "join_timeout": 120},
            pool={"busy_time": generator.choice([0, 25])},
            boot_time=generator.choice([10, 40]),
            removal_time=generator.choice([0, 15, 45]),
        )
        self.fault_counts, self.expected_errors = fault_counts, {"coordinator was lost"}
        self.kill_rate, self.error_rate = generator.choice([0.02, 0.1]), generator.choice([0.05, 0.3])
        self.disk_is_full = False
        if self._draw_fault("busy coordinator", 0.15):
            self.cluster.start_query_stream(rate=60, seconds=0.1)
        self.step_hook = self._fail_step

    def _fail_step(self, step):
        # Cloud calls are much rarer than disk writes, so their kill rate is higher.
        if step in STEPS and self.random.random() < (0.2 if step in CLOUD_STEPS else self.kill_rate):
            self.fault_counts[step] += 1
            self.kill_agent()
        if step in CLOUD_STEPS and self.random.random() < self.error_rate:
            raise self.random.choice([CloudUnavailableError, CloudAccessDeniedError])("injected")
        if self.disk_is_full and step in ("before journal", "before ledger"):
            raise FileError("No space left on device")

    def _draw_fault(self, name, probability):
        drawn = self.random.random() < probability
        self.fault_counts[name] += drawn
        return drawn

    def inject_faults(self):
        generator, removing = self.random, self.group.existing_instances != self.group.active_instances
        if generator.random() < 0.25:
            self.policy.target = generator.randint(MIN_WORKERS, MAX_WORKERS)
        if generator.random() < 0.6:
            self.cluster.submit_query(generator.choice([3, 3, 20, 70]))
        if generator.random() < 0.1:
            self.group.available_capacity, self.new_workers_join = generator.choice(
                [(None, True), (None, True), (0, True), (None, False)]
            )
        if self._draw_fault("unmatched address", 0.05):
            self.new_worker_network = generator.choice(["primary", "secondary", "nat"])
        if self.group.active_instances and self._draw_fault("lost instance", 0.03):
            self._lose_instance(generator.choice(self.group.active_instances))
        if self.active_workers and self._draw_fault("dead engine", 0.02):
            self._kill_engine(generator.choice(self.active_workers))
        if self.create_external_drain_manager().store.path in self.stored_files and self._draw_fault(
            "lost records", 0.04
        ):
            del self.stored_files[self.create_external_drain_manager().store.path]
        if self._draw_fault("lost journal", 0.005):
            self.stored_files.pop("journal.json", None)
            self.start_agent()
        self.disk_is_full = generator.random() < 0.7 if self.disk_is_full else self._draw_fault("full disk", 0.02)
        if self._draw_fault(*(("coordinator restart in removal", 0.2) if removing else ("coordinator restart", 0.02))):
            self.restart_coordinator()
        active_count = len(self.active_workers)
        self.run_cycle()
        assert len(self.active_workers) >= min(active_count, MIN_WORKERS), "a drain went below MIN_WORKERS"

    def _kill_engine(self, worker):
        worker.kill()
        self.expected_errors.add(f"{worker.node_id} was lost")

    def _lose_instance(self, instance):
        if worker := self.workers.pop(instance, None):
            self._kill_engine(worker)
            worker.fail_host()
        self.group.terminate_instance(instance, 0)

    def recover_from_faults(self):
        """End the faults, do what /health asks of the operator, and wait until no instance is left over."""
        self.step_hook, self.group.available_capacity, self.new_workers_join = lambda step: None, None, True
        self.new_worker_network = "primary"
        self.run_cycle()
        self.run_until(
            lambda: assert_invariants(self) or self._fix_unmatched_workers() or has_converged(self), timeout=1200
        )

    def _fix_unmatched_workers(self):
        """No call can match a worker behind NAT, so the operator drains and restarts it on the instance's address."""
        if "unmatched_workers" not in self.problems:
            return
        for instance in self.group.active_instances:
            worker = self.workers.get(instance)
            if not (worker and worker.running and self._is_behind_nat(instance)):
                continue
            if worker.state == "ACTIVE":
                self.cluster.change_state(worker, "SHUTTING_DOWN")
            elif not worker.has_active_tasks:
                worker.fail_host()
                self._start_worker(instance)

    def _is_behind_nat(self, instance):
        return f"http://{instance.address}:{self.cluster.port}" not in self.cluster.nodes_by_url


def run_seeds(state_directory, seeds):
    fault_counts = Counter()
    for seed in seeds:
        injector = FaultInjector(state_directory, seed, fault_counts)
        try:
            for _ in range(30):
                injector.inject_faults()
                assert_invariants(injector)
            injector.recover_from_faults()
            assert {query.error for query in injector.cluster.failed_queries} <= injector.expected_errors
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}\n" + "\n".join(injector.log_messages)) from error
    return fault_counts


@pytest.mark.parametrize("first_seed", range(0, 1000, 100))
@pytest.mark.slow
def test_hundred_seeded_runs_keep_the_invariants(tmp_path, first_seed):
    fault_counts = run_seeds(tmp_path, range(first_seed, first_seed + 100))
    assert set(+fault_counts) == STEPS | FAULTS
