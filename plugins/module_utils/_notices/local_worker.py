"""Operations on the worker process of this host: drain, kill, and block its restart."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from .._agent.daemon import AgentRuntime
from .._agent.paths import STAY_DOWN_MARKER_NAME
from .._common.errors import EbbtideError
from .._common.http import Request, Response, Transport
from .._engine.connection import ConnectionConfig
from .._engine.nodes import ACTIVE, DRAINING, Node, NodeClient
from .._host.processes import list_engine_processes

_MIN_REQUEST_TIMEOUT_SECONDS = 0.2


class LocalWorker:
    def __init__(
        self,
        connection: ConnectionConfig,
        transport: Transport,
        runtime: AgentRuntime,
        url: str,
        engine_config: str | None,
    ) -> None:
        self.connection, self.clock, self.url, self.engine_config = connection, runtime.clock, url, engine_config
        self.client = NodeClient(connection, self.send_request, runtime.clock)
        self.stop_at: float | None = None
        """The monotonic time at which the engine must be killed."""
        self._transport, self._stay_down_marker = transport, runtime.state_dir / STAY_DOWN_MARKER_NAME

    def send_request(self, request: Request) -> Response:
        """Send `request` with a timeout that ends by `stop_at`, so that an unresponsive peer cannot delay the kill."""
        if self.stop_at is not None:
            remaining_seconds = max(self.stop_at - self.clock.monotonic(), _MIN_REQUEST_TIMEOUT_SECONDS)
            request = request._replace(timeout=min(request.timeout, remaining_seconds))
        return self._transport(request)

    def get_node(self) -> Node:
        return self.client.probe_node(self.url)

    def start_drain(self, node: Node) -> str:
        return self.client.request_drain(node)

    def cancel_drain(self, node: Node) -> None:
        self.client.set_state(node, ACTIVE)

    @property
    def is_restart_blocked(self) -> bool:
        return self._stay_down_marker.exists()

    def set_restart_blocked(self, is_blocked: bool) -> None:
        if is_blocked:
            self._stay_down_marker.touch()
        else:
            self._stay_down_marker.unlink(missing_ok=True)

    def list_engine_pids(self) -> list[int]:
        config_path = self.engine_config and os.path.realpath(self.engine_config)
        return [
            process.pid for process in list_engine_processes() if os.path.realpath(process.config_path) == config_path
        ]

    def kill_process(self, pid: int) -> None:
        """Send SIGKILL, which closes the port immediately even if the JVM is paused. SIGTERM starts a slow shutdown."""
        try:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        except PermissionError:
            raise EbbtideError(
                f"Permission denied to kill pid={pid}. Run the agent as the engine's user, or with CAP_KILL."
            ) from None


class DryRunWorker(LocalWorker):
    """Reads the real worker's state, and simulates all changes in memory."""

    _restart_blocked = _drain_started = False

    def get_node(self) -> Node:
        node = super().get_node()
        return node._replace(state=DRAINING) if self._drain_started and node.state == ACTIVE else node

    def start_drain(self, node: Node) -> str:
        self._drain_started = True
        return DRAINING

    def cancel_drain(self, node: Node) -> None:
        self._drain_started = False

    @property
    def is_restart_blocked(self) -> bool:
        return self._restart_blocked

    def set_restart_blocked(self, is_blocked: bool) -> None:
        self._restart_blocked = is_blocked

    def kill_process(self, pid: int) -> None:
        pass
