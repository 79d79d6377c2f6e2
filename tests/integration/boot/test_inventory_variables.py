"""The bundle configures a new node as `configure` does the hosts of the same inventory."""

import io
import json
import tarfile

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.module_utils._install.boot.stages import BootStageRunner
from tests.integration.boot.test_build import decode_payload
from tests.lab.ansible import LOCAL_CONNECTION, run_playbook
from tests.lab.molecule import build_agent_wheelhouse

BASE_VARIABLES = {"node_config_engine": "trino", "node_config_stay_down": False, "quick_terminate_state": "absent"}
CONFIGS = {"coordinator": "coordinator=true\n", "worker": "coordinator=false\n"}
TWO_WORKERS = {"trino_workers": {"hosts": {"worker-1": None, "worker-2": None}}}


def write_variables(directory, files):
    for name, variables in {"group_vars/all": BASE_VARIABLES, **files}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / f"{name}.yml").write_text(yaml.safe_dump(variables))


def build_bundle(directory, inventory, check=True, **variables):
    return run_playbook(directory, "ebbtide.trino.boot_bundle", inventory=inventory, variables=variables, check=check)


def read_plan(directory):
    with tarfile.open(fileobj=io.BytesIO(decode_payload(directory / "ebbtide-boot.sh"))) as archive:
        return json.load(archive.extractfile("plan.json"))


def create_node(directory, role):
    """Reset the node of `role`, and return the path of its config.properties."""
    (directory / role).mkdir(exist_ok=True)
    for path in (directory / role).iterdir():
        path.unlink()
    (config_path := directory / role / "config.properties").write_text(CONFIGS[role])
    return config_path


def read_files(config_path):
    return {path.name: path.read_text() for path in config_path.parent.iterdir()}


def boot_worker(directory):
    config_path = create_node(directory, "worker")
    BootStageRunner(read_plan(directory)).run_stage("configure")
    return config_path.read_text()


def test_each_role_gets_the_files_that_configure_writes(tmp_path):
    paths = {role: create_node(tmp_path, role) for role in CONFIGS}
    write_variables(
        tmp_path,
        {
            "group_vars/trino_coordinator": {
                "ebbtide_config_path": str(paths["coordinator"]),
                "node_config_node_failure": {"retries": 2},
            },
            "group_vars/trino_workers": {
                "ebbtide_config_path": str(paths["worker"]),
                "node_config_properties": {"shutdown.grace-period": "{{ grace_seconds }}s"},
                "node_config_grant_shutdown": True,
                "grace_seconds": 20,
            },
            "group_vars/spot": {"grace_seconds": 40},
            "host_vars/worker-1": {"ebbtide_connection": {"worker_user": "operator"}},
        },
    )
    inventory = {
        "all": {"vars": {**LOCAL_CONNECTION, "ebbtide_become": False}},
        "trino_coordinator": {"hosts": {"coordinator": None}},
        "trino_workers": {"children": {"spot": {"hosts": {"worker-1": None}}}},
    }
    run_playbook(tmp_path, "ebbtide.trino.configure", inventory=inventory)
    expected = {role: read_files(path) for role, path in paths.items()}
    assert "shutdown.grace-period=40s" in expected["worker"]["config.properties"]
    assert "operator" in expected["worker"]["ebbtide-access-rules.json"]
    assert "query-retry-attempts=2" in expected["coordinator"]["config.properties"]

    build_bundle(tmp_path, inventory)
    for role in CONFIGS:
        for path in paths.values():
            path.unlink(missing_ok=True)
        create_node(tmp_path, role)
        BootStageRunner(read_plan(tmp_path)).run_stage("configure")
        assert read_files(paths[role]) == expected[role]


@pytest.mark.parametrize(
    ("inventory", "group"),
    [
        ({"trino_workers": None}, "trino_workers"),
        ({"all": {"hosts": {"unrelated": None}}}, "trino_workers"),
        ({"trino_workers": {"children": {"spot": None}}}, "spot"),
    ],
)
def test_variables_of_an_empty_group_are_used(tmp_path, inventory, group):
    variables = {
        "ebbtide_config_path": str(tmp_path / "worker/config.properties"),
        "node_config_properties": {"shutdown.grace-period": "40s"},
        "quick_terminate_state": "present",
        "quick_terminate_drain_lead": "50s",
    }
    write_variables(tmp_path, {f"group_vars/{group}": variables})
    build_bundle(tmp_path, inventory)
    assert "shutdown.grace-period=40s" in boot_worker(tmp_path)
    agents = read_plan(tmp_path)["agents"]
    assert {name: agent["settings"]["drain_lead"] for name, agent in agents.items()} == {"watch-notices": "50s"}


