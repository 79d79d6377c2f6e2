"""The modules' time, including ansible-playbook's startup, on a simulated cluster of 1,000 workers."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.report import measure_median_seconds, print_table
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_tasks

WORKER_COUNT = 1000
QUERY_COUNT = 20
# From this version on, the worker list has no node ids, which requires the most requests.
ENGINE_VERSION = "477"


def measure_commands(version, directory):
    with SimulatedHttpCluster(version, WORKER_COUNT) as cluster:
        options = {"coordinator_url": cluster.url, "state_dir": directory}
        # Long queries with a task on each worker that is not drained.
        for _ in range(QUERY_COUNT):
            cluster.submit_query(3600, workers=cluster.workers[101:]).create_time -= 60

        def measure_drain(workers):
            names = [worker.node_id for worker in workers]
            start_time = time.perf_counter()
            run_tasks(directory, [{"ebbtide.trino.trino_worker": {**options, "workers": names, "state": "drained"}}])
            return time.perf_counter() - start_time

        status_command = [Path(sys.executable).with_name("ebbtide"), "status", "--coordinator-url", cluster.url]
        ping_seconds = measure_median_seconds(lambda: run_tasks(directory, [{"ansible.builtin.ping": {}}]), 3)
        info_seconds = measure_median_seconds(
            lambda: run_tasks(directory, [{"ebbtide.trino.trino_cluster_info": options}]), 3
        )
        status_seconds = measure_median_seconds(
            lambda: subprocess.run(status_command, check=True, stdout=subprocess.DEVNULL), 3
        )
        drain_1_seconds, drain_100_seconds = measure_drain(cluster.workers[:1]), measure_drain(cluster.workers[1:101])
        return (
            version,
            ping_seconds,
            info_seconds,
            status_seconds,
            drain_1_seconds,
            drain_100_seconds,
            drain_100_seconds / drain_1_seconds,
        )


def main():
    header = ("version", "ping s", "trino_cluster_info s", "ebbtide status s", "drain 1 s", "drain 100 s", "100 / 1")
    with tempfile.TemporaryDirectory() as directory:
        print_table(header, [measure_commands(ENGINE_VERSION, directory)])
