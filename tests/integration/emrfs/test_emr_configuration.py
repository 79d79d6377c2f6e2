"""`emr_configuration` under the real ansible-playbook, against the fake EMR and a simulated coordinator."""

import re

import yaml

import ebbtide
from ansible_collections.ebbtide.trino.plugins.modules.emr_configuration import EXAMPLES
from tests.fakes.emr_reconfiguration import ReconfiguringAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.lab.ansible import run_tasks
from tests.lab.engines import TRINO

MODULE = "ebbtide.trino.emr_configuration"


def test_examples_idempotence_rollback_and_install_dir(tmp_path):
    examples = yaml.safe_load(EXAMPLES)
    with ReconfiguringAws(delay=0, duration=0) as emr, SimulatedHttpCluster() as trino:
        emr.cluster |= {"Applications": [{"Name": "Trino", "Version": TRINO.version}]}
        primary, core, _ = (emr.add_emr_group(role.lower(), 1, role=role) for role in ("MASTER", "CORE", "TASK"))
        emr.failure_modes[emr.add_emr_group("failing", 1).id] = "reverted"
        for example in examples:
            example[MODULE]["groups"] = "ig-MASTER, ig-CORE"
        memory_options = {
            "cluster": emr.cluster_id,
            "while_busy": True,
            "trino_properties": {"query.max-memory": "9GB"},
        }
        install_dir_options = {**memory_options, "install_dir": str(TRINO.install_dir)}
        tasks = [
            *({**example, "name": "example"} for example in [*examples, examples[0]]),
            {"name": "unverified key", MODULE: memory_options, "ignore_errors": True},
            {"name": "dry run", MODULE: install_dir_options, "check_mode": True},
            {"name": "rollback", MODULE: {**install_dir_options, "groups": ["failing"]}, "ignore_errors": True},
        ]
        run = run_tasks(
            tmp_path, tasks, "--diff", env=emr.environment, variables={"ebbtide_coordinator_url": trino.url}
        )
    assert [result["changed"] for result in run.get_results("example")] == [True, True, False]
    for group in (primary, core):
        configurations = ebbtide.from_emr_configurations(group.fields["Configurations"])
        assert configurations["trino-config"]["exchange.max-error-duration"] == "1m"
        assert configurations["emrfs-site"]["fs.s3.region.fallback"] == "us-east-1"
    assert re.match(r"query\.max-memory: .*emr-7\.3\.0.*assume_supported", run.get_result("unverified key")["msg"])
    assert "+query.max-memory=9GB" in run.output
    rollback = run.get_result("rollback")
    assert rollback["msg"].startswith("ig-FAILING (task)")
    assert [group["outcome"] for group in rollback["groups"]] == ["failed"]
    assert len(emr.get_calls("ModifyInstanceGroups")) == 3
