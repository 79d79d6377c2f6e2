"""Lab hosts: loopback addresses, or network namespaces without an external route (requires root)."""

import os
import random
import socket
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count

_THREAD_NAMESPACE_PATH = "/proc/thread-self/ns/net"
_INITIAL_NAMESPACE_FD = os.open(_THREAD_NAMESPACE_PATH, os.O_RDONLY)
_network_ids = count()


@dataclass(frozen=True)
class Host:
    address: str
    namespace: str | None = None

    def wrap_command(self, *argv):
        """Return a command that runs `argv` in this host's network namespace."""
        return [*(["nsenter", f"--net={self.namespace_path}"] if self.namespace else []), *map(str, argv)]

    @property
    def namespace_path(self):
        return f"/run/netns/{self.namespace}"

    @contextmanager
    def enter_namespace(self):
        """Move the calling thread into this host's network namespace. New threads and subprocesses inherit it."""
        with open(self.namespace_path) as namespace, _enter_namespace(namespace.fileno()):
            yield self


def enter_initial_namespace():
    """Return a context manager that enters the process's initial network namespace, to install packages."""
    return (
        nullcontext()
        if os.path.samestat(os.fstat(_INITIAL_NAMESPACE_FD), os.stat(_THREAD_NAMESPACE_PATH))
        else _enter_namespace(_INITIAL_NAMESPACE_FD)
    )


@contextmanager
def _enter_namespace(namespace):
    with open(_THREAD_NAMESPACE_PATH) as previous_namespace:
        os.setns(namespace, os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(previous_namespace, os.CLONE_NEWNET)


def _run_ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def find_free_port(address="127.0.0.1"):
    with socket.socket() as listener:
        listener.bind((address, 0))
        return listener.getsockname()[1]


class LoopbackNetwork:
    """Assigns each host a separate address in 127.0.0.0/8."""

    def __init__(self):
        self._subnet = f"127.{random.SystemRandom().randrange(16, 255)}.{os.getpid() % 250}"
        self._host_numbers = count(2)

    def add_host(self):
        return Host(f"{self._subnet}.{next(self._host_numbers)}")


class NamespaceNetwork(ExitStack):
    """Network namespaces on one bridge. Inside `with`, the calling thread is in the namespace of `controller`."""

    def __enter__(self):
        self._name = f"ebb{os.getpid()}-{next(_network_ids)}"
        self._host_numbers = count(1)
        self._switch = self._add_namespace("switch")
        _run_ip("-n", self._switch, "link", "add", "bridge", "up", "type", "bridge")
        self.controller = self.add_host()
        self.enter_context(self.controller.enter_namespace())
        return self

    def _add_namespace(self, suffix):
        namespace = f"{self._name}-{suffix}"
        _run_ip("netns", "add", namespace)
        self.callback(_run_ip, "netns", "delete", namespace)
        _run_ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def add_host(self, address=None):
        """Create a host. Pass the `address` of a disconnected host to simulate a cloud's address reuse."""
        number = next(self._host_numbers)
        host = Host(address or f"10.77.0.{number}", self._add_namespace(number))
        # Derive the MAC address from the IP address, so that ARP caches stay valid on reuse, as in a cloud.
        mac_address = "02:00:" + ":".join(f"{byte:02x}" for byte in socket.inet_aton(host.address))
        peer = ["peer", "eth0", "address", mac_address, "netns", host.namespace]
        port = self._get_bridge_port(host)
        _run_ip("-n", self._switch, "link", "add", port, "up", "master", "bridge", "type", "veth", *peer)
        _run_ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        _run_ip("-n", host.namespace, "link", "set", "eth0", "up")
        return host

    def disconnect_host(self, host):
        """Drop all packets to and from `host`, without a reset or an ICMP error."""
        _run_ip("-n", self._switch, "link", "set", self._get_bridge_port(host), "nomaster")

    def reconnect_host(self, host):
        _run_ip("-n", self._switch, "link", "set", self._get_bridge_port(host), "master", "bridge")

    @staticmethod
    def _get_bridge_port(host):
        return f"port{host.namespace.rpartition('-')[2]}"
