"""The second half of a scale-down: waits for the drains, deletes the instances, and confirms the deletion."""

from collections.abc import Iterable
from itertools import count

from ...module_utils._cloud.errors import CloudError, CloudUnavailableError
from ...module_utils._cloud.pool import Instance, PoolState
from ...module_utils._cloud.static import StaticPool
from ...module_utils._common.name_lists import format_name_list
from ...module_utils._scale_down.coordinator_steps import CoordinatorSteps
from ...module_utils._scale_down.final_shutdown import RESTART_WATCH_SECONDS
from .errors import CloudTimeoutError, DrainTimeoutError
from .job import ResizeJob, get_new_failure
from .planner import PlannedRemoval, list_drain_targets, list_worker_urls

_PROGRESS_INTERVAL_SECONDS = 10.0
_INTERVALS_PER_POOL_REFRESH = 6
"""The pool is read during a drain, so that the drain of a lost instance is not awaited until the timeout."""


class InstanceRemover:
    """Removes `job.removals`, whose drains have started and must finish by the monotonic `drain_deadline`."""

    def __init__(self, job: ResizeJob, drain_deadline: float) -> None:
        self._job, self._drain_deadline = job, drain_deadline
        self._restarted_urls: set[str] = set()

    def remove_instances(self, state: PoolState) -> None:
        job = self._job
        state = self._wait_for_drains(state)
        if job.request.drain_only:
            return
        # On a static host, the play stops the engine.
        if not isinstance(job.pool, StaticPool) and self._shut_down_workers(state):
            self._keep_workers_drained(state, RESTART_WATCH_SECONDS)
            self._drain_deadline += RESTART_WATCH_SECONDS
            state = self._wait_for_drains(state)
        instances = [removal.instance for removal in self._filter_removals(state.instances)]
        expected_size = self._request_deletion(state)
        self._wait_for_deletion(instances, expected_size, state)
        job.removed_names = [instance.name for instance in instances]
        job.run_step(CoordinatorSteps.clear_removal_marks, urls=list_worker_urls(job.removals))
        if lost_names := [removal.instance.name for removal in job.removals if removal.instance not in instances]:
            job.warnings.append(
                f"{format_name_list(lost_names)} terminated before the deletion request, so the cloud may replace it."
            )
        if self._restarted_urls:
            job.warnings.append(
                f"{format_name_list(sorted(self._restarted_urls))} restarted while the cloud was deleting its "
                "instance, and accepted tasks until it was drained again. Apply the role node_config to prevent that."
            )

    def _wait_for_drains(self, state: PoolState) -> PoolState:
        """Return immediately after verifying the drains, with a pool state that was read just before that."""
        job, is_verified = self._job, False
        for iteration in count(1):
            remaining_seconds = max(0.0, self._drain_deadline - job.clock.monotonic())
            is_final = is_verified or not remaining_seconds
            if is_final or iteration % _INTERVALS_PER_POOL_REFRESH == 0:
                state = job.refresh_pool_state()
            pending_summary = job.run_step(
                CoordinatorSteps.wait_for_drains,
                targets=list_drain_targets(self._filter_removals(state.remaining_instances)),
                timeout=0 if is_verified else min(remaining_seconds, _PROGRESS_INTERVAL_SECONDS),
            )
            if not pending_summary and is_final:
                break
            if pending_summary and not remaining_seconds:
                self._handle_drain_timeout(pending_summary)
                break
            is_verified = not pending_summary
            if pending_summary:
                job.report_progress(pending_summary)
        return state

    def _handle_drain_timeout(self, pending_summary: str) -> None:
        job = self._job
        if job.request.force:
            job.warnings.append(f"Removing with unfinished drains (force=true). {pending_summary}")
            return
        cancellation_hint = (
            "To cancel the drains, run trino_worker with state: active."
            if all(removal.is_reversible for removal in job.removals)
            else "This engine version cannot cancel a drain."
        )
        raise DrainTimeoutError(
            f"Drain timed out (timeout={job.request.timeout:g}s); no instance was removed. {pending_summary} "
            f"Run again to keep waiting, or set force to fail those queries. {cancellation_hint}"
        )

    def _shut_down_workers(self, state: PoolState) -> bool:
        """Make the reversible drains final. Return whether an engine exits as a result."""
        job, removals = self._job, self._filter_removals(state.remaining_instances)
        urls = [worker["url"] for removal in removals for worker in removal.workers if worker["is_reversible"]]
        return bool(urls and job.call_with_retry(lambda: job.run_step(CoordinatorSteps.shut_down_workers, urls=urls)))

    def _request_deletion(self, state: PoolState) -> int:
        """Send the deletion, and verify the drains again before each retry. Return the expected target size."""
        job, expected_size = self._job, state.target_size
        for delay in job.generate_retry_delays():
            if removals := self._filter_removals(state.remaining_instances):
                # After an earlier request, EMR has lowered the target size but still lists the instances.
                expected_size = max(state.target_size, len(state.remaining_instances)) - len(removals)
            try:
                job.pool.delete_instances({removal.instance.id for removal in job.removals}, state)
            except CloudUnavailableError as error:
                if not delay:
                    raise
                job.report_retry(error)
                self._keep_workers_drained(state, delay)
                state = self._wait_for_drains(state)
            else:
                break
        return expected_size

    def _wait_for_deletion(self, instances: list[Instance], expected_size: int, initial_state: PoolState) -> None:
        job, state, is_size_lowered = self._job, initial_state, False
        for delay in job.generate_retry_delays():
            try:
                job.pool_state = state = job.pool.get_state()
                # After the target size has decreased, an increase is an external change and must be kept.
                is_size_lowered = is_size_lowered or state.target_size <= expected_size
                if job.pool.confirm_removal(instances, state.target_size if is_size_lowered else expected_size, state):
                    return
            except CloudUnavailableError as error:
                job.report_retry(error)
            names = format_name_list(removal.instance.name for removal in self._filter_removals(state.instances))
            if self._filter_removals(state.remaining_instances) and (failure := get_new_failure(state, initial_state)):
                raise CloudError(f"Removing {names} failed: {failure}. The workers remain drained; run again to retry.")
            condition = f"the deletion of {names}" if names else f"the target size to decrease to {expected_size}"
            job.report_progress(f"Waiting for {condition}.")
            self._keep_workers_drained(state, delay)
        raise CloudTimeoutError(
            f"Removal timed out (cloud_timeout={job.request.cloud_timeout:g}s) waiting for {condition}. "
            "The cloud accepted the request. Run again to keep waiting, or increase cloud_timeout."
        )

    def _keep_workers_drained(self, state: PoolState, seconds: float) -> None:
        urls = list_worker_urls(self._filter_removals(state.instances))
        restarted_urls = self._job.run_step(CoordinatorSteps.keep_workers_drained, urls=urls, seconds=seconds)
        self._restarted_urls.update(restarted_urls)

    def _filter_removals(self, instances: Iterable[Instance]) -> list[PlannedRemoval]:
        instance_ids = {instance.id for instance in instances}
        return [removal for removal in self._job.removals if removal.instance.id in instance_ids]
