"""Runs `ebbtide quick-terminate` as a subprocess on a lab host."""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from tests.lab.waiting import wait_until

_MONITORING_URL = "http://127.0.0.1:9742"
_HIDE_PROGRAMS_SCRIPT = 'for name in nft ss; do mount --bind /dev/null "$(command -v $name)"; done; exec "$@"'
WITHOUT_NFT_AND_SS = ["unshare", "--mount", "sh", "-ec", _HIDE_PROGRAMS_SCRIPT, "sh"]
"""A `wrapper` that makes both programs unavailable to the agent, in a private mount namespace."""


class QuickTerminateProcess(ExitStack):
    """A context manager. `host` must have a network namespace, because the agent writes firewall rules."""

    def __init__(self, host, coordinator_url, wrapper=(), environment=None, **settings):
        super().__init__()
        assert host.namespace
        self.host, self._wrapper = host, wrapper
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ebbtide-quick-terminate-")))
        self._environment = {**os.environ, "EBBTIDE_STATE_DIR": str(self.home), **(environment or {})}
        settings = {"coordinator_url": coordinator_url, "state_dir": str(self.home), **settings}
        (self.home / "settings.json").write_text(json.dumps(settings))

    def __enter__(self):
        program = Path(sys.executable).with_name("ebbtide")
        command = [*self._wrapper, program, "quick-terminate", "--config", self.home / "settings.json"]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(self.host.wrap_command(*command), env=self._environment, stderr=log)
        self.callback(self.stop)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()
        print(self.log[-5000:], file=sys.stderr)

    @property
    def log(self):
        return (self.home / "log").read_text()

    def _fetch_page(self, path):
        assert self.process.poll() is None, self.log
        with self.host.enter_namespace():
            try:
                return urllib.request.urlopen(_MONITORING_URL + path, timeout=10).read().decode()
            except urllib.error.HTTPError as error:
                return error.read().decode()
            except OSError:
                return ""

    def get_health(self):
        return json.loads(self._fetch_page("/health") or "{}")

    def get_metric(self, name):
        """Return the sum of the samples whose line starts with `ebbtide_` followed by `name`."""
        lines = self._fetch_page("/metrics").splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"ebbtide_{name}"))

    def wait_for_workers(self, count):
        wait_until(
            lambda: self.get_health().get("workers", {}).get("serving") == count, f"{count} workers to be monitored"
        )
        return self

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f"the agent to log {text!r}", timeout=60, interval=0.05)

    def wait_for_cycles(self, count):
        """Wait for `count` more agent cycles. Each takes at least 0.2 s."""
        target_count = self.get_health()["cycles"] + count
        wait_until(lambda: self.get_health()["cycles"] >= target_count, f"{count} cycles")

    def get_fenced_addresses(self):
        return list_fenced_addresses(self.host)


def list_fenced_addresses(host):
    """Return the fenced addresses in `host`'s nftables, or None if the `ebbtide` table does not exist."""
    listing = subprocess.run(host.wrap_command("nft", "-j", "list table inet ebbtide"), capture_output=True)
    if listing.returncode:
        return None
    sets = [entry["set"] for entry in json.loads(listing.stdout)["nftables"] if "set" in entry]
    return {element["elem"]["val"]["concat"][0] for nft_set in sets for element in nft_set.get("elem", ())}
