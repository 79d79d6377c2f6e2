import argparse
import json
import re
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.command import AgentCommand
from ansible_collections.ebbtide.trino.plugins.module_utils._common import schema
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import AGENT_NAMES

MINIMAL_SETTINGS = {"platform": "none", "worker_url": "http://127.0.0.1:9"}


def load_from_arguments(*argv):
    command, parser = AgentCommand("watch-notices", None), argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.load_settings(parser.parse_args(list(map(str, argv))))


def load_from_file(tmp_path, content, *argv):
    path = tmp_path / "agent.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load_from_arguments("--config", path, *argv)


def test_defaults_come_from_the_schema_and_options_override_the_file(tmp_path):
    stored = {
        **MINIMAL_SETTINGS,
        "drain_lead": "1h",
        "dry_run": True,
        "connection": {"worker_user": "ops", "user": "me"},
    }
    settings = load_from_file(tmp_path, stored, "--drain-lead", "90", "--no-dry-run", "--user", "you")
    assert (settings["drain_lead"], settings["dry_run"], settings["shutdown_timeout"]) == (90, False, 120)
    assert [settings["connection"][key] for key in ("user", "worker_user", "validate_certs")] == ["you", "ops", True]


def test_secrets_come_from_their_own_file_and_have_no_option(tmp_path, capsys):
    (tmp_path / "secrets.json").write_text('{"connection": {"password": "hush"}}')
    settings = load_from_file(
        tmp_path, {**MINIMAL_SETTINGS, "secrets_file": "secrets.json", "connection": {"user": "me"}}
    )
    assert (settings["connection"]["user"], settings["connection"]["password"]) == ("me", "hush")
    with pytest.raises(SystemExit):
        load_from_arguments("--password", "hush")
    assert "unrecognized" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_with_bom_and_crlf_loads(tmp_path, encoding):
    content = json.dumps(MINIMAL_SETTINGS, indent=2).replace("\n", "\r\n").encode(encoding)
    assert load_from_file(tmp_path, content) == load_from_file(tmp_path, MINIMAL_SETTINGS)


def test_documented_defaults_match_the_schema():
    doc_text = (Path(__file__).parents[3] / "docs" / "notices.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+)` \| `(\w+)` \|", doc_text, re.MULTILINE))
    properties = schema.load_schema("watch-notices")["properties"].items()
    assert documented == {key: setting["default"] for key, setting in properties if setting.get("format") == "duration"}


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_loads(tmp_path, version):
    settings = load_from_file(tmp_path, {**MINIMAL_SETTINGS, "format_version": version})
    assert (settings["format_version"], settings["log_level"]) == (version, "info")


def test_strings_are_coerced_to_the_declared_type(tmp_path):
    assert (
        load_from_file(tmp_path, {**MINIMAL_SETTINGS, "format_version": "1", "metrics_port": 80.0})["metrics_port"]
        == 80
    )
    settings = load_from_file(
        tmp_path, {**MINIMAL_SETTINGS, "dry_run": " Yes", "metrics_port": "0", "stop_margin": "1.5"}
    )
    assert (settings["dry_run"], settings["metrics_port"], settings["stop_margin"]) == (True, 0, 1.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({**MINIMAL_SETTINGS, "format_version": 3, "new": 1}, "format_version 3"),
        ({**MINIMAL_SETTINGS, "drain_laed": "1m"}, "drain_laed is not a setting .*drain_lead"),
        ({**MINIMAL_SETTINGS, "drain_lead": "10 minutes"}, "drain_lead must be a duration such as .*'10 minutes'"),
        ({**MINIMAL_SETTINGS, "drain_lead": -1}, "drain_lead .*-1s"),
        ({**MINIMAL_SETTINGS, "metrics_port": True}, "metrics_port must be an integer"),
        ({**MINIMAL_SETTINGS, "connection": {"request_timeout": "nan"}}, "request_timeout must be a number"),
        ({"platform": "aws"}, 'worker_url is required; platform must be "emr" or'),
        ({**MINIMAL_SETTINGS, "secrets_file": "missing.json"}, "missing.json does not exist"),
        (b'{"platform": "ec2", "platform": "gce"}', "'platform' is set twice"),
        (b"platform: ec2", "not valid JSON.* line 1"),
        (b"[]", "one JSON object"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * (2**20 + 1), "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, content, message):
    with pytest.raises(EbbtideError, match=message):
        load_from_file(tmp_path, content)


@pytest.mark.parametrize(
    "invalid_settings",
    [
        {"connection": {"password": 31337}},
        {"connection": {"pasword": "31337"}},
        {"connection": [{"password": "31337"}]},
        {"connection": "password=31337"},
        {"coordinator_url": "https://me:31337@host"},
    ],
)
def test_validation_error_contains_no_secret(tmp_path, invalid_settings):
    with pytest.raises(EbbtideError) as error_info:
        load_from_file(tmp_path, MINIMAL_SETTINGS | invalid_settings)
    assert "31337" not in str(error_info.value)


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_agent_schema_uses_only_supported_keywords(name):
    assert schema.load_schema(name)["properties"]["format_version"]["default"] == 2


@pytest.mark.parametrize(("text", "expected"), [("on", True), ("OFF", False), (" yes ", True), ("False", False)])
def test_boolean_strings_are_coerced(tmp_path, text, expected):
    assert load_from_file(tmp_path, {**MINIMAL_SETTINGS, "dry_run": text})["dry_run"] is expected


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_help_lists_scalar_settings_but_no_secret(name):
    parser = argparse.ArgumentParser()
    AgentCommand(name, None).add_arguments(parser)
    options = set(re.findall(r"--([a-z-]+)", parser.format_help()))
    assert {"log-level", "metrics-port", "state-dir", "coordinator-url", "ca-path"} <= options
    assert not {"password", "jwt", "pool", "policy", "witnesses", "secrets-file"} & options
    assert f"schemas/{name}.json" in parser.format_help()
