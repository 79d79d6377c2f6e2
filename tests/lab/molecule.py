"""Runs a scenario of tests/molecule against containers, with a copy of the collection in Galaxy's layout."""

import os
import shutil
import subprocess
import zlib
from pathlib import Path

import yaml

from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import ALL_REQUIREMENTS
from ansible_collections.ebbtide.trino.plugins.module_utils._install.release import MIN_GLIBC_VERSION, TargetPlatform
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging.wheels import fetch_wheels
from tests.lab.packages import get_cached_directory
from tests.lab.releases import PROJECT_ROOT, TOOLS_DIRECTORY

CONTAINER_PLATFORM = TargetPlatform("3.11.2", os.uname().machine, "2.36")


def build_wheelhouse(name, *requirements, target=CONTAINER_PLATFORM):
    """Return the path of a cached directory with the wheels of `requirements` for `target`."""

    def download_wheels(directory):
        for wheel in fetch_wheels(requirements, target, directory / "fetched", None):
            shutil.copy(wheel, directory)
        shutil.rmtree(directory / "fetched")

    return str(get_cached_directory(f"wheels-{name}", download_wheels))


def build_agent_wheelhouse():
    """Return the path of a cached wheelhouse with every agent dependency, for the roles and for boot bundles."""
    target = CONTAINER_PLATFORM._replace(glibc_version=MIN_GLIBC_VERSION)
    checksum = zlib.crc32(repr((ALL_REQUIREMENTS, target)).encode())
    return build_wheelhouse(f"agents-{checksum:08x}", *ALL_REQUIREMENTS, target=target)


def run_molecule(directory, scenario, inventory):
    """Run `molecule test` and return its output. To test an upgrade, a scenario edits the copy at `lab_collection`."""
    collection = Path(directory) / "collections" / "ansible_collections" / "ebbtide" / "trino"
    for subdirectory in ("meta", "playbooks", "plugins", "roles", "schemas"):
        shutil.copytree(
            PROJECT_ROOT / subdirectory, collection / subdirectory, ignore=shutil.ignore_patterns("__pycache__")
        )
    inventory["all"]["vars"]["lab_collection"] = str(collection)
    (directory / "inventory.yml").write_text(yaml.safe_dump(inventory))
    environment = {
        "ANSIBLE_COLLECTIONS_PATH": str(collection.parents[2]),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
        "ANSIBLE_HOME": str(directory / "ansible-home"),
        "ANSIBLE_PIPELINING": "true",
        "LAB_INVENTORY": str(directory / "inventory.yml"),
        "MOLECULE_EPHEMERAL_DIRECTORY": str(directory / "molecule"),
        "NO_COLOR": "1",
        "PATH": f"{TOOLS_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    }
    completed = subprocess.run(
        [TOOLS_DIRECTORY / "molecule", "test", "--scenario-name", scenario],
        cwd=PROJECT_ROOT / "tests",
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert completed.returncode == 0, completed.stdout[-20000:]
    # Molecule skips a step whose playbook is missing, and still exits with status 0.
    assert "missing=0" in completed.stdout, completed.stdout[-20000:]
    return completed.stdout
