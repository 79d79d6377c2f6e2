import json
import os
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.ebbtide.trino.plugins.module_utils._config.access_control import (
    AccessRulesFile,
    MalformedRulesError,
    build_user_rule,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._config.drain_setup import set_up_drain
from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node

MANAGED_RULES_FILE_NAME = "ebbtide-access-rules.json"
FILE_ACCESS_CONTROL = "access-control.name=file\nsecurity.config-file=etc/rules.json\n"


def grant_shutdown_permission(config, user="ops", **options):
    return set_up_drain(find_node(config_path=config), user, None, **options)


def read_permissions(config, name, user):
    return AccessRulesFile(Path(config).with_name(name).read_bytes()).get_permissions(user)


def test_default_access_control_becomes_file_rules_that_allow_reads(create_installation):
    config = create_installation()
    os.chmod(config, 0o640)
    rules, control = grant_shutdown_permission(config).changes
    assert control.read_text() == f"access-control.name=file\nsecurity.config-file=etc/{rules.name}\n"
    assert read_permissions(config, rules.name, "ops") == {"read", "write"}
    assert read_permissions(config, rules.name, "prometheus") == {"read"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (rules, control)} == {0o640}
    assert not grant_shutdown_permission(config).changes


def test_rules_path_preserves_symlink_of_access_control_file(create_installation, tmp_path):
    (tmp_path / "current").symlink_to("etc")
    config = create_installation(
        {"control.properties": "access-control.name=default\n"},
        config=f"coordinator=false\naccess-control.config-files={tmp_path}/current/control.properties\n",
    )
    _, control = grant_shutdown_permission(config).changes
    assert f"security.config-file={tmp_path}/current/{MANAGED_RULES_FILE_NAME}\n" in control.read_text()


@pytest.mark.parametrize("user", ["ops", None])
@pytest.mark.parametrize("surviving_copies", [("old", "etc"), ("old",), ("etc",), ()])
def test_absolute_rules_path_of_version_0_1_0_is_repaired(create_installation, tmp_path, surviving_copies, user):
    files = {
        f"../{directory}/{MANAGED_RULES_FILE_NAME}": json.dumps(
            {"system_information": [build_user_rule(directory, ["write"])]}
        )
        for directory in surviving_copies
    }
    control = f"access-control.name=file\nsecurity.config-file={tmp_path}/old/{MANAGED_RULES_FILE_NAME}\n"
    config = create_installation({"access-control.properties": control, **files})
    grant_shutdown_permission(config, user)
    repaired = Path(config).with_name("access-control.properties").read_text()
    assert repaired == f"access-control.name=file\nsecurity.config-file=etc/{MANAGED_RULES_FILE_NAME}\n"
    # The copy that the engine was reading takes precedence.
    writers = [
        name for name in ("old", "etc", "ops") if "write" in read_permissions(config, MANAGED_RULES_FILE_NAME, name)
    ]
    assert writers == [*surviving_copies[:1], *([user] if user else [])]
    assert not grant_shutdown_permission(config, user).changes


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{}", '{"system_information": [RULE]}'),
        ('{\r\n\t"catalogs": []\r\n}', '{\r\n\t"system_information": [RULE],\r\n\t"catalogs": []\r\n}'),
        ('{"system_information": []}', '{"system_information": [RULE]}'),
        ('{"system_information" : null}', '{"system_information" : [RULE]}'),
        (
            '\ufeff{"a": {"system_information": 1},"system_information": [\n  {"allow": [], "user": "x"}]}',
            '\ufeff{"a": {"system_information": 1},"system_information": [\n  RULE,\n  {"allow": [], "user": "x"}]}',
        ),
    ],
)
def test_grant_preserves_every_byte_of_existing_rules(create_installation, before, after):
    config = create_installation({"access-control.properties": FILE_ACCESS_CONTROL, "rules.json": before})
    (path,) = grant_shutdown_permission(config).changes
    assert path.read_bytes().decode() == after.replace("RULE", '{"user": "ops", "allow": ["write"]}')
    assert not grant_shutdown_permission(config).changes


