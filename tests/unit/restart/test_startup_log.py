import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node
from ansible_collections.ebbtide.trino.plugins.module_utils._restart.startup_log import (
    collect_secrets,
    describe_startup_error,
    read_log_file,
)

TIMESTAMP = "2027-01-08T12:00:00.000Z"


@pytest.fixture
def describe_error(tmp_path):
    def describe_log_error(log, config="", environment=None):
        (tmp_path / "config.properties").write_text(config)
        node = find_node(config_path=str(tmp_path / "config.properties"))
        return describe_startup_error({"server.log": log}, collect_secrets(node, environment or {}))

    return describe_log_error


def test_last_error_is_shown_without_property_table_or_stack_frames(describe_error):
    log = (
        f"{TIMESTAMP}\tERROR\tDiscovery-0\tAnnouncer\tCannot connect\n"
        f"{TIMESTAMP}\tINFO\tmain\tBootstrap\tsome.property ---- its-value\n"
        f"{TIMESTAMP}\tERROR\tmain\tServer\tConfiguration is invalid\n"
        "java.lang.IllegalStateException: no catalog\n"
        "\tat io.trino.server.Server.doStart(Server.java:1)\n"
        "\t... 3 more\n"
        f"{TIMESTAMP}\tINFO\tThread-1\tLifeCycleManager\tJVM is shutting down\n"
    )
    assert describe_error(log).splitlines() == [
        "server.log:",
        f"{TIMESTAMP}\tERROR\tmain\tServer\tConfiguration is invalid",
        "java.lang.IllegalStateException: no catalog",
    ]


def test_jvm_error_without_log_record_is_shown(describe_error):
    assert describe_error("Unrecognized VM option 'UseConcMarkSweepGC'\n").endswith("option 'UseConcMarkSweepGC'")


def test_json_log_shows_only_error_record(describe_error):
    log = '{"level":"INFO","message":"a table"}\n{"level":"ERROR","message":"no catalog"}\n'
    assert describe_error(log) == 'server.log:\n{"level":"ERROR","message":"no catalog"}'


@pytest.mark.parametrize(
    ("config", "environment"),
    [
        ("db.password=hunter2", {}),
        ("db.password=${ENV:PASSWORD}", {"PASSWORD": "hunter2"}),
        ("db.password=${ENV:PASSWORD}", {}),
        ("db.password=first line\\nhunter2", {}),
    ],
)
def test_secret_that_engine_quotes_without_its_key_is_masked(describe_error, config, environment):
    log = f"{TIMESTAMP}\tERROR\tmain\tServer\tInvalid value 'hunter2' for type int\n"
    assert describe_error(log, config, environment).endswith("Invalid value '********' for type int")


def test_only_output_since_offset_is_read_unless_log_was_rotated(tmp_path):
    path = tmp_path / "server.log"
    path.write_text("old\nnew\n")
    assert (read_log_file(path, 4), read_log_file(path, 100)) == ("new\n", "old\nnew\n")


def test_long_log_is_read_from_a_line_boundary(tmp_path):
    path = tmp_path / "server.log"
    path.write_text("password=" + "x" * 1_000_000 + "\nlast\n")
    assert read_log_file(path, 0) == "last\n"
