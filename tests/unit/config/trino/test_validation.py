"""Validation results that starting a server cannot confirm. tests/integration/properties/corpus.py has the others."""

import pytest

from tests.lab.engines import PRESTO, TRINO
from tests.unit.config.trino.helpers import create_patched_installation, get_severity_by_key, plan_edit

QUICK_TERMINATE_KEY = "query.remote-task.quick-terminate-node-failure"
MIN_ERROR_DURATION_KEY = "query.remote-task.min-error-duration"
EXCHANGE_MANAGER_SETTINGS = {"exchange-manager.name": "filesystem", "exchange.base-directories": "/spool"}


@pytest.mark.parametrize(
    ("line", "options", "severity"),
    [
        (f"{QUICK_TERMINATE_KEY}=true", {"distribution": "stock"}, "error"),
        (f"{QUICK_TERMINATE_KEY}=true", {}, "warning"),
        (f"{QUICK_TERMINATE_KEY}=true", {"properties": {QUICK_TERMINATE_KEY: True}}, "error"),
        (f"{QUICK_TERMINATE_KEY}=true", {"distribution": "emr"}, "warning"),
        (f"{QUICK_TERMINATE_KEY}=maybe", {"distribution": "emr"}, "error"),
        (f"{MIN_ERROR_DURATION_KEY}=1m", {"version": "419"}, "warning"),
        (f"{MIN_ERROR_DURATION_KEY}=1m", {"version": "420"}, "error"),
        (f"{MIN_ERROR_DURATION_KEY}=1m", {"version": 0.28}, "warning"),
        (f"{MIN_ERROR_DURATION_KEY}=1m", {}, "warning"),
        ("query.remote-task.max-consecutive-error-count=3", {}, "error"),
        ("retry-policy=NONE", {"engine": "presto"}, "error"),
        ("retry-policy=NONE", {"version": "360"}, "error"),
        ("retry-polcy=NONE", {}, "error"),
        ("failure-detector.threshold=0.5", {"coordinator": False}, "error"),
        ("failure-detector.threshold=0.5", {}, "warning"),
        ("failure-detector.threshold=0.5", {"coordinator": True, "version": "476"}, None),
        ("failure-detector.threshold=0.5", {"coordinator": True, "version": "477"}, "error"),
        ("shutdown.grace-period=${ENV:GRACE}", {"engine": "trino"}, None),
        ("shutdown.grace-period=5s", {}, "warning"),
        ("retry-initial-delay=2m", {}, "warning"),
        ("retry-polcy=NONE", {"overrule": ["retry-polcy"]}, "warning"),
    ],
)
def test_schemas_determine_severity_without_jars(line, options, severity):
    assert get_severity_by_key(plan_edit(line, **options)).get(line.partition("=")[0]) == severity


def test_unchecked_keys_are_listed_without_jars():
    edit = plan_edit("query.max-memory=1GB\nshutdown.grace-period=1m\n")

    assert edit.facts["unchecked"] == ["query.max-memory"]
    assert "query.max-memory" in edit.problems[0].cause


def test_emr_release_is_rejected_as_engine_version():
    assert get_severity_by_key(plan_edit(version="6.15.0")) == {"version": "error"}


@pytest.mark.parametrize(
    ("engine", "line", "severity", "expected_text"),
    [
        (PRESTO, "exchange.compression-enabled=yes", "error", "as false"),
        (PRESTO, "coordinator=true ", "error", "whitespace"),
        (PRESTO, "node.location=${ENV:RACK}", "warning", "${ENV:...}"),
        (TRINO, "retry-attempts=1", "warning", "query-retry-attempts"),
        (TRINO, f"{MIN_ERROR_DURATION_KEY}=1m", "error", "query.remote-task.max-error-duration"),
        (TRINO, "hive.metastore.uri=x", "error", "catalog"),
        (TRINO, "http-client.idle-timeout=1m", "error", "exchange.http-client.idle-timeout"),
        (TRINO, "query.max-history=1 # few", "error", "comment"),
    ],
)
@pytest.mark.slow
def test_problem_from_jars_has_severity_and_specific_fix(engine, line, severity, expected_text):
    (problem,) = plan_edit(line, install_dir=engine.install_dir).problems

    assert problem.severity == severity
    assert expected_text in str(problem)


def test_unknown_http_client_prefix_is_warning_in_vendor_build(tmp_path):
    install_dir = create_patched_installation(TRINO, tmp_path, "434-e.1")

    edit = plan_edit("insights.http-client.idle-timeout=1m\nno.such.key=1\n", install_dir=install_dir)

    assert get_severity_by_key(edit) == {"insights.http-client.idle-timeout": "warning", "no.such.key": "error"}


def test_options_that_contradict_installation_are_reported():
    assert get_severity_by_key(plan_edit(install_dir=TRINO.install_dir, engine="presto")) == {"engine": "error"}
    assert get_severity_by_key(plan_edit(install_dir=TRINO.install_dir, version="440")) == {"version": "warning"}


