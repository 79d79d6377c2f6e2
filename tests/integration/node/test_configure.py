import shutil
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.lab.ansible import LOCAL_CONNECTION, build_local_inventory, run_playbook, run_tasks
from tests.lab.cluster import Cluster
from tests.lab.demo import EXAMPLES_DIRECTORY
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork, find_free_port
from tests.lab.packages import install_python
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.waiting import wait_until

CONFIGURE_PLAYBOOK = "ebbtide.trino.configure"


@pytest.fixture
def example(tmp_path):
    return Path(shutil.copytree(EXAMPLES_DIRECTORY / "emr", tmp_path / "emr"))


def read_directory_files(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def test_example_is_predicted_applied_and_idempotent(tmp_path, example):
    def run_configure(*options):
        return run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--diff", *options, inventory=example / "inventory.yml")

    def list_added_lines(run):
        return sorted(line for line in run.output.splitlines() if line.startswith("+"))

    before = read_directory_files(example)
    predicted = run_configure("--check")
    assert read_directory_files(example) == before
    applied = run_configure()
    assert list_added_lines(applied) == list_added_lines(predicted)
    assert {"+query.remote-task.max-error-duration = 1m", "+    <value>20</value>"} <= set(list_added_lines(applied))
    assert set(read_directory_files(example)) - set(before) == {
        "nodes/coordinator/exchange-manager.properties",
        *(
            f"nodes/worker-{number}/{name}"
            for number in (1, 2)
            for name in ("exchange-manager.properties", "access-control.properties", "ebbtide-access-rules.json")
        ),
    }
    assert run_configure().changed == []


def test_invalid_setting_for_one_node_changes_no_node_and_shows_no_secret(tmp_path, example):
    before = read_directory_files(example)
    variables = {
        "node_config_properties": {"internal-communication.shared-secret": "hunter2-hunter2"},
        "node_config_coordinator_properties": {"query.remote-task.max-error-duration": "soon"},
        "node_config_node_failure": {},
    }
    options = {"inventory": example / "inventory.yml", "variables": variables, "check": False}
    run = run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--diff", "-vvv", **options)
    assert run.status != 0
    assert "query.remote-task.max-error-duration=soon" in run.output
    assert "hunter2" not in run.output
    assert read_directory_files(example) == before


def test_unreachable_host_or_missing_engine_does_not_stop_other_hosts(tmp_path, example):
    hosts = yaml.safe_load((example / "inventory.yml").read_text())
    unreachable_host = {"ansible_connection": "ssh", "ansible_host": "127.0.0.1", "ansible_port": find_free_port()}
    hosts["all"]["children"]["trino_workers"]["hosts"] |= {"unreachable": unreachable_host, "bare": {}}
    run = run_playbook(example, CONFIGURE_PLAYBOOK, inventory=hosts, check=False)
    assert run.status != 0
    assert ("UNREACHABLE" in run.output, "config.properties does not exist" in run.output) == (True, True)
    assert run.get_result("Show the result")["msg"]["changed"] == ["coordinator", "worker-1", "worker-2"]


def test_errors_of_all_files_are_reported_together_and_not_templated(tmp_path, example):
    variables = tmp_path / "invalid.yml"
    variables.write_text(
        "node_config_properties: {shutdown.grace-period: !unsafe '{{ 6 * 7 }}'}\n"
        "node_config_emrfs: {properties: {fs.s3.maxRetrys: 1}}\n"
    )
    options = {"inventory": example / "inventory.yml", "check": False}
    run = run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--limit", "worker-1", "--extra-vars", f"@{variables}", **options)
    message = run.get_result("Abort on all hosts")["msg"]
    assert ("grace-period={{ 6 * 7 }}" in message, "fs.s3.maxRetrys" in message) == (True, True)


def test_new_file_gets_mode_of_config_and_existing_file_is_backed_up(tmp_path, example):
    directory = example / "nodes/coordinator"
    (directory / "config.properties").chmod(0o640)
    before = (directory / "config.properties").read_text()
    options = {"inventory": example / "inventory.yml", "variables": {"node_config_backup": True}}
    run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--limit", "coordinator", **options)
    assert (directory / "exchange-manager.properties").stat().st_mode & 0o777 == 0o640
    assert [path.read_text() for path in directory.glob("config.properties.*~")] == [before]


def test_missing_emrfs_directory_changes_no_file(tmp_path, example):
    before = read_directory_files(example)
    variables = {"node_config_emrfs_path": str(tmp_path / "absent/emrfs-site.xml")}
    options = {"inventory": example / "inventory.yml", "variables": variables, "check": False}
    run = run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--limit", "worker-1", **options)
    assert (run.status != 0, f"path={tmp_path}/absent/emrfs-site.xml" in run.output) == (True, True)
    assert read_directory_files(example) == before


def test_overrule_applies_to_emrfs_and_unknown_variable_is_reported(tmp_path, example):
    variables = {
        "node_config_emrfs": {"properties": {"fs.s3.maxRetrys": 1}},
        "node_config_overrule": ["fs.s3.maxRetrys"],
        "node_config_stay_dwon": True,
    }
    options = {"inventory": example / "inventory.yml", "variables": variables}
    run = run_playbook(tmp_path, CONFIGURE_PLAYBOOK, "--check", "--limit", "worker-1", **options)
    assert "node_config_stay_dwon" in " ".join(run.get_result("Report unknown variables")["msg"])


def test_python_before_3_9_is_rejected(tmp_path):
    host = {**LOCAL_CONNECTION, "ansible_python_interpreter": str(install_python("3.8"))}
    task = {"name": "edit", "ebbtide.trino.trino_properties": {"path": str(tmp_path / "a"), "properties": {"a": "b"}}}
    run = run_tasks(tmp_path, [task], inventory={"all": {"hosts": {"old": host}}}, check=False)
    assert (run.status, "Python 3.9 or" in run.get_result("edit")["msg"]) == (2, True)
    assert not (tmp_path / "a").exists()


@pytest.mark.root
def test_clean_exit_is_not_restarted_and_crash_is(tmp_path):
    engine = ["python3", "-c", "import signal; signal.signal(10, lambda *_: exit(0)); signal.pause()"]
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        container.write_file("/opt/trino/lib/trino-main-434.jar", "")
        container.write_file("/opt/trino/etc/config.properties", "coordinator=false\n")
        command = [*engine, "-Dconfig=/opt/trino/etc/config.properties", TRINO.main_class]
        container.start_service("query-engine.service", command, Restart="always")

        def set_up_drain(stay_down):
            task = {"name": "set up", "become": True, "ebbtide.trino.trino_drain_setup": {"stay_down": stay_down}}
            first, second = run_tasks(
                tmp_path, [task, task], inventory=build_container_inventory(None, [container])
            ).get_results("set up")
            assert (first["changed"], second["changed"]) == (True, False)

        set_up_drain(True)
        container.run_command("systemctl", "kill", "--signal=KILL", "query-engine")
        wait_until(lambda: container.get_unit_property("query-engine", "NRestarts") == "1", "a restart")
        status = f"/proc/{container.get_unit_property('query-engine', 'MainPID')}/status"
        wait_until(
            lambda: int(container.run_command("grep", "SigCgt", status).split()[1], 16) & 1 << 9, "its signal handler"
        )
        container.run_command("systemctl", "kill", "--signal=USR1", "query-engine")
        wait_until(lambda: container.get_unit_state("query-engine") == "inactive", "the unit to stay down")
        assert container.get_unit_property("query-engine", "NRestarts") == "1"


def get_http_status(worker, user, path, body=None):
    headers = {"X-Trino-User": user, "Content-Type": "application/json"}
    request = urllib.request.Request(worker.url + path, body, headers, method="PUT" if body else "GET")
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.cluster
def test_real_workers_get_shutdown_permission_and_report_pending_restart(tmp_path):
    with Cluster(TRINO, files={}, start=False) as cluster:
        default_worker, file_rules_worker = cluster.workers
        (file_rules_worker.etc / "rules.json").write_text(
            '{"system_information": [{"user": "monitor", "allow": ["read"]}]}'
        )
        (file_rules_worker.etc / "access-control.properties").write_text(
            "access-control.name=file\nsecurity.config-file=etc/rules.json"
        )

        def run_configure(**variables):
            variables |= {"node_config_grant_shutdown": True, "ebbtide_connection": {"worker_user": "ops.bot"}}
            run = run_playbook(
                tmp_path, CONFIGURE_PLAYBOOK, inventory=build_local_inventory(cluster), variables=variables
            )
            return run.get_result("Show the result")["msg"]

        run_configure()
        for worker in [worker.start() for worker in cluster.workers]:
            worker.wait_until_ready()
        assert run_configure() == {"changed": [], "restart_needed": []}
        longer_grace_period = {"node_config_worker_properties": {"shutdown.grace-period": "3m"}}
        assert run_configure(**longer_grace_period) == {
            "changed": ["worker-1", "worker-2"],
            "restart_needed": ["worker-1", "worker-2"],
        }
        assert run_configure(**longer_grace_period) == {"changed": [], "restart_needed": ["worker-1", "worker-2"]}

        bean = "/v1/jmx/mbean/java.lang:type=Memory"
        assert (
            get_http_status(default_worker, "anyone", "/metrics")
            == get_http_status(default_worker, "anyone", bean)
            == 200
        )
        assert (
            get_http_status(file_rules_worker, "monitor", bean),
            get_http_status(file_rules_worker, "anyone", bean),
        ) == (200, 403)
        for worker in cluster.workers:
            statuses = [
                get_http_status(worker, user, "/v1/info/state", b'"SHUTTING_DOWN"') for user in ("opsxbot", "ops.bot")
            ]
            assert statuses == [403, 200]


@pytest.mark.parametrize("playbook", ["configure", "preflight"])
def test_inventory_without_cluster_groups_fails(tmp_path, playbook):
    run = run_playbook(tmp_path, f"ebbtide.trino.{playbook}", check=False)
    assert run.status != 0
    assert "trino_workers" in run.output
