import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs import emrfs_planner
from tests.lab.ansible import LOCAL_CONNECTION, run_playbook, run_tasks
from tests.lab.engines import TRINO

pytestmark = pytest.mark.root

ENGINE_UID, OTHER_UID, OPERATOR_UID, SHARED_GID = 61001, 61002, 61003, 61000
SECRET_SETTINGS = {"connector.name": "mysql", "connection-password": "hunter2"}
EXCHANGE_SETTINGS = {
    "exchange-manager.name": "filesystem",
    "exchange.base-directories": "s3://bucket",
    "exchange.s3.region": "us-east-1",
    "exchange.s3.aws-access-key": "AKIA",
    "exchange.s3.aws-secret-key": "hunter2",
}


@pytest.fixture
def etc_directory():
    """Owned by root, and accessible to all users, unlike pytest's directories."""
    previous_umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        (Path(home) / "etc/catalog").mkdir(parents=True)
        (Path(home) / "etc/config.properties").write_text("coordinator=true\n")
        yield Path(home) / "etc"
    os.umask(previous_umask)


@pytest.fixture
def running_engine(etc_directory):
    """A process of ENGINE_UID with an engine's command line."""
    command = ["sh", "-c", "echo; read line", f"-Dconfig={etc_directory}/config.properties", TRINO.main_class]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, user=ENGINE_UID, group=SHARED_GID, cwd="/") as process:
        process.stdout.readline()  # Popen returns before exec has filled /proc/PID/cmdline.
        yield process


def list_readers(path):
    """Return which of ENGINE_UID and OTHER_UID, both in SHARED_GID, can open the file."""

    def can_read(uid):
        options = {"user": uid, "group": SHARED_GID, "extra_groups": [], "capture_output": True}
        return subprocess.run(["cat", path], **options).returncode == 0

    return list(filter(can_read, (ENGINE_UID, OTHER_UID)))


@pytest.mark.parametrize("settings", [SECRET_SETTINGS, {"connector.name": "a", "url": "https://token@host"}])
def test_only_engine_can_read_new_file_with_secret(etc_directory, running_engine, settings):
    path = etc_directory / "catalog/sales.properties"
    ebbtide.edit_trino_properties(path, settings)
    assert (list_readers(path), stat.S_IMODE(path.stat().st_mode)) == ([ENGINE_UID], 0o600)


def test_file_without_secret_has_default_mode(etc_directory, running_engine):
    path = etc_directory / "catalog/sales.properties"
    ebbtide.edit_trino_properties(path, SECRET_SETTINGS | {"connection-password": "${ENV:PASSWORD}"})
    assert list_readers(path) == [ENGINE_UID, OTHER_UID]


def test_first_secret_restricts_world_readable_file(etc_directory, running_engine):
    (path := etc_directory / "catalog/sales.properties").write_text("connector.name=mysql\n")
    report = ebbtide.edit_trino_properties(path, SECRET_SETTINGS)
    assert list_readers(path) == [ENGINE_UID]
    assert [(problem.key, problem.severity) for problem in report.problems] == [("connection-password", "warning")]


def test_existing_world_readable_secret_is_restricted_once_without_rewrite(etc_directory, running_engine):
    (path := etc_directory / "catalog/sales.properties").write_text("connector.name=mysql\nconnection-password=hunter2")
    modified_at = path.stat().st_mtime_ns
    assert ebbtide.edit_trino_properties(path, SECRET_SETTINGS, dry_run=True).changed
    assert list_readers(path) == [ENGINE_UID, OTHER_UID]
    assert [ebbtide.edit_trino_properties(path, SECRET_SETTINGS).changed for _ in range(2)] == [True, False]
    assert (list_readers(path), path.stat().st_mtime_ns) == ([ENGINE_UID], modified_at)


def test_private_file_keeps_its_readers(etc_directory, running_engine):
    (path := etc_directory / "catalog/sales.properties").touch(0o640)
    os.chown(path, 0, SHARED_GID)
    ebbtide.edit_trino_properties(path, SECRET_SETTINGS)
    assert (list_readers(path), path.stat().st_uid) == ([ENGINE_UID, OTHER_UID], 0)


