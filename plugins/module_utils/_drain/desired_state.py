"""Bring workers to the state `drained` or `active`, for the module `trino_worker`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from .._common.name_lists import format_name_list
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, DRAIN_STATES, SHUTTING_DOWN, Node
from . import preconditions
from .manager import DrainManager, DrainProgress
from .selection import select_workers
from .status import DrainProgressStatus, serialize_progress
from .waiting import retry_while_blocked, wait_until_active, wait_until_drained

_MAX_SUMMARY_MESSAGES = 10


class DesiredWorkerState(NamedTuple):
    """The options of `trino_worker`, with `timeout` in seconds."""

    workers: Sequence[str]
    state: Literal["drained", "active"]
    timeout: float
    return_after: float | None = None
    min_workers: int = 1
    force: bool = False
    take_over: bool = False
    for_removal: bool = False
    reserve_only: bool = False


class _RequiredResultFields(TypedDict):
    changed: bool
    done: bool
    forced: bool
    workers: list[DrainProgressStatus]
    msg: str


class WorkerStateResult(_RequiredResultFields, total=False):
    """The result of `trino_worker`."""

    failed: bool
    diff: dict[str, dict[str, str]]


class ReservingEngine(EngineClient):
    """Sends no state change and needs no permission for one, because each worker's own host will send it.

    A drain that starts through this client is admitted and recorded as usual, and stays in the phase `requesting`.
    """

    def check_shutdown_permission(self, worker: Node) -> None:
        pass

    def request_drain(self, worker: Node) -> str:
        return worker.state if worker.state in DRAIN_STATES else ""


def plan_worker_state(manager: DrainManager, desired: DesiredWorkerState) -> WorkerStateResult:
    """Return what `apply_worker_state` would change, and raise the same precondition errors."""
    records = manager.get_records()
    workers = select_workers(manager.engine, desired.workers, records)
    if desired.state == ACTIVE:
        preconditions.check_activation(workers, records, manager.owner, desired.take_over)
        changed_workers = [worker for worker in workers if worker.process and worker.state != ACTIVE]
    else:
        manager.check_preconditions(workers, desired.min_workers, desired.take_over, desired.force)
        changed_workers = [worker for worker in workers if worker.process and worker.state not in DRAIN_STATES]
    progress = [_create_planned_progress(worker, desired.state, worker in changed_workers) for worker in workers]
    diff = {
        "before": {worker.name: worker.state for worker in workers},
        "after": {worker.name: desired.state if worker in changed_workers else worker.state for worker in workers},
    }
    return {**_build_result(progress, bool(changed_workers), done=True), "diff": diff}


def apply_worker_state(manager: DrainManager, desired: DesiredWorkerState) -> WorkerStateResult:
    """Bring the workers to `desired.state`. The result has `failed` set after the timeout or if a drain is aborted."""
    timeout = desired.timeout if desired.return_after is None else min(desired.timeout, desired.return_after)
    if desired.state == ACTIVE:
        progress = wait_until_active(manager, desired.workers, timeout, desired.take_over)
    else:
        progress = _drain_workers(manager, desired, timeout)
    pending = [drain for drain in progress if drain.phase not in (desired.state, "reserved")]
    result = _build_result(progress, bool(manager.changed_urls), done=not pending)
    if aborted := [drain for drain in pending if drain.is_aborted]:
        return {**result, "failed": True, "msg": f"Not drained. {summarize_progress(aborted)}"}
    if not pending or timeout < desired.timeout:
        return result
    if desired.force and desired.state != ACTIVE:
        return {
            **result,
            "done": True,
            "forced": True,
            "msg": f"Not drained, but force is set. {summarize_progress(pending)}",
        }
    message = f"Timed out waiting for state={desired.state}. {summarize_progress(pending)}"
    return {**result, "failed": True, "msg": f"{message} {_describe_timeout_remedy(desired, pending)}"}


def _drain_workers(manager: DrainManager, desired: DesiredWorkerState, timeout: float) -> list[DrainProgress]:
    clock, workers = manager.engine.clock, select_workers(manager.engine, desired.workers, manager.get_records())
    deadline = clock.monotonic() + timeout
    try:
        # With force, the wait for pinned splits is skipped, so the run cannot end with workers still active.
        retry_while_blocked(
            clock, lambda: manager.start_drains(workers, desired.min_workers, desired.take_over, desired.force), timeout
        )
    except preconditions.DrainBlockedError as error:
        return [
            DrainProgress(node.url, node.node_id, "held", str(error), error.queries, node.state == ACTIVE)
            for node in workers
        ]
    if desired.reserve_only:
        return [
            DrainProgress(node.url, node.node_id, "reserved", "the drain is admitted and recorded") for node in workers
        ]
    return wait_until_drained(manager, workers, max(deadline - clock.monotonic(), 0.0), desired.for_removal)


def summarize_progress(progress: Sequence[DrainProgress]) -> str:
    """Return one message that groups the workers by reason."""
    names: dict[str, list[str]] = {}
    for drain in progress:
        names.setdefault(drain.reason, []).append(drain.node_id or drain.url)
    messages = [f"{format_name_list(workers)}: {reason.rstrip('.')}." for reason, workers in names.items()]
    return " ".join(messages[:_MAX_SUMMARY_MESSAGES]) + (
        " And others." if len(messages) > _MAX_SUMMARY_MESSAGES else ""
    )


def _describe_timeout_remedy(desired: DesiredWorkerState, pending: Sequence[DrainProgress]) -> str:
    if desired.state == ACTIVE:
        return "Check the worker's server log."
    reversibility = (
        "`state: active` undoes the drain"
        if all(drain.is_reversible for drain in pending)
        else "the drain cannot be undone"
    )
    outcome = "no new drain has started" if pending[0].phase == "held" else reversibility
    return f"Nothing was stopped, and {outcome}. Run again to continue waiting, kill those queries, or set force."


def _create_planned_progress(worker: Node, state: str, needs_change: bool) -> DrainProgress:
    reversible = worker.engine_version.can_reactivate and worker.state != SHUTTING_DOWN
    if not needs_change:
        reason = f"the worker is {worker.state}"
    elif state == ACTIVE:
        reason = "the worker would be reactivated"
    else:
        reason = "the worker would be drained" + ("" if reversible else f", which cannot be undone on {worker.version}")
    return DrainProgress(worker.url, worker.node_id, "planned", reason, is_reversible=reversible)


def _build_result(progress: Sequence[DrainProgress], changed: bool, done: bool) -> WorkerStateResult:
    workers = list(map(serialize_progress, progress))
    return {"changed": changed, "done": done, "forced": False, "workers": workers, "msg": summarize_progress(progress)}
