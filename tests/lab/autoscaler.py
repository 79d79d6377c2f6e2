"""Runs `ebbtide autoscale` as a subprocess against a fake cloud."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.observability import read_recent_decisions
from tests.fakes.aws import FakeAws
from tests.fakes.google import FakeGoogle
from tests.lab.network import find_free_port


def start_fake_cloud(stack, provider, **group_options):
    """Start a fake of `provider` ("dataproc" or "emr"). Return it, its instance group and the `pool` setting."""
    if provider == "dataproc":
        google = stack.enter_context(FakeGoogle(operation_time=2, page_size=500, **group_options))
        return google, google.secondary, google.pool_options
    aws = stack.enter_context(FakeAws())
    return aws, aws.add_emr_group(**group_options), {"provider": "emr", "cluster": aws.cluster_id}


class AutoscalerProcess:
    """A context manager that starts the autoscaler, and sends SIGKILL on exit.

    Another instance with the same `directory` resumes from the stored state.
    """

    def __init__(self, directory, cloud, **settings):
        self._state_directory = directory / "autoscale"
        self._config_path = directory / "autoscale.json"
        self._port = find_free_port()
        self._config_path.write_text(
            json.dumps({"state_dir": str(self._state_directory), "metrics_port": self._port, **settings})
        )
        self._environment = os.environ | cloud.environment | {"EBBTIDE_STATE_DIR": str(directory)}

    def __enter__(self):
        command = [Path(sys.executable).with_name("ebbtide"), "autoscale", "--config", self._config_path]
        self.process = subprocess.Popen(command, env=self._environment)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def list_actions(self):
        return [row["action"] for row in read_recent_decisions(self._state_directory)]

    def fetch_metrics(self):
        """Return the metrics by name, without the `ebbtide_` prefix; empty until the metrics port is open."""
        assert self.process.poll() is None, f"the autoscaler exited with status {self.process.returncode}"
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self._port}/metrics", timeout=10) as response:
                return {
                    name: float(value)
                    for name, value in re.findall(r"(?m)^ebbtide_(\S+) (\S+)", response.read().decode())
                }
        except OSError:
            return {}