def test_corrupt_jars_fall_back_to_schemas_with_warning(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/trino-main-434.jar").write_bytes(b"half a download")

    edit = plan_edit(f"{MIN_ERROR_DURATION_KEY}=1m", install_dir=tmp_path)

    assert get_severity_by_key(edit) == {MIN_ERROR_DURATION_KEY: "error", "install_dir": "warning"}


def test_continuation_of_wrapped_secret_is_not_quoted():
    edit = plan_edit("internal-communication.shared-secret=abc\nhunter2==\n", install_dir=TRINO.install_dir)

    assert [problem.key for problem in edit.errors] == ["line 2"]


def test_removed_misspelled_secret_is_masked():
    misspelled_key = "internal-communication.shared-secrte"

    edit = plan_edit(f"{misspelled_key}=hunter2\n", install_dir=TRINO.install_dir, properties={misspelled_key: None})

    assert edit.before == f"{misspelled_key}=********\n"


def test_problem_list_is_truncated():
    edit = plan_edit("".join(f"key{number}=1\n" for number in range(600)), install_dir=TRINO.install_dir)

    assert (len(edit.errors), edit.errors[-1].cause.split()[0]) == (501, "100")


@pytest.mark.parametrize(
    ("policy", "on_disk", "siblings", "severity"),
    [
        ("TASK", None, None, "error"),
        ("TASK", EXCHANGE_MANAGER_SETTINGS, None, None),
        ("TASK", None, EXCHANGE_MANAGER_SETTINGS, None),
        ("TASK", EXCHANGE_MANAGER_SETTINGS, {"exchange-manager.name": None}, "error"),
        ("QUERY", None, None, "warning"),
        ("QUERY", EXCHANGE_MANAGER_SETTINGS, None, None),
    ],
)
def test_retries_need_exchange_manager(tmp_path, policy, on_disk, siblings, severity):
    if on_disk:
        (tmp_path / "exchange-manager.properties").write_bytes(plan_edit(properties=on_disk).content)

    edit = plan_edit(
        f"retry-policy={policy}",
        tmp_path / "config.properties",
        install_dir=TRINO.install_dir,
        siblings={"exchange-manager.properties": siblings},
    )

    assert get_severity_by_key(edit).get("retry-policy") == severity


@pytest.mark.parametrize(("name", "text"), [("node.properties", "{}=false\n"), ("jvm.config", "-server\n-D{}=false\n")])
def test_system_properties_determine_role_and_reject_conflicting_request(tmp_path, name, text):
    (tmp_path / name).write_text(text.format("coordinator"))

    edit = plan_edit(
        "", tmp_path / "config.properties", install_dir=TRINO.install_dir, properties={"coordinator": True}
    )

    assert edit.facts["role"] == "worker"
    assert name in edit.errors[0].cause


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("catalog/hive.properties", {"properties": {"connector.name": "hive", "hive.x": "1"}}, {}),
        ("catalog/hive.properties", {"properties": {"hive.x": "1"}}, {"connector.name": "error"}),
        ("catalog/hive.properties", {"properties": {"hive.x": None}}, {"connector.name": "error"}),
        ("ldap.properties", {"properties": {"password-authenticator.name": "ldap"}}, {}),
        ("log.properties", {"properties": {"io.trino": "LOUD", "io.airlift": "warn"}}, {"io.trino": "error"}),
        ("node.properties", {"properties": {"node.data-dir": "/data", "node.id": "a b"}}, {"node.id": "error"}),
        ("node.properties", {"node_failure": {"retries": 1}}, {"node_failure": "error"}),
        ("exchange-manager.properties", {"properties": EXCHANGE_MANAGER_SETTINGS}, {}),
        (
            "exchange-manager.properties",
            {"properties": {"exchange-manager.name": "filesystem"}},
            {"exchange.base-directories": "error"},
        ),
    ],
)
def test_auxiliary_files_are_validated_by_type(tmp_path, name, options, expected):
    assert get_severity_by_key(plan_edit("", tmp_path / name, install_dir=TRINO.install_dir, **options)) == expected


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("[section]", "#"),
        ("// comment", "#"),
        ("=======", "KEY=VALUE"),
        ("query.max-memory\\ =1GB", "whitespace"),
        ("retry\u2013max\u2013delay=1m", "non-ASCII"),
        ("retry-max-delay=\u00a01m", "non-ASCII"),
    ],
)
def test_malformed_line_is_error_without_jars(line, expected_text):
    (error,) = plan_edit(line).errors

    assert expected_text in str(error)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"engine": "presto", "version": "340"}, "version"),
        ({"engine": "trino", "version": "0.284"}, "version"),
        ({"overrule": "a.b"}, "overrule"),
        ({"coordinator": "worker"}, "coordinator"),
        ({"properties": {"max_error_duration": "1m"}}, "max_error_duration"),
        ({"properties": {"a": ["b", None]}}, "a"),
        ({"properties": {"failure-detector.threshold": 0.2}, "coordinator": "false"}, "failure-detector.threshold"),
    ],
)
def test_invalid_options_are_errors(options, key):
    assert get_severity_by_key(plan_edit(**options)) == {key: "error"}


def test_role_in_file_that_contradicts_option_is_warning():
    assert get_severity_by_key(plan_edit("coordinator=true", coordinator=False)) == {"coordinator": "warning"}
    assert get_severity_by_key(plan_edit("coordinator=false", coordinator=False)) == {}
