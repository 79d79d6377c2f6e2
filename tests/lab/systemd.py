"""Containers that boot systemd on a `NamespaceNetwork`, with sshd and sudo for Ansible. Requires root.

with NamespaceNetwork() as network, Cluster(TRINO, network=network, start=False) as cluster:
    containers = [cluster.enter_context(SystemdContainer(node.host, node)) for node in cluster.nodes]
    for container in containers:
        container.start_engine()
    cluster.wait_until_active(*cluster.workers)
    inventory = build_container_inventory(containers[0], containers[1:])
    run_playbook(directory, "ebbtide.trino.install_agents", inventory=inventory)
"""

import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.lab import isolation
from tests.lab.packages import get_cached_directory
from tests.lab.waiting import wait_until

PACKAGES = ("systemd", "systemd-sysv", "dbus", "python3", "sudo", "openssh-server", "iproute2", "nftables")
LOGIN_USER = "admin"
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MASKED_UNITS = ("apt-daily.timer", "apt-daily-upgrade.timer", "console-getty.service", "e2scrub_reap.service")


def build_debian_root():
    def bootstrap_debian(directory):
        command = ["debootstrap", "--variant=minbase", f"--include={','.join(PACKAGES)}", "bookworm", directory]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return get_cached_directory("debian-bookworm", bootstrap_debian)


