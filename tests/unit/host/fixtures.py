import subprocess
import sys

import pytest

from tests.lab.waiting import wait_until


@pytest.fixture
def create_installation(tmp_path):
    """A function that creates an installation with an empty jar, and returns the path of its config.properties."""

    def write_files(files=None, jar="trino-main-434.jar", config="coordinator=false\n"):
        for name, text in {f"../lib/{jar}": "", "config.properties": config, **(files or {})}.items():
            path = (tmp_path / "etc" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        return str(tmp_path / "etc" / "config.properties")

    return write_files


@pytest.fixture
def start_engine_stub():
    """A function that starts a process with an engine's command line."""
    processes = []

    def start_process(*options, cwd=None):
        command = [sys.executable, "-c", "print(flush=True); input()", *options, "io.trino.server.TrinoServer"]
        process = subprocess.Popen(command, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        processes.append(process)
        wait_until(process.stdout.readline, "the engine stub")
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()
