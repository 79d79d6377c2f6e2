"""The settings types and topics of both agents match their schemas and doc pages."""

import re
from pathlib import Path
from typing import get_type_hints, is_typeddict

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common import schema
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.settings import NoticeSettings
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.topics import NoticeTopic
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.settings import QuickTerminateSettings
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.topics import QuickTerminateTopic

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"
# `AgentCommand` consumes these, and the agents never read them.
COMMAND_SETTINGS = {"format_version", "secrets_file", "log_level", "state_dir", "metrics_port"}


def assert_type_matches_schema(settings_type, object_schema):
    properties = {key: value for key, value in object_schema["properties"].items() if key not in COMMAND_SETTINGS}
    field_types = get_type_hints(settings_type)
    assert field_types.keys() == properties.keys()
    keys_with_default = {key for key, value in properties.items() if "default" in value}
    assert settings_type.__required_keys__ == keys_with_default | set(object_schema.get("required", ()))
    for key, field_type in field_types.items():
        if is_typeddict(field_type):
            assert_type_matches_schema(field_type, properties[key])


@pytest.mark.parametrize(
    ("agent_name", "settings_type"), [("quick-terminate", QuickTerminateSettings), ("watch-notices", NoticeSettings)]
)
def test_settings_type_matches_schema(agent_name, settings_type):
    assert_type_matches_schema(settings_type, schema.load_schema(agent_name))


@pytest.mark.parametrize(("page", "topics"), [("quick-terminate.md", QuickTerminateTopic), ("notices.md", NoticeTopic)])
def test_doc_page_lists_every_topic(page, topics):
    section = (DOCS_DIRECTORY / page).read_text().partition("\n## Health topics\n")[2].partition("\n## ")[0]
    first_column = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == {topic.value for topic in topics}
