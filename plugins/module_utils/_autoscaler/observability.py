"""The autoscaler's output: its decision log, which `ebbtide status` reads, and its metrics and health."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, cast

from .._agent.daemon import AgentRuntime
from .._cloud.pool import PoolState
from .._common.name_lists import format_name_list
from .._common.state_file import CorruptStateFileError, StateFile
from .._drain.manager import DrainProgress
from .cluster_state import ClusterState, DrainPermissionErrors, InstanceWithWorkers
from .policies.base import Load
from .topics import AutoscalerTopic

MAX_STORED_DECISIONS = 50
LONG_DRAIN_SECONDS = 1800.0
_MAX_LISTED_NAMES = 5

Action = Literal["grow", "drain", "reactivate", "remove", "cancel", "hold"]
"""The values of the metric label `action`, and of that key in decisions.json."""


class _LoadGauge(NamedTuple):
    name: str
    description: str
    get_value: Callable[[Load], float]


_LOAD_GAUGES = (
    _LoadGauge("autoscaler_busy_cores", "Cores in use on all workers.", lambda load: load.busy_cores),
    _LoadGauge("autoscaler_running_queries", "Running queries.", lambda load: load.running_queries),
    _LoadGauge("autoscaler_waiting_queries", "Queries waiting for workers.", lambda load: load.waiting_queries),
    _LoadGauge(
        "autoscaler_runnable_drivers",
        "Running and queued drivers of queries that are not blocked.",
        lambda load: load.runnable_drivers,
    ),
    _LoadGauge(
        "autoscaler_memory_used", "Reserved fraction of the active workers' memory.", lambda load: load.memory_used
    ),
)


class ActionReporter(Protocol):
    def __call__(self, action: Action, summary: str, reason: str = "") -> None:
        """An empty `reason` defaults to the policy's."""


class WorkerCounts(NamedTuple):
    target: int
    active: int
    provisioning: int
    draining: int

    def __str__(self) -> str:
        return f"target={self.target}, active={self.active}, provisioning={self.provisioning}, draining={self.draining}"


class DecisionRecord(TypedDict):
    """One entry of decisions.json and of `ebbtide status --json`."""

    time: float
    action: Action
    reason: str
    dry_run: bool
    serving: int
    booting: int
    draining: int
    target: int


def format_names(names: Sequence[str]) -> str:
    return format_name_list(names, _MAX_LISTED_NAMES)


def read_recent_decisions(state_directory: Path) -> list[DecisionRecord]:
    """Return the latest decisions of real and dry runs, oldest first."""
    paths = state_directory.glob("decisions*.json")
    records = [record for path in paths for record in StateFile(path).read(_parse_decisions) or ()]
    return sorted(records, key=lambda record: record["time"])[-MAX_STORED_DECISIONS:]


def _parse_decisions(fields: Mapping[str, Any]) -> list[DecisionRecord]:
    return [cast(DecisionRecord, {**entry, "time": float(entry["time"])}) for entry in fields["decisions"]]


class DecisionLog:
    """Logs, counts and stores each action. A cycle without one is logged if its counts or blocked reason changed."""

    def __init__(self, runtime: AgentRuntime, state_file: StateFile, dry_run: bool) -> None:
        self._runtime, self._state_file, self._dry_run = runtime, state_file, dry_run
        self._decision_counter = runtime.metrics.register_counter("autoscaler_decisions_total", "Decisions, by action.")
        self._records: list[DecisionRecord] = []
        self._pending_actions: list[tuple[Action, str, str]] = []
        self._last_cycle_key: object = None

    def load_records(self) -> None:
        with suppress(CorruptStateFileError):
            self._records = self._state_file.read(_parse_decisions) or []

    def record_action(self, action: Action, summary: str, reason: str = "") -> None:
        self._pending_actions.append((action, summary, reason))

    def finish_cycle(self, counts: WorkerCounts, policy_reason: str, blocked_reason: str) -> None:
        actions, self._pending_actions = self._pending_actions, []
        # A dry run repeats its actions in every cycle, so they are deduplicated too.
        cycle_key = (counts, blocked_reason, [action for action, _, _ in actions])
        if cycle_key == self._last_cycle_key and (self._dry_run or not actions):
            return
        self._last_cycle_key = cycle_key
        default_reason = policy_reason.rstrip(".") + (f"; blocked: {blocked_reason}" if blocked_reason else "")
        for action, summary, reason in actions:
            self._add_record(action, f"{summary}: {reason or default_reason}.", counts)
        if not actions:
            self._add_record("hold", f"No change: {counts}; {default_reason}.", counts)
        del self._records[:-MAX_STORED_DECISIONS]
        with self._runtime.catch_errors(AutoscalerTopic.DECISION_LOG):
            self._state_file.write({"decisions": self._records})

    def _add_record(self, action: Action, message: str, counts: WorkerCounts) -> None:
        self._runtime.log.record_decision(message)
        self._decision_counter.inc(action=action)
        self._records.append(
            DecisionRecord(
                time=self._runtime.clock.time(),
                action=action,
                reason=message,
                dry_run=self._dry_run,
                serving=counts.active,
                booting=counts.provisioning,
                draining=counts.draining,
                target=counts.target,
            )
        )


