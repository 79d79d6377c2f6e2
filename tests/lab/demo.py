"""The README's two demonstrations: `dev.py demo configure` and `dev.py demo drain`."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.lab.ansible import build_local_inventory
from tests.lab.cluster import Cluster
from tests.lab.engines import TRINO
from tests.lab.isolation import isolate_environment
from tests.lab.load import SHORT_QUERY_NAMES, MixedLoad
from tests.lab.waiting import wait_until

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
OUTPUT_DIRECTORY = EXAMPLES_DIRECTORY / ".run"


def print_step(text):
    print(f"\n>>> {text}", flush=True)


def run_demo_playbook(*arguments):
    print_step(" ".join(["ansible-playbook", *map(str, arguments)]))
    environment = {
        "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
        "PYTHONWARNINGS": "ignore",
    }
    command = [Path(sys.executable).with_name("ansible-playbook"), *arguments]
    if status := subprocess.call(command, env=os.environ | environment, stdin=subprocess.DEVNULL):
        sys.exit(status)


def run_configure_demo(output_directory, *options):
    shutil.copytree(EXAMPLES_DIRECTORY / "emr", output_directory)
    run_demo_playbook(
        "ebbtide.trino.configure", "-i", os.path.relpath(output_directory / "inventory.yml"), "--diff", *options
    )
    print_step(
        f"The playbook changed a copy of examples/emr. The files are in {os.path.relpath(output_directory / 'nodes')}."
    )


def run_drain_demo(output_directory, *options):
    output_directory.mkdir(parents=True)
    os.environ["EBBTIDE_STATE_DIR"] = str(output_directory)
    with Cluster(TRINO, files={}, hive=True, start=False) as cluster:
        inventory = build_local_inventory(cluster)
        inventory["all"]["vars"] |= {
            "node_config_grant_shutdown": True,
            "node_config_node_failure": {"max_error_duration": "1m"},
        }
        (output_directory / "inventory.yml").write_text(yaml.safe_dump(inventory))
        playbook_options = ("-i", os.path.relpath(output_directory / "inventory.yml"), *options)
        run_demo_playbook("ebbtide.trino.configure", "--diff", *playbook_options)

        print_step(f"Starting Trino {TRINO.version}: a coordinator and two workers. This takes about half a minute.")
        cluster.start()
        with MixedLoad(cluster, SHORT_QUERY_NAMES) as load:
            print_step("Two clients now run queries continuously.")
            start_time = time.monotonic()
            run_demo_playbook(os.path.relpath(EXAMPLES_DIRECTORY / "drain.yml"), *playbook_options)
            elapsed = time.monotonic() - start_time
            print_step(f"Drained in {elapsed:.0f} s; Trino's built-in shutdown takes 240 s. Killing the worker.")
            cluster.workers[1].kill()
            initial_count = load.success_counts.total()
            wait_until(lambda: load.errors or load.success_counts.total() >= initial_count + 10, "ten more queries")
    print_step(f"{load.success_counts.total()} queries returned correct results, and {len(load.errors)} did not.")
    if load.errors:
        sys.exit("\n".join(load.errors))


def main():
    demos = {"configure": run_configure_demo, "drain": run_drain_demo}
    parser = argparse.ArgumentParser(prog="dev.py demo", description=__doc__)
    parser.add_argument("name", choices=demos)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed to ansible-playbook")
    arguments = parser.parse_args()
    isolate_environment()
    output_directory = OUTPUT_DIRECTORY / arguments.name
    shutil.rmtree(output_directory, ignore_errors=True)
    demos[arguments.name](output_directory, *arguments.options)


if __name__ == "__main__":
    main()
