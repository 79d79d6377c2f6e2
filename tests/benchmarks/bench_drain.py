"""Drain time on each real engine under load, compared with the built-in shutdown of a worker of the same cluster.

Three drains use `trino_worker` under short queries. Twenty use `drain_and_remove` under mixed load, half on TPC-H and
half on Hive tables. Each drained worker is then killed.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.client import EngineClient
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.nodes import SHUTTING_DOWN
from tests.benchmarks.report import measure_seconds, print_table
from tests.fakes.aws import FakeAws
from tests.lab import warehouse
from tests.lab.ansible import build_local_inventory, run_playbook, run_tasks
from tests.lab.cluster import Cluster
from tests.lab.engines import ENGINES
from tests.lab.load import SHORT_QUERY_NAMES, SMALL_BUFFERS, TPCH_SCHEMA, MixedLoad
from tests.lab.waiting import wait_until

TIMED_DRAIN_COUNT, POOL_SIZE, ROUND_COUNT = 3, 5, 2


def measure_builtin_shutdown(cluster, worker):
    engine = EngineClient(ConnectionConfig({"coordinator_url": cluster.url}))
    engine.set_state(engine.probe_node(worker.url), SHUTTING_DOWN)
    return measure_seconds(worker.process.wait)


def measure_drain(cluster, worker):
    """Drain and kill `worker`. Return "playbook seconds (seconds from request to verification)"."""
    options = {"coordinator_url": cluster.url, "state_dir": str(cluster.home), "workers": [worker.url]}
    start_time = time.perf_counter()
    run = run_tasks(cluster.home, [{"ebbtide.trino.trino_worker": {**options, "state": "drained"}}])
    elapsed_seconds = time.perf_counter() - start_time
    worker.kill()
    return f"{elapsed_seconds:.1f} ({run.get_result('trino_worker')['workers'][0]['seconds']})"


def measure_sequential_drains(cluster, workers):
    with MixedLoad(cluster, SHORT_QUERY_NAMES, schema=TPCH_SCHEMA) as load:
        # A new worker's first TPC-H queries take seconds, because they generate the text pool.
        wait_until(lambda: load.errors or load.success_counts.total() >= 20, "the workers to warm up")
        times = ", ".join(measure_drain(cluster, worker) for worker in workers)
        time.sleep(2)  # Include the queries that start just after the last kill.
    return "`trino_worker`, one at a time", "short", len(workers), times, load.success_counts.total(), load.errors or 0


def measure_removals(cluster, aws):
    def launch_worker(instance):
        worker = cluster.add_worker().start()
        instance.address, instance.power_off = worker.host.address, worker.kill

    group = aws.add_emr_group(launch=launch_worker)
    pool_options = {"provider": "emr", "cluster": aws.cluster_id}
    scale_up_task = {"ebbtide.trino.worker_pool": {**pool_options, "coordinator_url": cluster.url, "size": POOL_SIZE}}
    env = {**aws.environment, "EBBTIDE_STATE_DIR": str(cluster.home)}
    for schema, round_number in product((TPCH_SCHEMA, warehouse.create_tables(cluster)), range(ROUND_COUNT)):
        run_tasks(cluster.home, [scale_up_task], env=env)
        cluster.wait_until_active(*cluster.workers[-POOL_SIZE:])
        run_options = {
            "inventory": build_local_inventory(cluster),
            "variables": {"ebbtide_pool": pool_options, "ebbtide_size": 0},
        }
        with MixedLoad(cluster, schema=schema, long_seconds=10 + round_number) as load:
            elapsed_seconds = measure_seconds(
                partial(run_playbook, cluster.home, "ebbtide.trino.drain_and_remove", env=env, **run_options)
            )
        assert not group.existing_instances
        method = "`drain_and_remove`, all at once"
        yield method, f"mixed, {schema}", POOL_SIZE, elapsed_seconds, load.success_counts.total(), load.errors or 0


def measure_engine(engine):
    """Yield the table rows for `engine`. The first worker acts as a core node and is never drained."""
    with (
        ThreadPoolExecutor(1) as executor,
        Cluster(engine, TIMED_DRAIN_COUNT + 2, properties=SMALL_BUFFERS, hive=True) as cluster,
    ):
        _, baseline_worker, *timed_workers = cluster.workers
        baseline = executor.submit(measure_builtin_shutdown, cluster, baseline_worker)
        yield measure_sequential_drains(cluster, timed_workers)
        with FakeAws() as aws:
            yield from measure_removals(cluster, aws)
        yield "built-in shutdown", "idle worker", 1, baseline.result(), "", ""


def main():
    header = ("engine", "method", "load", "workers", "seconds", "correct results", "errors")
    print_table(header, ((engine, *row) for engine in ENGINES for row in measure_engine(engine)))
