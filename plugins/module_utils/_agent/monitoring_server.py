"""The HTTP server for /metrics and /health. It listens on loopback only."""

from __future__ import annotations

import json
import socketserver
import sys
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .observability import AgentLogger, MetricRegistry

MONITORING_ADDRESS = "127.0.0.1"
CLIENT_TIMEOUT_SECONDS = 2.0


class MonitoringServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(
        self, port: int, metrics: MetricRegistry, get_health: Callable[[], Mapping[str, Any]], log: AgentLogger
    ) -> None:
        self.metrics, self.get_health, self.log = metrics, get_health, log
        super().__init__((MONITORING_ADDRESS, port), _RequestHandler)

    def server_bind(self) -> None:
        # HTTPServer.server_bind adds a reverse DNS lookup, which can delay the start of the agent.
        socketserver.TCPServer.server_bind(self)

    def accept_connection(self) -> float:
        """Wait for one client and serve it in a new thread. Return 0, the delay before the next call.

        Unlike `serve_forever`, this does not poll, and it raises an error from `accept` instead of looping on it.
        """
        self.process_request(*self.get_request())
        return 0

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, OSError):
            self.log.debug(f"Monitoring client disconnected: {error}")
        elif error:
            self.log.log_exception("Cannot serve a monitoring request.", error)


class _RequestHandler(BaseHTTPRequestHandler):
    server: MonitoringServer
    timeout = CLIENT_TIMEOUT_SECONDS

    def do_GET(self) -> None:
        status, content_type, text = self._build_response()
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        self.server.log.debug(f"Monitoring request: {format % args}")

    def _build_response(self) -> tuple[HTTPStatus, str, str]:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", self.server.metrics.render_text()
        if path == "/health":
            health = self.server.get_health()
            status = HTTPStatus.OK if health["healthy"] else HTTPStatus.SERVICE_UNAVAILABLE
            return status, "application/json", json.dumps(health) + "\n"
        return HTTPStatus.NOT_FOUND, "text/plain", "Not found. The paths are /metrics and /health.\n"
