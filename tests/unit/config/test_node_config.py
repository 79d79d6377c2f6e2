import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._config.node_config import list_startup_errors
from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.node_config_compiler import compile_node_config


@pytest.mark.parametrize(
    ("files", "expected_errors"),
    [
        ({"catalog/tpch.properties": "connector.name=tpch", "unrelated.properties": "a b c"}, []),
        ({"catalog/lake.properties": "hive.metastore=glue"}, ["lake.properties: connector.name"]),
        ({"log.properties": "io.trino=LOUD"}, ["io.trino=LOUD"]),
        ({"jvm.config": "-Xmx512M"}, ["query.max-memory-per-node=600MB"]),
        (
            {"access-control.properties": "access-control.name=file\nsecurity.config-file=etc/missing.json"},
            ["missing.json"],
        ),
    ],
)
def test_startup_errors_cover_every_file_that_the_engine_reads(create_installation, files, expected_errors):
    config = create_installation(files, config="coordinator=false\nquery.max-memory-per-node=600MB\n")
    errors = list_startup_errors(find_node(config_path=config), compile_node_config({}))
    assert len(errors) == len(expected_errors), errors
    assert all(text in error for text, error in zip(expected_errors, errors, strict=True))


def test_request_has_the_keys_that_boot_bundles_store():
    request = compile_node_config({"node_failure": {"retries": 1}, "properties": {"": "1"}})
    properties_keys = {
        *("properties", "node_failure", "siblings", "overrule", "install_dir", "engine", "version", "distribution"),
        *("coordinator", "rules", "problems"),
    }

    assert request.keys() == {
        *("coordinator", "worker", "exchange_manager", "emrfs", "emrfs_path", "shutdown_user", "stay_down")
    }
    assert request["worker"].keys() == properties_keys
    assert request["coordinator"].keys() == properties_keys | {"gets_default_exchange_manager"}
    assert request["exchange_manager"].keys() == properties_keys | {"is_default_exchange_manager"}
    assert request["worker"]["problems"][0].keys() == {"key", "value", "cause", "fix", "severity"}
