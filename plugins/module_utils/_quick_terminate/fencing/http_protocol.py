"""A minimal HTTP/1.1 and HTTP/2 server protocol that answers or drops a request based on its path and headers."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import h2.config
import h2.connection
import h2.events
import h2.exceptions

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\n"
_READ_TIMEOUT_SECONDS = 10
_READ_CHUNK_BYTES = 65536


class StubResponse(NamedTuple):
    status: HTTPStatus
    content_type: str
    body: bytes


RequestHandler = Callable[[str, Mapping[str, str]], Awaitable["StubResponse | None"]]
"""Takes a request's path and lowercase headers. Returns the response, or None to drop the request."""


async def handle_connection(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request_handler: RequestHandler
) -> None:
    """Serve one HTTP/1.1 request, or HTTP/2 requests until the client disconnects."""
    with suppress(OSError, EOFError, asyncio.TimeoutError, asyncio.LimitOverrunError, h2.exceptions.H2Error):
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _READ_TIMEOUT_SECONDS)
        if head == _HTTP2_PREFACE:
            await _Http2Connection(writer, request_handler).serve_requests(reader)
        else:
            await _serve_http1(head.decode("latin-1"), reader, writer, request_handler)


async def _serve_http1(
    head: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request_handler: RequestHandler
) -> None:
    request_line, *lines = head.split("\r\n")
    path = request_line.partition(" ")[2].partition(" ")[0]
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    response = await request_handler(path, headers)
    if response is None:
        return
    writer.write(
        f"HTTP/1.1 {response.status.value} {response.status.phrase}\r\nContent-Type: {response.content_type}\r\n"
        f"Content-Length: {len(response.body)}\r\nConnection: close\r\n\r\n".encode()
        + response.body
    )
    # Closing with an unread request body would reset the connection, and could discard the response.
    while await asyncio.wait_for(reader.read(_READ_CHUNK_BYTES), _READ_TIMEOUT_SECONDS):
        pass


class _Http2Connection:
    def __init__(self, writer: asyncio.StreamWriter, request_handler: RequestHandler) -> None:
        self._writer = writer
        self._request_handler = request_handler
        self._connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self._stream_tasks: set[asyncio.Task[None]] = set()

    async def serve_requests(self, reader: asyncio.StreamReader) -> None:
        self._connection.initiate_connection()
        received = _HTTP2_PREFACE
        try:
            while received:
                for event in self._connection.receive_data(received):
                    self._handle_event(event)
                self._flush_output()
                received = await reader.read(_READ_CHUNK_BYTES)
        finally:
            for task in self._stream_tasks:
                task.cancel()

    def _handle_event(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.DataReceived):
            self._connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.RequestReceived):
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in event.headers}
            task = asyncio.create_task(self._send_response(event.stream_id, headers))
            self._stream_tasks.add(task)
            task.add_done_callback(self._stream_tasks.discard)

    async def _send_response(self, stream_id: int, headers: Mapping[str, str]) -> None:
        response = await self._request_handler(headers.get(":path", ""), headers)
        with suppress(h2.exceptions.H2Error):  # The client may have reset the stream.
            if response is None:
                self._connection.reset_stream(stream_id)
            else:
                head = [(":status", str(response.status.value)), ("content-type", response.content_type)]
                self._connection.send_headers(stream_id, head)
                self._connection.send_data(stream_id, response.body, end_stream=True)
        self._flush_output()

    def _flush_output(self) -> None:
        self._writer.write(self._connection.data_to_send())