def test_coordinator_group_sets_the_autoscaler_and_the_kind(tmp_path):
    pool = {"provider": "emr", "cluster": "j-1", "region": "eu-west-1"}
    wheels = {"ebbtide_wheelhouse": build_agent_wheelhouse(), "ebbtide_boot_python": "3.11"}
    variables = {"ebbtide_pool": pool, "autoscaler_max_workers": 7, **wheels}
    write_variables(tmp_path, {"group_vars/trino_coordinator": variables})
    run = build_bundle(tmp_path, {"trino_coordinator": {"hosts": {"coordinator": None}}})
    settings = read_plan(tmp_path)["agents"]["autoscale"]["settings"]
    assert (settings["pool"], settings["policy"]["max_workers"]) == (pool, 7)
    assert run.get_result("Build the script")["flags"].startswith("--bootstrap-actions")


def test_differing_workers_are_rejected_unless_one_is_selected(tmp_path):
    files = {
        f"host_vars/worker-{number}": {"node_config_properties": {"shutdown.grace-period": f"{number}m"}}
        for number in (1, 2)
    }
    write_variables(tmp_path, files)
    message = build_bundle(tmp_path, TWO_WORKERS, check=False).get_result("Build the script")["msg"]
    assert "worker-1 and worker-2 differ in node_config_properties.shutdown.grace-period" in message
    assert not (tmp_path / "ebbtide-boot.sh").exists()
    config_path = str(tmp_path / "worker/config.properties")
    build_bundle(tmp_path, TWO_WORKERS, ebbtide_boot_workers="worker-2", ebbtide_config_path=config_path)
    assert "shutdown.grace-period=2m" in boot_worker(tmp_path)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            {"node_config_properties": {"node.id": "{{ inventory_hostname }}"}},
            "differ in node_config_properties.node.id",
        ),
        ({"node_config_properties": {"a": "{{ ansible_facts.memtotal_mb }}"}}, "Cannot evaluate the variables of only"),
        ({"node_config_properties": {"tracing.exporter.endpoint": "https://hunter2@host"}}, "a secret"),
        ({"ebbtide_connection": {"worker_pasword": "hunter2"}}, "did you mean worker_password"),
        ({"node_config_node_failure": {"retry_policy": "task"}}, "without an exchange manager"),
        (
            {
                "node_config_exchange_manager": {
                    "exchange-manager.name": "filesystem",
                    "exchange.base-directories": "s3://bucket",
                }
            },
            "exchange.s3.region: missing",
        ),
    ],
)
def test_variables_invalid_for_a_new_worker_are_rejected(tmp_path, variables, expected):
    write_variables(tmp_path, {"group_vars/trino_workers": variables})
    run = build_bundle(tmp_path, {"trino_workers": {"hosts": {"only": None}}}, check=False)
    assert expected in run.get_result("Build the script")["msg"]
    assert "hunter2" not in run.output
    assert not (tmp_path / "ebbtide-boot.sh").exists()


def test_path_that_differs_by_host_is_detected_on_the_node(tmp_path):
    write_variables(tmp_path, {"group_vars/trino_workers": {"ebbtide_install_dir": "/opt/{{ inventory_hostname }}"}})
    assert "ebbtide_install_dir differs by host" in build_bundle(tmp_path, TWO_WORKERS).output
    assert read_plan(tmp_path)["roles"]["worker"]["install_dir"] is None


def test_group_variables_without_an_inventory_fail_the_build(tmp_path):
    write_variables(tmp_path, {"group_vars/trino_workers": {"node_config_grant_shutdown": True}})
    run = build_bundle(tmp_path, "localhost,", check=False, **BASE_VARIABLES)
    assert "group_vars/trino_workers.yml" in run.get_result("Build the script")["msg"]
