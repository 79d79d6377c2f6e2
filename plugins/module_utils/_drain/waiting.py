"""Blocking wrappers around `DrainManager` that retry and poll until a timeout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable, TypeVar

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .._common.http import HttpError, TlsError
from .._common.retry import Backoff, call_with_retry, poll_until_timeout
from .._engine.client import EngineClient
from .._engine.nodes import ACTIVE, Node
from .manager import DrainManager, DrainProgress
from .preconditions import DrainBlockedError
from .selection import UnknownWorkerError, select_workers
from .store import LEASE_DURATION_SECONDS, LeaseUnavailableError

_Result = TypeVar("_Result")

_BACKOFF = Backoff(initial_delay=0.5, max_delay=2.0, multiplier=1.05)


def retry_until_lease_acquired(clock: Clock, action: Callable[[], _Result]) -> _Result:
    """Retry `action` for longer than the lease of a crashed holder can last."""
    return call_with_retry(action, LeaseUnavailableError, clock, LEASE_DURATION_SECONDS + 5, _BACKOFF)


def retry_while_blocked(clock: Clock, action: Callable[[], None], timeout: float) -> None:
    """Retry `action`, and raise its `DrainBlockedError` only after `timeout` seconds."""
    call_with_retry(lambda: retry_until_lease_acquired(clock, action), DrainBlockedError, clock, timeout, _BACKOFF)


def wait_until_drained(
    manager: DrainManager, workers: Sequence[Node], timeout: float, for_removal: bool
) -> list[DrainProgress]:
    """Poll until all `workers` are verified in the same poll, a drain is aborted, or `timeout` seconds pass."""
    urls = [worker.url for worker in workers]
    progress: list[DrainProgress] = []
    for _ in poll_until_timeout(manager.engine.clock, timeout):
        try:
            progress = manager.poll_drains(urls)
            if all(drain.is_drained for drain in progress):
                progress = manager.mark_for_removal(urls) if for_removal else manager.reverify_drains(urls)
        except TlsError:
            raise
        except (HttpError, LeaseUnavailableError) as error:
            # The coordinator may be restarting, so keep polling.
            progress = [DrainProgress(worker.url, worker.node_id, "noticing", str(error)) for worker in workers]
        if all(drain.is_drained for drain in progress) or any(drain.is_aborted for drain in progress):
            break
    return progress


def wait_until_active(
    manager: DrainManager, names: Sequence[str], timeout: float, take_over: bool
) -> list[DrainProgress]:
    """Reactivate each worker once it responds, and wait until the coordinator schedules on all of them.

    A worker that the coordinator does not list is waited for too, because it may be starting.
    """
    progress: list[DrainProgress] = []
    for _ in poll_until_timeout(manager.engine.clock, timeout):
        try:
            progress = _activate_workers(manager, names, take_over)
        except TlsError:
            raise
        except (HttpError, LeaseUnavailableError, UnknownWorkerError) as error:
            progress = [DrainProgress("", ", ".join(names), "joining", str(error))]
        if all(drain.phase == ACTIVE for drain in progress):
            break
    return progress


def _activate_workers(manager: DrainManager, names: Sequence[str], take_over: bool) -> list[DrainProgress]:
    engine, records = manager.engine, manager.get_records()
    workers = select_workers(engine, names, records)
    if pending_urls := [node.url for node in workers if node.process and (node.state != ACTIVE or node.url in records)]:
        manager.activate_workers(pending_urls, take_over)
    ready_urls = {node.url for node in workers if node.state == ACTIVE and not engine.is_starting(node)}
    states = (manager.scheduler_view.get_node_states() or {}) if len(ready_urls) == len(workers) else {}
    return [
        _create_activation_progress(node, node.url in ready_urls, states.get(node.url) == ACTIVE) for node in workers
    ]


def _create_activation_progress(worker: Node, is_ready: bool, is_scheduled: bool) -> DrainProgress:
    if is_ready and is_scheduled:
        return DrainProgress(worker.url, worker.node_id, ACTIVE, "the coordinator schedules on the worker")
    if is_ready:
        reason = "waiting for the coordinator to schedule on the worker"
    else:
        reason = worker.error or "the worker is not active yet"
    return DrainProgress(worker.url, worker.node_id, "joining", reason)


def wait_until_idle(engine: EngineClient, timeout: float) -> None:
    """Wait until the coordinator counts no unfinished query, including those that are hidden from `user`."""
    for _ in poll_until_timeout(engine.clock, timeout):
        if (unfinished_count := engine.count_unfinished_queries()) == 0:
            return
    visible_queries = ", ".join(map(str, engine.list_queries()[:10])) or "none visible to this user"
    raise EbbtideError(
        f"The cluster did not become idle within {timeout:g} s. "
        f"{unfinished_count} queries are unfinished: {visible_queries}."
    )
