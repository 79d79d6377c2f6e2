"""A fake of the node list API of YARN's ResourceManager."""

import time

from tests.fakes.server import FakeServer, route


class FakeYarn(FakeServer):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.node_reports = []

    def add_node(self, address, state, last_health_update=None):
        """Append a node report with an EC2 host name. As in YARN, earlier reports for the same name remain."""
        hostname = f"ip-{address.replace('.', '-')}.ec2.internal"
        milliseconds = int(1000 * (time.time() if last_health_update is None else last_health_update))
        self.node_reports.append(
            {"id": f"{hostname}:8041", "nodeHostName": hostname, "state": state, "lastHealthUpdate": milliseconds}
        )

    @route("GET", "/ws/v1/cluster/nodes")
    def list_nodes(self, request):
        return {"nodes": {"node": self.node_reports} if self.node_reports else None}
