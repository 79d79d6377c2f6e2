"""A systemd unit that the roles and agents detect as an engine, for tests that need systemd but no JVM."""

from tests.lab.engines import TRINO
from tests.lab.node import format_properties

ENGINE_UNIT = "trino.service"
ENGINE_CONFIG_PATH = "/etc/trino/conf/config.properties"


def build_engine_stub_command(python, config_path):
    """Return the command of an idle process with an engine's command line. A fake server can listen on its port."""
    return [str(python), "-c", "import signal; signal.pause()", f"-Dconfig={config_path}", TRINO.main_class]


def start_engine_stub(container, *, coordinator, port, coordinator_url, address="0.0.0.0"):
    properties = {"coordinator": str(coordinator).lower(), "http-server.http.port": port, "node.bind-ip": address}
    container.write_file(ENGINE_CONFIG_PATH, format_properties(properties | {"discovery.uri": coordinator_url}))
    container.start_service(
        ENGINE_UNIT, build_engine_stub_command("/usr/bin/python3", ENGINE_CONFIG_PATH), User="daemon", Restart="always"
    )


def start_engine_stub_for_node(container, node):
    """Start a stub for `node` of a `SimulatedHttpCluster` that was created in `container`'s network namespace."""
    cluster = node.cluster
    start_engine_stub(
        container, coordinator=node.coordinator, port=cluster.port, coordinator_url=cluster.url, address=node.address
    )
