"""Drains on real Trino while clients submit short queries at a fixed rate. Each worker is killed once it is drained."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.benchmarks.bench_drain import measure_drain
from tests.benchmarks.report import print_table
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.waiting import wait_until

QUERY_RATE, CLIENT_COUNT, DRAIN_COUNT, WARM_UP_QUERY_COUNT = 35, 12, 1, 1000
SQL = "SELECT 1"


@contextmanager
def run_query_stream(cluster):
    """Submit `QUERY_RATE` queries per second, or fewer while all clients are busy. Yields the results and errors."""
    results, errors = [], []
    free_clients, stop_event = threading.Semaphore(CLIENT_COUNT), threading.Event()

    def run_query():
        try:
            rows = cluster.execute_query(SQL)
            (results if rows == [[1]] else errors).append(rows)
        except Exception as error:
            errors.append(repr(error))
        finally:
            free_clients.release()

    def submit_queries():
        next_time = time.monotonic()
        while not stop_event.wait(max(next_time - time.monotonic(), 0)):
            free_clients.acquire()
            executor.submit(run_query)
            next_time = max(next_time + 1 / QUERY_RATE, time.monotonic() - 1)

    with ThreadPoolExecutor(CLIENT_COUNT + 1) as executor:
        submitter = executor.submit(submit_queries)
        try:
            yield results, errors
        finally:
            stop_event.set()
            submitter.result()


def measure_drains():
    with Cluster(TRINO, DRAIN_COUNT + 1) as cluster, run_query_stream(cluster) as (results, errors):
        wait_until(lambda: errors or len(results) >= WARM_UP_QUERY_COUNT, "the servers to warm up", timeout=300)
        for worker in cluster.workers[:DRAIN_COUNT]:
            initial_count, start_time = len(results), time.monotonic()
            duration = measure_drain(cluster, worker)
            query_rate = (len(results) - initial_count) / (time.monotonic() - start_time)
            time.sleep(2)  # Include the queries that start just after the kill.
            yield worker.node_id, duration, query_rate, len(results) - initial_count, errors or 0, os.getloadavg()[0]


def main():
    header = ("worker", "seconds", "queries per second", "correct results", "errors", "load average")
    print_table(header, measure_drains())
