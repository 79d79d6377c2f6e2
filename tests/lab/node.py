"""One real Trino or Presto server."""

import json
import signal
import subprocess
import urllib.request

from tests.lab.waiting import wait_until

# These options favour startup time over peak performance.
JVM_OPTIONS = ["-Xmx1500m", "-Xms512m", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC", "-XX:-BytecodeVerificationRemote"]
CATALOGS = ("tpch", "blackhole")


class ServerExitedError(Exception):
    """The server exited during startup. The message is the tail of its log."""


def format_properties(properties):
    return "".join(f"{key}={value}\n" for key, value in properties.items() if value is not None)


class Node:
    """A server with the layout of an unpacked tarball: `home` contains `lib`, `plugin` and `etc`."""

    def __init__(self, engine, home, host, port, properties, files=None, plugins=(), scheme="http", tls=None):
        self.engine, self.home, self.host, self.port, self.tls = engine, home, host, port, tls
        self.node_id = home.name
        self.url = f"{scheme}://{host.address}:{port}"
        self.etc = home / "etc"
        self.config = self.etc / "config.properties"
        self.log = home / "server.log"
        self.process = None
        self.shared_directories = []
        """Directories that it shares with the other nodes."""
        (home / "plugin").mkdir(parents=True)
        (home / "lib").symlink_to(engine.install_dir / "lib")
        for plugin in (*engine.plugins, *plugins):
            (home / "plugin" / plugin).symlink_to(engine.install_dir / "plugin" / plugin)
        identity = {"node.environment": "lab", "node.id": self.node_id}
        address = {"node.bind-ip": host.address, "node.internal-address": host.address}
        contents = {
            "config.properties": format_properties(properties),
            "node.properties": format_properties(identity | address),
            **{f"catalog/{name}.properties": f"connector.name={name}\n" for name in CATALOGS},
            **(files or {}),
        }
        for name, text in contents.items():
            (self.etc / name).parent.mkdir(parents=True, exist_ok=True)
            (self.etc / name).write_text(text)

    def build_command(self):
        """Return the command that the engine's launcher would run in `home`, with node.properties as -D options."""
        identity = [f"-D{line}" for line in (self.etc / "node.properties").read_text().splitlines()]
        return [
            str(self.engine.java),
            "-XX:+UnlockDiagnosticVMOptions",
            *JVM_OPTIONS,
            "-Djdk.attach.allowAttachSelf=true",
            *("-cp", f"{self.home}/lib/*"),
            *identity,
            f"-Dconfig={self.config}",
            self.engine.main_class,
        ]

    def start(self):
        with self.log.open("ab") as log:
            command = self.host.wrap_command(*self.build_command())
            self.process = subprocess.Popen(command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def get_json(self, path):
        request = urllib.request.Request(self.url + path, headers={f"{self.engine.header_prefix}-User": "lab"})
        with urllib.request.urlopen(request, timeout=10, context=self.tls) as response:
            return json.load(response)

    def _is_ready(self):
        if self.process is not None and not self.running:
            raise ServerExitedError(self.log.read_text(errors="replace")[-6000:])
        try:
            return not self.get_json("/v1/info")["starting"]
        except OSError:
            return False

    def wait_until_ready(self):
        wait_until(self._is_ready, f"{self.node_id} to start", timeout=300)
        return self

    def kill(self):
        if self.running:
            self.process.kill()
            self.process.wait()

    def suspend_process(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume_process(self):
        self.process.send_signal(signal.SIGCONT)
