"""The reference pages agree with the code, and every link resolves."""

import json
import re

import pytest

from tests.unit.docs.reference import DOCS_DIRECTORY, PROJECT_ROOT, RENDERERS, find_playbook_variable_pages

PAGES = [*PROJECT_ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md"), *PROJECT_ROOT.glob("roles/*/README.md")]
# The playbooks set these themselves, as facts or as published results.
OUTPUT_VARIABLES = {
    *("ebbtide_agents", "ebbtide_boot", "ebbtide_boot_bundle", "ebbtide_configure", "ebbtide_drain_and_remove"),
    *("ebbtide_node", "ebbtide_preflight", "ebbtide_preflight_host", "ebbtide_restarted"),
}


def read_files(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in PROJECT_ROOT.glob(pattern))


def list_keys(data):
    """Return the keys of `data` at any depth, except those that are query ids."""
    if isinstance(data, list):
        return {key for item in data for key in list_keys(item)}
    if isinstance(data, dict):
        return {key for key in data if not key[0].isdigit()} | list_keys(list(data.values()))
    return set()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_name", RENDERERS)
def test_generated_page_is_current(page_name):
    assert (DOCS_DIRECTORY / page_name).read_text() == RENDERERS[page_name](), "Run `python3 dev.py docs`."


def test_playbook_variables_and_documented_variables_are_the_same():
    used_names = set(re.findall(r"\bebbtide_[a-z_]+", read_files("playbooks/**/*.yml", "roles/**/*.yml")))
    assert find_playbook_variable_pages().keys() - OUTPUT_VARIABLES == used_names - OUTPUT_VARIABLES


def test_every_registered_metric_is_in_the_reference():
    names = re.findall(r'register_(?:counter|gauge)\(\s*"(\w+)"', read_files("plugins/module_utils/**/*.py"))
    page = (DOCS_DIRECTORY / "metrics.md").read_text()
    assert names
    assert [name for name in names if f"`ebbtide_{name}`" not in page] == []


@pytest.mark.parametrize("file_name", ["ledger.json", "journal.json", "decisions.json"])
def test_every_stored_key_is_in_the_reference(file_name):
    samples = [
        json.loads(path.read_text()) for path in PROJECT_ROOT.glob(f"tests/unit/stored_formats/v*/*/{file_name}")
    ]
    section = (DOCS_DIRECTORY / "stored-formats.md").read_text().split(f"## {file_name}")[1].split("\n## ")[0]
    assert list_keys(samples) - set(re.findall(r"`(\w+)`", section)) == {"format_version"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT_ROOT)))
def test_every_link_resolves(page):
    broken_links = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in list_anchors(path)):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []
