"""The loopback server that receives redirected connections and passes each to its worker's `WorkerStub`."""

from __future__ import annotations

import asyncio
import socket
import ssl
import struct
import threading
from collections.abc import Mapping
from contextlib import suppress

from ..endpoint import Endpoint
from .http_protocol import handle_connection
from .worker_stub import WorkerStub

_SO_ORIGINAL_DST = 80
_HANDSHAKE_TIMEOUT_SECONDS = 10
_CLOSE_DELAY_SECONDS = 0.3


class StubServer:
    """Runs an event loop in its own thread until `close`."""

    def __init__(self) -> None:
        self._stubs: Mapping[Endpoint, WorkerStub] = {}
        self._connection_tasks: dict[asyncio.Task[None], WorkerStub] = {}
        self._listeners = _listen_on_loopback()
        self.port: int = self._listeners[0].getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._accept_tasks = [
            self._loop.create_task(self._accept_connections(listener)) for listener in self._listeners
        ]
        self._thread = threading.Thread(target=self._loop.run_forever, name="stub_server", daemon=True)
        self._thread.start()

    def set_stubs(self, stubs: Mapping[Endpoint, WorkerStub]) -> None:
        """Serve exactly `stubs`, and close all other connections: a redirected connection outlasts its fence."""
        self._stubs = dict(stubs)
        self._loop.call_soon_threadsafe(self._loop.call_later, _CLOSE_DELAY_SECONDS, self._close_stale_connections)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._cancel_tasks(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for listener in self._listeners:
            listener.close()

    async def _cancel_tasks(self) -> None:
        tasks = [*self._accept_tasks, *self._connection_tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _close_stale_connections(self) -> None:
        current_stubs = set(self._stubs.values())
        for task, stub in self._connection_tasks.items():
            if stub not in current_stubs:
                task.cancel()

    async def _accept_connections(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await self._loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.1)  # Probably out of file descriptors. The engine retries.
                continue
            destination = _get_original_destination(connection)
            stub = self._stubs.get(destination) if destination else None
            if stub is None:
                connection.close()
                continue
            task = self._loop.create_task(self._serve_connection(connection, stub))
            self._connection_tasks[task] = stub
            task.add_done_callback(self._connection_tasks.pop)

    async def _serve_connection(self, connection: socket.socket, stub: WorkerStub) -> None:
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: protocol,
                connection,
                ssl=stub.tls_context,
                ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_SECONDS if stub.tls_context else None,
            )
        except OSError as error:
            if isinstance(error, (ssl.SSLError, ConnectionResetError)):
                stub.failed_handshake_count += 1
            return
        try:
            await handle_connection(
                reader, asyncio.StreamWriter(transport, protocol, reader, self._loop), stub.handle_request
            )
        finally:
            transport.abort()


def _listen_on_loopback() -> list[socket.socket]:
    """Listen on the same port of 127.0.0.1 and, if available, ::1, which are the targets of a redirect."""
    listeners = [socket.create_server(("127.0.0.1", 0), backlog=4096)]
    port = listeners[0].getsockname()[1]
    with suppress(OSError):
        listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=4096))
    for listener in listeners:
        listener.setblocking(False)
    return listeners


def _get_original_destination(connection: socket.socket) -> Endpoint | None:
    """Return the destination before the redirect, from the kernel's connection tracking."""
    level, layout = (
        (socket.IPPROTO_IPV6, "!2xH4x16s4x")
        if connection.family == socket.AF_INET6
        else (socket.IPPROTO_IP, "!2xH4s8x")
    )
    try:
        port, address = struct.unpack(layout, connection.getsockopt(level, _SO_ORIGINAL_DST, struct.calcsize(layout)))
    except OSError:
        return None
    return Endpoint(socket.inet_ntop(connection.family, address), port)
