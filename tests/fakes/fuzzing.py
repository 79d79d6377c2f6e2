"""Randomly mutates a valid response body, to simulate a proxy, another service or another engine version."""

import json
import tracemalloc
from contextlib import contextmanager

MAX_MEMORY_BYTES = 16 * 2**20
_EDGE_CASE_VALUES = (
    *(None, True, 0, -1, 10**400, 1.5, float("nan"), float("inf"), [], {}, [None], [[]], {"": {}}),
    *("", " ", "x", "\0", "\ud800", "-1s", "1e999", "NaN", "http://", "http://[", "http://a:99999", "http://a@b"),
    *("9" * 400 + "d", "31 Feb 2027 00:00:00 GMT", "1 Jan 99999 00:00:00 GMT", "0001-01-01T00:00:00+23:59"),
)


@contextmanager
def assert_memory_limit():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_MEMORY_BYTES
    finally:
        tracemalloc.stop()


def mutate_body(body, random):
    """Return a mutation of `body`. For JSON, it usually deletes or replaces one value, so that parsing succeeds."""
    try:
        document = json.loads(body)
    except ValueError:
        return _mutate_bytes(body, random)
    if random.random() < 0.1:
        return _mutate_bytes(body, random)
    root = [document]
    parent, key = random.choice(list(_iterate_json_nodes(root)))
    if parent is not root and random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = random.choice(_EDGE_CASE_VALUES)
    return json.dumps(root[0]).encode()


def _iterate_json_nodes(parent):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(child, (dict, list)):
            yield from _iterate_json_nodes(child)


def _mutate_bytes(body, random):
    start = random.randint(0, len(body))
    filler = random.choice([b"", random.randbytes(3), b"[" * 5000, b" NaN", b"e999", b"\r\n"])
    return body[:start] + filler + body[start + random.choice([0, 1, len(body)]) :]
