"""The time that a boot bundle adds to a worker's boot under systemd: the script, and the engine's pre-start step."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.report import print_table
from tests.lab.boot import build_boot_bundle, run_bundle, wait_for_bundle
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, start_engine_stub
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer


def measure_boot(script):
    """Return the seconds to run `script`, to start the engine's unit, and to start the agent. The jars are real."""
    with NamespaceNetwork() as network, SystemdContainer(network.add_host(), shared=[TRINO.prefix]) as container:
        container.run_command("ln", "-s", TRINO.install_dir, "/usr/lib/trino")
        start_time = time.perf_counter()
        if script:
            run_bundle(container, script, as_root=False)
        script_end_time = time.perf_counter()
        start_engine_stub(container, coordinator=False, port=8889, coordinator_url="http://127.0.0.1:9")
        engine_start_time = time.perf_counter()
        journal = wait_for_bundle(container) if script else ""
        end_time = time.perf_counter()
        if script:
            assert container.get_unit_state("ebbtide-watch-notices") == "active", journal
        return script_end_time - start_time, engine_start_time - script_end_time, end_time - engine_start_time


def main():
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        scripts = {"no bundle": None}
        for name, variables in {
            "settings and agents": {},
            "with the autoscaler's SDK": {"autoscaler_max_workers": 5},
        }.items():
            scripts[name] = build_boot_bundle(
                Path(directory, str(len(scripts))), "emr", ebbtide_config_path=ENGINE_CONFIG_PATH, **variables
            )[1]
        for name, script in scripts.items():
            seconds = map(statistics.median, zip(*(measure_boot(script) for _ in range(3)), strict=True))
            rows.append([name, script.stat().st_size / 1e6 if script else 0, *seconds])
    print_table(["bundle", "MB", "script, s", "engine's unit, s", "agent, s"], rows)
