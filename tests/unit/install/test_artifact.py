import os
import shutil
import subprocess

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._install.release import AgentRelease
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging import artifact
from tests.lab.packages import install_python


def test_artifact_is_reproducible_across_paths_times_and_modes(tmp_path):
    for part in ("plugins", "schemas"):
        shutil.copytree(artifact.COLLECTION_ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("__pycache__"))
    artifact.write_artifact(tmp_path / "first.zip", first := artifact.collect_agent_files(tmp_path))
    for path in tmp_path.rglob("*.py"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o600)
    artifact.write_artifact(tmp_path / "second.zip", artifact.collect_agent_files(tmp_path))
    assert (tmp_path / "first.zip").read_bytes() == (tmp_path / "second.zip").read_bytes()
    (tmp_path / "schemas" / "agent.json").write_text("{}")
    assert artifact.compute_revision(artifact.collect_agent_files(tmp_path)) != artifact.compute_revision(first)


@pytest.mark.parametrize("python_version", ["3.9", "3.15"])
def test_worker_agent_runs_with_only_the_standard_library(tmp_path, python_version):
    artifact.write_artifact(tmp_path / "agent.zip", artifact.collect_agent_files())
    release = AgentRelease(tmp_path, "any", [])
    release.unpack_artifact(tmp_path / "agent.zip")
    options = ["watch-notices", "--check", "--platform", "ec2", "--worker-url", "http://127.0.0.1:9"]
    assert "are valid" in subprocess.check_output(
        [install_python(python_version), *release.command[1:], *options], text=True
    )
