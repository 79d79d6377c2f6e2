"""What the guides and the other pages print, checked with no cluster."""

import json

import pytest
import yaml

import ebbtide
from tests.lab.guides import Guide, read_blocks
from tests.lab.releases import PROJECT_ROOT, copy_source, install_linters

PAGES = [
    PROJECT_ROOT / "README.md",
    *sorted(PROJECT_ROOT.glob("docs/*.md")),
    *sorted(PROJECT_ROOT.glob("roles/*/README.md")),
]
DATA_BLOCKS = [
    pytest.param(block, id=f"{page.relative_to(PROJECT_ROOT)}: {block.section}")
    for page in PAGES
    for block in read_blocks(page)
    if block.language in ("yaml", "json")
]
STUB_ACTION = """\
import json
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        with open("awx-calls.jsonl", "a") as calls:
            print(json.dumps(self._task.args), file=calls)
        return {}
"""


def find_exchange_settings(data):
    if isinstance(data, dict):
        yield from [data] if "exchange-manager.name" in data else find_exchange_settings(list(data.values()))
    elif isinstance(data, list):
        for item in data:
            yield from find_exchange_settings(item)


@pytest.mark.parametrize("block", DATA_BLOCKS)
def test_block_is_valid_for_libyaml_and_so_is_its_exchange_manager(block):
    documents = list(yaml.load_all(block.text, yaml.CSafeLoader))
    if block.language == "json":
        assert documents == [json.loads(block.text)]
    for settings in find_exchange_settings(documents):
        assert ebbtide.validate_trino_properties(settings).problems == []


def test_own_hosts_inventory_lists_its_hosts(tmp_path):
    guide = Guide("own-hosts", tmp_path)
    guide.write_files("1.")
    guide.run_shell("ansible-inventory -i inventory.yml --list --output hosts.json")
    groups = json.loads((guide.work_directory / "hosts.json").read_text())
    assert groups["trino_coordinator"]["hosts"] == ["coordinator.example"]
    assert groups["trino_workers"]["hosts"] == ["worker-2.example", "worker-3.example"]


@pytest.mark.parametrize("name", ["emr", "dataproc"])
def test_variables_for_a_running_cluster_start_no_autoscaler(tmp_path, name):
    guide = Guide(name, tmp_path)
    guide.write_files("1.", "3.")
    assert [path.name for path in guide.work_directory.rglob("*.yml") if "autoscaler_" in path.read_text()] == []


def test_awx_guide_builds_its_context_and_loads_every_template(tmp_path):
    guide = Guide("awx", tmp_path, {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "collections")})
    copy_source(guide.work_directory)
    guide.add_tool("ansible-builder", f'exec {install_linters()}/ansible-builder "$@"')
    guide.run_commands("1.")
    assert (guide.work_directory / "awx/context/Containerfile").exists()

    # No AWX server runs here, so its two modules only record their arguments.
    (actions := tmp_path / "collections/ansible_collections/awx/awx/plugins/action").mkdir(parents=True)
    for module in ("credential_type", "job_template"):
        (actions / f"{module}.py").write_text(STUB_ACTION)
    guide.write_files("2.")
    guide.run_shell("mv playbook.yml awx && cd awx && ansible-playbook playbook.yml")
    lines = (guide.work_directory / "awx/awx-calls.jsonl").read_text().splitlines()
    credential_type, *templates = map(json.loads, lines)
    assert credential_type["injectors"]["extra_vars"]["ebbtide_connection"]["password"] == "{{ password }}"
    assert {template["playbook"] for template in templates} == {
        f"playbooks/{path.name}" for path in PROJECT_ROOT.glob("playbooks/*.yml")
    }
    assert {template["execution_environment"] for template in templates} == {"ebbtide-ee"}