class StatusReporter:
    """Updates /metrics and /health."""

    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        register_gauge = runtime.metrics.register_gauge
        self._load_gauges = [(register_gauge(gauge.name, gauge.description), gauge.get_value) for gauge in _LOAD_GAUGES]
        self._instance_gauge = register_gauge("autoscaler_machines", "Instances of the pool, by state.")
        self._target_gauge = register_gauge("autoscaler_target", "The policy's target worker count.")
        self._paused_gauge = register_gauge("autoscaler_paused", "1 while the autoscaler is paused.")
        self._longest_drain_gauge = register_gauge(
            "autoscaler_longest_drain_seconds", "Age of the oldest unfinished drain."
        )

    def update_metrics(self, load: Load, cluster: ClusterState, target: int, paused: bool) -> None:
        for gauge, get_value in self._load_gauges:
            gauge.set(get_value(load))
        counts_by_state = {
            "serving": len(cluster.active_instances),
            "booting": cluster.provisioning_count,
            "draining": len(cluster.draining_instances),
            "never_joined": len(cluster.overdue_instances) + len(cluster.unregistered_instances),
            "absent": len(cluster.unready_instances),
            "out_of_stock": cluster.unfulfilled_count,
        }
        for state, count in counts_by_state.items():
            self._instance_gauge.set(count, state=state)
        self._target_gauge.set(target)
        self._paused_gauge.set(paused)
        self._runtime.health.update(machines=counts_by_state, target=target, paused=paused)

    def report_drains(self, drains: Sequence[DrainProgress]) -> None:
        unfinished_drains = (drain for drain in drains if not drain.is_drained)
        oldest = max(unfinished_drains, key=lambda drain: drain.elapsed_seconds, default=None)
        self._longest_drain_gauge.set(oldest.elapsed_seconds if oldest else 0)
        self._runtime.health["drains"] = list(map(str, drains))
        message = None
        if oldest and oldest.elapsed_seconds > LONG_DRAIN_SECONDS:
            query_ids = format_names([query.query_id for query in oldest.blocking_queries])
            cause = f"waiting for {query_ids}" if query_ids else f"phase={oldest.phase}"
            message = f"Drain exceeds {LONG_DRAIN_SECONDS:g}s on {oldest.node_id}: {cause}."
        self._set_problem(AutoscalerTopic.LONG_DRAIN, message)

    def report_problems(self, cluster: ClusterState, pool: PoolState, allow_fleet: bool) -> None:
        """Report or clear the conditions that need an operator."""
        self._set_problem(
            AutoscalerTopic.FLEET,
            f"Scaling is disabled: {pool.name} can only scale down to zero. Use an instance group, or set allow_fleet."
            if pool.all_or_nothing and not allow_fleet
            else None,
        )
        self._set_problem(AutoscalerTopic.POOL_UNUSABLE, pool.broken and f"Cannot resize {pool.name}: {pool.broken}.")
        self._set_problem(
            AutoscalerTopic.CONFLICTING_AUTOSCALER,
            pool.rival and f"Scaling is disabled while {pool.rival} is enabled. Disable it.",
        )
        is_resize_incomplete = cluster.unfulfilled_count or len(pool.remaining_instances) > cluster.instance_count
        failure = pool.failure if is_resize_incomplete else None
        self._set_problem(
            AutoscalerTopic.RESIZE_FAILURE, failure and f"The last resize of {pool.name} failed: {failure}."
        )
        self._set_instance_problem(
            AutoscalerTopic.INACTIVE_WORKERS,
            cluster.unready_instances,
            "No active worker on {}, which the autoscaler did not drain. It is removed once it is verified idle.",
        )
        self._set_instance_problem(
            AutoscalerTopic.UNMATCHED_WORKERS,
            cluster.unmatched_instances,
            "No worker matches {}, but an unmatched worker could run on it, so it is never removed. "
            "Set node.internal-address to the instance's private address, or terminate the instance if it is idle.",
        )

    def report_permission_errors(self, errors: DrainPermissionErrors) -> None:
        message = None
        if names := sorted(errors.by_instance):
            effect = (
                "The pool is not resized until its newest worker permits a drain; launch instances with a boot bundle."
                if errors.affects_new_instances
                else "These instances are not removed."
            )
            message = f"Drain permission denied on {format_names(names)}. {effect} {errors.by_instance[names[0]]}"
        self._set_problem(AutoscalerTopic.DRAIN_PERMISSION, message)

    def _set_instance_problem(
        self, topic: AutoscalerTopic, members: Sequence[InstanceWithWorkers], template: str
    ) -> None:
        names = format_names([member.name for member in members])
        self._set_problem(topic, names and template.format(names))

    def _set_problem(self, topic: AutoscalerTopic, message: str | None) -> None:
        if message:
            self._runtime.log.report_problem(topic, message)
        else:
            self._runtime.log.clear_problem(topic)
