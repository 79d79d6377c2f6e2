"""The worker agent's unit during a shutdown and a stall. The on-demand cases exceed systemd's own timeouts."""

import time
from contextlib import ExitStack

import pytest

from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_playbook
from tests.lab.engine_stub import ENGINE_UNIT, start_engine_stub_for_node
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.root
AGENT_UNIT = "ebbtide-watch-notices.service"


@pytest.fixture
def installed_worker(tmp_path):
    with ExitStack() as stack:
        container = stack.enter_context(
            SystemdContainer(stack.enter_context(NamespaceNetwork()).add_host(), shared=[tmp_path])
        )
        with container.host.enter_namespace():
            cluster = stack.enter_context(SimulatedHttpCluster(workers=2))
        start_engine_stub_for_node(container, cluster.workers[0])
        late_start_drop_in = (
            f"[Unit]\nAfter=multi-user.target\n[Service]\nExecStop=+/usr/bin/touch {tmp_path}/engine-stopped\n"
        )
        container.write_file(f"/etc/systemd/system/{ENGINE_UNIT}.d/late_start_drop_in.conf", late_start_drop_in)
        run_playbook(tmp_path, "ebbtide.trino.install_agents", inventory=build_container_inventory(None, [container]))
        yield container, cluster


@pytest.mark.parametrize("drain_seconds", [3, pytest.param(105, marks=pytest.mark.on_demand)])
def test_os_shutdown_stops_the_engine_only_after_the_drain(installed_worker, tmp_path, drain_seconds):
    container, cluster = installed_worker
    assert "cycle" not in container.run_command(
        "sh", "-c", "systemd-analyze verify --man=no multi-user.target 2>&1", check=False
    )
    query = cluster.submit_query(3600)
    container.start_shutdown()
    wait_until(lambda: cluster.workers[0].state == "SHUTTING_DOWN", "the drain")
    time.sleep(drain_seconds)
    assert not (tmp_path / "engine-stopped").exists()
    query.set_final_state("FINISHED")
    cluster.workers[0].kill()
    wait_until(lambda: not container.running, "the container to halt", timeout=60)
    assert (tmp_path / "engine-stopped").exists()


@pytest.mark.on_demand
def test_watchdog_restarts_a_stalled_agent_but_not_an_idle_one(installed_worker):
    container, cluster = installed_worker
    first_pid = container.get_unit_property(AGENT_UNIT, "MainPID")
    time.sleep(70)
    assert container.get_unit_property(AGENT_UNIT, "MainPID") == first_pid
    container.run_command("sh", "-c", f"kill -STOP {first_pid}")
    wait_until(
        lambda: container.get_unit_property(AGENT_UNIT, "MainPID") not in (first_pid, "0"), "the watchdog", interval=2
    )
    assert "most recent call first_pid" in container.read_journal(AGENT_UNIT)
    assert cluster.workers[0].state == "ACTIVE"