def test_grant_preserves_read_permission_from_later_rule(create_installation):
    rules = {"system_information": [{"role": "admin", "allow": ["write"]}, {"user": "o.*", "allow": ["READ"]}]}
    config = create_installation({"access-control.properties": FILE_ACCESS_CONTROL, "rules.json": json.dumps(rules)})
    grant_shutdown_permission(config)
    assert read_permissions(config, "rules.json", "ops") == {"read", "write"}
    assert read_permissions(config, "rules.json", "other") == {"read"}
    assert read_permissions(config, "rules.json", "guest") == set()


def test_grant_follows_json_pointer(create_installation):
    control = FILE_ACCESS_CONTROL + "security.json-pointer=/data/a~1b\n"
    config = create_installation({"access-control.properties": control, "rules.json": '{"data": {"a/b": {}}}'})
    (path,) = grant_shutdown_permission(config).changes
    assert json.loads(path.read_text()) == {
        "data": {"a/b": {"system_information": [build_user_rule("ops", ["write"])]}}
    }


@pytest.mark.parametrize(
    "layout",
    [
        {"jar": "presto-main-0.284.jar"},
        {"jar": "trino-main-413.jar"},
        {"files": {"access-control.properties": "access-control.name = allow-all\r\n"}},
        {"config": "coordinator=true\n"},
        {"config": ""},
    ],
)
def test_nothing_is_written_if_no_permission_is_needed(create_installation, layout):
    result = grant_shutdown_permission(create_installation(**layout))
    assert (result.changes, result.warnings) == ({}, [])


@pytest.mark.parametrize(
    "other", ["access-control.name=opa", FILE_ACCESS_CONTROL.replace("etc/", "https://rules.example/")]
)
def test_external_access_control_blocks_grant_with_warning(create_installation, other):
    files = {"own.properties": FILE_ACCESS_CONTROL, "rules.json": "{}", "other.properties": other}
    config_files_line = "access-control.config-files=etc/own.properties, etc/other.properties\n"
    result = grant_shutdown_permission(create_installation(files, config="coordinator=false\n" + config_files_line))
    assert not result.changes
    (warning,) = result.warnings
    assert "other.properties" in warning
    assert "WriteSystemInformation" in warning


def test_dry_run_writes_nothing(create_installation):
    changes = grant_shutdown_permission(create_installation(), dry_run=True).changes
    assert [path.exists() for path in changes] == [False, False]


@pytest.mark.parametrize(
    "rules", ["", "[]", "{", '{"system_information": {}}', '{"system_information": [1]}', "[" * 9999]
)
def test_malformed_rules_are_not_modified(create_installation, rules):
    config = create_installation({"access-control.properties": FILE_ACCESS_CONTROL, "rules.json": rules})
    with pytest.raises(MalformedRulesError, match=r"rules\.json"):
        grant_shutdown_permission(config)
    assert Path(config).with_name("rules.json").read_text() == rules


@given(st.text(min_size=1), st.text())
@pytest.mark.slow
def test_user_rule_matches_only_that_user(user, other):
    rules = AccessRulesFile(AccessRulesFile(b"{}").prepend_rule(build_user_rule(user, ["write"])))
    assert rules.get_permissions(user) == {"write"}
    assert bool(rules.get_permissions(other)) == (other == user)


@given(st.lists(st.sampled_from(['"system_information"', '"allow"', '"user"', *"{}[]:, 1", "null", "\\"])).map("".join))
def test_any_text_is_granted_or_rejected_as_malformed(text):
    try:
        rules = AccessRulesFile(f"{{{text}}}".encode())
    except MalformedRulesError:
        return
    assert AccessRulesFile(rules.prepend_rule(build_user_rule("ops", ["write"]))).get_permissions("ops") == {"write"}
