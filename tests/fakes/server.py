"""The HTTP server that all fakes subclass. Decorate methods with `route`, or override `handle_request`.

class Greeter(FakeServer):
    @route("GET", "/hello/(?P<name>.+)")
    def get_greeting(self, request, name):
        return {"hello": name}
"""

import json
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class FakeResponse(Exception):  # noqa: N818 (a response that can be raised, not an error)
    """A handler returns or raises it. A `body` other than str or bytes is encoded as JSON."""

    status: int = 200
    body: object = b""
    headers: dict[str, str] = field(default_factory=dict)


class DropConnectionError(Exception):
    """A handler raises it to close the connection without a response."""


def route(method, pattern):
    """Register a handler, which receives the request and the named groups of `pattern`.

    It returns a `FakeResponse`, or only a body.
    """

    def decorate(function):
        function.route = (method, re.compile(pattern))
        return function

    return decorate


class FakeServer:
    """A context manager that serves with one thread per connection.

    A handler's exception produces status 500, and is raised again on exit.
    """

    def __init__(self, address="127.0.0.1", port=0, tls=None):
        self.address, self.port, self.tls = address, port, tls
        self.requests = []
        self.stopped = threading.Event()
        self._handler_errors = []
        self._connections = set()
        members = {name: member for cls in type(self).__mro__ for name, member in vars(cls).items()}
        self._routes = [(*member.route, name) for name, member in members.items() if hasattr(member, "route")]

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.address}:{self.port}"

    def handle_request(self, request):
        for method, pattern, name in self._routes:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                return getattr(self, name)(request, **match.groupdict())
        return FakeResponse(404)

    def start(self):
        self.stopped.clear()
        self._listener = _Listener((self.address, self.port), _Handler)
        self._listener.fake = self
        self.port = self._listener.server_address[1]
        threading.Thread(target=self._listener.serve_forever, args=(3600,), daemon=True).start()
        return self

    def stop(self):
        """Close the port and all open connections, as a killed process does. `start` reopens the port."""
        if self.stopped.is_set():
            return
        self.stopped.set()
        for connection in (self._listener.socket, *self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._listener.shutdown()
        self._listener.server_close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        if self._handler_errors:
            raise self._handler_errors[0]

    def _create_response(self, request):
        self.requests.append(request)
        try:
            response = self.handle_request(request)
        except FakeResponse as raised_response:
            return raised_response
        except DropConnectionError:
            return None
        except Exception as error:
            self._handler_errors.append(error)
            return FakeResponse(500, f"the fake's handler raised {error!r}")
        return response if isinstance(response, FakeResponse) else FakeResponse(200, response)


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection, client, listener):
        self.fake = listener.fake
        # A client that disconnects early or rejects the certificate is not an error in the fake.
        with suppress(OSError):
            if self.fake.tls:
                connection = self.fake.tls.wrap_socket(connection, server_side=True)
            self.fake._connections.add(connection)
            super().__init__(connection, client, listener)
        self.fake._connections.discard(connection)
        connection.close()

    def _serve_request(self):
        target = urlsplit(self.path)
        query = dict(parse_qsl(target.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.fake._create_response(Request(self.command, unquote(target.path), query, self.headers, body))
        if response is None:
            self.close_connection = True
        else:
            self._send_fake_response(response)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = _serve_request

    def _send_fake_response(self, response):
        body, headers = response.body, response.headers
        if not isinstance(body, str | bytes):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
