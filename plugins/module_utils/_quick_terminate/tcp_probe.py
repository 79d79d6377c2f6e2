"""Checks with TCP alone whether each worker's host and port are reachable.

A probe holds one idle connection to the engine's port, on which the kernels exchange a keep-alive every second. That
costs this process nothing, continues while the JVM is paused, and adds nothing to its accept queue. Only when that
connection closes or misses a keep-alive does the probe open new ones, to that port and to `second_port`.
"""

from __future__ import annotations

import errno
import selectors
import socket
import struct
from collections.abc import Collection
from contextlib import suppress

from .._common.clock import Clock
from .endpoint import PROBE_MARK, Endpoint
from .failure_detector import SERVING_RESULT, ProbeResult

_KEEPALIVE_INTERVAL_SECONDS = 1
_KEEPALIVE_TIMEOUT_SECONDS = _KEEPALIVE_INTERVAL_SECONDS + 0.25
_CONNECT_TIMEOUT_SECONDS = 0.15
_CONNECT_INTERVAL_SECONDS = 1.0
_RECONNECT_INTERVAL_SECONDS = 0.4
_REFUSAL_THRESHOLD = 2
_STALL_THRESHOLD_SECONDS = 1.0
_KEEPALIVE_SOCKET_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_INTERVAL_SECONDS),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_INTERVAL_SECONDS),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 127),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
)
_LAST_ACK_RECEIVED = struct.Struct("56xI")  # tcpi_last_ack_recv of struct tcp_info, in milliseconds
_UNREACHABLE_ERRNOS = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ETIMEDOUT)


class TcpProber:
    """Probes a set of endpoints. Call `poll_endpoints` several times a second; it never blocks."""

    def __init__(self, second_port: int, clock: Clock) -> None:
        self._second_port = second_port
        self._clock = clock
        self._selector = selectors.DefaultSelector()
        self._probes: dict[Endpoint, _EndpointProbe] = {}
        self._last_poll_at = clock.monotonic()

    def set_endpoints(self, endpoints: Collection[Endpoint]) -> None:
        for endpoint in self._probes.keys() - endpoints:
            self._probes.pop(endpoint).close()
        for endpoint in endpoints:
            if endpoint not in self._probes:
                self._probes[endpoint] = _EndpointProbe(
                    endpoint, self._second_port, self._selector, self._clock.monotonic()
                )

    def poll_endpoints(self) -> dict[Endpoint, ProbeResult]:
        now = self._clock.monotonic()
        poll_interval, self._last_poll_at = now - self._last_poll_at, now
        if poll_interval > _STALL_THRESHOLD_SECONDS:
            # No probes were sent while this process was stalled, so exclude that interval from the unreachable time.
            for probe in self._probes.values():
                probe.last_response_at = min(now, probe.last_response_at + poll_interval)
        for key, _ in self._selector.select(0):
            key.data.handle_ready_socket(key.fileobj, now)
        return {endpoint: probe.poll_endpoint(now) for endpoint, probe in self._probes.items()}

    def close(self) -> None:
        self.set_endpoints(())
        self._selector.close()


