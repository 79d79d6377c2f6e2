"""The simulated cluster on real sockets and the real clock, for modules, playbooks and agents."""

import random
import resource
from urllib.parse import urlencode

from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import (
    HttpConnectionRefusedError,
    HttpTimeoutError,
    Request,
)
from tests.fakes.engine import SimulatedCluster
from tests.fakes.server import DropConnectionError, FakeResponse, FakeServer
from tests.lab.network import find_free_port


class SimulatedHttpCluster(SimulatedCluster):
    """A context manager. Each node has its own loopback address; an `unresponsive` node accepts but never responds."""

    def __init__(self, version="434", workers=2, tls=None, **options):
        self.tls, self.scheme = tls, "https" if tls else "http"
        self.servers = {}
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
        network_options = {"subnet": f"127.{random.SystemRandom().randrange(2, 16)}", "port": find_free_port()}
        super().__init__(Clock(), version, workers, **network_options | options)

    def handle_process_change(self, node):
        super().handle_process_change(node)
        if server := self.servers.pop(node.url, None):
            server.stop()
        if node.running:
            self.servers[node.url] = _NodeServer(node, self.tls).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in list(self.servers.values()):
            server.__exit__()


class _NodeServer(FakeServer):
    def __init__(self, node, tls):
        super().__init__(node.address, node.cluster.port, tls)
        self.node = node

    def handle_request(self, request):
        url = f"{self.url}{request.path}?{urlencode(request.query)}"
        try:
            response = self.node.cluster.transport(Request(request.method, url, dict(request.headers), request.body))
        except HttpTimeoutError:
            self.stopped.wait(600)
            raise DropConnectionError from None
        except HttpConnectionRefusedError:
            raise DropConnectionError from None
        return FakeResponse(response.status, response.body, {"Content-Type": "application/json"})
