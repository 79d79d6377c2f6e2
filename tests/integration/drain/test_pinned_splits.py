"""The engine fails a query if it drops a worker between enumerating pinned splits and assigning them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.verification import (
    NODE_LIST_CACHE_SECONDS,
    CoordinatorSnapshot,
    SchedulerView,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.nodes import SHUTTING_DOWN
from tests.lab import warehouse
from tests.lab.ansible import run_tasks
from tests.lab.cluster import ALLOW_ALL, Cluster
from tests.lab.engines import ENGINES, TRINO
from tests.lab.load import SMALL_BUFFERS, TPCH_SCHEMA
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.cluster

# A join's probe side is scheduled after its build side. These make that take over 20 s, with few splits and no CPU.
SHORT_QUEUE_PROPERTIES = {
    "node-scheduler.max-splits-per-node": 2,
    "node-scheduler.min-pending-splits-per-task": 1,
    "node-scheduler.max-adjusted-pending-splits-per-task": 1,
}
SPLIT_COUNT = 56
SLOW_TABLE_PROPERTIES = f"split_count={SPLIT_COUNT}, pages_per_split=1, rows_per_page=1, page_processing_delay='5s'"


class PinnedSplitHarness:
    def __init__(self, cluster, clients):
        self.cluster, self._clients, self.target_worker = cluster, clients, cluster.workers[0]
        self.engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url}))
        cluster.execute_query(f"CREATE TABLE blackhole.default.slow (x bigint) WITH ({SLOW_TABLE_PROPERTIES})")

    def start_join(self, schema, **session):
        """Return a future of the join's rows, once the query is running."""
        sql = f"SELECT count(*) FROM {schema}.customer c JOIN blackhole.default.slow s ON c.custkey = s.x + 1"
        session |= {"join_distribution_type": "PARTITIONED", "join_reordering_strategy": "NONE"}
        states = set()
        query = self._clients.submit(
            self.cluster.execute_query, sql, session=session, on_page=lambda page: states.add(page["stats"]["state"])
        )
        wait_until(lambda: "RUNNING" in states or query.done(), "the join to run", interval=0.05)
        return query


@pytest.fixture
def harness():
    with (
        ThreadPoolExecutor(8) as clients,
        Cluster(TRINO, coordinator_properties=SHORT_QUEUE_PROPERTIES, hive=True) as cluster,
    ):
        yield PinnedSplitHarness(cluster, clients)


def test_drain_waits_until_pinned_splits_are_assigned(harness, tmp_path):
    query = harness.start_join(TPCH_SCHEMA)
    drain = {"coordinator_url": harness.cluster.url, "state_dir": str(tmp_path), "workers": [harness.target_worker.url]}
    run = run_tasks(tmp_path, [{"ebbtide.trino.trino_worker": {**drain, "state": "drained"}}])
    harness.target_worker.kill()
    assert query.result() == [[SPLIT_COUNT]]
    assert "pinned" in run.output


@pytest.mark.on_demand
def test_stock_shutdown_fails_queries_with_pinned_splits_unless_retried(harness):
    hive = warehouse.create_tables(harness.cluster)
    unaffected = [harness.start_join(hive), harness.start_join(TPCH_SCHEMA, retry_policy="QUERY")]
    running = harness.start_join(TPCH_SCHEMA)
    harness.engine.set_state(harness.engine.probe_node(harness.target_worker.url), SHUTTING_DOWN)
    # These start before the coordinator has noticed the shutdown, so no drain could wait for them.
    late = harness.start_join(TPCH_SCHEMA)
    unaffected += [harness.start_join(hive), harness.start_join(TPCH_SCHEMA, retry_policy="QUERY")]
    for query in (running, late):
        assert "NO_NODES_AVAILABLE" in str(query.exception())
        assert "UniformNodeSelector.computeAssignments" in query.exception().stack_summary
    assert [query.result() for query in unaffected] == [[[SPLIT_COUNT]]] * 4


@pytest.mark.on_demand
@pytest.mark.parametrize("engine_release", ENGINES, ids=str)
def test_running_stage_with_unassigned_pinned_splits_is_detected_and_fails_on_stock_shutdown(engine_release):
    """Neither client reads its rows. A scan of 400 splits per node fills the split queues; a scan of 1 does not."""
    catalogs = {"many": 400, "few": 1}
    files = ALLOW_ALL | {
        f"catalog/{name}.properties": f"connector.name=tpch\ntpch.splits-per-node={count}\n"
        for name, count in catalogs.items()
    }
    resume_event = threading.Event()
    with Cluster(engine_release, properties=SMALL_BUFFERS, files=files) as cluster, ThreadPoolExecutor(2) as clients:
        engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url, "request_timeout": 60}))

        def start_scan(catalog):
            query_ids = []

            def pause_at_first_rows(page):
                if "data" in page:
                    query_ids.append(page["id"])
                    resume_event.wait()

            sql = f"SELECT rpad(comment, 2000, 'x') FROM {catalog}.tiny.partsupp"
            future = clients.submit(cluster.execute_query, sql, on_page=pause_at_first_rows)
            wait_until(lambda: query_ids or future.done(), "the first rows", timeout=120)
            return query_ids[0], future

        def list_pinned_ids():
            return [
                query.query_id for query in CoordinatorSnapshot(engine, SchedulerView(engine)).list_pinned_queries()
            ]

        try:
            (_, assigned), (unassigned_id, unassigned) = start_scan("few"), start_scan("many")
            wait_until(lambda: list_pinned_ids() == [unassigned_id], "only the second scan to block drains", timeout=20)
            engine.set_state(engine.probe_node(cluster.workers[0].url), SHUTTING_DOWN)
            wait_until(lambda: engine.get_node_counts().draining_count, "the coordinator to notice", timeout=30)
            time.sleep(NODE_LIST_CACHE_SECONDS + 1)
        finally:
            resume_event.set()
        assert "NO_NODES_AVAILABLE" in str(unassigned.exception())
        assert len(assigned.result()) == 8000
