"""Preconditions for restarting an engine that started before the boot bundle ran. An error means "not safe"."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..._common.errors import EbbtideError
from ..._common.http import HttpConnectionRefusedError
from ..._drain.desired_state import DesiredWorkerState, ReservingEngine, apply_worker_state
from ..._drain.manager import DrainManager
from ..._drain.store import DrainStore
from ..._engine.client import EngineClient
from ..._engine.connection import ConnectionConfig, normalize_base_url
from ..._engine.nodes import DOWN, DRAINED, NodeClient
from ..._host.local_node import LocalNode
from ..._restart.drain_request import authenticate_locally
from .hook import BUNDLE_DIRECTORY

_MAX_STARTUP_SECONDS = 120
_STATE_POLL_INTERVAL_SECONDS = 2.0
_DRAIN_TIMEOUT_SECONDS = 24 * 3600.0


def is_engine_starting(node: LocalNode, connection: Mapping[str, Any]) -> bool:
    """Return whether the engine is still starting. It announces itself only afterwards, so it has no tasks yet."""
    client = NodeClient(ConnectionConfig.from_mapping(connection))
    try:
        return bool(client.api.call_endpoint("GET", normalize_base_url(node.url), "/v1/info", None).json()["starting"])
    except HttpConnectionRefusedError:
        # The address might be wrong, so a closed port counts only for a recently started process.
        return node.process is not None and client.clock.time() - node.process.started_at < _MAX_STARTUP_SECONDS
    except (EbbtideError, LookupError, TypeError):
        return False


def is_cluster_idle(node: LocalNode, connection: Mapping[str, Any]) -> bool:
    try:
        return EngineClient(_connect_to_coordinator(node, connection)).count_unfinished_queries() == 0
    except EbbtideError:
        return False


def drain_worker(node: LocalNode, connection: Mapping[str, Any], min_workers: int, log: Callable[[str], None]) -> None:
    """Drain this host's worker with its own internal token, because a query can arrive right after an idle sample.

    `min_workers` other workers must remain. An `EbbtideError` means that the worker is still active.
    """
    client, worker = authenticate_locally(node, node.url, None)
    coordinator, store = _connect_to_coordinator(node, connection), DrainStore(str(BUNDLE_DIRECTORY))
    desired_state = DesiredWorkerState([worker.node_id], "drained", _DRAIN_TIMEOUT_SECONDS, min_workers=min_workers)

    def run_step(engine: EngineClient, step: DesiredWorkerState) -> None:
        result = apply_worker_state(DrainManager(engine, store, "boot"), step)
        if result.get("failed"):
            raise EbbtideError(result["msg"])

    run_step(ReservingEngine(coordinator), desired_state._replace(reserve_only=True))
    client.request_drain(worker)
    try:
        run_step(EngineClient(coordinator), desired_state)
    except EbbtideError as error:
        # The drain was requested, so returning now would leave the worker down permanently.
        log(f"Cannot verify the drain; waiting until the worker exits or reports DRAINED: {error}")
        while client.probe_node(worker.url).state not in (DOWN, DRAINED):
            client.clock.sleep(_STATE_POLL_INTERVAL_SECONDS)


def _connect_to_coordinator(node: LocalNode, connection: Mapping[str, Any]) -> ConnectionConfig:
    return ConnectionConfig.from_mapping({"coordinator_url": node.coordinator_url, **connection})
