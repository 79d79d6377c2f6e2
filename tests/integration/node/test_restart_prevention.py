"""systemd must restart a crashed worker but not a drained one, by default."""

import shutil
import urllib.request

import pytest

from tests.lab.ansible import run_playbook
from tests.lab.boot import run_bundle, wait_for_bundle
from tests.lab.cluster import Cluster
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, ENGINE_UNIT
from tests.lab.engines import PRESTO, TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.node import JVM_OPTIONS
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root

DROP_IN_PATH = f"/etc/systemd/system/{ENGINE_UNIT}.d/ebbtide-stay-down.conf"
PID_FILE = "/tmp/engine.pid"
# SIGUSR1 simulates the end of a drain. The PID file appears once the handler is installed.
ENGINE_SOURCE = f"""\
import os, pathlib, signal
signal.signal(signal.SIGUSR1, lambda *_: exit(0))
pathlib.Path("{PID_FILE}").write_text(str(os.getpid()))
signal.pause()
"""
ENGINE_COMMAND = ["/usr/bin/python3", "/srv/engine.py", f"-Dconfig={ENGINE_CONFIG_PATH}", TRINO.main_class]


@pytest.fixture
def container():
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        container.write_file("/srv/engine.py", ENGINE_SOURCE)
        container.write_file(ENGINE_CONFIG_PATH, "coordinator=false\ndiscovery.uri=http://127.0.0.1:8889\n")
        yield container


def get_engine_pid(container):
    path = container.resolve_path(PID_FILE)
    return wait_until(lambda: path.exists() and path.read_text(), "the engine to start")


def signal_engine(container, signal_name):
    pid = get_engine_pid(container)
    container.resolve_path(PID_FILE).unlink()
    container.run_command("sh", "-c", f"kill -s {signal_name} {pid}")


def assert_only_crash_is_restarted(container):
    signal_engine(container, "KILL")
    signal_engine(container, "USR1")
    wait_until(
        lambda: container.get_unit_state(ENGINE_UNIT) == "inactive" or container.resolve_path(PID_FILE).exists(),
        "systemd to react",
    )
    assert (container.get_unit_state(ENGINE_UNIT), container.get_unit_property(ENGINE_UNIT, "NRestarts")) == (
        "inactive",
        "1",
    )


def run_on_worker(directory, playbook, container, **variables):
    return run_playbook(
        directory, f"ebbtide.trino.{playbook}", inventory=build_container_inventory(None, [container], **variables)
    )


@pytest.mark.parametrize("playbook", ["configure", "install_agents"])
def test_playbook_keeps_drained_worker_down_unless_disabled(container, playbook, tmp_path):
    container.start_service(ENGINE_UNIT, ENGINE_COMMAND, Restart="always")
    run_on_worker(tmp_path, playbook, container)
    assert_only_crash_is_restarted(container)

    container.run_command("systemctl", "start", ENGINE_UNIT)
    run_on_worker(tmp_path, playbook, container, node_config_stay_down="false")
    assert not container.resolve_path(DROP_IN_PATH).exists()
    assert container.get_unit_property(ENGINE_UNIT, "RestartPreventExitStatus") == ""


def test_unit_is_found_when_engine_runs_outside_its_cgroup(container, tmp_path):
    """`su` with pam_systemd moves the engine to a session scope, as `systemd-run --scope` does here."""
    command = ["/bin/sh", "-c", f"systemd-run --scope {' '.join(ENGINE_COMMAND)} || exit"]
    container.start_service(ENGINE_UNIT, command, Restart="always")
    assert ENGINE_UNIT not in container.run_command("cat", f"/proc/{get_engine_pid(container)}/cgroup")
    run = run_on_worker(tmp_path, "configure", container)
    assert f"not the main process of {ENGINE_UNIT}" in run.output
    assert_only_crash_is_restarted(container)


def test_configure_without_root_warns_and_applies_other_settings(container, tmp_path):
    container.start_service(ENGINE_UNIT, ENGINE_COMMAND, Restart="always")
    container.run_command("chown", "--recursive", "admin:", "/etc/trino")
    settings = {"ebbtide_become": False, "node_config_properties": {"shutdown.grace-period": "100s"}}
    run = run_on_worker(tmp_path, "configure", container, **settings)
    assert f"{ENGINE_UNIT} would restart a drained worker" in run.output
    assert "shutdown.grace-period=100s" in container.resolve_path(ENGINE_CONFIG_PATH).read_text()


@pytest.mark.parametrize("settings_are_valid", [True, False])
def test_boot_bundle_that_runs_before_unit_exists_keeps_drained_worker_down(container, settings_are_valid, tmp_path):
    variables = {
        "ebbtide_boot_kind": "emr",
        "ebbtide_config_path": ENGINE_CONFIG_PATH,
        "quick_terminate_state": "absent",
    }
    run_playbook(tmp_path, "ebbtide.trino.boot_bundle", variables=variables)
    run_bundle(container, tmp_path / "ebbtide-boot.sh")
    if not settings_are_valid:
        container.write_file(ENGINE_CONFIG_PATH, "coordinator=false\nshutdown.grace-period=soon\n")
    container.start_service(ENGINE_UNIT, ENGINE_COMMAND, Restart="always")
    assert ("shutdown.grace-period=soon" not in wait_for_bundle(container)) == settings_are_valid
    assert_only_crash_is_restarted(container)


@pytest.mark.cluster
@pytest.mark.on_demand
@pytest.mark.parametrize("launcher_command", ["run", "start"])
@pytest.mark.parametrize("engine", [TRINO, PRESTO], ids=str)
def test_real_engine_behind_su_and_launcher_exits_with_zero_only_after_shutdown(engine, launcher_command, tmp_path):
    settings = {"worker_properties": {"shutdown.grace-period": "1s"}, "start": False}
    with NamespaceNetwork() as network, Cluster(engine, workers=1, network=network, **settings) as cluster:
        (worker,) = cluster.workers
        shutil.copytree(engine.install_dir / "bin", worker.home / "bin")
        options = ["-XX:+UnlockDiagnosticVMOptions", *JVM_OPTIONS, "-Djdk.attach.allowAttachSelf=true"]
        (worker.etc / "jvm.config").write_text("\n".join(options))
        container = cluster.enter_context(SystemdContainer(worker.host, worker))
        container.run_command("ln", "-s", "python3", "/usr/bin/python")
        unit, pid_file = f"{engine.name}.service", worker.home / "var/run/launcher.pid"
        launch = f"PATH={engine.java.parent}:/usr/bin:/bin {worker.home}/bin/launcher {launcher_command}"
        forking = {"Type": "forking", "PIDFile": pid_file} if launcher_command == "start" else {}
        record_status = "/bin/sh -c 'echo $$EXIT_STATUS >> /srv/statuses'"
        container.start_service(
            unit, ["/bin/su", "-c", launch], Restart="always", ExecStopPost=record_status, **forking
        )
        worker.wait_until_ready()
        run_on_worker(tmp_path, "configure", container)

        container.run_command("sh", "-c", f"kill -s TERM {pid_file.read_text()}")
        wait_until(lambda: container.get_unit_property(unit, "NRestarts") == "1", "a restart after SIGTERM")
        worker.wait_until_ready()
        headers = {f"{engine.header_prefix}-User": "lab", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{worker.url}/v1/info/state", b'"SHUTTING_DOWN"', headers, method="PUT")
        urllib.request.urlopen(request, timeout=30).close()
        wait_until(lambda: container.get_unit_state(unit) == "inactive", "the unit to stay down", timeout=90)
        assert container.resolve_path("/srv/statuses").read_text().split() == ["143", "0"]
