"""Errors and warnings of EMRFS validation."""

import json
from pathlib import Path

import botocore.session
import jsonschema
import pytest
import yaml

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs import emrfs_planner
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs.key_catalog import KeyRule
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs.values import MAX_SUBSTITUTIONS
from ansible_collections.ebbtide.trino.plugins.modules.emrfs_site import DOCUMENTATION, OPTIONS
from ansible_collections.ebbtide.trino.plugins.plugin_utils._requests.emrfs_compiler import (
    STRUCTURED_OPTIONS,
    compile_request,
)
from ansible_collections.ebbtide.trino.plugins.plugin_utils._schemas import load_schema

KEY_SCHEMAS = load_schema("emrfs-site")["properties"]


def list_problems(settings, severity, **options):
    problems = ebbtide.validate_emrfs_site(settings, **options).problems
    return [problem for problem in problems if problem.severity == severity]


def list_problem_keys(settings, severity, **options):
    return [problem.key for problem in list_problems(settings, severity, **options)]


@pytest.mark.parametrize(
    ("typo", "expected_key"),
    [
        ("fs.s3.consistent.retrycount", "fs.s3.consistent.retryCount"),
        ("FS.S3.CONSISTENT", "fs.s3.consistent"),
        ("fs.s3.consistant.retryCount", "fs.s3.consistent.retryCount"),
        ("fs.s3.region.retry_period_seconds", "fs.s3.region.retryPeriodSeconds"),
        ("fs.s3.region.fallbakc", "fs.s3.region.fallback"),
        ("sf.s3.maxRetries", "fs.s3.maxRetries"),
        ("fs.s3.consistent.retryPolicy", "fs.s3.consistent.retryPolicyType"),
        ("fs.s3.bucket.my.data.maxRetrys", "fs.s3.bucket.my.data.maxRetries"),
    ],
)
def test_typo_is_error_with_suggestion(typo, expected_key):
    (problem,) = list_problems({typo: "1"}, "error")
    assert (problem.key, problem.fix.rstrip("?").split()[-1]) == (typo, expected_key)


@pytest.mark.parametrize("key", ["fs.s3a.buffer.dir", "fs.s3a.endpoint", "fs.s3.somethingNew", "io.file.buffer.size"])
def test_undocumented_key_is_warning(key):
    assert not list_problems({key: "1"}, "error")
    assert list_problem_keys({key: "1"}, "warning") == [key]


@pytest.mark.parametrize(
    ("key", "value", "expected_term"),
    [
        ("fs.s3.consistent", "yes", "boolean"),
        ("fs.s3.consistent.retryCount", -1, "at least 0"),
        ("fs.s3.consistent.retryCount", True, "integer"),
        ("fs.s3.consistent.retryPeriodSeconds", "10s", "integer"),
        ("fs.s3.consistent.retryPolicyType", "Fixed", "fixed?"),
        ("fs.s3.consistent.retryPolicyType", "fixed ", "whitespace"),
        ("fs.s3.consistent.metadata.tableName", False, "string"),
        ("fs.s3.consistent.metadata.tableName", "my table", "3 to 255"),
        ("fs.s3.region.fallback", "us-east1", "us-east-1?"),
        ("fs.s3.region.fallback", "aws-global", "botocore"),
        ("fs.s3.aimd.minRate", 0, "more than 0"),
        ("fs.s3.bucket.b.maxRetries", "many", "integer"),
        ("fs.s3.maxRetries", "", "null"),
        ("fs.s3.maxRetries", [1], "scalar"),
        ("fs.s3.maxRetries ", 1, "whitespace"),
        ("fs.s3.buffer.dir", "a\0", "U+0000"),
    ],
)
def test_invalid_value_is_error(key, value, expected_term):
    (problem,) = list_problems({key: value}, "error")
    assert problem.key.removeprefix("properties.") == key
    assert expected_term in f"{problem.cause} {problem.fix}"


