"""Run time of the inventory plugin and drain_and_remove on small and large simulated clusters, including startup."""

import tempfile
import time

from tests.benchmarks.report import measure_median_seconds, print_table
from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import LOCAL_CONNECTION, run_playbook

EMPTY_PLAYBOOK = [{"hosts": "localhost", "gather_facts": False, "tasks": []}]


def measure_pool(worker_count, directory):
    with SimulatedHttpCluster(workers=worker_count) as cluster, FakeAws() as aws:
        group = aws.add_emr_group()
        for worker in cluster.workers:
            group.add_instance(worker.address, worker.kill)
        pool = {"provider": "emr", "cluster": aws.cluster_id}
        inventory_source = {"plugin": "ebbtide.trino.cluster", "coordinator_url": cluster.url, **pool}
        env = {**aws.environment, "EBBTIDE_STATE_DIR": directory, "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true"}
        inventory = {
            "trino_coordinator": {"hosts": {"coordinator": {**LOCAL_CONNECTION, "ebbtide_become": False}}},
            "trino_workers": {"hosts": {worker.node_id: LOCAL_CONNECTION for worker in cluster.workers}},
        }
        variables = {
            "ebbtide_coordinator_url": cluster.url,
            "ebbtide_pool": pool,
            "ebbtide_size": worker_count - worker_count // 10,
            "ebbtide_stay_down": False,  # Simulated workers have no systemd.
        }

        def measure_removal(*options):
            start_time = time.perf_counter()
            name = "ebbtide.trino.drain_and_remove"
            run_playbook(directory, name, *options, inventory=inventory, variables=variables, env=env)
            return time.perf_counter() - start_time

        inventory_seconds = measure_median_seconds(
            lambda: run_playbook(directory, EMPTY_PLAYBOOK, inventory=inventory_source, env=env), repeats=3
        )
        times = inventory_seconds, measure_removal("--check"), measure_removal()
        return worker_count, worker_count - len(group.existing_instances), *times


def main():
    rows = []
    for worker_count in (10, 1000):
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure_pool(worker_count, directory))
    print_table(["workers", "removed", "inventory, s", "plan (--check), s", "drain and remove, s"], rows)
