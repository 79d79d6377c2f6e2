"""Verifies a drain from the worker's host. It takes no lease, because the host shuts down in any case."""

from __future__ import annotations

from .._common.http import HttpConnectionRefusedError, parse_host_and_port
from .._drain.store import DrainRecord
from .._drain.verification import CoordinatorSnapshot, SchedulerView, verify_drain
from .._engine.client import EngineClient
from .._engine.nodes import Node
from .local_worker import LocalWorker


class ShutdownDrainVerifier:
    def __init__(self, worker: LocalWorker) -> None:
        self._engine = EngineClient(worker.connection, worker.send_request, worker.clock, threads=4)
        self._scheduler_view = SchedulerView(self._engine)
        self._record: DrainRecord | None = None

    def get_drained_reason(self, worker: Node) -> str | None:
        """Return why the draining `worker` is safe to stop, or None if it is not yet."""
        try:
            snapshot = CoordinatorSnapshot(self._engine, self._scheduler_view)
        except HttpConnectionRefusedError:
            return "the coordinator is down, so no query is running"
        if self._record is None:
            url = self._find_announced_url(worker)
            if url is None:
                return None
            record = DrainRecord(
                url, worker.node_id, "", "shutdown", snapshot.wall_time, worker.process, worker.version
            )
            self._record = record.reset_verification(snapshot.monotonic_time)
        result = verify_drain(self._record, worker._replace(url=self._record.url), snapshot, reverify=False)
        self._record = result.record
        return result.reason if result.phase == "drained" else None

    def _find_announced_url(self, worker: Node) -> str | None:
        """Return the URL under which the coordinator lists `worker`, whose own URL is a loopback address."""
        for member in self._engine.list_members():
            has_same_address = parse_host_and_port(member.url) == (worker.address, parse_host_and_port(worker.url)[1])
            if member.node_id == worker.node_id if member.node_id else has_same_address:
                return member.url
        return None
