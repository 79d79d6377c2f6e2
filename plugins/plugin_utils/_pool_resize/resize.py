"""The entry point of worker_pool: scales a pool to `size`, or removes the named `workers`.

A scale-down discovers the workers, selects instances (planner.py), starts their drains, and removes them (removal.py).
"""

from ...module_utils._cloud.errors import CloudError
from ...module_utils._cloud.pool import InstancePhase, PoolState
from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.name_lists import format_name_list
from ...module_utils._engine.nodes import ACTIVE
from ...module_utils._scale_down.coordinator_steps import CoordinatorSteps, WorkerDiscovery
from .errors import CloudTimeoutError, DrainTimeoutError
from .job import ResizeJob, get_new_failure
from .planner import PlannedRemoval, RemovalPlanner, get_worker_name, list_drain_targets
from .removal import InstanceRemover

_MAX_PLAN_ATTEMPTS = 5


def resize_pool(job: ResizeJob) -> None:
    state, size = job.refresh_pool_state(), job.request.size
    if state.rival:
        job.warnings.append(f"Workers can be removed without a drain while {state.rival} scales {state.name}.")
    if size is None:
        if job.request.workers:
            _scale_down(job, state)
        return
    state = _update_target_size(job, state, size)
    # Terminating instances may be those of an interrupted run, whose workers must be kept drained.
    if len(state.instances if job.request.coordinator_url else state.remaining_instances) > size:
        _scale_down(job, state)
    if job.request.grow and not job.check_mode and len(_get_running_instance_ids(state)) < size:
        _wait_for_workers(job, state, size)


def _update_target_size(job: ResizeJob, state: PoolState, size: int) -> PoolState:
    """Start, cancel or retry a scale-up. None of these terminates an instance."""
    if size > state.target_size and job.request.grow:
        job.pool.check_scale_up(state, size)
        description = f"Scale up {state.name} from {state.target_size} to {size} instances."
        job.apply_change(description, lambda: job.pool.increase_size(size))
    elif (unfulfilled_count := state.target_size - max(size, len(state.remaining_instances), state.min_size)) > 0:
        description = f"Cancel the request for {unfulfilled_count} unprovisioned instances."
        job.apply_change(description, lambda: job.pool.decrease_target_size(size))
        return job.refresh_pool_state()
    elif state.failure and len(state.remaining_instances) < size and job.request.grow:
        description = f"Retry the scale-up to {size} instances, which failed: {state.failure}."
        job.apply_change(description, job.pool.retry_scale_up)
    return state


def _wait_for_workers(job: ResizeJob, initial_state: PoolState, size: int) -> None:
    for delay in job.generate_retry_delays():
        state = job.refresh_pool_state()
        instance_count = len(state.remaining_instances)
        if instance_count < size and (failure := get_new_failure(state, initial_state)):
            raise CloudError(
                f"Scale-up failed: {state.name} has {instance_count} of {size} instances: {failure}. "
                f"The cloud may keep retrying; set size to {instance_count} to cancel the request."
            )
        joined_ids = _get_joined_instance_ids(job, state)
        if len(joined_ids) >= size:
            return
        status = f"{len(joined_ids)} of {size} workers are active" + (f" ({state.failure})." if state.failure else ".")
        if pending_names := [instance.name for instance in state.remaining_instances if instance.id not in joined_ids]:
            status += f" No active worker on {format_name_list(pending_names)}."
        job.report_progress(status)
        job.clock.sleep(delay)
    raise CloudTimeoutError(
        f"Scale-up timed out (cloud_timeout={job.request.cloud_timeout:g}s): {status} "
        "Check the instances' boot logs, or increase cloud_timeout."
    )


def _get_running_instance_ids(state: PoolState) -> set[str]:
    return {instance.id for instance in state.instances if instance.phase is InstancePhase.RUNNING}


