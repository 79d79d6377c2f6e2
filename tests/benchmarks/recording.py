"""Records a run of real Trino, against which the simulator's model is validated.

One worker is overloaded, a second joins, and then the first is drained while it runs a long query.
Both are throttled to the same fraction of a core, so that two workers have twice the capacity of one on any host.
"""

import json
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.process_stats import read_cpu_seconds
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.waiting import wait_until

CORES_PER_WORKER = 0.5
START_SECOND_WORKER_AT = 20
DRAIN_FIRST_WORKER_AT = 102
# (start in seconds, end in seconds, load in workers)
LOAD_PHASES = ((0, 10, 0.6), (10, 45, 1.6), (45, 80, 1.0), (80, 100, 2.4), (100, 130, 0.4))


class CpuThrottle(threading.Thread):
    """Suspends `node`'s process while its CPU usage exceeds `CORES_PER_WORKER`."""

    def __init__(self, node):
        super().__init__(daemon=True)
        self.node, self.stop_event = node, threading.Event()

    def run(self):
        credit, previous_time, previous_cpu_seconds = 0.0, time.monotonic(), read_cpu_seconds(self.node.process.pid)
        while not self.stop_event.wait(0.03):
            now, cpu_seconds = time.monotonic(), read_cpu_seconds(self.node.process.pid)
            credit = min(0.1, credit + (now - previous_time) * CORES_PER_WORKER - (cpu_seconds - previous_cpu_seconds))
            previous_time, previous_cpu_seconds = now, cpu_seconds
            (self.node.suspend_process if credit < 0 else self.node.resume_process)()

    def stop(self):
        self.stop_event.set()
        self.join()


def throttle_worker(cluster, worker):
    thread = CpuThrottle(worker)
    thread.start()
    cluster.callback(thread.stop)


def run_scan_query(cluster, scale, start_time):
    pages, arrival = [], time.monotonic()
    cluster.execute_query(f'SELECT sum(extendedprice * discount) FROM tpch."sf{scale}".lineitem', on_page=pages.append)
    seconds = time.monotonic() - arrival
    details = json.dumps(cluster.coordinator.get_json(f"/v1/query/{pages[-1]['id']}"))
    return {
        "arrival_s": round(arrival - start_time, 2),
        "cpu_s": pages[-1]["stats"]["cpuTimeMillis"] / 1000,
        "elapsed_s": round(seconds, 2),
        "workers": [worker.node_id for worker in cluster.workers if f'"nodeId": "{worker.node_id}"' in details],
    }


def plan_arrivals():
    """Return (arrival time, duration on one idle worker) pairs, with a long query just before the drain."""
    rng, plan = random.Random(1), [(DRAIN_FIRST_WORKER_AT - 2, 22)]
    for start, end, load in LOAD_PHASES:
        while start < end:
            plan.append((start, rng.choice((1.5, 1.5, 3, 6))))
            start += 3 / load * rng.uniform(0.4, 1.6)
    return sorted(plan)


def add_and_drain_workers(cluster, start_time):
    first, second = cluster.workers
    time.sleep(START_SECOND_WORKER_AT)
    second.start()
    wait_until(lambda: second.node_id in cluster.get_active_node_ids(), "the second worker", interval=2)
    join_time = time.monotonic() - start_time
    throttle_worker(cluster, second)
    time.sleep(max(0, start_time + DRAIN_FIRST_WORKER_AT - time.monotonic()))
    headers = {"Content-Type": "application/json", "X-Trino-User": "lab"}
    urllib.request.urlopen(
        urllib.request.Request(f"{first.url}/v1/info/state", b'"SHUTTING_DOWN"', headers, method="PUT")
    )
    return {"joined_s": round(join_time, 2), "drain_s": round(time.monotonic() - start_time, 2)}


def record_run():
    with Cluster(TRINO, workers=1) as cluster, ThreadPoolExecutor(64) as executor:
        warm_up = [run_scan_query(cluster, 0.3, 0) for _ in range(8)]
        scale_per_second = 0.3 * CORES_PER_WORKER / warm_up[-1]["cpu_s"]
        throttle_worker(cluster, cluster.workers[0])
        cluster.add_worker()
        start_time, queries = time.monotonic(), []
        resize_future = executor.submit(add_and_drain_workers, cluster, start_time)
        for arrival_offset, seconds in plan_arrivals():
            time.sleep(max(0, start_time + arrival_offset - time.monotonic()))
            queries.append(executor.submit(run_scan_query, cluster, round(seconds * scale_per_second, 2), start_time))
        return {**resize_future.result(), "queries": [query.result() for query in queries]}
