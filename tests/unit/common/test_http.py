import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import (
    HttpConnectionRefusedError,
    HttpTimeoutError,
    InvalidResponseError,
    Request,
    send_request,
)
from tests.lab.network import find_free_port


@contextmanager
def serve_raw_response(*chunks, chunk_delay=0.0):
    def serve_connection():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            for chunk in chunks:
                connection.sendall(chunk)
                time.sleep(chunk_delay)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_connection, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


def test_no_proxy_is_used_and_no_redirect_is_followed(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    header = b"HTTP/1.1 302 Found\r\nLocation: http://127.0.0.1:9/\r\nTransfer-Encoding: chunked\r\n\r\n"
    with serve_raw_response(header, b"2\r\nab\r\n", b"1\r\nc\r\n0\r\n\r\n") as url:
        response = send_request(Request("GET", url))
    assert (response.status, response.body, response.headers["location"]) == (302, b"abc", "http://127.0.0.1:9/")


@pytest.mark.parametrize("header", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_slow_response_raises_after_timeout(header):
    with serve_raw_response(header, *[b"x"] * 1000, chunk_delay=0.02) as url, pytest.raises(HttpTimeoutError):
        send_request(Request("GET", url, timeout=0.2))


@pytest.mark.parametrize(
    "content",
    [b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 2000, b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n[]", b"SSH-2.0\r\n"],
    ids=["too large", "truncated", "not HTTP"],
)
def test_oversized_truncated_or_non_http_response_raises(content):
    with serve_raw_response(content) as url, pytest.raises(InvalidResponseError):
        send_request(Request("GET", url, max_bytes=1000))


def test_closed_port_raises_connection_refused_error():
    with pytest.raises(HttpConnectionRefusedError):
        send_request(Request("GET", f"http://localhost:{find_free_port()}/"))
