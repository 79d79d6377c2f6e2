"""The options, dependencies and accumulated result of one worker_pool task on the controller."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Concatenate, Self, cast

from ...module_utils._ansible.cluster_module import parse_duration_option, split_names
from ...module_utils._cloud.errors import CloudUnavailableError
from ...module_utils._cloud.pool import Pool, PoolState
from ...module_utils._cloud.static import StaticPool
from ...module_utils._common.clock import Clock
from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.http import HttpError
from ...module_utils._common.retry import Backoff, call_with_retry
from ...module_utils._scale_down.coordinator_steps import CoordinatorSteps, StepCall, WorkerDiscovery
from .planner import PlannedRemoval

MAX_POOL_SIZE = 10_000
_BACKOFF = Backoff(initial_delay=1.0, max_delay=15.0, multiplier=1.5)
"""EMR allows one ListInstances call every two seconds per account, so long waits poll infrequently."""


@dataclass(frozen=True)
class ResizeRequest:
    """The options of worker_pool other than those of the connection and the pool. Timeouts are in seconds."""

    coordinator_url: str | None
    size: int | None
    workers: Sequence[str]
    prefer: Sequence[str]
    grow: bool
    drain_only: bool
    min_workers: int
    timeout: float
    cloud_timeout: float
    force: bool
    owner: str
    take_over: bool

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        values = {option.name: options[option.name] for option in fields(cls)}
        values |= {name: parse_duration_option(name, values[name]) for name in ("timeout", "cloud_timeout")}
        values |= {name: split_names(values[name] or ()) for name in ("workers", "prefer")}
        if not 0 <= (values["size"] or 0) <= MAX_POOL_SIZE:
            raise EbbtideError(f"size must be from 0 to {MAX_POOL_SIZE}, not {values['size']}.")
        return cls(**values)


@dataclass
class ResizeJob:
    request: ResizeRequest
    pool: Pool
    send_step: Callable[[StepCall], object]
    """Calls `execute_step` on a host that can reach the engine, and returns its result."""
    report_progress: Callable[[str], None]
    check_mode: bool = False
    clock: Clock = field(default_factory=Clock)

    pool_state: PoolState | None = None
    changed: bool = False
    plan: list[str] = field(default_factory=list)
    removals: list[PlannedRemoval] = field(default_factory=list)
    removed_names: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _cluster_instances: list[Mapping[str, Any]] | None = None

    def run_step[**Parameters, Result](
        self,
        step: Callable[Concatenate[CoordinatorSteps, Parameters], Result],
        /,
        *_: Parameters.args,
        **arguments: Parameters.kwargs,
    ) -> Result:
        """Call `step`, a method of `CoordinatorSteps` with keyword-only parameters, on the task's host."""
        return cast(Result, self.send_step(StepCall(name=step.__name__, arguments=arguments)))

    def add_plan_step(self, description: str) -> None:
        self.plan.append(description)
        self.report_progress(description)

    def apply_change(self, description: str, change_pool: Callable[[], bool]) -> None:
        self.add_plan_step(description)
        self.changed |= self.check_mode or self.call_with_retry(change_pool)

    def refresh_pool_state(self) -> PoolState:
        try:
            self.pool_state = self.pool.get_state()
        except CloudUnavailableError as error:
            # If the cloud has never responded, a wrong endpoint is more likely than an outage, so do not retry.
            if self.pool_state is None and not error.code:
                raise
            self.pool_state = self.call_with_retry(self.pool.get_state)
        return self.pool_state

    def discover_workers(
        self, state: PoolState, worker_names: Sequence[str] = (), include_load: bool = False
    ) -> WorkerDiscovery:
        def run_discovery() -> WorkerDiscovery:
            return self.run_step(
                CoordinatorSteps.discover_workers,
                instances=[instance.to_dict() for instance in state.instances],
                cluster_instances=self._cluster_instances or [],
                worker_names=list(worker_names),
                include_load=include_load,
            )

        discovery = run_discovery()
        if discovery["has_possible_workers"] and self._cluster_instances is None:
            # An unmatched worker may be a core node, which only the cloud's instance list shows.
            instances = self.call_with_retry(self.pool.list_cluster_instances)
            self._cluster_instances = [instance.to_dict() for instance in instances]
            discovery = run_discovery()
        return discovery

    def generate_retry_delays(self, deadline: float | None = None) -> Iterator[float]:
        """Yield increasing delays until `deadline`, or else for `cloud_timeout`. The last delay is 0."""
        default_deadline = self.clock.monotonic() + self.request.cloud_timeout
        return _BACKOFF.generate_delays(self.clock, default_deadline if deadline is None else deadline)

    def call_with_retry[Result](self, action: Callable[[], Result]) -> Result:
        retryable = (CloudUnavailableError, HttpError)
        return call_with_retry(action, retryable, self.clock, self.request.cloud_timeout, _BACKOFF, self.report_retry)

    def report_retry(self, error: Exception) -> None:
        self.report_progress(f"Retrying: {error}")

    def build_result(self) -> dict[str, Any]:
        result: dict[str, Any] = {"changed": self.changed, "plan": self.plan, "removed": self.removed_names}
        result["chosen"] = [removal.to_dict() for removal in self.removals]
        if self.pool_state:
            result["size"], result["rival"] = self.pool_state.target_size, self.pool_state.rival
            result["instances"] = [instance.to_dict() for instance in self.pool_state.instances]
        if isinstance(self.pool, StaticPool):
            result["to_stop"] = self.removed_names
        return result


def get_new_failure(state: PoolState, initial_state: PoolState) -> str | None:
    """Return why the change made after `initial_state` failed. An older failure that is still reported is ignored."""
    return state.broken or (state.failure if not state.busy and state.failure != initial_state.failure else None)
