"""Installation, rollback and recovery under real systemd."""

import json
from contextlib import ExitStack

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.modules import agent_service
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook
from tests.lab.engine_stub import ENGINE_CONFIG_PATH, start_engine_stub
from tests.lab.molecule import CONTAINER_PLATFORM, build_wheelhouse
from tests.lab.network import NamespaceNetwork
from tests.lab.packages import install_python
from tests.lab.quick_terminate_harness import TASK_STATUS_PATH, fetch_url
from tests.lab.quick_terminate_process import list_fenced_addresses
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.tls import CertificateAuthority
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root
UNIT = "ebbtide-watch-notices.service"
NODE = {
    "platform": "none",
    "url": "http://127.0.0.1:8080",
    "coordinator_url": "http://127.0.0.1:8080",
    "config_path": ENGINE_CONFIG_PATH,
    "service": "trino.service",
}


@pytest.fixture
def container():
    with ExitStack() as stack:
        container = stack.enter_context(SystemdContainer(stack.enter_context(NamespaceNetwork()).add_host()))
        start_engine_stub(container, coordinator=False, port=8080, coordinator_url=NODE["coordinator_url"])
        yield container


def run_on_container(directory, container, tasks, *options):
    play = {"hosts": "all", "gather_facts": False, "become": True, "ignore_errors": True, "tasks": tasks}
    return run_playbook(
        directory, [play], *options, inventory=build_container_inventory(None, [container], secret="hush-")
    )


def build_agent_task(task_name, settings=None, check_mode=False, **options):
    arguments = {"name": "watch-notices", "node": NODE, "settings": settings or {}, **options}
    return {"name": task_name, "ebbtide.trino.agent_service": arguments, "check_mode": check_mode}


def build_shell_task(task_name, script):
    return {"name": task_name, "ansible.builtin.shell": script}


def test_module_examples_run_and_check_mode_changes_nothing(tmp_path, container):
    list_leftovers = build_shell_task(
        "list leftovers", "find /etc /opt -name '*ebbtide*'; grep ebbtide /etc/passwd; true"
    )
    run = run_on_container(
        tmp_path,
        container,
        [build_agent_task("plan", check_mode=True), list_leftovers, *yaml.safe_load(agent_service.EXAMPLES)],
    )
    assert run.get_result("plan")["changes"] == run.get_result("Watch for")["changes"]
    assert run.get_result("list leftovers")["stdout"] == ""
    assert run.get_result("Watch for")["health"]["agent"] == "watch-notices"
    assert run.get_result("Remove")["changed"]


def test_failure_at_any_stage_keeps_the_previous_installation(tmp_path, container):
    authority = CertificateAuthority(tmp_path).path.read_text()
    container.write_file("/etc/private.pem", authority, mode=0o600)
    container.write_file("/var/tmp/hidden-by-the-sandbox.pem", authority)

    def build_tls_settings(path):
        return {
            "worker_url": "https://127.0.0.1:8443",
            "connection": {"ca_path": path, "worker_password": "{{ secret }}2"},
        }

    valid_settings = {"drain_lead": "7m", "connection": {"internal_secret": "{{ secret }}1"}}
    tasks = [
        build_agent_task("first start fails", build_tls_settings("/var/tmp/hidden-by-the-sandbox.pem")),
        build_shell_task("strict umask", "echo 'Defaults umask=077, umask_override' > /etc/sudoers.d/strict"),
        build_agent_task("install", valid_settings),
        build_agent_task("schema", {"drain_lead": "soon"}),
        build_agent_task("check", build_tls_settings("/etc/private.pem")),
        build_agent_task("later start fails", build_tls_settings("/var/tmp/hidden-by-the-sandbox.pem")),
        build_agent_task("repeat", valid_settings),
    ]
    run = run_on_container(tmp_path, container, tasks, "--diff", "-vvv")
    assert "not installed" in run.get_result("first start fails")["msg"]
    assert "drain_lead must be a duration" in run.get_result("schema")["msg"]
    assert "ca_path /etc/private.pem: Permission denied" in run.get_result("check")["msg"]
    assert "No such file" in run.get_result("later start fails")["msg"]
    assert "previous code and settings" in run.get_result("later start fails")["msg"]
    assert run.get_result("repeat")["changes"] == []
    assert json.loads(container.resolve_path("/etc/ebbtide/watch-notices.json").read_text())["drain_lead"] == "7m"
    assert container.get_unit_state(UNIT) == "active"
    assert "hush-" not in run.output + container.run_command("journalctl")


def test_install_recovers_an_interrupted_run_and_a_stopped_agent(tmp_path, container):
    tasks = [
        build_agent_task("install"),
        build_shell_task("interrupt", "touch /opt/ebbtide/watch-notices/unfinished"),
        build_agent_task("finish"),
        build_shell_task("stop", f"systemctl disable --now {UNIT}"),
        build_agent_task("reenable"),
    ]
    run = run_on_container(tmp_path, container, tasks)
    assert run.get_result("finish")["changes"] == run.get_result("reenable")["changes"] == [f"restart {UNIT}"]
    assert (container.get_unit_state(UNIT), container.get_unit_property(UNIT, "UnitFileState")) == ("active", "enabled")


def test_installed_agent_fences_on_python_3_9_without_nft_or_ss(tmp_path):
    interpreter = install_python("3.9")
    wheels = build_wheelhouse(
        "fence-3.9", "h2", "pyroute2", target=CONTAINER_PLATFORM._replace(python_version="3.9.20")
    )
    with (
        NamespaceNetwork() as network,
        SystemdContainer(network.add_host(), shared=[interpreter.parents[1]]) as container,
    ):
        container.run_command("chmod", "a+x", "/root")
        container.run_command("dpkg", "--purge", "nftables", "iproute2")
        container.run_command(
            "sh", "-c", "rm -r /var/lib/apt/lists/* /var/cache/apt/archives/*; : > /etc/apt/sources.list"
        )
        with container.host.enter_namespace(), SimulatedHttpCluster(workers=2) as cluster:
            node = NODE | {"coordinator_url": cluster.url}
            task = build_agent_task(
                "install", name="quick-terminate", node=node, wheelhouse=wheels, install_nftables=True
            )
            with network.controller.enter_namespace():
                run = run_on_container(
                    tmp_path, container, [task | {"vars": {"ansible_python_interpreter": str(interpreter)}}]
                )
            assert run.get_result("install")["health"]["method"] == "fence"
            assert container.run_command("sh", "-c", "command -v nft ss ip iptables", check=False) == ""

            wait_until(
                lambda: '"serving": 2' in fetch_url("http://127.0.0.1:9742/health")[1], "the workers to be probed"
            )
            worker = cluster.workers[0]
            cluster.servers[worker.url].stop()
            wait_until(lambda: "Fenced it." in container.read_journal("ebbtide-quick-terminate"), "the fence")
            assert fetch_url(worker.url + TASK_STATUS_PATH)[0] == 410
            assert "topic=fence" not in container.read_journal("ebbtide-quick-terminate")
        container.run_command("systemctl", "stop", "ebbtide-quick-terminate")
        assert list_fenced_addresses(container.host) is None
