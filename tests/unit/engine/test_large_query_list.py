"""The query list includes each query's SQL, so it must be parsed in bounded memory."""

import json
import tracemalloc
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.load_metrics import (
    LoadCollector,
    QueryCountingTransport,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import (
    HttpTimeoutError,
    InvalidResponseError,
    send_request,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.queries import JsonArrayParser
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.unit.common.test_http import serve_raw_response

HEADER = b"HTTP/1.1 200 OK\r\n\r\n"
JSON_VALUES = st.none() | st.integers() | st.text() | st.just({"a": [{}, "]}"]})


@contextmanager
def serve_queued_list(cluster, chunks, chunk_delay=0.0):
    """Yield a transport to `cluster` that reads the list of queued queries from a real socket that sends `chunks`."""
    with serve_raw_response(HEADER, *chunks, chunk_delay=chunk_delay) as url:
        yield (
            lambda request: (
                send_request(request._replace(url=url)) if "QUEUED" in request.url else cluster.transport(request)
            )
        )


def create_engine(cluster, transport, **options):
    return EngineClient(
        ConnectionConfig({"coordinator_url": cluster.url, **options}), transport, cluster.clock, threads=1
    )


@pytest.mark.parametrize("query_count", [300, pytest.param(5000, marks=pytest.mark.on_demand)])
@pytest.mark.slow
def test_autoscaler_reads_queued_queries_of_950_kb_in_bounded_memory(query_count):
    cluster = SimulatedCluster(FakeClock())
    expected_ids = [cluster.submit_query(1, is_held_in_queue=True).query_id for _ in range(query_count)]
    chunks = json.dumps(cluster.create_client().get_json("/v1/query")).encode().split(b"a secret")
    sql = b"x" * 950_000
    chunks = [part for chunk in chunks for part in (sql, chunk)][1:]
    with serve_queued_list(cluster, chunks) as transport:
        counting_transport = QueryCountingTransport(cluster.url, transport)
        tracemalloc.start()
        try:
            queries = (
                LoadCollector(create_engine(cluster, counting_transport, request_timeout=60), counting_transport)
                .collect_snapshot()
                .queries
            )
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert [query.query_id for query in queries] == expected_ids
    assert peak_bytes < 32 * 2**20


def test_slow_query_list_raises_after_request_timeout():
    cluster = SimulatedCluster(FakeClock())
    with (
        serve_queued_list(cluster, [b" "] * 1000, chunk_delay=0.02) as transport,
        pytest.raises(HttpTimeoutError, match=r"0\.2 s"),
    ):
        create_engine(cluster, transport, request_timeout=0.2).list_queries()


def parse_chunks(chunks, **limits):
    items = []
    parser = JsonArrayParser("the list", items.append, **{"batch_size": 1, **limits})
    for chunk in chunks:
        parser.feed(chunk)
    parser.close()
    return items


@given(
    st.lists(st.dictionaries(st.text(), JSON_VALUES, max_size=3), max_size=4),
    st.integers(1, 20),
    st.sampled_from([None, 1]),
)
def test_parser_result_is_independent_of_chunk_size(items, chunk_size, indent):
    content = json.dumps(items, indent=indent, ensure_ascii=False).encode()
    assert parse_chunks(content[index : index + chunk_size] for index in range(0, len(content), chunk_size)) == items


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"[", b"[{}", b"[{},", b"[{},]", b"[,{}]", b"[{}{}]", b"[{}]{}", b"[][]", b'[{"a]', b"[12]"]
)
@pytest.mark.parametrize("batch_size", [1, 100])
def test_truncated_or_malformed_list_is_never_accepted(content, batch_size):
    with pytest.raises(InvalidResponseError, match="the list"):
        parse_chunks((bytes([byte]) for byte in content), batch_size=batch_size)


def test_item_size_is_limited():
    with pytest.raises(InvalidResponseError, match=r"\b100\b"):
        parse_chunks([b'[{"a": "', *[b"x"] * 500], max_item_size=100)