def test_overrule_downgrades_only_listed_key():
    settings = {"fs.s3.aimd.maxRate": 1, "fs.s3.maxRetries": "many"}
    assert "fs.s3.aimd.maxRate" in list_problem_keys(settings, "warning", overrule=["fs.s3.aimd.maxRate"])
    (error,) = list_problems(settings, "error", overrule=["fs.s3.aimd.maxRate"])
    assert (error.key, error.value) == ("fs.s3.maxRetries", "many")


def test_all_botocore_regions_are_accepted():
    session = botocore.session.get_session()
    regions = [*session.get_available_regions("emr", partition) for partition in session.get_available_partitions()]
    assert {"us-east-1", "cn-north-1", "us-gov-west-1"} <= set(regions)
    assert [region for region in regions if list_problems({}, "error", region={"fallback": region})] == []


def test_all_errors_are_reported_together():
    report = ebbtide.validate_emrfs_site(
        {"fs.s3.maxretries": 1, "fs.s3.region.retryCount": 4},
        consistent_view={"retry_cuont": 1, "retry_period": "500ms", "enabled": "maybe"},
        region={"retry_count": 3},
        release="latest",
    )
    assert {problem.key for problem in report.problems if problem.is_error} == {
        "consistent_view.retry_cuont",
        "fs.s3.consistent",
        "fs.s3.consistent.retryPeriodSeconds",
        "fs.s3.maxretries",
        "fs.s3.region.retryCount",
        "release",
    }


def test_structured_options_accept_survey_strings():
    consistent_view = {
        "enabled": "yes",
        "retry_policy": "Fixed",
        "retry_count": " 3",
        "retry_period": "2m",
        "table_name": None,
    }
    assert ebbtide.validate_emrfs_site({}, consistent_view=consistent_view).facts["properties"] == {
        "fs.s3.consistent": "true",
        "fs.s3.consistent.retryPolicyType": "fixed",
        "fs.s3.consistent.retryCount": "3",
        "fs.s3.consistent.retryPeriodSeconds": "120",
        "fs.s3.consistent.metadata.tableName": None,
    }


def test_references_are_expanded_before_validation():
    assert ebbtide.validate_emrfs_site({"fs.s3.maxRetries": "${n}", "n": 5}).problems == []
    assert list_problem_keys({"fs.s3.maxRetries": "${n}", "n": "five"}, "error") == ["fs.s3.maxRetries"]
    assert list_problem_keys({"fs.s3.maxRetries": "${env.RETRIES}"}, "warning") == ["fs.s3.maxRetries"]
    (error,) = list_problems({"fs.s3.maxRetries": "${a}", "a": "${b}", "b": "${a}"}, "error")
    assert (error.key, str(MAX_SUBSTITUTIONS) in error.cause) == ("fs.s3.maxRetries", True)


@pytest.mark.parametrize(
    ("consistent_view", "expected_seconds"),
    [
        ({"enabled": False, "retry_count": 9}, 0),
        ({"retry_policy": "none"}, 0),
        ({"retry_policy": "fixed", "retry_count": 5, "retry_period": 10}, 50),
        ({"retry_count": 5, "retry_period": 10}, 10 + 20 + 40 + 80 + 160),
        ({}, 1023),
        ({"retry_count": "${elsewhere}"}, None),
        ({"retry_count": 2**31 - 1, "retry_period": 1}, 2**64 - 1),
    ],
)
def test_worst_case_wait_follows_retry_policy(consistent_view, expected_seconds):
    options = {"consistent_view": {"enabled": True, **consistent_view}, "region": {"retry_count": 3, "retry_period": 3}}
    waits = ebbtide.validate_emrfs_site({}, **options).facts["worst_case_wait_seconds"]
    assert waits == {"consistent_view": expected_seconds, "region": 3 + 6 + 12}
    warnings = [problem for problem in list_problems({}, "warning", **options) if "hours" in problem.cause]
    assert [problem.key for problem in warnings] == ["fs.s3.consistent.retryCount"] * ((expected_seconds or 0) > 3600)


