"""Playbook run time over SSH on 2 and 20 containers, and that of controller-only playbooks. Requires root."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.benchmarks.bench_properties import build_properties
from tests.benchmarks.report import measure_median_seconds, measure_seconds, print_table
from tests.fakes.emr_reconfiguration import ReconfiguringAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook, run_tasks
from tests.lab.boot import build_boot_bundle
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, start_engine_stub_for_node
from tests.lab.engines import TRINO
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

HOST_COUNTS = (2, 20)
LINEINFILE_ARGUMENTS = {
    "path": ENGINE_CONFIG_PATH,
    "regexp": "^{{ item.key | regex_escape }}=",
    "line": "{{ item.key }}={{ item.value }}",
}


def build_worker_properties(round_number):
    """Return the benchmark's properties that also apply to workers."""
    properties = build_properties(round_number)
    return {key: value for key, value in properties.items() if not key.startswith(("scheduler", "workerInfo"))}


def boot_containers(stack, count):
    """Return the inventory of `count` containers, each with real jars, an engine stub and a simulated cluster."""
    network, containers = stack.enter_context(NamespaceNetwork()), []
    for index in range(count):
        container = stack.enter_context(SystemdContainer(network.add_host(), shared=[TRINO.prefix]))
        container.run_command("ln", "-s", TRINO.install_dir, "/usr/lib/trino")
        with container.host.enter_namespace():
            cluster = stack.enter_context(SimulatedHttpCluster(workers=1))
        start_engine_stub_for_node(container, cluster.workers[0] if index else cluster.coordinator)
        containers.append(container)
    variables = {"ebbtide_platform": "none", "ebbtide_wheelhouse": build_agent_wheelhouse()}
    return build_container_inventory(
        containers[0], containers[1:], node_config_properties=build_worker_properties(0), **variables
    )


def measure_playbooks(directory, count):
    with ExitStack() as stack:
        inventory = boot_containers(stack, count)

        def measure_playbook(name, **options):
            return measure_seconds(
                partial(run_playbook, directory, f"ebbtide.trino.{name}", inventory=inventory, **options)
            )

        run_tasks(directory, [{"ping": {}}], inventory=inventory)  # Opens the SSH connections.
        lineinfile_task = {"lineinfile": LINEINFILE_ARGUMENTS, "loop": "{{ settings | dict2items }}", "become": True}
        return {
            "`configure`, 12 keys": measure_playbook("configure"),
            "`configure`, no changes": measure_playbook("configure"),
            "a play with a `lineinfile` loop": measure_seconds(
                partial(
                    run_tasks,
                    directory,
                    [lineinfile_task],
                    inventory=inventory,
                    variables={"settings": build_worker_properties(1)},
                )
            ),
            "`install_agents`": measure_playbook("install_agents"),
            "`install_agents`, no changes": measure_playbook("install_agents"),
            "`preflight`": measure_playbook("preflight", check=False),
        }


def measure_emr_configuration(directory, group_count):
    with ReconfiguringAws(delay=0, duration=0) as emr:
        for index in range(group_count):
            emr.add_emr_group(f"task{index}", 1)
        settings = {"node_failure": {"max_error_duration": "1m"}}
        options = {"cluster": emr.cluster_id, "while_busy": True, "trino_properties": settings}
        task = partial(run_tasks, directory, [{"ebbtide.trino.emr_configuration": options}], env=emr.environment)
        return {
            "`emr_configuration`": measure_seconds(task),
            "`emr_configuration`, no changes": measure_seconds(task),
        }


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        small, large = (
            measure_playbooks(directory, size) | measure_emr_configuration(directory, size) for size in HOST_COUNTS
        )
        header = ["seconds", *(f"{size} hosts or groups" for size in HOST_COUNTS)]
        print_table(header, [[case, small[case], large[case]] for case in small])
        print_table(
            ["playbook", "seconds"],
            [["`boot_bundle`", measure_median_seconds(lambda: build_boot_bundle(directory, "emr"), 3)]],
        )
