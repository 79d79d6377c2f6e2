"""An HTTP client with time and size limits. It uses no proxy and follows no redirect."""

from __future__ import annotations

import http.client
import io
import json
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Callable, NamedTuple, Protocol
from urllib.parse import urlsplit

from .errors import EbbtideError

MAX_RESPONSE_BYTES = 256 * 2**20
STREAM_SEGMENT_BYTES = 16 * 2**20
DEFAULT_PORTS = {"http": 80, "https": 443}


class HttpError(EbbtideError):
    """The request produced no usable response."""


class HttpConnectionRefusedError(HttpError):
    """The host is reachable, but no process listens on the port."""


class HttpTimeoutError(HttpError):
    pass


class TlsError(HttpError):
    pass


class InvalidResponseError(HttpError):
    """The response violates the protocol or exceeds a size limit."""


class BodyStream(NamedTuple):
    """Receives a 2xx response's body in chunks. `Response.body` is then empty, and `max_bytes` does not apply."""

    consume: Callable[[bytes], None]
    segment_timeout: float
    """Seconds for each `STREAM_SEGMENT_BYTES` of the body, from the start of the call. `timeout` limits the total."""


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str] = {}
    body: bytes | None = None
    timeout: float = 10.0
    """Seconds for the whole request, from name resolution to the last byte."""
    max_bytes: int = MAX_RESPONSE_BYTES
    tls: ssl.SSLContext | None = None
    """None verifies against the system's CA certificates."""
    stream: BodyStream | None = None


class Response(NamedTuple):
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = {}
    """Names are in lower case; the values of a repeated header are joined by commas."""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise InvalidResponseError(f"the response is not valid JSON; it starts with {self.body[:60]!r}") from None


class Transport(Protocol):
    def __call__(self, request: Request, /) -> Response:
        """Return the response, whatever its status. Raise `HttpError` if there is none."""


@lru_cache(maxsize=4096)
def parse_host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme]


def send_request(request: Request) -> Response:
    """The default `Transport`. It opens one connection per request, so it is thread-safe."""
    endpoint = request.url.partition("?")[0]
    deadline = _Deadline(request.timeout, request.stream.segment_timeout if request.stream else request.timeout)
    try:
        return _perform_request(request, deadline)
    except ConnectionRefusedError:
        raise HttpConnectionRefusedError(f"{endpoint} refuses connections") from None
    except (socket.timeout, TimeoutError):
        raise HttpTimeoutError(f"{endpoint} did not respond within {deadline.timeout:g} s") from None
    except ssl.SSLError as error:
        raise TlsError(f"TLS with {endpoint} failed: {getattr(error, 'verify_message', None) or error}") from None
    except OSError as error:
        raise HttpError(f"cannot reach {endpoint}: {error.strerror or error}") from None
    except (http.client.HTTPException, ValueError, KeyError) as error:
        # The exception's message is omitted, because it can quote a header that contains a credential.
        raise InvalidResponseError(
            f"the response from {endpoint} is truncated or is not valid HTTP ({type(error).__name__})"
        ) from None


class _Deadline:
    def __init__(self, total_timeout: float, segment_timeout: float) -> None:
        self._total_timeout, self._segment_timeout = total_timeout, segment_timeout
        self._total_end_time = time.monotonic() + total_timeout
        self.start_segment()

    def start_segment(self) -> None:
        """Restart the segment timeout. `timeout` becomes whichever of the two expires first."""
        segment = time.monotonic() + self._segment_timeout, self._segment_timeout
        self._end_time, self.timeout = min(segment, (self._total_end_time, self._total_timeout))

    def get_remaining_seconds(self) -> float:
        seconds = self._end_time - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds


class _DeadlineSocket(io.RawIOBase):
    """The subset of a socket that http.client uses, with a deadline: a socket's timeout restarts at each byte."""

    def __init__(self, connection: socket.socket, deadline: _Deadline) -> None:
        self._connection, self._deadline = connection, deadline

    def sendall(self, data: bytes) -> None:
        self._connection.settimeout(self._deadline.get_remaining_seconds())
        self._connection.sendall(data)

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(self._deadline.get_remaining_seconds())
        return self._connection.recv_into(buffer)

    def readable(self) -> bool:
        return True

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(_DeadlineSocket(self._connection, self._deadline))


def _perform_request(request: Request, deadline: _Deadline) -> Response:
    parts = urlsplit(request.url)
    host, port = parse_host_and_port(request.url)
    connection = _open_connection(host, port, deadline)
    try:
        if parts.scheme == "https":
            connection.settimeout(deadline.get_remaining_seconds())
            connection = (request.tls or ssl.create_default_context()).wrap_socket(connection, server_hostname=host)
        client = http.client.HTTPConnection(host, port)
        client.sock = _DeadlineSocket(connection, deadline)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        client.request(request.method, target, request.body, {"User-Agent": "ebbtide", **request.headers})
        response = client.getresponse()
        body = _read_body(response, request, deadline)
        return Response(
            response.status, body, {name.lower(): response.getheader(name, "") for name in response.headers}
        )
    finally:
        connection.close()


def _read_body(response: http.client.HTTPResponse, request: Request, deadline: _Deadline) -> bytes:
    body, segment_bytes = bytearray(), 0
    while chunk := response.read(2**16):
        if request.stream and 200 <= response.status < 300:
            request.stream.consume(chunk)
            segment_bytes += len(chunk)
            if segment_bytes >= STREAM_SEGMENT_BYTES:
                segment_bytes = 0
                deadline.start_segment()
            continue
        body += chunk
        if len(body) > request.max_bytes:
            raise InvalidResponseError(
                f"the response from {request.url} is larger than the limit of {request.max_bytes} bytes"
            )
    if response.length:
        raise http.client.IncompleteRead(b"")
    return bytes(body)


def _open_connection(host: str, port: int, deadline: _Deadline) -> socket.socket:
    """Try each address of `host`. Raise `ConnectionRefusedError` only if all of them refuse."""
    addresses = resolve_host(host, deadline.get_remaining_seconds())
    last_error: OSError = ConnectionRefusedError()
    for index, address in enumerate(addresses):
        try:
            connection = socket.create_connection(
                (address, port), deadline.get_remaining_seconds() / (len(addresses) - index)
            )
        except ConnectionRefusedError:
            continue
        except OSError as error:
            last_error = error
        else:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
    raise last_error


def resolve_host(host: str, timeout: float) -> list[str]:
    """Return the IP addresses of `host`, or raise `OSError`. The resolver has no timeout, so it runs in a thread."""
    addresses: list[str] = []

    def resolve_addresses(flags: int) -> None:
        try:
            entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=flags)
        except (OSError, UnicodeError):
            return
        addresses.extend(str(entry[4][0]) for entry in entries)

    resolve_addresses(socket.AI_NUMERICHOST)
    if not addresses:
        resolver = threading.Thread(target=resolve_addresses, args=(0,), daemon=True)
        resolver.start()
        resolver.join(timeout)
    if not addresses:
        raise OSError(f"the name {host} does not resolve")
    return addresses
