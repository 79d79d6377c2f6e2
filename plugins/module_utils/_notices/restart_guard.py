"""Stop a worker that is shutting down before a restarted coordinator can schedule on it.

A new coordinator treats every worker as active until it has polled the worker's state, which takes up to 10 s. A
query placed there in that time fails when the cloud deletes the instance. While a coordinator reports that it is
starting, it accepts no query and those of its predecessor have failed, so stopping the engine then fails nothing.
"""

from __future__ import annotations

from .._agent.daemon import AgentRuntime
from .._common.http import HttpError, TlsError
from .._engine.nodes import SHUTTING_DOWN, UNRESPONSIVE, Node
from .local_worker import LocalWorker

IDLE_POLL_SECONDS = 5.0
SHUTTING_DOWN_POLL_SECONDS = 0.5


class CoordinatorRestartGuard:
    def __init__(self, worker: LocalWorker, runtime: AgentRuntime) -> None:
        self._worker, self._runtime = worker, runtime

    def poll_coordinator(self) -> float:
        """Check once, and return the seconds until the next check."""
        node = self._worker.get_node()
        if node.state != SHUTTING_DOWN or node.is_coordinator:
            return IDLE_POLL_SECONDS
        if self._is_coordinator_starting(node.version) and (pids := self._worker.list_engine_pids()):
            # systemd would restart a killed engine. The agent unblocks it after `WITHDRAWAL_DELAY_SECONDS`.
            self._worker.set_restart_blocked(True)
            for pid in pids:
                self._worker.kill_process(pid)
            self._runtime.log.record_decision(
                f"The coordinator is restarting, and would schedule on worker {node.name}, which is shutting down. "
                "Killed the engine."
            )
        return SHUTTING_DOWN_POLL_SECONDS

    def _is_coordinator_starting(self, version: str) -> bool:
        coordinator = Node(self._worker.connection.coordinator_url, "", UNRESPONSIVE, version=version)
        try:
            return self._worker.client.is_starting(coordinator)
        except TlsError:
            raise
        except HttpError:
            # A failed request does not prove that the coordinator's queries have ended.
            return False
