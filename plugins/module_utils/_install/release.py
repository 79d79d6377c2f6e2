"""One version of an agent's code and libraries, unpacked into a content-addressed directory."""

from __future__ import annotations

import compileall
import hashlib
import json
import os
import platform
import shlex
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._common.errors import EbbtideError

WHEEL_DIRECTORY_NAME = "wheels"
"""The directory of wheels inside the artifact."""
MIN_GLIBC_VERSION = "2.28"
"""Assumed for nodes that do not exist yet. It is that of RHEL 8, the oldest system in use with Python 3.9."""


class TargetPlatform(NamedTuple):
    """The properties of a node that determine its compatible wheels."""

    python_version: str
    architecture: str
    glibc_version: str

    @classmethod
    def detect_local(cls) -> TargetPlatform:
        return cls(platform.python_version(), platform.machine(), platform.libc_ver()[1])


class AgentRelease:
    def __init__(self, parent: Path, revision: str, requirements: Sequence[str]) -> None:
        identity = json.dumps([revision, requirements, sys.implementation.cache_tag, platform.machine()])
        self.directory = parent / hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def command(self) -> list[str]:
        """Runs in isolated mode without site-packages, so that the node's other packages cannot affect the agent."""
        return [os.path.realpath(sys.executable), "-IS", str(self.directory)]

    @property
    def launcher_script(self) -> str:
        return f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n'

    def unpack_artifact(self, artifact: Path) -> None:
        """Extract `artifact` atomically. Its wheels are unzipped beside the code, so the node needs no pip or venv."""
        staging_directory = self.directory.with_suffix(".draft")
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            _extract_archive(artifact, staging_directory)
            for wheel in sorted((staging_directory / WHEEL_DIRECTORY_NAME).glob("*.whl")):
                _extract_archive(wheel, staging_directory)
            shutil.rmtree(staging_directory / WHEEL_DIRECTORY_NAME, ignore_errors=True)
            # The agent cannot write here, and compiling at each start would cost it time and memory.
            compileall.compile_dir(str(staging_directory), ddir=str(self.directory), quiet=2)
            staging_directory.rename(self.directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def remove_other_releases(self) -> None:
        for other in self.directory.parent.iterdir():
            if other.is_dir() and other != self.directory:
                shutil.rmtree(other)


def _extract_archive(archive: Path, output_directory: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as files:
            files.extractall(output_directory)
    except zipfile.BadZipFile as error:
        raise EbbtideError(f"{archive.name} is corrupt ({error}). Download it again.") from None
