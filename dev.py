#!/usr/bin/env python3
"""Set up a checkout, and run its linters, tests, demos and benchmarks. It needs only Python 3.15."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

MIN_PYTHON_VERSION = (3, 15)
PROJECT_ROOT = Path(__file__).resolve().parent
BIN_DIRECTORY = PROJECT_ROOT / ".venv" / "bin"
LOCK_FILE = "requirements.lock"
COLLECTION_PARTS = ("galaxy.yml", "meta", "playbooks", "plugins", "roles", "schemas")
ON_DEMAND_MODULES = {"bench": "tests.benchmarks", "chaos": "tests.chaos"}
DEBIAN_PACKAGES = {
    "curl": "curl",
    "debootstrap": "debootstrap",
    "git": "git",
    "ip": "iproute2",
    "nft": "nftables",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
    "systemd-nspawn": "systemd-container",
}


def run_command(*command: object) -> None:
    """Run `command` in the project root, and exit with its status if it fails."""
    print("+", *command, flush=True)
    if status := subprocess.call([str(argument) for argument in command], cwd=PROJECT_ROOT):
        sys.exit(status)


def create_virtualenv() -> None:
    """Create .venv with uv in it, and put it first on PATH."""
    if not (BIN_DIRECTORY / "uv").exists():
        # Debian packages ensurepip separately.
        if not importlib.util.find_spec("ensurepip") and not install_apt_packages(["python3-venv", "ca-certificates"]):
            sys.exit("This Python cannot create a virtual environment. Install the package python3-venv.")
        venv.create(BIN_DIRECTORY.parent, with_pip=True, symlinks=True)
        run_command(BIN_DIRECTORY / "python", "-m", "pip", "install", "--quiet", "uv")
    os.environ["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"


def install_project(dependency_group: str) -> None:
    """Link the checkout under its collection name, and install it with `dependency_group` at the locked versions."""
    collection_directory = PROJECT_ROOT / ".dev" / "ansible_collections" / "ebbtide" / "trino"
    collection_directory.mkdir(parents=True, exist_ok=True)
    for part in COLLECTION_PARTS:
        if not (collection_directory / part).is_symlink():
            (collection_directory / part).symlink_to(Path("../../../..") / part)
    # Where Python may not write bytecode, each run of Ansible would otherwise compile itself again.
    options = ("--quiet", "--compile-bytecode", "--python", BIN_DIRECTORY / "python", "--constraints", LOCK_FILE)
    run_command("uv", "pip", "install", *options, "--editable", ".", "--group", dependency_group)


def update_lock_file() -> None:
    options = ("--quiet", "--upgrade", "--generate-hashes", "--no-annotate", "--output-file", LOCK_FILE)
    header = ("--custom-compile-command", "python3 dev.py lock")
    run_command("uv", "pip", "compile", *options, *header, "--all-extras", "--group", "test", "pyproject.toml")


def install_apt_packages(packages: list[str]) -> bool:
    """Return False if this user cannot install Debian packages."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        return False
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run_command("apt-get", "update", "-qq")
    run_command("apt-get", "install", "-qq", "--no-install-recommends", *packages)
    return True


def install_system_tools() -> None:
    """Install the missing `DEBIAN_PACKAGES`. Without root, the tests that need them are skipped."""
    if missing_packages := [package for tool, package in DEBIAN_PACKAGES.items() if not shutil.which(tool)]:
        install_apt_packages(missing_packages)


def run_ruff() -> None:
    run_command("ruff", "check")
    run_command("ruff", "format", "--check", "--quiet")


def run_linters() -> None:
    run_ruff()
    run_command("mypy")
    run_command("ansible-lint")


def run_all_tests() -> None:
    run_linters()
    parallel_options = ("--numprocesses=3", "--dist=loadscope")
    run_command("pytest", *parallel_options, "--durations=10", "-m", "not cluster and not on_demand")
    # A real cluster needs all of the host's cores.
    run_command("pytest", "--durations=10", "-m", "cluster and not on_demand")


def main() -> None:
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit(f"dev.py needs Python 3.15 or later, but {sys.executable} is {sys.version.split()[0]}.")
    parser = argparse.ArgumentParser(description=__doc__)
    commands = ["setup", "lock", "docs", "lint", "quick", "test", "demo", *ON_DEMAND_MODULES]
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program that the command runs")
    options = parser.parse_args()
    create_virtualenv()
    if options.command == "lock":
        update_lock_file()
    install_project("lab" if options.command == "demo" else "test")
    if options.command == "demo":
        run_command("python", "-m", "tests.lab.demo", *options.arguments)
    elif options.command == "docs":
        run_command("python", "-m", "tests.unit.docs.reference")
    elif options.command == "lint":
        run_linters()
    elif options.command == "quick":
        run_ruff()
        run_command("pytest", "--quiet", "--numprocesses=auto", "-m", "not slow", "tests/unit", *options.arguments)
    elif options.command in ON_DEMAND_MODULES:
        install_system_tools()
        run_command("python", "-m", ON_DEMAND_MODULES[options.command], *options.arguments)
    elif options.command == "test":
        install_system_tools()
        if options.arguments:
            run_command("pytest", *options.arguments)
        else:
            run_all_tests()


if __name__ == "__main__":
    main()