class SystemdContainer(ExitStack):
    """A context manager that boots a container. Only writes to `node.home` and the `shared` directories persist.

    Every unit and login gets `ISOLATED_ENVIRONMENT`, overridden by `environment`.
    """

    def __init__(self, host, node=None, *, shared=(), environment=None):
        super().__init__()
        assert host.namespace, "host must belong to a NamespaceNetwork, which has no external route"
        self.host, self.node = host, node
        self._binds = [f"--bind={directory}" for directory in shared]
        if node:
            self._binds += [f"--bind={directory}" for directory in (node.home, *node.shared_directories)]
            self._binds.append(f"--bind-ro={node.engine.prefix}")
        self._environment = isolation.ISOLATED_ENVIRONMENT | (environment or {})

    def __enter__(self):
        try:
            self._directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ebbtide-container-")))
            self._boot_container()
            self._add_login_user()
        except BaseException:
            self.close()
            raise
        return self

    def _boot_container(self):
        assignments = [f"{name}={value}" for name, value in self._environment.items()]
        files = {
            "/etc/systemd/system.conf.d/lab.conf": f"[Manager]\nDefaultEnvironment={' '.join(assignments)}\n",
            "/etc/hostname": f"{self.host.namespace}\n",
            # The engines refuse to start on a host whose own name does not resolve.
            "/etc/hosts": f"127.0.0.1 localhost\n{self.host.address} {self.host.namespace}\n",
            "/etc/environment": "\n".join(assignments) + "\n",
            # Otherwise systemd-tmpfiles empties /tmp at boot, including the shared directories.
            "/etc/tmpfiles.d/tmp.conf": "d /tmp 1777\n",
        }
        for index, (path, text) in enumerate(files.items()):
            (self._directory / str(index)).write_text(text)
            self._binds.append(f"--bind-ro={self._directory / str(index)}:{path}")
        nspawn = [
            *("systemd-nspawn", "--boot", "--quiet", f"--directory={build_debian_root()}", "--volatile=overlay"),
            *(f"--machine={self.host.namespace}", f"--network-namespace-path={self.host.namespace_path}"),
            *("--register=no", "--keep-unit", "--resolv-conf=off", "--link-journal=no", "--timezone=off"),
            *("--console=pipe", "--capability=CAP_NET_ADMIN", *self._binds),
            *("--", *(f"systemd.mask={unit}" for unit in _MASKED_UNITS)),
        ]
        join_cgroups = "".join(f"echo $$ > {cgroup}/cgroup.procs; " for cgroup in self._create_cgroups())
        self._console_log = self._directory / "console.log"
        with self._console_log.open("w") as console:
            command = ["sh", "-ec", f"{join_cgroups}exec {shlex.join(nspawn)}"]
            self._nspawn = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        self._init_pid = None
        self.callback(self.force_power_off)
        self._init_pid = wait_until(self._find_init_pid, "systemd to start", interval=0.05)
        wait_until(lambda: self.get_unit_state("multi-user.target") == "active", "the container to boot", interval=0.1)

    def _create_cgroups(self):
        """Create cgroups for this container alone, because systemd manages the whole cgroup that it starts in."""
        roots = (
            [_CGROUP_ROOT]
            if (_CGROUP_ROOT / "cgroup.procs").exists()
            else [_CGROUP_ROOT / "systemd", _CGROUP_ROOT / "unified"]
        )
        cgroups = [root / self.host.namespace for root in roots if root.exists()]
        for cgroup in cgroups:
            cgroup.mkdir()
            self.callback(wait_until, lambda cgroup=cgroup: _remove_cgroup(cgroup), f"{cgroup} to be removed")
        return cgroups

    def _find_init_pid(self):
        assert self.running, self._console_log.read_text()
        for child in Path(f"/proc/{self._nspawn.pid}/task/{self._nspawn.pid}/children").read_text().split():
            with suppress(OSError):
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return int(child)
        return None

    def _add_login_user(self):
        key = self._directory / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        self.run_command("useradd", "--create-home", "--password", "*", LOGIN_USER)
        self.write_file(f"/home/{LOGIN_USER}/.ssh/authorized_keys", key.with_suffix(".pub").read_text())
        self.write_file(
            "/etc/sudoers.d/lab", f"Defaults env_file=/etc/environment\n{LOGIN_USER} ALL=(ALL) NOPASSWD: ALL\n"
        )

    @property
    def ansible_variables(self):
        # Lab networks reuse addresses, so each container has its own SSH control socket.
        options = f"ControlMaster=auto ControlPersist=60s ControlPath={self._directory}/ssh StrictHostKeyChecking=no"
        return {
            "ansible_host": self.host.address,
            "ansible_user": LOGIN_USER,
            "ansible_ssh_private_key_file": str(self._directory / "key"),
            "ansible_ssh_args": "-F none -o UserKnownHostsFile=/dev/null -o " + " -o ".join(options.split()),
            "ansible_python_interpreter": "/usr/bin/python3",
        }

    @property
    def running(self):
        return self._nspawn.poll() is None

    def resolve_path(self, path):
        """Return the host's path to the container's `path`. Absolute symlinks in it resolve against the host's root."""
        return Path(f"/proc/{self._init_pid}/root") / str(path).lstrip("/")

    def write_file(self, path, text, mode=0o644):
        target = self.resolve_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(mode)

    def run_command(self, *argv, check=True):
        """Run `argv` as root in the container and return its stripped stdout."""
        completed = subprocess.run(
            ["nsenter", f"--target={self._init_pid}", "--all", *map(str, argv)],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **self._environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert not check or completed.returncode == 0, f"{argv} failed: {completed.stdout}{completed.stderr}"
        return completed.stdout.strip()

    def get_unit_state(self, unit):
        return self.run_command("systemctl", "is-active", unit, check=False)

    def get_unit_property(self, unit, name):
        return self.run_command("systemctl", "show", "--value", f"--property={name}", unit)

    def read_journal(self, unit):
        return self.run_command("journalctl", "--output=cat", "--unit", unit)

    def start_service(self, unit, command, **directives):
        """Install, enable and start `unit`, with `directives` in its [Service] section."""
        lines = [f"{name}={value}" for name, value in {"ExecStart": shlex.join(command), **directives}.items()]
        text = "\n".join(["[Service]", *lines, "[Install]", "WantedBy=multi-user.target", ""])
        self.write_file(f"/etc/systemd/system/{unit}", text)
        self.run_command("systemctl", "enable", "--now", unit)

    def start_engine(self, restart="always"):
        """Start the node as trino.service or presto.service, as the user of that name, without waiting for startup."""
        node, name = self.node, self.node.engine.name
        self.run_command("useradd", "--system", name)
        self.run_command("chown", "--recursive", "--no-dereference", f"{name}:", node.home)
        self.run_command("chmod", "a+x", "/root")
        self.start_service(
            f"{name}.service",
            node.build_command(),
            User=name,
            WorkingDirectory=node.home,
            Restart=restart,
            SuccessExitStatus=143,
            StandardOutput=f"append:{node.log}",
        )

    def start_shutdown(self):
        """Start a graceful shutdown, like a cloud's ACPI signal. `running` is false once it completes."""
        self.run_command("systemctl", "poweroff", "--no-block", check=False)

    def force_power_off(self):
        if self.running:
            os.kill(self._init_pid or self._nspawn.pid, signal.SIGKILL)
            self._nspawn.wait()


def _remove_cgroup(cgroup):
    with suppress(OSError):
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)
    return not cgroup.exists()


def build_container_inventory(coordinator, workers, **variables):
    """Return an Ansible inventory of the containers. A container with a node uses the node id as its host name."""

    def build_hosts(containers, role):
        return {
            container.node.node_id if container.node else f"{role}-{index}": container.ansible_variables
            for index, container in enumerate(containers, start=1)
        }

    groups = {
        "trino_coordinator": {"hosts": build_hosts([coordinator] if coordinator else [], "coordinator")},
        "trino_workers": {"hosts": build_hosts(workers, "worker")},
    }
    return {"all": {"children": groups, "vars": variables}}
