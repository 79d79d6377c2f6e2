"""Create a node for one case of the corpus, validate its files, and start its server."""

import re

from ansible_collections.ebbtide.trino.plugins.module_utils._common.properties_file import (
    MalformedPropertiesError,
    parse_properties,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._config.file_edit import edit_file
from ansible_collections.ebbtide.trino.plugins.module_utils._config.jars.property_catalog import PropertyCatalog
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.key_validation import KeyValidator
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.properties_planner import plan_properties_edit
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.server_config import (
    ServerConfig,
    SiblingFiles,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.target_engine import find_target_engine
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino.value_validation import STARTUP_FAILURE_CLAUSE
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.properties_compiler import compile_request
from tests.lab.engines import PRESTO
from tests.lab.network import LoopbackNetwork, find_free_port
from tests.lab.node import JVM_OPTIONS, Node
from tests.lab.waiting import wait_until

# The server reads these keys, but omits them from the table that it logs.
UNLISTED_KEY_PATTERN = re.compile(
    r"log\..*|bootstrap\.quiet|optimizer\.experimental-max-prefetched-information-schema-prefixes"
)


def create_node(engine, case, directory):
    host, port = LoopbackNetwork().add_host(), find_free_port()
    base_properties = {
        "coordinator": str(case.role == "coordinator").lower(),
        "http-server.http.port": port,
        "discovery.uri": f"http://{host.address}:{port}",
        "discovery-server.enabled": "true" if (engine, case.role) == (PRESTO, "coordinator") else None,
    }
    node = Node(engine, directory / "node", host, port, base_properties, {"jvm.config": "\n".join(JVM_OPTIONS)})
    for name, text in case.files.items():
        with (node.etc / name).open("a") as file:
            file.write(text)
    # Catalogs are slow to load, and do not affect the result.
    for unused in [*(node.etc / "catalog").iterdir(), *(node.home / "plugin").iterdir()]:
        if unused.name != "exchange-filesystem" or not case.files:
            unused.unlink()
    node.config.write_bytes(case.lines.encode() + b"\n" + node.config.read_bytes())
    return node


def get_validation_errors(node, case):
    """Apply the case's options as the module would, and return the errors."""
    try:
        errors = edit_file(str(node.config), plan_properties_edit, compile_request(case.options)).edit.errors
        errors += edit_file(str(node.etc / "node.properties"), plan_properties_edit, compile_request({})).edit.errors
    except MalformedPropertiesError as error:
        return [str(error)]
    return list(map(str, errors))


def find_misclassified_keys(node):
    """Return the keys for which validation disagrees with the table of bound keys that the server logged."""
    table = node.log.read_text(errors="replace").split("Bootstrap\tPROPERTY")[1]
    bound_keys = set(re.findall(r"Bootstrap\t([a-z][\w.-]+)", table))
    catalog = PropertyCatalog(node.engine.install_dir / "lib")
    keys = bound_keys | {
        key for key, bindings in catalog.bindings_by_key.items() if not bindings[0].declaration.renamed_to
    }
    content = "".join(f"{key}=\n" for key in keys).encode() + node.config.read_bytes()
    request = compile_request({})
    values = parse_properties(content)
    config = ServerConfig(
        values, find_target_engine(request, str(node.config)), SiblingFiles(None, {}), request["rules"], None
    )
    rejected = {
        problem.key for problem in KeyValidator(config, ()).validate_keys() if STARTUP_FAILURE_CLAUSE in problem.cause
    }
    return sorted(
        key for key in keys if (key in rejected) == (key in bound_keys) and not UNLISTED_KEY_PATTERN.fullmatch(key)
    )


def try_start_server(node):
    """Wait for SERVER STARTED, because some settings fail only after the engine has bound all properties."""

    def has_started():
        return b"SERVER STARTED" in node.log.read_bytes()

    node.start()
    try:
        wait_until(lambda: has_started() or not node.running, "the server to start or exit", timeout=240, interval=0.1)
        return has_started()
    finally:
        node.kill()
