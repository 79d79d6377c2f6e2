import os
import shutil
import sys

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import CONNECTION_OPTIONS
from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import ALL_REQUIREMENTS
from ansible_collections.ebbtide.trino.plugins.module_utils._install.release import TargetPlatform
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging.wheels import fetch_wheels
from tests.lab.awx import TEMPLATES, render_credential_variables
from tests.lab.demo import EXAMPLES_DIRECTORY
from tests.lab.releases import PROJECT_ROOT, TOOLS_DIRECTORY, install_collection, install_linters, run_command


def test_each_playbook_has_a_template_whose_survey_it_reads():
    playbooks = {path.name for path in PROJECT_ROOT.glob("playbooks/*.yml")}
    assert {template["playbook"] for template in TEMPLATES.values()} == {f"playbooks/{name}" for name in playbooks}
    source = "".join(path.read_text() for path in PROJECT_ROOT.glob("playbooks/**/*.yml"))
    questions = [entry for template in TEMPLATES.values() for entry in template.get("survey_spec", {}).get("spec", [])]
    assert [entry["variable"] for entry in questions if entry["variable"] not in source] == []


def test_credential_type_gives_connection_options():
    assert render_credential_variables(user="ops")["ebbtide_connection"].keys() <= CONNECTION_OPTIONS.keys()


def test_ansible_builder_accepts_the_definition_and_the_collections_requirements(tmp_path, tarball):
    awx_directory = shutil.copytree(PROJECT_ROOT / "awx", tmp_path / "awx")
    shutil.copy(tarball, awx_directory / "ebbtide-trino.tar.gz")
    run_command(install_linters() / "ansible-builder", "create", "--output-filename=Containerfile", cwd=awx_directory)
    assert "fill_wheelhouse.py /usr/share/ebbtide/wheels" in (awx_directory / "context/Containerfile").read_text()
    # The next steps of the image build, without a container.
    arguments = ["collection", "install", "-r", "requirements.yml", "-p", tmp_path / "installed"]
    run_command(install_linters() / "ansible-galaxy", *arguments, cwd=awx_directory / "context/_build")
    requirements = yaml.safe_load(
        run_command(install_linters() / "ansible-builder", "introspect", tmp_path / "installed")
    )
    assert any(line.startswith("boto3") for line in requirements["python"])


@pytest.mark.on_demand
def test_wheelhouse_serves_x86_and_arm_with_no_index(tmp_path):
    run_command(sys.executable, PROJECT_ROOT / "awx/fill_wheelhouse.py", tmp_path / "wheels", "--python", "3.9", "3.13")
    for python, architecture in [("3.9.20", "aarch64"), ("3.13.1", "x86_64")]:
        wheels = fetch_wheels(
            ALL_REQUIREMENTS, TargetPlatform(python, architecture, "2.34"), tmp_path / architecture, tmp_path / "wheels"
        )
        assert any(architecture in wheel.name for wheel in wheels)


def test_another_collections_molecule_scenario_uses_a_role_by_name(tmp_path, tarball):
    install_collection(tarball, tmp_path)
    other = tmp_path / "ansible_collections/example/platform"
    cluster = shutil.copytree(EXAMPLES_DIRECTORY / "emr", other / "cluster")
    inventory = {"ansible_playbook": [f"--inventory={cluster / 'inventory.yml'}"]}
    files = {
        "galaxy.yml": {"namespace": "example", "name": "platform", "version": "1.0.0"},
        "roles/worker/meta/main.yml": {"dependencies": ["ebbtide.trino.node_config"]},
        "extensions/molecule/default/converge.yml": [
            {"hosts": "worker-1", "gather_facts": False, "roles": ["example.platform.worker"]}
        ],
        "extensions/molecule/default/molecule.yml": {
            "prerun": False,
            "ansible": {"executor": {"args": inventory}},
            "scenario": {"test_sequence": ["converge", "idempotence"]},
        },
    }
    for name, content in files.items():
        (other / name).parent.mkdir(parents=True, exist_ok=True)
        (other / name).write_text(yaml.safe_dump(content))
    settings = {
        "ANSIBLE_COLLECTIONS_PATH": str(tmp_path),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
        "ANSIBLE_HOME": str(tmp_path / "home"),
        "PATH": f"{TOOLS_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    }
    run_command(TOOLS_DIRECTORY / "molecule", "test", cwd=other, env=os.environ | settings)
    assert "shutdown.grace-period=30s" in (cluster / "nodes/worker-1/config.properties").read_text()
