"""Builds boot bundles with the `boot_bundle` playbook, and runs them in containers."""

from tests.lab.ansible import run_playbook
from tests.lab.molecule import build_agent_wheelhouse
from tests.lab.systemd import LOGIN_USER
from tests.lab.waiting import wait_until

BUNDLE_VARIABLES = {
    "node_config_node_failure": {"max_error_duration": "45s"},
    "node_config_worker_properties": {"shutdown.grace-period": "100s"},
    "node_config_grant_shutdown": True,
    "node_config_stay_down": True,
}


def build_boot_bundle(directory, kind, *options, env=None, check=True, **variables):
    """Return the `PlaybookRun` and the path of the generated script."""
    directory.mkdir(exist_ok=True)
    wheel_variables = {"ebbtide_wheelhouse": build_agent_wheelhouse(), "ebbtide_boot_python": "3.11"}
    variables = {"ebbtide_boot_kind": kind, **wheel_variables, **BUNDLE_VARIABLES, **variables}
    run = run_playbook(directory, "ebbtide.trino.boot_bundle", *options, variables=variables, env=env, check=check)
    return run, directory / "ebbtide-boot.sh"


def run_bundle(container, script, as_root=True):
    """Run `script` in `container`. Pass `as_root=False` to run it as EMR does, as a user with sudo."""
    container.write_file("/srv/boot.sh", script.read_text(), 0o755)
    return container.run_command(
        *([] if as_root else ["runuser", "-u", LOGIN_USER, "--"]), "sh", "-c", "/srv/boot.sh 2>&1"
    )


def wait_for_bundle(container):
    wait_until(lambda: not container.resolve_path("/opt/ebbtide-boot/code").exists(), "the bundle to finish")
    return container.read_journal("ebbtide-boot")
