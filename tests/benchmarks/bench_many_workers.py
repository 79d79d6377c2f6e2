"""Detection latency, memory and CPU usage of quick-terminate with 1,000 simulated workers. Requires root."""

import time
from contextlib import suppress

from tests.benchmarks.process_stats import measure_cpu_percent, read_peak_memory_mb
from tests.benchmarks.report import print_table
from tests.fakes.aws import FakeAws
from tests.fakes.yarn import FakeYarn
from tests.lab.network import NamespaceNetwork
from tests.lab.quick_terminate_harness import TASK_STATUS_PATH, QuickTerminateHarness, fetch_url
from tests.lab.waiting import wait_until

WORKER_COUNT = 1000


def measure_detection_latency(worker, inject_fault, path=TASK_STATUS_PATH):
    """Return the seconds from `inject_fault()` until a task request to `worker` returns NODE_DECOMMISSIONED."""

    def is_fenced():
        with suppress(OSError):
            return "NODE_DECOMMISSIONED" in fetch_url(worker.url + path, timeout=0.1)[1]

    start_time = time.monotonic()
    inject_fault()
    wait_until(is_fenced, "the fence", interval=0.02)
    return time.monotonic() - start_time


def main():
    with (
        NamespaceNetwork() as network,
        QuickTerminateHarness(network.controller) as harness,
        FakeYarn() as yarn,
        FakeAws() as aws,
    ):
        status_sources = {"yarn": {"url": yarn.url}, "ec2": {"endpoint_url": aws.url}}
        killed_worker, reported_worker, unreported_worker, *other_workers = harness.start(
            workers=WORKER_COUNT, witnesses=status_sources
        )
        harness.cluster.submit_query(3600, workers=[killed_worker])
        retryable_query = harness.cluster.submit_query(3600, workers=[unreported_worker], retry_policy="QUERY")
        retryable_task_path = f"/v1/task/{retryable_query.query_id}.0"
        pid = harness.agent.process.pid

        def fail_and_report(*workers):
            harness.disconnect_workers(*workers)
            for worker in workers:
                yarn.add_node(worker.address, "LOST")

        rows = [
            ("CPU, all healthy (% of a core)", measure_cpu_percent(pid, 20), 15),
            (
                "process killed (s)",
                measure_detection_latency(killed_worker, lambda: harness.kill_worker_process(killed_worker)),
                2,
            ),
            (
                "host down, reported (s)",
                measure_detection_latency(reported_worker, lambda: fail_and_report(reported_worker)),
                3,
            ),
            (
                "host down, not reported (s)",
                measure_detection_latency(
                    unreported_worker, lambda: harness.disconnect_workers(unreported_worker), retryable_task_path
                ),
                17,
            ),
            (
                "600 hosts down, reported (s)",
                measure_detection_latency(other_workers[599], lambda: fail_and_report(*other_workers[:600])),
                3,
            ),
            ("CPU, 603 fenced (% of a core)", measure_cpu_percent(pid, 10), 15),
        ]
        harness.disconnect_workers(*other_workers[600:])
        rows.append(("CPU, all others unreachable (% of a core)", measure_cpu_percent(pid, 20), 15))
        rows.append(("peak memory, with boto3 (MB)", read_peak_memory_mb(pid), 100))
        assert len(harness.agent.get_fenced_addresses()) == 603
    print_table([f"{WORKER_COUNT} workers", "measured", "target"], rows)
