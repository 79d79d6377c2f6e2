"""A client for Hadoop's real `Configuration` class, which runs in a JVM subprocess with the lab's Trino jars."""

import subprocess
from pathlib import Path

from tests.lab.engines import TRINO


class HadoopConfigurationClient:
    def __init__(self):
        class_path = f"{TRINO.install_dir}/plugin/exchange-hdfs/*"
        self.process = subprocess.Popen(
            [
                TRINO.java,
                "-XX:TieredStopAtLevel=1",
                "-cp",
                class_path,
                Path(__file__).with_name("ReadConfiguration.java"),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def load_properties(self, path):
        """Return each named key with its unexpanded value, or None if Hadoop rejects the file."""
        fields = self._send_request("all", "-", path)
        return (
            None
            if fields is None
            else {key: value for key, value in zip(fields[::2], fields[1::2], strict=True) if key}
        )

    def get_typed_value(self, path, getter, key):
        """Return None if Hadoop throws, or uses the default for an invalid boolean."""
        fields = self._send_request(getter, key, path)
        return fields and fields[0]

    def _send_request(self, *fields):
        print(*fields, file=self.process.stdin, flush=True)
        response = self.process.stdout.readline()
        assert response, "the JVM has exited"
        return None if response == "!\n" else [bytes.fromhex(field[1:]).decode() for field in response.split()]

    def close(self):
        self.process.communicate()
