"""Samples the resident memory of the coordinator's agents during a fault-injection run."""

import re
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress

COORDINATOR_AGENTS = ("quick-terminate", "autoscale")


class MemorySampler(ExitStack):
    """`samples_mb[agent][pid]` has one sample for every 10 s of that process's lifetime."""

    def __init__(self, environment):
        super().__init__()
        self._environment, self._stop_event = environment, threading.Event()
        self.samples_mb = {agent: defaultdict(list) for agent in COORDINATOR_AGENTS}

    def __enter__(self):
        thread = threading.Thread(target=self._collect_samples, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._stop_event.set)
        return self

    def _collect_samples(self):
        while not self._stop_event.wait(10):
            for agent in COORDINATOR_AGENTS:
                pid = self._environment.get_agent_pid(agent)
                with suppress(OSError, TypeError):  # The process has just been killed.
                    status = self._environment.coordinator.resolve_path(f"/proc/{pid}/status").read_text()
                    self.samples_mb[agent][pid].append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024 / 1e6)

    def get_growth_mb(self, agent):
        """Return the maximum growth of any of `agent`'s processes after its first minute."""
        return max(max(samples[5:]) - samples[5] for samples in self.samples_mb[agent].values() if samples[5:])

    def get_peak_mb(self, agent):
        return max(map(max, self.samples_mb[agent].values()))
