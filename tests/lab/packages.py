"""Installs programs from conda-forge into a cache that persists between runs."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import rattler

from tests.lab.network import enter_initial_namespace

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ebbtide"


def get_cached_directory(name, build):
    """Return the cache directory `name`. `build(directory)` populates it once; an interrupted build is restarted."""
    directory = CACHE_DIRECTORY / name
    marker_path = CACHE_DIRECTORY / f"{name}.done"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with open(CACHE_DIRECTORY / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker_path.exists():
            print(f"Preparing {name} in {CACHE_DIRECTORY} (once)", file=sys.stderr, flush=True)
            shutil.rmtree(directory, ignore_errors=True)
            with enter_initial_namespace():
                build(directory)
            marker_path.touch()
    return directory


def install_conda_prefix(name, *specs):
    async def install_packages(directory):
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=directory, show_progress=False)

    return get_cached_directory(name, lambda directory: asyncio.run(install_packages(directory)))


def install_python(version):
    """Return the path of a Python interpreter of `version` that has only the standard library."""
    return install_conda_prefix(f"python-{version}", f"python={version}") / "bin" / "python"
