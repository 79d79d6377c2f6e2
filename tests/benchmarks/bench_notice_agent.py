"""CPU usage, memory and latency of the worker's agent, compared with a shell polling loop."""

import os
import random
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging.artifact import (
    collect_agent_files,
    write_artifact,
)
from tests.benchmarks.process_stats import read_memory_mb, read_peak_memory_mb
from tests.benchmarks.report import print_table
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.lab.engine_stub import build_engine_stub_command
from tests.lab.network import find_free_port
from tests.lab.packages import install_python
from tests.lab.waiting import wait_until

WARM_UP_SECONDS, MEASUREMENT_SECONDS, NOTICE_SECONDS = 5, 60, 6
UNPACK_SCRIPT = (
    "import compileall, shutil, sys; shutil.unpack_archive(*sys.argv[1:]); compileall.compile_dir(sys.argv[2], quiet=2)"
)
SHELL_LOOP = """
token=$(curl -s --noproxy '*' -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 21600' $1/latest/api/token)
until curl -sf --noproxy '*' -H "X-aws-ec2-metadata-token: $token" $1/latest/meta-data/spot/instance-action; do
  sleep 1
done
curl -s --noproxy '*' -X PUT -H 'Content-Type: application/json' -H 'X-Trino-User: a' \\
  -d '"SHUTTING_DOWN"' $2/v1/info/state
sleep 60
"""


class WatcherProcess:
    def __init__(self, stack, name, platform, build_command):
        self.name, self.platform = name, platform
        self.metadata = stack.enter_context(FakeEc2Metadata() if platform == "ec2" else FakeGceMetadata())
        self.worker = stack.enter_context(SimulatedHttpCluster(workers=1)).workers[0]
        output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(
            build_command(self.metadata.url, self.worker.url), start_new_session=True, **output_options
        )
        stack.callback(self.process.wait)
        stack.callback(os.killpg, self.process.pid, signal.SIGKILL)

    def read_cpu_seconds(self):
        """Return the CPU time of the process's threads (nanosecond resolution) and of its reaped children."""
        directory = Path(f"/proc/{self.process.pid}")
        threads = sum(int(path.read_text().split()[0]) for path in directory.glob("task/*/schedstat")) / 1e9
        children = map(int, (directory / "stat").read_text().rpartition(")")[2].split()[13:15])
        return threads + sum(children) / os.sysconf("SC_CLK_TCK")

    def measure_drain_latency(self):
        time.sleep(random.random())
        start_time = time.monotonic()
        if self.platform == "ec2":
            self.metadata.schedule_spot_interruption(time.time() + NOTICE_SECONDS)
        else:
            self.metadata.preempt_instance()
        wait_until(lambda: self.worker.state == "SHUTTING_DOWN", "the drain", interval=0.002)
        return time.monotonic() - start_time


def prepare_agent_command(stack, directory, interpreter, platform):
    """Unpack and compile the agent as the installer does. Return a function that builds its command."""
    code_directory = tempfile.mkdtemp(dir=directory)
    subprocess.run([interpreter, "-c", UNPACK_SCRIPT, directory / "agent.zip", code_directory], check=True)
    engine = stack.enter_context(
        subprocess.Popen(build_engine_stub_command(interpreter, f"{code_directory}/config.properties"))
    )
    stack.callback(engine.kill)
    options = ("--platform", platform, "--state-dir", code_directory, "--metrics-port", str(find_free_port()))
    options += ("--preemption-notice", str(NOTICE_SECONDS), "--engine-config", f"{code_directory}/config.properties")
    return lambda metadata_url, worker_url: [
        *(
            interpreter,
            "-IS",
            code_directory,
            "watch-notices",
            *options,
            "--metadata-url",
            metadata_url,
            "--worker-url",
            worker_url,
        )
    ]


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_artifact(directory / "agent.zip", collect_agent_files())
        interpreters = {
            "3.9": install_python("3.9"),
            "(system)": "/usr/bin/python3",
            "3.15": install_python("3.15"),
        }
        watchers = [
            WatcherProcess(
                stack,
                f"agent, Python {version}",
                platform,
                prepare_agent_command(stack, directory, interpreter, platform),
            )
            for platform in ("ec2", "gce")
            for version, interpreter in interpreters.items()
        ]
        watchers.append(
            WatcherProcess(
                stack, "shell and curl, Spot only", "ec2", lambda *urls: ["sh", "-c", SHELL_LOOP, "-", *urls]
            )
        )
        time.sleep(WARM_UP_SECONDS)
        initial_cpu_seconds = [watcher.read_cpu_seconds() for watcher in watchers]
        time.sleep(MEASUREMENT_SECONDS)
        cpu_percentages = [
            100 * (watcher.read_cpu_seconds() - initial_seconds) / MEASUREMENT_SECONDS
            for watcher, initial_seconds in zip(watchers, initial_cpu_seconds, strict=True)
        ]
        latencies = [watcher.measure_drain_latency() for watcher in watchers]
        time.sleep(NOTICE_SECONDS)  # Include the handling of the deadline in the peak memory.
        rows = [
            (
                watcher.name,
                watcher.platform,
                cpu_percent,
                latency,
                read_peak_memory_mb(watcher.process.pid),
                read_memory_mb(watcher.process.pid, "RssAnon"),
            )
            for watcher, cpu_percent, latency in zip(watchers, cpu_percentages, latencies, strict=True)
        ]
    print_table(("watcher", "cloud", "% of a core", "notice to drain (s)", "peak RSS (MB)", "anonymous RSS (MB)"), rows)
