"""The real agent and real nftables with a simulated cluster, all in one network namespace."""

import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.quick_terminate_process import QuickTerminateProcess

TASK_STATUS_PATH = "/v1/task/20270101_000000_00000_lab00.0.0.0/status"


class QuickTerminateHarness(ExitStack):
    def __init__(self, host):
        super().__init__()
        self.host = host
        rules = "set down { type ipv4_addr; }; chain input { type filter hook input priority 0; ip daddr @down drop; }"
        self.run_nft(f"table inet lab {{ {rules}; }}")

    def run_nft(self, script):
        subprocess.run(self.host.wrap_command("nft", script), check=True)

    def start(self, workers=2, cluster=None, **settings):
        self.cluster = self.enter_context(SimulatedHttpCluster(workers=workers, **(cluster or {})))
        self.agent = self.enter_context(
            QuickTerminateProcess(self.host, self.cluster.url, **settings)
        ).wait_for_workers(workers)
        return self.cluster.workers

    def disconnect_workers(self, *workers, operation="add"):
        self.run_nft(f"{operation} element inet lab down {{ {', '.join(worker.address for worker in workers)} }}")

    def reconnect_workers(self, *workers):
        self.disconnect_workers(*workers, operation="delete")

    def kill_worker_process(self, worker):
        """Close `worker`'s port. Unlike with `worker.kill`, its queries keep running, as on a real engine."""
        self.cluster.servers[worker.url].stop()
        # The fake server does not close connections that have not started their TLS handshake.
        command = self.host.wrap_command("ss", "--kill", "--tcp", "src", f"{worker.address}:{self.cluster.port}")
        subprocess.run(command, check=True, capture_output=True)


def fetch_url(url, context=None, timeout=30):
    try:
        with urllib.request.urlopen(url, timeout=timeout, context=context) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