def _get_joined_instance_ids(job: ResizeJob, state: PoolState) -> set[str]:
    if not job.request.coordinator_url:
        return _get_running_instance_ids(state)
    workers = job.call_with_retry(lambda: job.discover_workers(state))["workers"]
    return {worker["instance_id"] for worker in workers if worker["instance_id"] and worker["state"] == ACTIVE}


def _scale_down(job: ResizeJob, state: PoolState) -> None:
    if not job.request.coordinator_url:
        raise EbbtideError(f"Scaling down {state.name} requires a drain, so set coordinator_url.")
    drain_deadline = job.clock.monotonic() + job.request.timeout
    job.removals, state = _start_drains_when_unblocked(job, state, drain_deadline)
    job.changed |= bool(job.removals)
    for removal in job.removals:
        job.add_plan_step(str(removal))
    if job.removals and not job.check_mode:
        InstanceRemover(job, drain_deadline).remove_instances(state)


def _start_drains_when_unblocked(
    job: ResizeJob, state: PoolState, deadline: float
) -> tuple[list[PlannedRemoval], PoolState]:
    """Retry `_try_start_drains`, with a new plan each time, until the monotonic `deadline`."""
    for delay in job.generate_retry_delays(deadline):
        removals, blocked_reason = _try_start_drains(job, state)
        if not blocked_reason:
            return removals, state
        job.report_progress(f"Drain blocked: {blocked_reason}.")
        job.clock.sleep(delay)
        state = job.refresh_pool_state()
    raise DrainTimeoutError(
        f"Drain did not start (timeout={job.request.timeout:g}s); no instance was removed: {blocked_reason}. "
        "Run again to keep waiting, or set force to fail those queries."
    )


def _try_start_drains(job: ResizeJob, state: PoolState) -> tuple[list[PlannedRemoval], str]:
    """Plan the removals and start their drains. Return them, with the reason if the drains are blocked."""
    request = job.request
    for _ in range(_MAX_PLAN_ATTEMPTS):
        removals, discovery = _plan_removals(job, state)
        if not (targets := list_drain_targets(removals)):
            return removals, ""
        if job.check_mode:
            job.run_step(
                CoordinatorSteps.check_preconditions,
                targets=targets,
                min_workers=request.min_workers,
                take_over=request.take_over,
                force=request.force,
            )
            return removals, ""
        result = job.run_step(
            CoordinatorSteps.start_drains,
            targets=targets,
            drain_keys=discovery["drain_keys"],
            min_workers=request.min_workers,
            take_over=request.take_over,
            force=request.force,
        )
        if result["is_started"] or result["blocked_reason"]:
            return removals, result["blocked_reason"]
        state = job.refresh_pool_state()
    raise EbbtideError(
        f"Concurrent drains on this cluster invalidated the plan {_MAX_PLAN_ATTEMPTS} times. Retry after they finish."
    )


def _plan_removals(job: ResizeJob, state: PoolState) -> tuple[list[PlannedRemoval], WorkerDiscovery]:
    request = job.request
    worker_names = [
        name for name in request.workers if not state.find_instance(name) and name not in state.retired_hosts
    ]
    discovery = job.discover_workers(state, worker_names, include_load=request.size is not None)
    planner = RemovalPlanner(job.pool, state, discovery, request.force)
    if request.size is None:
        return planner.select_by_name(request.workers), discovery
    removals = planner.select_for_size(request.size, request.prefer, request.owner, request.take_over)
    if not request.take_over:
        _warn_about_foreign_drains(job, discovery)
    return removals, discovery


def _warn_about_foreign_drains(job: ResizeJob, discovery: WorkerDiscovery) -> None:
    owners_by_worker = {
        get_worker_name(worker): worker["drain_owner"]
        for worker in discovery["workers"]
        if worker["instance_id"] and worker["drain_owner"] not in ("", job.request.owner)
    }
    if owners := format_name_list(sorted(set(owners_by_worker.values()))):
        warning = (
            f"Workers that {owners} is draining count as removed: {format_name_list(owners_by_worker)}. "
            "Set take_over to remove them in this run."
        )
        if warning not in job.warnings:
            job.warnings.append(warning)
