"""Make a verified drain final just before the cloud is asked to delete the worker's instance.

A coordinator that restarts schedules on every running worker until it has polled the worker's state. The engine has
no call that stops a worker immediately, except SHUTTING_DOWN after DRAINED. In every other case SHUTTING_DOWN tells the
worker's agent that it may stop the engine as soon as the coordinator restarts. A playbook that reaches the worker's
host stops the unit instead.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .._common.errors import EbbtideError
from .._drain.manager import DrainManager
from .._drain.store import DrainRecord
from .._engine.connection import ConnectionConfig, normalize_base_url
from .._engine.nodes import DRAIN_STATES, DRAINED, DRAINING, SHUTTING_DOWN, ClusterMember, Node, NodeClient
from .._host.local_node import LocalNode
from .._host.systemd import run_systemctl

RESTART_WATCH_SECONDS = 60.0
"""How long to delay the deletion after stopping an engine, to see whether a supervisor starts it again."""


def request_final_shutdown(drain_manager: DrainManager, urls: Iterable[str]) -> list[str]:
    """Send SHUTTING_DOWN to the reversibly drained workers at `urls`. Return the URLs of those that exit now."""
    engine, records = drain_manager.engine, drain_manager.get_records()
    members = [
        ClusterMember(url, records[url].node_id) for url in urls if url in records and records[url].is_reversible
    ]
    workers = [worker for worker in engine.probe_nodes(members) if _can_shut_down(worker, records[worker.url])]
    engine.map_in_parallel(lambda worker: engine.set_state(worker, SHUTTING_DOWN), workers)
    return [worker.url for worker in workers if worker.state == DRAINED]


def _can_shut_down(worker: Node, record: DrainRecord) -> bool:
    if (
        worker.process is None
        or not worker.process.is_same_process(record.process)
        or record.marked_for_removal_at is None
    ):
        return False
    # A process that is newer than its drain has a supervisor, which would restart it as an active worker.
    return worker.state in (DRAINING, DRAINED) and worker.process.start_time <= record.created_at


def stop_local_engine(node: LocalNode, node_ids: Collection[str], dry_run: bool) -> str | None:
    """Stop this host's engine if it is a drained worker in `node_ids`. Return the name of the unit that was stopped."""
    if node.process is None:
        return None
    # Certificate validation is off, because the request goes to the local engine and has no credentials.
    worker = NodeClient(ConnectionConfig({"worker_validate_certs": False})).read_node(normalize_base_url(node.url))
    if worker.node_id not in node_ids or worker.state not in DRAIN_STATES:
        return None
    if node.unit is None:
        raise EbbtideError("The engine's systemd unit was not found. Set service (ebbtide_service) to its name.")
    if not dry_run:
        run_systemctl("stop", node.unit.name)
    return node.unit.name
