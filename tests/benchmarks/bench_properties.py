"""`trino_properties` compared with `lineinfile` and `template`, the cost of jar validation, and scaling with size."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._config.jars.property_catalog import PropertyCatalog
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.properties_planner import plan_properties_edit
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import compile_request
from tests.benchmarks.report import measure_median_seconds, print_table
from tests.lab.ansible import run_tasks
from tests.lab.engines import ENGINES, TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

ROUND_COUNT = 3
VENDOR_FILE = "coordinator=true\nhttp-server.http.port=8889\ndiscovery.uri=http://localhost:8889\n"


def build_properties(round_number):
    """Return 20 properties whose values depend on `round_number`, so that every method writes in every round."""
    clients = ("exchange", "scheduler", "discovery", "node-manager", "workerInfo")
    number = 30 + round_number
    values = {"max-connections": number, **{f"{kind}-timeout": f"{number}s" for kind in ("connect", "request", "idle")}}
    return {f"{client}.http-client.{name}": value for client in clients for name, value in values.items()}


def build_tasks_by_method(directory, settings):
    def get_config_path(name):
        return str(directory / name / "etc/config.properties")

    return {
        "trino_properties, with jars": {
            "ebbtide.trino.trino_properties": {"path": get_config_path("jars"), "properties": settings}
        },
        "trino_properties, no jars": {
            "ebbtide.trino.trino_properties": {"path": get_config_path("bare"), "properties": settings}
        },
        "template": {
            "ansible.builtin.template": {"src": str(directory / "config.j2"), "dest": get_config_path("template")},
            "vars": {"settings": settings},
        },
        "lineinfile loop": {
            "ansible.builtin.lineinfile": {
                "path": get_config_path("lines"),
                "regexp": "^{{ item.key | regex_escape }}=",
                "line": "{{ item.key }}={{ item.value }}",
            },
            "loop": [{"key": key, "value": value} for key, value in settings.items()],
        },
    }


def measure_task_seconds(directory, build_round_tasks, **keywords):
    """Return the median seconds of each task by name. The first round warms Ansible's module cache and is excluded."""
    all_tasks = [
        {"name": name, **task} for number in range(ROUND_COUNT + 1) for name, task in build_round_tasks(number).items()
    ]
    junit_environment = {
        "ANSIBLE_CALLBACKS_ENABLED": "ansible.builtin.junit",
        "JUNIT_OUTPUT_DIR": str(directory / "junit"),
    }
    run = run_tasks(directory, all_tasks, env=junit_environment, **keywords)
    assert len(run.changed) == len(all_tasks)
    (report,) = (directory / "junit").iterdir()
    cases = list(ElementTree.parse(report).iter("testcase"))
    return {
        name: statistics.median([float(case.get("time")) for case in cases if f": {name}" in case.get("name")][1:])
        for name in build_round_tasks(0)
    }


def measure_play(title, directory, **keywords):
    for name in ("jars", "bare", "template", "lines"):
        (directory / name / "etc").mkdir(parents=True)
        (directory / name / "etc/config.properties").write_text(VENDOR_FILE)
    (directory / "jars/lib").symlink_to(TRINO.install_dir / "lib")
    (directory / "config.j2").write_text(
        VENDOR_FILE + "{% for k, v in settings.items() %}{{ k }}={{ v }}\n{% endfor %}"
    )
    seconds = measure_task_seconds(
        directory, lambda number: build_tasks_by_method(directory, build_properties(number)), **keywords
    )
    module_seconds = seconds["trino_properties, with jars"]
    print_table(
        [f"setting 20 keys {title}", "seconds", "relative to trino_properties"],
        [[name, duration, duration / module_seconds] for name, duration in seconds.items()],
    )


def measure_over_ssh():
    with (
        tempfile.TemporaryDirectory() as directory,
        NamespaceNetwork() as network,
        SystemdContainer(network.add_host(), shared=[directory, TRINO.install_dir]) as container,
    ):
        measure_play(
            "over SSH", Path(directory), inventory=build_container_inventory(container, [], ansible_become=True)
        )


def measure_jar_check():
    rows = []
    for engine in ENGINES:
        rows.append([f"{engine} {engine.version}", len(PropertyCatalog(engine.install_dir / "lib").bindings_by_key)])
        for text in (VENDOR_FILE, VENDOR_FILE + "query.max-memroy=1GB\n"):
            request = compile_request({"install_dir": engine.install_dir})
            rows[-1].append(
                measure_median_seconds(
                    lambda text=text, request=request: plan_properties_edit(text.encode(), None, request)
                )
            )
    print_table(["jars of", "keys", "valid file, seconds", "unknown key, seconds"], rows)


def measure_file_sizes(directory):
    """Use a catalog file, because no config.properties of these sizes would be valid."""
    (directory / "catalog").mkdir()
    paths = {f"{2 * count:,} lines": directory / f"catalog/{count}.properties" for count in (500, 5_000, 50_000)}
    for path in paths.values():
        entries = (
            f"# Why setting {index} is as it is\nhive.setting-{index}=value {index}\n"
            for index in range(int(path.stem))
        )
        path.write_text("connector.name=hive\n" + "".join(entries))

    def build_tasks(number):
        options = {name: {"path": str(path), "properties": build_properties(number)} for name, path in paths.items()}
        return {name: {"ebbtide.trino.trino_properties": options[name]} for name in paths}

    def run_check(path):
        subprocess.run([Path(sys.executable).with_name("ebbtide"), "check", path], check=True, capture_output=True)

    methods = {
        "library `edit_trino_properties`": lambda path: ebbtide.edit_trino_properties(
            path, build_properties(-1), dry_run=True
        ),
        "filter `from_trino_properties`": lambda path: ebbtide.from_trino_properties(path.read_text()),
        "`ebbtide check`": run_check,
    }
    rows = [["module `trino_properties`", *measure_task_seconds(directory, build_tasks).values()]]
    rows += [
        [method, *(measure_median_seconds(partial(action, path), ROUND_COUNT) for path in paths.values())]
        for method, action in methods.items()
    ]
    print_table(["seconds", *paths], rows)


def main():
    with tempfile.TemporaryDirectory() as directory:
        measure_play("locally", Path(directory))
    if os.geteuid() == 0:
        measure_over_ssh()
    measure_jar_check()
    with tempfile.TemporaryDirectory() as directory:
        measure_file_sizes(Path(directory))