def test_only_engine_can_read_backup_of_removed_secret(etc_directory, running_engine):
    (path := etc_directory / "catalog/sales.properties").write_text("connector.name=mysql\nconnection-password=hunter2")
    report = ebbtide.edit_trino_properties(path, {"connection-password": None}, backup=True)
    assert list_readers(report.backup_file) == [ENGINE_UID]


def test_user_of_stopped_engine_is_owner_of_data_directory(etc_directory):
    (data_directory := etc_directory.with_name("data")).mkdir()
    os.chown(data_directory, ENGINE_UID, 0)
    (etc_directory / "node.properties").write_text(f"node.data-dir={data_directory}\n")
    ebbtide.edit_emrfs_site(path := etc_directory / "emrfs-site.xml", {"fs.s3.awsSecretAccessKey": "hunter2"})
    assert list_readers(path) == [ENGINE_UID]


def test_non_root_writer_grants_engine_read_permission_through_acl(etc_directory, running_engine):
    ebbtide.edit_trino_properties(etc_directory / "catalog/a.properties", SECRET_SETTINGS)  # Triggers the lazy imports.
    os.chown(etc_directory / "catalog", OPERATOR_UID, 0)
    path = etc_directory / "catalog/sales.properties"
    os.seteuid(OPERATOR_UID)
    try:
        ebbtide.edit_trino_properties(path, SECRET_SETTINGS)
    finally:
        os.seteuid(0)
    assert (list_readers(path), path.stat().st_uid) == ([ENGINE_UID], OPERATOR_UID)


def test_secret_on_emr_is_rejected_until_file_is_private(etc_directory, monkeypatch):
    monkeypatch.setattr(emrfs_planner, "detect_platform", lambda: "emr")
    (path := etc_directory / "emrfs-site.xml").write_text("<configuration/>")
    with pytest.raises(ebbtide.InvalidSettings, match="mode 0640"):
        ebbtide.edit_emrfs_site(path, {"fs.s3.awsSecretAccessKey": "hunter2"})
    assert path.read_text() == "<configuration/>"
    path.chmod(0o640)
    assert ebbtide.edit_emrfs_site(path, {"fs.s3.awsSecretAccessKey": "hunter2"}).changed


def test_render_restricts_file_that_stdout_is_redirected_to(etc_directory, running_engine):
    path = etc_directory / "catalog/sales.properties"
    with path.open("w") as output:
        command = [Path(sys.executable).with_name("ebbtide"), "render", "trino-properties", "-"]
        subprocess.run(command, input=str(SECRET_SETTINGS).encode(), stdout=output, check=True)
    assert (list_readers(path), "hunter2" in path.read_text()) == ([ENGINE_UID], True)


@pytest.mark.slow
def test_module_applies_owner_group_and_mode_options(tmp_path, etc_directory, running_engine):
    options = {"default": {}, "owner": {"owner": "root"}, "group": {"group": str(SHARED_GID)}, "mode": {"mode": "0644"}}
    paths = {name: etc_directory / f"catalog/{name}.properties" for name in options}
    tasks = [
        {"ebbtide.trino.trino_properties": {"path": str(paths[name]), "properties": SECRET_SETTINGS, **options[name]}}
        for name in options
    ]
    run = run_tasks(tmp_path, tasks * 2)
    assert {name: list_readers(path) for name, path in paths.items()} == {
        "default": [ENGINE_UID],
        "owner": [ENGINE_UID],
        "group": [ENGINE_UID, OTHER_UID],
        "mode": [ENGINE_UID, OTHER_UID],
    }
    assert len(run.changed) == len(tasks)
    assert "connection-password world-readable" in run.output


@pytest.mark.slow
def test_configure_restricts_every_file_that_gets_a_secret(tmp_path, etc_directory, running_engine):
    config_path = etc_directory / "config.properties"
    host = {**LOCAL_CONNECTION, "ebbtide_become": False, "ebbtide_config_path": str(config_path)}
    variables = {
        "node_config_properties": {"internal-communication.shared-secret": "hunter2"},
        "node_config_exchange_manager": EXCHANGE_SETTINGS,
    }
    inventory = {"trino_coordinator": {"hosts": {"coordinator": host}}}
    run_playbook(tmp_path, "ebbtide.trino.configure", inventory=inventory, variables=variables)
    assert list_readers(config_path) == list_readers(etc_directory / "exchange-manager.properties") == [ENGINE_UID]
