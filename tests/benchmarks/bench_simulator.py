"""The simulator's speed, and its error against a recorded run of real Trino.

The default is recorded_run.json. EBBTIDE_BENCH_RECORD=1 records and uses a new run, which takes 3 minutes.
"""

import json
import os
from functools import partial
from pathlib import Path
from statistics import fmean, quantiles
from time import process_time
from timeit import timeit

from ebbtide._simulator.cluster_model import ClusterModel
from ebbtide._simulator.comparison import build_policy_variants
from ebbtide._simulator.replay import WorkerSpec, replay_workload
from ebbtide._simulator.workload import SimulatedQuery
from tests.benchmarks.recording import CORES_PER_WORKER, record_run
from tests.benchmarks.report import print_table
from tests.benchmarks.workloads import generate_workload, scale_workload

RECORDED_RUN = Path(__file__).with_name("recorded_run.json")


def simulate_recorded_run(run, placement, cpu_scale=1.0):
    """Return the queries of `run` with the durations and workers that the model predicts."""
    cluster, cpu = ClusterModel(CORES_PER_WORKER, placement), [query["cpu_s"] * cpu_scale for query in run["queries"]]
    # Every recorded query can saturate both workers.
    queries = [
        SimulatedQuery(recorded["arrival_s"], cpu_seconds, cpu_seconds / (2 * CORES_PER_WORKER))
        for recorded, cpu_seconds in zip(run["queries"], cpu, strict=True)
    ]
    events = [(query.arrival_time, partial(cluster.submit_query, query)) for query in queries]
    events += [
        (run["joined_s"], partial(cluster.add_workers, 1)),
        (run["drain_s"], partial(cluster.drain_workers, ["0"])),
    ]
    cluster.add_workers(1)
    for time, event in sorted(events, key=lambda event: event[0]):
        cluster.advance_time(time)
        event()
    cluster.advance_time(1e6)
    return [
        {
            "arrival_s": query.arrival_time,
            "elapsed_s": end - query.arrival_time,
            "workers": ["worker-1"] * (query.arrival_time < run["drain_s"]),
        }
        for query, end in cluster.finished_queries
    ]


def compute_statistics(run, queries):
    """Return the mean and 95th percentile of the query durations, and the seconds until the drained worker was idle."""
    times = [query["elapsed_s"] for query in queries]
    last_end_time = max(query["arrival_s"] + query["elapsed_s"] for query in queries if "worker-1" in query["workers"])
    return fmean(times), quantiles(times, n=20)[-1], last_end_time - run["drain_s"]


def print_model_error(run):
    recorded = compute_statistics(run, run["queries"])
    rows = [["real Trino", *(f"{seconds:.1f} s" for seconds in recorded)]]
    for placement, cpu_scale in (("pinned", 1), ("pinned", 1.2), ("balanced", 1), ("balanced", 1.2)):
        model = compute_statistics(run, simulate_recorded_run(run, placement, cpu_scale))
        cells = [
            f"{simulated:.1f} s ({simulated / measured - 1:+.0%})"
            for simulated, measured in zip(model, recorded, strict=True)
        ]
        rows.append([f"{placement}, CPU x {cpu_scale}", *cells])
    print_table(["", "mean query time", "95th percentile", "drain's wait for queries"], rows)


def print_speed():
    rows = []
    for name, workers in (("daily", 10), ("bursty", 100), ("bursty", 1000)):
        workload, worker_spec = scale_workload(generate_workload(name, 1001), workers), WorkerSpec(8, 300)
        variants = build_policy_variants(workload, worker_spec, {"max_workers": 2 * workers})
        timed_variants = [variant for variant in variants if variant.name in ("default", "dataproc-sample", "hpa-80")]
        seconds = [
            timeit(partial(replay_workload, workload, worker_spec, variant), number=1, timer=process_time)
            for variant in timed_variants
        ]
        rows.append([name, len(workload.queries), workers, *seconds])
    print_table(["workload", "queries", "workers", *(f"{variant.name}, CPU s" for variant in timed_variants)], rows)


def main():
    print_model_error(record_run() if os.environ.get("EBBTIDE_BENCH_RECORD") else json.loads(RECORDED_RUN.read_text()))
    print_speed()
