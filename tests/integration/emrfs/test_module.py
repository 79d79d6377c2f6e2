"""`emrfs_site` and the filters under the real ansible-playbook."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

import ebbtide
from ansible_collections.ebbtide.trino.plugins.filter.settings import FilterModule
from ansible_collections.ebbtide.trino.plugins.modules.emrfs_site import EXAMPLES
from tests.lab.ansible import LOCAL_CONNECTION, run_tasks
from tests.lab.packages import install_python

MODULE = "ebbtide.trino.emrfs_site"
FILTER_DIRECTORY = Path(__file__).parents[3] / "plugins" / "filter"
VENDOR_XML = "<configuration>\n  <property name='fs.s3.maxRetries' value='15'/>\n</configuration>\n"


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("emrfs")


@pytest.fixture(scope="module")
def run(work_directory):
    """Run one playbook for all tests, with a separate file for each case, on Python 3.9 without packages."""

    def build_task(name, file_name, keywords=None, **options):
        (work_directory / file_name).write_text(VENDOR_XML)
        return {"name": name, MODULE: {"path": str(work_directory / file_name), **options}, **(keywords or {})}

    retries = {"properties": {"fs.s3.maxRetries": 20}}
    invalid_options = {"properties": {"fs.s3.maxretries": 1}, "region": {"retry_cuont": 1, "retry_count": "x"}}
    secret = {"fs.s3.awsSecretAccessKey": "{{ secret }}", "fs.s3.buffer.dir": "{{ '{{' }} 1 + 1 }}"}
    tasks = [
        *(build_task("example", "examples.xml", **example[MODULE]) for example in yaml.safe_load(EXAMPLES)),
        build_task("dry run", "dry.xml", {"check_mode": True}, **retries),
        build_task("repeated", "repeated.xml", mode="0640", **retries),
        build_task("repeated", "repeated.xml", mode="0640", properties={"fs.s3.maxRetries": "020"}),
        build_task("repeated", "repeated.xml", mode="0600", **retries),
        build_task("invalid", "invalid.xml", {"ignore_errors": True}, **invalid_options),
        build_task("secret", "secret.xml", properties=secret),
        build_task("secret", "secret.xml", {"ignore_errors": True}, properties=secret, owner="missing-user"),
    ]
    inventory = {
        "all": {"hosts": {"node": {**LOCAL_CONNECTION, "ansible_python_interpreter": str(install_python("3.9"))}}}
    }
    return run_tasks(work_directory, tasks, "--diff", "-vvv", inventory=inventory, variables={"secret": "hunter2"})


def test_module_examples_apply(run, work_directory):
    region, consistent_view, keys = run.get_results("example")
    assert region["worst_case_wait_seconds"] == {"consistent_view": 0, "region": 21}
    assert consistent_view["changed"]
    assert "fs.s3.consistent=true: " in run.output
    assert "fs.s3.maxRetries" in Path(keys["backup_file"]).read_text()
    settings = ebbtide.from_emrfs_site((work_directory / "examples.xml").read_bytes())
    assert (len(settings), settings["fs.s3.consistent.retryPeriodSeconds"]) == (8, "10")
    assert "fs.s3.maxRetries" not in settings


def test_check_mode_reports_diff_without_writing(run, work_directory):
    assert run.get_result("dry run")["changed"]
    assert "+  <property name='fs.s3.maxRetries' value='20'/>" in run.output
    assert (work_directory / "dry.xml").read_text() == VENDOR_XML


def test_second_run_changes_only_requested_file_attributes(run, work_directory):
    assert [result["changed"] for result in run.get_results("repeated")] == [True, False, True]
    assert (work_directory / "repeated.xml").stat().st_mode & 0o777 == 0o600


def test_controller_and_node_problems_are_reported_together(run, work_directory):
    keys = {problem["key"] for problem in run.get_result("invalid")["problems"]}
    assert keys == {"region.retry_cuont", "fs.s3.region.retryCount", "fs.s3.maxretries"}
    assert (work_directory / "invalid.xml").read_text() == VENDOR_XML


def test_secret_appears_only_in_file_and_values_are_not_templated(run, work_directory):
    settings = ebbtide.from_emrfs_site((work_directory / "secret.xml").read_bytes())
    assert (settings["fs.s3.awsSecretAccessKey"], settings["fs.s3.buffer.dir"]) == ("hunter2", "{{ 1 + 1 }}")
    assert "missing-user" in run.get_results("secret")[1]["msg"]
    assert "hunter2" not in run.output + json.dumps(run.tasks)


def test_every_filter_is_documented_and_example_runs(tmp_path):
    names = list(FilterModule().filters())
    command = [Path(sys.executable).with_name("ansible-doc"), "--type", "filter", "--json"]
    docs_json = subprocess.check_output(
        [*command, *(f"ebbtide.trino.{name}" for name in names)], stdin=subprocess.DEVNULL
    )
    examples = {
        name.rpartition(".")[2]: yaml.safe_load(page["examples"])[0] for name, page in json.loads(docs_json).items()
    }
    assert sorted(examples) == sorted(names) == sorted(path.stem for path in FILTER_DIRECTORY.glob("*.yml"))

    def build_filter_task(name, expression):
        return {
            "name": name,
            "debug": {"msg": f"{{{{ {expression} | ebbtide.trino.to_emrfs_site }}}}"},
            "ignore_errors": True,
        }

    tasks = [{**example, "name": name} for name, example in examples.items()]
    tasks += [
        build_filter_task("invalid", "{'fs.s3.maxretries': 1}"),
        build_filter_task("undefined", "{'a': nothing}"),
        build_filter_task("warning", "{'a': 1}"),
    ]
    run = run_tasks(tmp_path, tasks)
    assert "max-error-duration=1m" in run.get_result("to_trino_properties")["msg"]
    assert run.get_result("from_emrfs_site")["msg"] == {"fs.s3.maxRetries": "20"}
    assert run.get_result("to_emrfs_args")["msg"] == "--emrfs 'Args=[fs.s3.maxRetries=20]'"
    assert "fs.s3.maxRetries?" in run.get_result("invalid")["msg"]
    assert "'nothing' is undefined" in run.get_result("undefined")["msg"]
    assert "[WARNING]: to_emrfs_site: a=1: " in run.output


def test_vaulted_value_is_decrypted_for_module_and_filter(tmp_path):
    ciphertext = VaultLib().encrypt("20", VaultSecret(b"password")).decode()
    (tmp_path / "password").write_text("password")
    (tmp_path / "vault.yml").write_text("settings:\n  fs.s3.maxRetries: !vault " + json.dumps(ciphertext))
    site_path, args_path = tmp_path / "emrfs-site.xml", tmp_path / "emrfs-args"
    tasks = [
        {"name": "module", MODULE: {"path": str(site_path), "properties": "{{ settings }}"}},
        # Ansible redacts vaulted values in task results, so the filter's output goes to a file.
        {"name": "filter", "copy": {"content": "{{ settings | ebbtide.trino.to_emrfs_args }}", "dest": str(args_path)}},
    ]
    run_tasks(tmp_path, tasks, f"--vault-password-file={tmp_path}/password", f"--extra-vars=@{tmp_path}/vault.yml")
    assert ebbtide.from_emrfs_site(site_path.read_bytes()) == {"fs.s3.maxRetries": "20"}
    assert args_path.read_text() == "Args=[fs.s3.maxRetries=20]"
