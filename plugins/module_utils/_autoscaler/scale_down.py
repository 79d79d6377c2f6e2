"""The state machine of a `ScaleDownRequest`.

    DRAIN -> REMOVE -> confirmed      `start_drains`, `poll_drains`, `delete_instances`, `confirm_removals`
    DRAIN -> REACTIVATE -> canceled   `reactivate_workers`

Each transition is idempotent and starts from the journal and the drain records, so a crash only delays it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .._cloud.errors import InstanceRecreatedError, PoolChangeRefusedError
from .._cloud.pool import InstancePhase, PoolState
from .._common.errors import EbbtideError
from .._drain.manager import DrainManager, DrainProgress
from .._drain.store import DrainRecord
from .._engine.nodes import ACTIVE, DRAIN_STATES, ClusterMember, Node
from .._scale_down.final_shutdown import RESTART_WATCH_SECONDS, request_final_shutdown
from .._scale_down.instance_mapping import InstanceMapper
from .cluster_state import ClusterState, InstanceWithWorkers, PoolStateCache
from .observability import ActionReporter, format_names
from .planner import IdleInstances
from .state import AutoscalerState, AutoscalerStateStore, ScaleDownRequest, ScaleDownStep

RECREATED_COOLDOWN_SECONDS = 3600.0


class RemovalBlockedError(EbbtideError):
    """Drained instances can be deleted only after other drains have finished. Retryable."""


class DrainExecutor:
    """Starts, polls and cancels the drains of the scale-down requests."""

    def __init__(
        self,
        drain_manager: DrainManager,
        mapper: InstanceMapper,
        state_store: AutoscalerStateStore,
        report_action: ActionReporter,
    ) -> None:
        self._drain_manager, self._mapper = drain_manager, mapper
        self._state_store, self._report_action = state_store, report_action
        self.progress_by_url: dict[str, DrainProgress] = {}
        """The result of the last `poll_drains`."""

    @property
    def _state(self) -> AutoscalerState:
        return self._state_store.state

    def start_drains(
        self, members: Sequence[InstanceWithWorkers], min_workers: int, take_over: bool = False, reason: str = ""
    ) -> None:
        """Journal a request for each of `members`, which have one worker each, and then drain those workers."""
        requests = {member.name: ScaleDownRequest(member.instance, member.workers[0].url) for member in members}
        self._state.scale_down_requests.update(requests)
        try:
            self._state_store.save_state()
            self._drain_manager.start_drains([member.workers[0] for member in members], min_workers, take_over)
        finally:
            # After an error, only the drain records show which drains started.
            records = self._get_owned_records()
            self._state.cancel_scale_downs(
                name for name, request in requests.items() if request.worker_url not in records
            )
        self._report_action("drain", f"Draining {format_names(list(requests))}", reason)

    def poll_drains(self, workers: Sequence[Node]) -> None:
        """Advance each drain, and drop the requests whose drains another owner has canceled or taken over."""
        active_urls = {worker.url for worker in workers if worker.state == ACTIVE}
        for request in self._state.list_requests_at_step(ScaleDownStep.DRAIN):
            # The worker never received the drain request, or has restarted. The policy may need it by now.
            if request.worker_url in active_urls:
                request.step = ScaleDownStep.REACTIVATE
        self._restore_missing_records()
        if requests := self._list_draining_requests():
            results = self._drain_manager.poll_drains(request.worker_url for request in requests)
            self.progress_by_url = {progress.url: progress for progress in results}
            self._state.cancel_scale_downs(request.instance.name for request in requests if self._is_canceled(request))

    def list_drained_requests(self) -> list[ScaleDownRequest]:
        """Return the requests that have no worker, or whose drain the last poll verified."""
        drained_urls = {url for url, progress in self.progress_by_url.items() if progress.is_drained}
        return [
            request
            for request in self._state.scale_down_requests.values()
            if request.step is not ScaleDownStep.REACTIVATE
            and (not request.worker_url or request.worker_url in drained_urls)
        ]

    def reactivate_workers(self, requests: Sequence[ScaleDownRequest]) -> None:
        """Cancel the drains of `requests`, and finish the reactivations that an earlier cycle or process started."""
        _set_step(requests, ScaleDownStep.REACTIVATE)
        pending_requests = self._state.list_requests_at_step(ScaleDownStep.REACTIVATE)
        try:
            self._state_store.save_state()
            self._drain_manager.activate_workers(
                request.worker_url for request in self._filter_recorded_requests(pending_requests)
            )
        except Exception:
            # Otherwise they would count as provisioning capacity, and no instance would be added.
            _set_step(pending_requests, ScaleDownStep.DRAIN)
            raise
        _set_step(self._filter_recorded_requests(pending_requests), ScaleDownStep.DRAIN)
        if names := [request.instance.name for request in self._state.list_requests_at_step(ScaleDownStep.REACTIVATE)]:
            self._state.cancel_scale_downs(names)
            reason = "" if requests else "the drain is no longer in effect"
            self._report_action("reactivate", f"Reactivated {format_names(names)}", reason)

    def drain_late_workers(self, cluster: ClusterState, pool: PoolState) -> None:
        """Immediately drain each worker that has joined on an instance at the step REMOVE."""
        for instance in pool.instances:
            request = self._state.find_scale_down_request(instance)
            if request is None or request.step is not ScaleDownStep.REMOVE:
                continue
            workers = [worker for worker in cluster.workers_by_instance.get(instance.name, ()) if worker.process]
            if workers and not self._is_tracking_worker(request, workers):
                self._drain_manager.start_drains(workers[:1], min_workers=0, force=True)
                request.worker_url = workers[0].url

    def sync_drain_records(self, workers: Sequence[Node], pool: PoolState) -> None:
        """Drop the requests and records of instances that are not in `pool`, and restore requests from records."""
        requests = self._state.scale_down_requests
        existing_names = {instance.name for instance in pool.instances if self._state.find_scale_down_request(instance)}
        self._state.cancel_scale_downs(
            name
            for name, request in requests.items()
            if request.step is not ScaleDownStep.REMOVE and name not in existing_names
        )
        journaled_urls = {request.worker_url for request in requests.values()}
        draining_urls = {worker.url for worker in workers if worker.state in DRAIN_STATES}
        obsolete_urls = []
        for url, record in self._get_owned_records().items():
            if url in journaled_urls:
                continue
            instance = self._mapper.find_record_instance(pool, record)
            if instance and instance.phase is InstancePhase.RUNNING and instance.name not in requests:
                requests[instance.name] = ScaleDownRequest(instance, url)
            elif url not in draining_urls:
                obsolete_urls.append(url)
        if obsolete_urls:
            self._drain_manager.delete_records(obsolete_urls)

    def _list_draining_requests(self) -> list[ScaleDownRequest]:
        requests = self._state.scale_down_requests.values()
        return [request for request in requests if request.worker_url and request.step is not ScaleDownStep.REACTIVATE]

    def _restore_missing_records(self) -> None:
        """Restart the drains whose records were deleted. A canceled drain differs in that its worker is active."""
        if not (requests := self._list_draining_requests()):
            return
        drain_state = self._drain_manager.store.read_state()
        requests = [request for request in requests if request.worker_url not in drain_state.records]
        workers = self._drain_manager.engine.probe_nodes(ClusterMember(request.worker_url) for request in requests)
        for request, worker in zip(requests, workers):
            if (
                worker.state == ACTIVE
                and request.step is ScaleDownStep.REMOVE
                and request.worker_url not in drain_state.reactivation_times
            ):
                # It has restarted, or another instance has its address. `drain_late_workers` distinguishes these.
                request.worker_url = ""
        if inactive_workers := [worker for worker in workers if worker.state != ACTIVE]:
            self._drain_manager.start_drains(inactive_workers, min_workers=0, force=True)

    def _is_canceled(self, request: ScaleDownRequest) -> bool:
        phase = self.progress_by_url[request.worker_url].phase
        return phase == "released" or (phase == "replaced" and request.step is ScaleDownStep.DRAIN)

    def _is_tracking_worker(self, request: ScaleDownRequest, workers: Sequence[Node]) -> bool:
        progress = self.progress_by_url.get(request.worker_url)
        is_replaced = progress is not None and progress.phase == "replaced"
        return not is_replaced and any(worker.url == request.worker_url for worker in workers)

    def _filter_recorded_requests(self, requests: Iterable[ScaleDownRequest]) -> list[ScaleDownRequest]:
        records = self._get_owned_records()
        return [request for request in requests if request.worker_url in records]

    def _get_owned_records(self) -> Mapping[str, DrainRecord]:
        owner = self._drain_manager.owner
        return {url: record for url, record in self._drain_manager.get_records().items() if record.owner == owner}


def _set_step(requests: Iterable[ScaleDownRequest], step: ScaleDownStep) -> None:
    for request in requests:
        request.step = step


class RemovalExecutor:
    """Deletes drained and idle instances by id, and confirms that the pool's target size decreased."""

    def __init__(
        self,
        pool_cache: PoolStateCache,
        drain_manager: DrainManager,
        state_store: AutoscalerStateStore,
        report_action: ActionReporter,
    ) -> None:
        self._pool_cache, self._drain_manager, self._clock = pool_cache, drain_manager, drain_manager.engine.clock
        self._state_store, self._report_action = state_store, report_action
        self._restart_watch_deadlines: dict[str, float] = {}
        """For the URL of each engine that was just stopped, the monotonic time until which its instance is kept."""

    def list_due_requests(
        self,
        drained_requests: Sequence[ScaleDownRequest],
        idle_instances: IdleInstances,
        cluster: ClusterState,
        pool: PoolState,
    ) -> list[ScaleDownRequest]:
        """Return a request for each drained or idle instance that can be deleted now."""
        state, now = self._state_store.state, self._clock.monotonic()
        self._restart_watch_deadlines = {
            url: deadline for url, deadline in self._restart_watch_deadlines.items() if now < deadline
        }
        remaining_ids = {
            instance.id for instance in pool.remaining_instances if state.find_scale_down_request(instance)
        }
        requests = [
            request
            for request in drained_requests
            if request.instance.id in remaining_ids
            and request.accepted_at is None
            and request.worker_url not in self._restart_watch_deadlines
            and (request.worker_url or request.instance.name not in cluster.protected_names)
            and all(
                worker.url == request.worker_url
                for worker in cluster.workers_by_instance.get(request.instance.name, ())
            )
        ]
        requests += [ScaleDownRequest(member.instance, worker_url="") for member, _ in idle_instances.without_worker]
        return [] if pool.all_or_nothing and len(requests) < len(pool.remaining_instances) else requests

    def delete_instances(
        self, due_requests: Sequence[ScaleDownRequest], idle_instances: IdleInstances, pool: PoolState
    ) -> None:
        """Verify the drains again, journal the removals, stop the engines and send the deletion.

        `pool` must be from this cycle, so that no cloud call separates the verification from the deletion.
        """
        self._check_removal(due_requests, pool)
        urls = [request.worker_url for request in due_requests if request.worker_url]
        results = self._drain_manager.mark_for_removal(urls) if urls else []
        verified_urls = {progress.url for progress in results if progress.is_drained}
        requests = [
            request for request in due_requests if request.worker_url in verified_urls or not request.worker_url
        ]
        if not requests or (pool.all_or_nothing and len(requests) < len(due_requests)):
            return
        self._state_store.state.start_removals(requests, pool)
        self._state_store.save_state()

        stopped_urls = request_final_shutdown(self._drain_manager, verified_urls)
        deadline = self._clock.monotonic() + RESTART_WATCH_SECONDS
        self._restart_watch_deadlines.update(dict.fromkeys(stopped_urls, deadline))
        requests = [request for request in requests if request.worker_url not in stopped_urls]
        if not requests or (pool.all_or_nothing and stopped_urls):
            return

        self._pool_cache.invalidate_cache()
        deleted_instances = self._pool_cache.pool.delete_instances({request.instance.id for request in requests}, pool)
        for request in requests:
            request.accepted_at = self._clock.time()
        reasons = {
            request.instance.name: "drain verified" if request.worker_url else "no worker" for request in requests
        }
        reasons.update({member.name: reason for member, reason in idle_instances.without_worker})
        for reason in dict.fromkeys(reasons[instance.name] for instance in deleted_instances):
            names = [instance.name for instance in deleted_instances if reasons[instance.name] == reason]
            self._report_action("remove", f"Removing {format_names(names)}", reason)

    def _check_removal(self, due_requests: Sequence[ScaleDownRequest], pool: PoolState) -> None:
        """Raise `RemovalBlockedError` if the pool accepts `due_requests` only together with the unfinished drains."""
        # A request that was loaded from the journal lacks the instance's zone, so use the instances of `pool`.
        due_ids = {request.instance.id for request in due_requests}
        due_instances = [instance for instance in pool.remaining_instances if instance.id in due_ids]
        try:
            self._pool_cache.pool.check_removal(pool, due_instances)
        except PoolChangeRefusedError:
            drains = self._state_store.state.list_requests_at_step(ScaleDownStep.DRAIN)
            draining_ids = {request.instance.id for request in drains} - due_ids
            draining_instances = [instance for instance in pool.remaining_instances if instance.id in draining_ids]
            self._pool_cache.pool.check_removal(pool, [*due_instances, *draining_instances])
            names = format_names([instance.name for instance in draining_instances])
            raise RemovalBlockedError(f"removal waits for the drain of {names}, to keep the zones balanced") from None

    def confirm_removals(self, pool: PoolState) -> None:
        """Finish the removals once their instances are deleted and the pool's target size has decreased."""
        state = self._state_store.state
        # A lifecycle hook can delay a termination for hours. The worker is polled until the instance is deleted.
        terminating_names = {instance.name for instance in pool.instances if instance.phase is InstancePhase.LEAVING}
        requests = [
            request
            for request in state.list_requests_at_step(ScaleDownStep.REMOVE)
            if request.instance.name not in terminating_names
        ]
        existing_names = {instance.name for instance in pool.instances if state.find_scale_down_request(instance)}
        if not requests or any(request.instance.name in existing_names for request in requests):
            return
        # An instance that terminated without an accepted deletion may have been preempted, so it may be replaced.
        deleted_instances = [request.instance for request in requests if request.accepted_at is not None]
        expected_size = state.get_size_after_removal(pool) + len(requests) - len(deleted_instances)
        if pool.target_size > expected_size:
            self._pool_cache.invalidate_cache()
        try:
            if not self._pool_cache.pool.confirm_removal(deleted_instances, expected_size, pool):
                return
        except InstanceRecreatedError as error:
            cooldown = f"cooldown of {RECREATED_COOLDOWN_SECONDS:g}s"
            self._state_store.start_cooldown(
                RECREATED_COOLDOWN_SECONDS, f"scale-down {cooldown} after the cloud replaced a removed instance"
            )
            self._report_action("hold", f"Starting a scale-down {cooldown}", str(error).rstrip("."))
        state.finish_removals(requests)
