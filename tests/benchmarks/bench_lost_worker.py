"""The time from a worker's failure to the end of its queries on real engines, with and without quick-terminate.

Requires root and takes about 10 minutes. The baseline clusters wait, idle, while the others are measured in sequence.
"""

import time
from contextlib import ExitStack

from tests.benchmarks.report import print_table
from tests.fakes.aws import FakeAws
from tests.fakes.yarn import FakeYarn
from tests.lab.engines import ENGINES
from tests.lab.failure_cluster import FailureTestCluster, wait_until_running_on
from tests.lab.network import NamespaceNetwork

QUERY_DURATION_SECONDS = 6
"""The duration of a retryable query. A retry repeats all of it."""
FAULTS = PROCESS_KILLED, REPORTED_BY_YARN, REPORTED_BY_EC2, REPORTED_RUNNING = (
    "process killed",
    "host down, reported by YARN",
    "host down, reported by EC2",
    "host down, reported as running",
)


def inject_baseline_faults(cluster):
    """Kill one worker and disconnect the other, each while a query runs only on that worker."""
    killed_worker, disconnected_worker = cluster.workers
    queries = cluster.start_pinned_queries(30, killed_worker, disconnected_worker)
    fault_time = time.monotonic()
    killed_worker.kill()
    cluster.network.disconnect_host(disconnected_worker.host)
    return fault_time, queries


def format_latency(query, fault_time, as_expected):
    return f"{query.ended_at - fault_time:.1f}" if as_expected else f"UNEXPECTED ({query.error or query.rows})"


def measure_fault(cluster, fault):
    """Measure the seconds until a non-retryable query fails, and until each retryable query returns its result."""
    failed_worker, healthy_worker = cluster.workers
    address = cluster.network.controller.address
    with FakeYarn(address) as yarn, FakeAws(address) as aws, ExitStack() as stack:
        yarn.add_node(failed_worker.host.address, "RUNNING")
        group = aws.add_emr_group()
        instance = group.add_instance(failed_worker.host.address)
        ec2_source = {} if fault == REPORTED_BY_YARN else {"ec2": {"endpoint_url": aws.url}}
        stack.enter_context(cluster.run_agent(witnesses={"yarn": {"url": yarn.url}, **ec2_source}))
        pinned_seconds = 15
        non_retryable_query, unrelated_query = cluster.start_pinned_queries(
            pinned_seconds, failed_worker, healthy_worker
        )
        retryable_queries = {
            name: cluster.start_distributed_query(QUERY_DURATION_SECONDS, session)
            for name, session in cluster.build_retry_sessions().items()
        }
        wait_until_running_on(failed_worker, *retryable_queries.values())
        fault_time = time.monotonic()
        if fault == PROCESS_KILLED:
            failed_worker.kill()
        else:
            cluster.network.disconnect_host(failed_worker.host)
        if fault == REPORTED_BY_YARN:
            yarn.node_reports[0]["state"] = "LOST"
        elif fault == REPORTED_BY_EC2:
            group.terminate_instance(instance, 600)
        error_latency = format_latency(
            non_retryable_query.wait_for_completion(),
            fault_time,
            "NODE_DECOMMISSIONED" in (non_retryable_query.error or ""),
        )
        expected_rows = cluster.get_expected_rows(QUERY_DURATION_SECONDS)
        recovery_latencies = ", ".join(
            f"{name} {format_latency(query.wait_for_completion(), fault_time, query.rows == expected_rows)}"
            for name, query in retryable_queries.items()
        )
        unaffected = (
            "yes"
            if unrelated_query.wait_for_completion().rows == [[0]] * pinned_seconds
            else f"NO ({unrelated_query.error})"
        )
        if fault != FAULTS[-1]:
            cluster.replace_worker(failed_worker)
    print(cluster.engine, fault, error_latency, recovery_latencies, unaffected, sep="; ", flush=True)
    return error_latency, recovery_latencies, unaffected


def main():
    with NamespaceNetwork() as network, ExitStack() as clusters:
        baselines = {
            engine: inject_baseline_faults(clusters.enter_context(FailureTestCluster(engine, network)))
            for engine in ENGINES
        }
        results = {}
        for engine in ENGINES:
            with FailureTestCluster(engine, network) as cluster:
                for fault in FAULTS:
                    results[engine, fault] = measure_fault(cluster, fault)
        rows = []
        for (engine, fault), cells in results.items():
            fault_time, (killed_query, disconnected_query) = baselines[engine]
            query = (killed_query if fault == PROCESS_KILLED else disconnected_query).wait_for_completion(timeout=400)
            rows.append((f"{engine} {engine.version}", fault, format_latency(query, fault_time, query.error), *cells))
    print()
    header = ["engine", "fault", "baseline: error (s)", "agent: error (s)", "agent: result after retry (s)"]
    print_table([*header, "other query unaffected"], rows)
