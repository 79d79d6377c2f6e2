import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.load_metrics import WORKER_SAMPLE_SIZE
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.unit.autoscaler.harness import build_load_collector


def create_monitored_cluster(workers=2, version="434"):
    cluster = SimulatedCluster(FakeClock(), version, workers)
    collector, _ = build_load_collector(cluster, cluster.transport)
    collector.collect_snapshot()

    def collect_snapshot():
        cluster.clock.sleep(5)
        return collector.collect_snapshot()

    return cluster, collect_snapshot, collector


@pytest.mark.parametrize("version", ["0.284", "351", "434", "480"])
def test_load_is_read_without_sql(version):
    cluster, collect_snapshot, _ = create_monitored_cluster(version=version)
    cluster.workers[0].cpu_load, cluster.workers[1].cpu_load = 0.5, 0.25
    cluster.workers[0].reserved_bytes = cluster.workers[0].memory_bytes
    cluster.submit_query(60, running_drivers=6, queued_drivers=30)
    cluster.submit_query(1)
    load = collect_snapshot().load
    assert (load.busy_cores, load.runnable_drivers, load.running_drivers, load.memory_used) == (6, 36, 6, 0.5)
    assert (load.running_queries, load.started_queries, load.waiting_queries) == (1, 2, 0)
    assert collect_snapshot().load.started_queries == 0
    assert cluster.transport.statement_count == 0


def test_queued_queries_count_only_after_admission():
    cluster, collect_snapshot, _ = create_monitored_cluster()
    queued_queries = [cluster.submit_query(60, is_held_in_queue=True) for _ in range(20)]
    load = collect_snapshot().load
    assert (load.running_queries, load.waiting_queries, load.started_queries) == (0, 0, 0)
    queued_queries[0].is_held_in_queue = False
    assert collect_snapshot().load.started_queries == 1


def test_waiting_query_is_counted_with_no_workers_and_a_full_queue():
    cluster, collect_snapshot, _ = create_monitored_cluster(workers=0)
    cluster.queue_is_full = True
    cluster.submit_query(5)
    cluster.submit_query(5, is_held_in_queue=True)
    assert collect_snapshot().load.waiting_queries == 1


@pytest.mark.parametrize(("workers", "field"), [(0, "waiting_queries"), (2, "running_queries")])
def test_hidden_queries_are_counted(workers, field):
    cluster, collect_snapshot, _ = create_monitored_cluster(workers)
    cluster.visible_users = {"ebbtide"}
    cluster.submit_query(60)
    collect_snapshot()
    assert getattr(collect_snapshot().load, field) == 1


def test_unresponsive_worker_sets_warning_and_keeps_its_load():
    cluster, collect_snapshot, _ = create_monitored_cluster()
    for worker in cluster.workers:
        worker.cpu_load = 0.5
    assert not collect_snapshot().warning
    cluster.workers[1].unresponsive = True
    for snapshot in (collect_snapshot(), collect_snapshot()):
        assert "worker-2" in snapshot.warning
        assert snapshot.load.busy_cores == 8


def test_worker_request_timeout_is_below_the_coordinator_timeout():
    cluster, _, _ = create_monitored_cluster()
    timeouts = {(request.url.startswith(f"{cluster.url}/"), request.timeout) for request in cluster.transport.requests}
    assert timeouts == {(True, 10), (True, 100), (False, 2)}  # 100 s is the total for a streamed list of queries.


def test_coordinator_restart_counts_no_started_queries():
    cluster, collect_snapshot, _ = create_monitored_cluster()
    cluster.coordinator.restart()
    for _ in range(9):
        cluster.submit_query(1)
    assert collect_snapshot().load.started_queries == 0


def test_large_cluster_is_polled_round_robin():
    cluster, collect_snapshot, _ = create_monitored_cluster(workers=3 * WORKER_SAMPLE_SIZE)
    for worker in cluster.workers:
        worker.cpu_load = 0.5
    polled_urls = []
    for _ in range(3):
        cluster.transport.requests.clear()
        assert collect_snapshot().load.busy_cores == 3 * WORKER_SAMPLE_SIZE * 4
        polled_urls += [request.url for request in cluster.transport.requests if request.url.endswith("/v1/status")]
    assert sorted(url for url in polled_urls if not url.startswith(cluster.url + "/")) == sorted(
        f"{worker.url}/v1/status" for worker in cluster.workers
    )


def test_candidates_have_query_count_and_oldest_query_age():
    cluster, collect_snapshot, collector = create_monitored_cluster(workers=3)
    cluster.submit_query(600, workers=cluster.workers[:1])
    collect_snapshot()
    cluster.submit_query(600, workers=cluster.workers[:2])
    snapshot = collect_snapshot()
    candidates = collector.build_candidates({worker.node_id: worker for worker in snapshot.workers}, snapshot.queries)
    assert [(item.query_count, item.oldest_query_seconds) for item in sorted(candidates)] == [(2, 10), (1, 5), (0, 0)]
