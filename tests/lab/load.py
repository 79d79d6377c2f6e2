"""Clients that run queries with known results on a real cluster.

    with MixedLoad(cluster) as load:
        ...
    assert not load.errors

They read the cluster's Hive tables unless `schema` is set. Trino pins TPC-H splits to nodes, so any shutdown, the
built-in one included, can fail a TPC-H query that starts at that time.
See tests/integration/drain/test_pinned_splits.py.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.lab import warehouse
from tests.lab.waiting import wait_until

# With these properties, a slow reader's rows are buffered on the workers instead of the coordinator.
SMALL_BUFFERS = {"exchange.max-buffer-size": "256kB", "sink.max-buffer-size": "256kB"}
TPCH_SCHEMA = "tpch.tiny"
SHORT_QUERY_NAMES = ("short", "join")
MIXED_QUERY_NAMES = (*SHORT_QUERY_NAMES, "long", "slow reader")


@dataclass(frozen=True)
class QuerySpec:
    sql: str
    expected_result: object
    summarize_rows: Callable = list
    options: dict = field(default_factory=dict)


def create_long_query(cluster, seconds):
    """Return a `QuerySpec` that keeps a task on every worker for about `seconds`, and uses no CPU."""
    # Presto deduplicates identical blackhole splits. The GROUP BY still has a task on every worker.
    splits = 1 if cluster.engine.name == "presto" else 2 * max(len(cluster.workers), 2)
    table = f"blackhole.default.slow_{seconds}_{splits}"
    # One delayed page per split, and few enough splits that all of them run concurrently.
    table_properties = f"split_count={splits}, pages_per_split=1, rows_per_page=3, page_processing_delay='{seconds}s'"
    cluster.execute_query(f"CREATE TABLE IF NOT EXISTS {table} (x bigint) WITH ({table_properties})")
    return QuerySpec(f"SELECT count(x) FROM {table} GROUP BY x", [[3 * splits]])


def build_table_queries(schema):
    customers, orders, items = warehouse.CUSTOMER_COUNT, warehouse.ORDER_COUNT, warehouse.LINE_ITEM_COUNT
    return {
        "short": QuerySpec(
            f"SELECT count(*), sum(custkey) FROM {schema}.customer", [[customers, customers * (customers + 1) // 2]]
        ),
        "join": QuerySpec(
            f"SELECT count(*), count(DISTINCT c.nationkey) FROM {schema}.orders o "
            f"JOIN {schema}.customer c ON o.custkey = c.custkey JOIN {schema}.nation n ON c.nationkey = n.nationkey",
            [[orders, warehouse.NATION_COUNT]],
            options={"session": {"join_distribution_type": "PARTITIONED"}},
        ),
        "slow reader": QuerySpec(
            f"SELECT orderkey, linenumber, comment FROM {schema}.lineitem",
            (items, items),
            summarize_rows=lambda rows: (len(rows), len({(order, line) for order, line, _ in rows})),
            options={"read_delay": 2.0},
        ),
    }


TPCH_QUERIES = build_table_queries(TPCH_SCHEMA)


class MixedLoad:
    """A context manager that runs each of `query_names` in a loop, in its own thread. Exit waits for running queries.

    `success_counts` counts the correct results by query name, and `errors` lists every failure and incorrect result.
    """

    def __init__(
        self,
        cluster,
        query_names=MIXED_QUERY_NAMES,
        *,
        schema=None,
        long_seconds=20,
        query_interval=0.5,
        **query_options,
    ):
        self.cluster, self.success_counts, self.errors = cluster, Counter(), []
        table_queries = build_table_queries(schema or warehouse.create_tables(cluster))
        self._query_specs = {
            name: create_long_query(cluster, long_seconds) if name == "long" else table_queries[name]
            for name in query_names
        }
        self._query_interval, self._query_options = query_interval, query_options
        self._stop_event = threading.Event()
        self._started_query_names = set()
        self._clients = [threading.Thread(target=self._run_client, args=(name,), daemon=True) for name in query_names]

    def __enter__(self):
        for client in self._clients:
            client.start()
        wait_until(lambda: self.errors or len(self._started_query_names) == len(self._clients), "the load to start")
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        for client in self._clients:
            client.join(120)
            if client.is_alive():
                self.errors.append("a query did not complete within 120 s")

    def _run_client(self, name):
        spec = self._query_specs[name]

        def record_query_start(page):
            if page["stats"]["state"] in ("RUNNING", "FINISHING", "FINISHED"):
                self._started_query_names.add(name)

        while not self._stop_event.is_set():
            try:
                result = spec.summarize_rows(
                    self.cluster.execute_query(
                        spec.sql, on_page=record_query_start, **spec.options, **self._query_options
                    )
                )
            except Exception as error:
                self.errors.append(f"{name}, at {time.strftime('%X')}: {error!r}{getattr(error, 'stack_summary', '')}")
            else:
                if result == spec.expected_result:
                    self.success_counts[name] += 1
                else:
                    self.errors.append(f"{name}: expected {spec.expected_result}, got {result}")
            self._stop_event.wait(self._query_interval)
