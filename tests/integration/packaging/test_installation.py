"""Each installation method works outside the checkout, against a target that has only Python 3.9."""

import json
import os
import shutil

import pytest

from tests.lab.ansible import run_playbook
from tests.lab.demo import EXAMPLES_DIRECTORY
from tests.lab.packages import install_python
from tests.lab.releases import (
    PROJECT_ROOT,
    TOOLS_DIRECTORY,
    copy_source,
    create_virtualenv,
    install_collection,
    run_command,
)

IMPORT_PROGRAM = """
import importlib, sys
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    print(importlib.import_module(name).__name__)
"""


def install_from_tarball(directory, bin_directory, tarball):
    install_collection(tarball, directory / "installed", bin_directory)
    return {"ANSIBLE_COLLECTIONS_PATH": str(directory / "installed")}


def install_from_git(directory, bin_directory, tarball):
    source = copy_source(directory / "source")
    for command in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m."]):
        run_command("git", *command, cwd=source)
    return install_from_tarball(directory, bin_directory, f"git+file://{source}")


def install_from_wheel(directory, bin_directory, tarball):
    source, target = copy_source(directory / "source"), directory / "installed"
    run_command(TOOLS_DIRECTORY / "hatchling", "build", "-t", "wheel", "-d", directory, cwd=source)
    arguments = ["pip", "install", "--no-deps", "--python", bin_directory / "python", "--target", target]
    run_command(TOOLS_DIRECTORY / "uv", *arguments, *directory.glob("*.whl"))
    environment = {"PYTHONPATH": str(target)}
    xml_path = EXAMPLES_DIRECTORY / "emr/nodes/worker-1/emrfs-site.xml"
    assert json.loads(run_command(target / "bin/ebbtide", "check", xml_path, "--json", env=os.environ | environment))
    return environment


@pytest.mark.parametrize("install", [install_from_tarball, install_from_git, install_from_wheel])
def test_configure_runs_from_the_installed_collection(tmp_path, tarball, install):
    requirements = ("ansible-core", "boto3", "google-auth[requests]", "jsonschema")
    bin_directory = create_virtualenv("controller", "3.15", *requirements)
    shutil.copytree(EXAMPLES_DIRECTORY / "emr", tmp_path / "emr")
    run_playbook(
        tmp_path,
        "ebbtide.trino.configure",
        "--limit=worker-1",
        inventory=tmp_path / "emr/inventory.yml",
        variables={"ansible_python_interpreter": str(install_python("3.9"))},
        env=install(tmp_path, bin_directory, tarball),
        bin_dir=bin_directory,
    )
    node_directory = tmp_path / "emr/nodes/worker-1"
    assert "shutdown.grace-period=30s" in (node_directory / "config.properties").read_text()
    assert "<value>us-east-1</value>" in (node_directory / "emrfs-site.xml").read_text()


def test_every_node_module_imports_on_python_3_9():
    requirements = ("boto3", "cryptography", "google-auth[requests]", "h2", "pyroute2")
    python = create_virtualenv("node", "3.9", *requirements) / "python"
    paths = [path for path in PROJECT_ROOT.glob("plugins/module_utils/**/*.py") if path.parent.name != "_ansible"]
    names = [".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts) for path in paths]
    qualified_names = [f"ansible_collections.ebbtide.trino.{name}" for name in names]
    output = run_command(python, "-B", "-c", IMPORT_PROGRAM, PROJECT_ROOT / ".dev", *qualified_names)
    assert output.split() == qualified_names != []
