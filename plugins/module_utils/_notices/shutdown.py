"""Decides how long an OS shutdown is delayed for the drain."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from .._agent.daemon import notify_systemd
from .._common.process import CommandError, run_command
from .._engine.nodes import ACTIVE, DOWN, DRAINED, Node
from .local_worker import LocalWorker

if TYPE_CHECKING:
    from .drain_verifier import ShutdownDrainVerifier

_DRAIN_START_TIMEOUT_SECONDS = 5.0
_MIN_DRAINED_WAIT_SECONDS = 15.0
"""With a short grace period, a worker reports DRAINED while the coordinator still assigns it tasks."""


def is_system_stopping() -> bool:
    with suppress(CommandError):
        return run_command(["systemctl", "is-system-running"], timeout=5, check=False).stdout.strip() == "stopping"
    return False


class ShutdownInhibitor:
    def __init__(self, worker: LocalWorker, timeout: float) -> None:
        self._worker, self._timeout = worker, timeout
        self._started_at = 0.0
        self._drain_verifier: ShutdownDrainVerifier | None = None

    def inhibit_shutdown(self) -> bool:
        """Extend systemd's stop timeout and return True, or return False if only the agent is being stopped."""
        if not is_system_stopping():
            return False
        self._started_at = self._worker.clock.monotonic()
        notify_systemd(f"EXTEND_TIMEOUT_USEC={int((self._timeout + 60) * 1e6)}")
        return True

    def get_timeout_reason(self) -> str | None:
        return (
            f"shutdown_timeout={self._timeout:g}s has expired" if self._get_elapsed_seconds() >= self._timeout else None
        )

    def get_release_reason(self, node: Node) -> str | None:
        if node.state == DOWN:
            return "the engine is down"
        if node.state == ACTIVE:
            return (
                "the worker could not be drained"
                if self._get_elapsed_seconds() >= _DRAIN_START_TIMEOUT_SECONDS
                else None
            )
        if node.state == DRAINED and self._get_elapsed_seconds() >= _MIN_DRAINED_WAIT_SECONDS:
            return "the worker reports DRAINED"
        if not (self._worker.connection.coordinator_url and node.process):
            return None
        if self._drain_verifier is None:
            # Imported late, to keep the coordinator client and the drain package out of the idle agent's memory.
            from .drain_verifier import ShutdownDrainVerifier

            self._drain_verifier = ShutdownDrainVerifier(self._worker)
        return self._drain_verifier.get_drained_reason(node)

    def _get_elapsed_seconds(self) -> float:
        return self._worker.clock.monotonic() - self._started_at
