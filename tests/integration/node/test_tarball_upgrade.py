"""Written files must not contain the versioned directory that a symlink such as /opt/trino resolves to."""

import json

import pytest

from tests.lab.ansible import run_playbook, run_tasks
from tests.lab.engines import TRINO
from tests.lab.network import NamespaceNetwork
from tests.lab.systemd import SystemdContainer, build_container_inventory

pytestmark = pytest.mark.root

# Like the engine's own launcher, it resolves the links in the paths that it passes on.
LAUNCHER_SCRIPT = f"""\
#!/bin/sh
home=$(realpath "$(dirname "$0")/..")
exec python3 -c 'import signal; signal.pause()' -cp "$home/lib/*" "-Dconfig=$home/etc/config.properties" \\
    {TRINO.main_class}
"""


@pytest.fixture
def container():
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as container:
        for version in (434, 435):
            container.write_file(f"/srv/releases/{version}/lib/trino-main-{version}.jar", "")
            container.write_file(f"/srv/releases/{version}/bin/launcher", LAUNCHER_SCRIPT, 0o755)
            container.write_file(f"/srv/releases/{version}/bin/launcher.properties", "")
            container.write_file(f"/srv/releases/{version}/etc/config.properties", "coordinator=false\n")
        yield container


@pytest.mark.parametrize(
    ("link", "command"),
    [("/opt/trino", ["/srv/init-script"]), ("/srv/current", ["/srv/current/bin/launcher", "run"])],
    ids=["default-location", "named-by-unit"],
)
def test_written_files_do_not_contain_resolved_install_directory(container, link, command, tmp_path):
    container.run_command("ln", "-s", "/srv/releases/434", link)
    container.write_file("/srv/init-script", f"#!/bin/sh\nexec {link}/bin/launcher run\n", 0o755)
    container.start_service("trino.service", command)
    hosts = build_container_inventory(None, [container], node_config_grant_shutdown=True)
    for playbook in ("configure", "install_agents"):
        run_playbook(tmp_path, f"ebbtide.trino.{playbook}", inventory=hosts)
    agent_settings = json.loads(container.resolve_path("/etc/ebbtide/watch-notices.json").read_text())
    assert agent_settings["engine_config"] == f"{link}/etc/config.properties"
    assert (
        container.run_command("grep", "-r", "releases/434", "/etc/ebbtide", "/etc/systemd", f"{link}/etc/", check=False)
        == ""
    )


@pytest.mark.parametrize(
    "options", [{}, {"config_path": "/opt/trino/etc/config.properties"}], ids=["detected", "explicit"]
)
def test_old_process_and_new_files_are_reported_after_symlink_is_retargeted(container, options, tmp_path):
    container.run_command("ln", "-s", "/srv/releases/434", "/opt/trino")
    container.start_service("trino.service", ["/opt/trino/bin/launcher", "run"])
    task = {"name": "describe", "become": True, "ebbtide.trino.trino_node_info": options}
    move_link = {"become": True, "ansible.builtin.command": "ln -sfn /srv/releases/435 /opt/trino"}
    node = run_tasks(tmp_path, [move_link, task], inventory=build_container_inventory(None, [container])).get_result(
        "describe"
    )["node"]
    assert node["pid"] == int(container.get_unit_property("trino.service", "MainPID"))
    assert (node["config_path"], node["version"]) == ("/opt/trino/etc/config.properties", "435")
