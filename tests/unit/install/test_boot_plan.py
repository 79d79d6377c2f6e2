import json
from pathlib import Path

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.state_file import UnsupportedFormatError
from ansible_collections.ebbtide.trino.plugins.module_utils._install.boot.plan import migrate_plan

VERSION_1_PLAN = Path(__file__).parents[1] / "stored_formats/v1/boot/plan.json"
ROLE_KEYS = ("platform", "install_dir", "config_path", "service", "connection", "settings")


def test_version_1_plan_applies_its_options_to_both_roles():
    stored = json.loads(VERSION_1_PLAN.read_bytes())
    role_plan = {key: stored[key] for key in ROLE_KEYS}
    roles = {"coordinator": role_plan, "worker": role_plan}
    assert migrate_plan(stored) == {"format_version": 2, "roles": roles, "agents": stored["agents"]}


def test_newer_plan_is_rejected():
    with pytest.raises(UnsupportedFormatError):
        migrate_plan({"format_version": 3})
