"""Builds and installs the project's release artifacts, and creates virtual environments without the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.packages import get_cached_directory, install_python

PROJECT_ROOT = Path(__file__).parents[2]
TOOLS_DIRECTORY = Path(sys.executable).parent


def run_command(*command, statuses=(0,), **options):
    completed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert completed.returncode in statuses, f"{command} failed:\n{completed.stdout}{completed.stderr}"
    return completed.stdout


def create_virtualenv(name, python_version, *requirements):
    """Return the bin directory of a cached virtual environment with `requirements`."""

    def install_requirements(directory):
        run_command(TOOLS_DIRECTORY / "uv", "venv", "--python", install_python(python_version), directory)
        options = ("--compile-bytecode", "--python", directory / "bin/python")
        run_command(TOOLS_DIRECTORY / "uv", "pip", "install", *options, *requirements)

    return get_cached_directory(f"{name}-python-{python_version}", install_requirements) / "bin"


def install_linters():
    tools = ("antsibull-docs", "ansible-core", "ansible-builder", "voluptuous")
    return create_virtualenv("collection-linters", "3.15", *tools, "boto3", "google-auth[requests]", "jsonschema")


def copy_source(directory):
    """Copy the files that git does not ignore, including uncommitted changes, to `directory`."""
    listing = run_command("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=PROJECT_ROOT)
    for name in listing.split("\0"):
        if (PROJECT_ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT_ROOT / name, directory / name)
    return directory


def install_collection(source, directory, bin_dir=TOOLS_DIRECTORY):
    """Install `source` into `directory`. Without --force, ansible-galaxy treats the checkout as already installed."""
    run_command(bin_dir / "ansible-galaxy", "collection", "install", "--force", "-p", directory, source)
    return directory / "ansible_collections/ebbtide/trino"


def build_tarball(directory):
    source = copy_source(directory / "source")
    run_command(TOOLS_DIRECTORY / "ansible-galaxy", "collection", "build", "--output-path", directory, source)
    (tarball,) = directory.glob("*.tar.gz")
    return tarball
