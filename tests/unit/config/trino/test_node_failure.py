import pytest

from tests.lab.engines import PRESTO, TRINO
from tests.unit.config.trino.helpers import create_patched_installation, get_severity_by_key, plan_edit, render_settings

QUICK_TERMINATE_KEY = "query.remote-task.quick-terminate-node-failure"
NODE_FAILURE_OPTIONS = {
    "max_error_duration": "1m",
    "quick_terminate": True,
    "shutdown_grace_period": "30s",
    "retries": 2,
}
SIBLINGS = {"exchange-manager.properties": {"exchange-manager.name": "filesystem"}}
ALL_NODE_PROPERTIES = {"exchange.max-error-duration": "1m", "shutdown.grace-period": "30s"}
COORDINATOR_PROPERTIES = ALL_NODE_PROPERTIES | {"query.remote-task.max-error-duration": "1m"}
EMR_PROPERTIES = {"query.remote-task.max-backoff-duration": "1m", QUICK_TERMINATE_KEY: "true"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"engine": "trino"}, COORDINATOR_PROPERTIES | {"retry-policy": "QUERY", "query-retry-attempts": "2"}),
        ({"engine": "trino", "coordinator": False}, ALL_NODE_PROPERTIES | {"retry-policy": "QUERY"}),
        ({"version": "0.284"}, COORDINATOR_PROPERTIES | {"per-query-retry-limit": "2"}),
        (
            {"engine": "presto", "distribution": "emr"},
            COORDINATOR_PROPERTIES | EMR_PROPERTIES | {"per-query-retry-limit": "2"},
        ),
        ({"engine": "presto", "distribution": "emr", "coordinator": False}, ALL_NODE_PROPERTIES),
    ],
)
def test_options_translate_to_properties_of_engine_and_role(options, expected):
    assert render_settings(node_failure=NODE_FAILURE_OPTIONS, siblings=SIBLINGS, **options) == expected


@pytest.mark.parametrize("engine", [TRINO, PRESTO], ids=str)
def test_emr_keys_are_not_written_for_stock_jars_despite_distribution_option(engine):
    edit = plan_edit(node_failure={"quick_terminate": True}, distribution="emr", install_dir=engine.install_dir)

    assert edit.content == b""
    assert "ebbtide.trino.quick_terminate" in edit.facts["notes"][0]


def test_emr_key_is_written_if_jars_declare_it(tmp_path):
    install_dir = create_patched_installation(
        TRINO, tmp_path, "434-amzn-0", [("query.remote-task.enable-adaptive-request-size", QUICK_TERMINATE_KEY)]
    )

    edit = plan_edit(
        node_failure={"quick_terminate": True, "terminate_on_connect_exception": True}, install_dir=install_dir
    )

    assert (edit.content, edit.problems) == (f"{QUICK_TERMINATE_KEY}=true\n".encode(), [])
    assert edit.facts["distribution"] == "emr"
    assert [note.partition(":")[0] for note in edit.facts["notes"]] == ["terminate_on_connect_exception"]


@pytest.mark.parametrize(
    ("engine", "text", "node_failure", "expected"),
    [
        ("trino", "retry-policy=TASK", {"retries": "3"}, {"retry-policy": "TASK", "task-retry-attempts-per-task": "3"}),
        ("trino", "retry-policy=TASK", {"retries": 0}, {"retry-policy": "NONE"}),
        ("trino", "", {"retry_policy": "QUERY", "retries": None}, {"retry-policy": "QUERY"}),
        ("presto", "", {"retry_policy": "query"}, {"per-query-retry-limit": "4"}),
        ("presto", "per-query-retry-limit=2", {"retry_policy": "query"}, {"per-query-retry-limit": "2"}),
        ("presto", "per-query-retry-limit=2", {"retry_policy": "none"}, {"per-query-retry-limit": "0"}),
        ("prestosql", "", {"retries": 0}, {}),
    ],
)
def test_retry_options_translate_to_properties(engine, text, node_failure, expected):
    assert render_settings(text, engine=engine, node_failure=node_failure) == expected


@pytest.mark.parametrize(
    ("options", "node_failure", "key"),
    [
        ({"engine": "presto"}, {"retry_policy": "task"}, "node_failure.retry_policy"),
        ({"engine": "prestosql"}, {"retries": 1}, "node_failure.retries"),
        ({"version": "360"}, {"retries": 1}, "node_failure.retries"),
        ({}, {"retries": 1}, "node_failure.retries"),
        ({"engine": "trino"}, {"retries": 1}, "node_failure.retries"),
        ({"engine": "trino"}, {"retries": 0, "retry_policy": "query"}, "node_failure.retries"),
        ({}, {"max_error_duration": 60}, "node_failure.max_error_duration"),
        ({}, {"max_error_duration": "10ms"}, "query.remote-task.max-error-duration"),
        ({}, {"quick_terminate": "perhaps"}, "node_failure.quick_terminate"),
        ({"properties": {"shutdown.grace-period": "1m"}}, {"shutdown_grace_period": "2m"}, "shutdown.grace-period"),
        ({"properties": {"shutdown.grace-period": None}}, {"shutdown_grace_period": "2m"}, "shutdown.grace-period"),
    ],
)
def test_unsatisfiable_options_are_errors(options, node_failure, key):
    assert get_severity_by_key(plan_edit(node_failure=node_failure, **options)) == {key: "error"}