class _EndpointProbe:
    def __init__(self, endpoint: Endpoint, second_port: int, selector: selectors.BaseSelector, now: float) -> None:
        self._endpoint = endpoint
        self._second_port = second_port
        self._selector = selector
        self.last_response_at = now
        self._keepalive_socket: socket.socket | None = None
        self._last_ack_at = now
        self._connect_attempts: dict[socket.socket, int] = {}
        self._next_connect_at = now
        self._unreachable_since: float | None = None
        self._refusal_count = 0

    def poll_endpoint(self, now: float) -> ProbeResult:
        if self._keepalive_socket is not None:
            if now - self._last_ack_at > _KEEPALIVE_TIMEOUT_SECONDS:
                self._read_last_ack_time(self._keepalive_socket, now)
            if now - self._last_ack_at <= _KEEPALIVE_TIMEOUT_SECONDS:
                return SERVING_RESULT
        if now >= self._next_connect_at:
            self._start_connect_attempts(now)
        if self._unreachable_since is not None and now - self._unreachable_since > _CONNECT_TIMEOUT_SECONDS:
            # The host may have been up until the first missed keep-alive.
            return ProbeResult(unreachable_seconds=max(now - self.last_response_at - _KEEPALIVE_INTERVAL_SECONDS, 0))
        return ProbeResult(connection_refused=self._refusal_count >= _REFUSAL_THRESHOLD)

    def handle_ready_socket(self, ready_socket: socket.socket, now: float) -> None:
        if ready_socket is self._keepalive_socket:
            with suppress(OSError):
                if ready_socket.recv(4096):
                    return
            self._close_keepalive_socket()
            self._next_connect_at -= _CONNECT_INTERVAL_SECONDS - _RECONNECT_INTERVAL_SECONDS
        elif ready_socket in self._connect_attempts:
            self._selector.unregister(ready_socket)
            self._handle_connect_result(
                ready_socket,
                self._connect_attempts.pop(ready_socket),
                ready_socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR),
                now,
            )

    def close(self) -> None:
        self._close_keepalive_socket()
        self._cancel_connect_attempts()

    def _read_last_ack_time(self, connection: socket.socket, now: float) -> None:
        tcp_info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_ACK_RECEIVED.size)
        self._last_ack_at = now - _LAST_ACK_RECEIVED.unpack(tcp_info)[0] / 1000
        if now - self._last_ack_at <= _KEEPALIVE_TIMEOUT_SECONDS:
            self._record_response(self._last_ack_at)

    def _record_response(self, response_time: float) -> None:
        self.last_response_at = max(self.last_response_at, response_time)
        self._unreachable_since = None

    def _start_connect_attempts(self, now: float) -> None:
        # Replace the pending attempts, because the kernel retransmits a SYN with exponential backoff.
        self._cancel_connect_attempts()
        self._next_connect_at = now + _CONNECT_INTERVAL_SECONDS
        ports = [self._endpoint.port]
        if now - self.last_response_at > _KEEPALIVE_TIMEOUT_SECONDS:
            ports.append(self._second_port)
            if self._unreachable_since is None:
                self._unreachable_since = now
        for port in ports:
            try:
                self._connect_to_port(port, now)
            except OSError:
                # This host is out of file descriptors or memory, which must not count as unreachable time.
                self._record_response(now)

    def _connect_to_port(self, port: int, now: float) -> None:
        connection = socket.socket(self._endpoint.family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with suppress(PermissionError):  # Without CAP_NET_ADMIN there is no fence to bypass.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, PROBE_MARK)
        error_number = connection.connect_ex((self._endpoint.address, port))
        if error_number == errno.EINPROGRESS:
            self._selector.register(connection, selectors.EVENT_WRITE, self)
            self._connect_attempts[connection] = port
        else:
            self._handle_connect_result(connection, port, error_number, now)

    def _handle_connect_result(self, connection: socket.socket, port: int, error_number: int, now: float) -> None:
        # Any other error, such as a missing route or a local firewall rule, is local and counts against no worker.
        if error_number not in _UNREACHABLE_ERRNOS:
            self._record_response(now)
        if port == self._endpoint.port and error_number == 0:
            self._set_keepalive_socket(connection, now)
            return
        connection.close()
        if port == self._endpoint.port and error_number == errno.ECONNREFUSED and self._keepalive_socket is None:
            self._refusal_count += 1
            if self._refusal_count < _REFUSAL_THRESHOLD:
                self._next_connect_at = now

    def _set_keepalive_socket(self, connection: socket.socket, now: float) -> None:
        self._close_keepalive_socket()
        for option in _KEEPALIVE_SOCKET_OPTIONS:
            connection.setsockopt(*option)
        self._selector.register(connection, selectors.EVENT_READ, self)
        self._keepalive_socket, self._last_ack_at, self._refusal_count = connection, now, 0

    def _close_keepalive_socket(self) -> None:
        if self._keepalive_socket is not None:
            self._close_socket(self._keepalive_socket)
            self._keepalive_socket = None

    def _cancel_connect_attempts(self) -> None:
        while self._connect_attempts:
            self._close_socket(self._connect_attempts.popitem()[0])

    def _close_socket(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()
