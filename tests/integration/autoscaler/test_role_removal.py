import pytest

from tests.lab.ansible import run_playbook
from tests.lab.network import NamespaceNetwork
from tests.lab.releases import PROJECT_ROOT
from tests.lab.systemd import SystemdContainer, build_container_inventory

STATE_FILE_PATH = "/var/lib/ebbtide/autoscale/journal.json"
PLAY = [{"hosts": "trino_coordinator", "gather_facts": False, "roles": ["ebbtide.trino.autoscaler"]}]


@pytest.mark.root
def test_autoscaler_is_not_removed_while_it_has_a_drain_in_progress(tmp_path):
    with NamespaceNetwork() as network, SystemdContainer(network.add_host()) as host:

        def remove_autoscaler(sample_name, **variables):
            host.write_file(
                STATE_FILE_PATH,
                (PROJECT_ROOT / "tests/unit/stored_formats/v1" / sample_name / "journal.json").read_text(),
            )
            variables |= {"autoscaler_state": "absent", "_autoscaler_drain_polls": 0}
            run = run_playbook(
                tmp_path, PLAY, inventory=build_container_inventory(host, []), variables=variables, check=False
            )
            return run.status, host.resolve_path(STATE_FILE_PATH).exists()

        assert remove_autoscaler("drain_434") == (2, True)
        assert remove_autoscaler("drain_434", ebbtide_force="true") == (0, False)
        assert remove_autoscaler("removal") == (0, False)
