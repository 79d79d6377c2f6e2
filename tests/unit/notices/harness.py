"""The worker's agent with a simulated cluster, a fake metadata server and a fake clock."""

import subprocess
import sys
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime, DaemonTopic
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._cli.watch_notices import build_notice_agent
from ansible_collections.ebbtide.trino.plugins.module_utils._common import schema
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import HttpTimeoutError, send_request
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.lab.engine_stub import build_engine_stub_command
from tests.lab.waiting import wait_until


class NoticeHarness:
    def __init__(self, state_directory, metadata, platform, version="434", grace_period=120.0, **settings):
        self.clock, self.metadata, self.log_messages = FakeClock(), metadata, []
        self.cluster = SimulatedCluster(self.clock, version, workers=2, grace_period=grace_period)
        self.worker = self.cluster.workers[0]
        self.stay_down_marker = state_directory / "stay-down"
        self.config = state_directory / "config.properties"
        self.runtime = AgentRuntime(state_directory, self.clock, AgentLogger(self._record_log_message))
        self._settings = {
            "platform": platform,
            "metadata_url": metadata.url,
            "worker_url": self.worker.url,
            "coordinator_url": self.cluster.url,
            "engine_config": str(self.config),
            **settings,
        }
        self.processes, self.log_levels = [], []
        self.restart_agent()

    def restart_agent(self, **settings):
        validated_settings = schema.validate_settings(schema.load_schema("watch-notices"), self._settings | settings)
        self.agent = build_notice_agent(validated_settings, self.runtime, self._send_request)

    def _record_log_message(self, level, message):
        self.log_levels.append(level)
        self.log_messages.append(message)

    def _send_request(self, request):
        if request.url.startswith(self.metadata.url):
            # A long poll would take real time, so it is sent as a plain request.
            return send_request(request._replace(url=request.url.partition("?")[0]))
        if self.worker.unresponsive and request.url.startswith(self.worker.url):
            self.clock.sleep(request.timeout)
            raise HttpTimeoutError(f"{request.url} did not answer")
        return self.cluster.transport(request)

    def start_process(self, config=None):
        process = subprocess.Popen(build_engine_stub_command(sys.executable, config or self.config))
        self.processes.append(process)
        # Popen can return before the kernel has set the command line.
        wait_until(Path(f"/proc/{process.pid}/cmdline").read_bytes, "its command line", interval=0.001)
        return process

    def poll_monitors(self):
        for monitor in self.agent.monitors:
            with self.runtime.catch_errors(monitor.topic):
                self.agent.poll_monitor(monitor)

    def run_cycles(self, seconds, on_cycle=lambda: None):
        """Poll each notice source once, then run the agent's cycles as the daemon would for `seconds`."""
        self.poll_monitors()
        end_time = self.clock.now + seconds
        while (start_time := self.clock.now) < end_time:
            on_cycle()
            interval = 1
            with self.runtime.catch_errors(DaemonTopic.CYCLE):
                interval = self.agent.run_cycle()
            self.clock.now = max(self.clock.now, min(start_time + interval, end_time))

    @property
    def engine_stop_count(self):
        return self.runtime.metrics["notice_engine_stops_total"].get()

    def find_log_messages(self, text):
        return [message for message in self.log_messages if text in message]