@pytest.mark.parametrize(
    ("release", "key", "expected_term"),
    [
        ("emr-6.3.1", "fs.s3.aimd.enabled", "emr-6.4.0"),
        ("emr-5.36.0", "fs.s3.aimd.enabled", "emr-6.4.0"),
        ("emr-6.4.0", "fs.s3.aimd.enabled", None),
        ("5.30", "fs.s3.sts.endpoint", "emr-5.31.0"),
        ("emr-5.31.0", "fs.s3.sts.endpoint", None),
        ("emr-6.0.0", "fs.s3.sts.endpoint", "emr-6.1.0"),
        ("emr-7.0.0", "fs.s3.sts.endpoint", None),
        ("emr-7.9.0", "fs.s3.multipart.clean.enabled", None),
        ("emr-7.10.0", "fs.s3.multipart.clean.enabled", "S3A"),
    ],
)
def test_key_unsupported_by_release_is_warning(release, key, expected_term):
    warnings = list_problems({key: "true"}, "warning", release=release)
    assert [expected_term in str(warning) for warning in warnings] == ([True] if expected_term else [])


def test_consistent_view_warns_when_enabled_or_configured_while_disabled():
    assert list_problem_keys({"fs.s3.consistent": True}, "warning") == ["fs.s3.consistent"]
    (warning,) = list_problems({"fs.s3.consistent.retryCount": 5}, "warning")
    assert (warning.key, "fs.s3.consistent.retryCount" in warning.cause) == ("fs.s3.consistent", True)
    assert not list_problems({"fs.s3.consistent": False}, "warning")


def test_json_request_is_validated_against_node_release_and_region(tmp_path, monkeypatch):
    monkeypatch.setattr(emrfs_planner, "read_emr_metadata", lambda: {"release": "emr-6.3.0", "region": "eu-west-1"})
    options = {"properties": {"fs.s3.aimd.enabled": True}, "region": {"fallback": "us-east-1"}}
    edit = emrfs_planner.plan_emrfs_edit(
        None, str(tmp_path / "site.xml"), json.loads(json.dumps(compile_request(options)))
    )
    release_warning, region_warning = edit.problems
    assert (release_warning.key, "emr-6.3.0" in release_warning.cause) == ("fs.s3.aimd.enabled", True)
    assert (region_warning.key, "eu-west-1" in region_warning.cause) == ("fs.s3.region.fallback", True)


def test_request_keeps_keys_stored_in_boot_bundles():
    request = compile_request({})
    assert request.keys() == {"properties", "release", "overrule", "rules", "problems"}
    assert request.keys() | {"diff"} == emrfs_planner.EmrfsEditRequest.__annotations__.keys()
    assert {*rule for rule in request["rules"].values()} == KeyRule.__annotations__.keys()


def test_schemas_are_valid_and_defaults_pass_validation():
    for name in ("emrfs-site", "emrfs-options"):
        jsonschema.Draft202012Validator.check_schema(load_schema(name))
    defaults = {key: entry["default"] for key, entry in KEY_SCHEMAS.items() if "default" in entry}
    jsonschema.validate(defaults, load_schema("emrfs-site"))
    assert not list_problems(defaults, "error")


@pytest.mark.parametrize("option", STRUCTURED_OPTIONS)
def test_module_documentation_matches_options_schema(option):
    schema = load_schema("emrfs-options")["properties"][option]["properties"]
    documented = yaml.safe_load(DOCUMENTATION)["options"][option]["suboptions"]
    assert list(schema) == list(documented) == list(OPTIONS[option]["options"])
    for name, entry in schema.items():
        assert f"C({entry['x-key']})" in documented[name]["description"]
        assert documented[name].get("choices") == KEY_SCHEMAS[entry["x-key"]].get("enum")


def test_docs_table_matches_key_schema():
    docs_page = (Path(__file__).parents[4] / "docs" / "emrfs.md").read_text()
    for key, entry in ((key, entry) for key, entry in KEY_SCHEMAS.items() if "description" in entry):
        type_name = ", ".join(entry["enum"]) if "enum" in entry else entry["$ref"].rpartition("/")[2]
        default = json.dumps(entry.get("default", "")).strip('"')
        cells = [f"`{key}`", type_name, default, ", ".join(entry.get("x-since", ())), entry["description"]]
        assert f"| {' | '.join(cells)} |" in docs_page
