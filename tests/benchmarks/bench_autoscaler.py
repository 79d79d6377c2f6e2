"""The autoscaler's cycle time, memory and CPU usage with 1,000 simulated workers and 50 queries."""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.process_stats import measure_cpu_percent, read_peak_memory_mb
from tests.benchmarks.report import print_table
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.autoscaler import AutoscalerProcess, start_fake_cloud
from tests.lab.waiting import wait_until

WORKER_COUNT, SCALE_DOWN_COUNT, QUERY_COUNT = 1000, 100, 50


def collect_cycle_times(agent, is_complete):
    cycle_times = {}

    def sample_cycle_time():
        metrics = agent.fetch_metrics()
        if "agent_cycle_seconds" in metrics:
            cycle_times[metrics["agent_cycles_total"]] = metrics["agent_cycle_seconds"]
        return is_complete(cycle_times)

    wait_until(sample_cycle_time, "the autoscaler's cycles", timeout=100, interval=0.25)
    return list(cycle_times.values())


def measure_provider(provider):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(SimulatedHttpCluster(workers=WORKER_COUNT))
        cloud, group, pool = start_fake_cloud(stack, provider)
        for worker in cluster.workers:
            worker.cpu_load = 0.6
            group.add_instance(worker.address, worker.kill)
        for index in range(QUERY_COUNT):
            cluster.submit_query(3600, workers=cluster.workers[16 * index :][:100], running_drivers=100)

        def create_autoscaler(size):
            policy = {"min_workers": size, "max_workers": size}
            return AutoscalerProcess(directory, cloud, coordinator_url=cluster.url, pool=pool, policy=policy)

        with create_autoscaler(WORKER_COUNT) as agent:
            first_time, *steady_times = collect_cycle_times(agent, lambda cycle_times: len(cycle_times) == 3)
            cpu, memory = measure_cpu_percent(agent.process.pid, 10), read_peak_memory_mb(agent.process.pid)
        with create_autoscaler(WORKER_COUNT - SCALE_DOWN_COUNT) as agent:
            start_time = time.monotonic()
            _, *scale_down_times = collect_cycle_times(
                agent, lambda cycle_times: len(group.existing_instances) == WORKER_COUNT - SCALE_DOWN_COUNT
            )
            scale_down_seconds, memory = (
                time.monotonic() - start_time,
                max(memory, read_peak_memory_mb(agent.process.pid)),
            )
        assert not cluster.failed_queries
        assert not group.cloud_selected_instances
    return provider, first_time, statistics.median(steady_times), max(scale_down_times), scale_down_seconds, memory, cpu


def main():
    header = [
        "cloud",
        "first cycle (s)",
        "steady cycle (s)",
        f"slowest cycle while removing {SCALE_DOWN_COUNT} (s)",
        "scale-down (s)",
    ]
    print_table([*header, "peak memory (MB)", "steady CPU (% of a core)"], map(measure_provider, ("dataproc", "emr")))
