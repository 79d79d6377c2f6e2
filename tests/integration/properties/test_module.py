"""`trino_properties` under the real ansible-playbook, on a bare Python 3.9, against the real jars."""

import json
import stat

import pytest
import yaml

from ansible_collections.ebbtide.trino.plugins.modules import trino_properties
from tests.lab import packages
from tests.lab.ansible import run_tasks
from tests.lab.engines import PRESTO, TRINO

OLD_SECRET, NEW_SECRET, COMMENTED_SECRET = "old-hunter2", "new-hunter3", "older-hunter1"
VENDOR_FILE = (
    "# Written by the vendor\r\n"
    "coordinator = true\r\n"
    f"#internal-communication.shared-secret={COMMENTED_SECRET}\r\n"
    f"internal-communication.shared-secret={OLD_SECRET}\r\n"
    "query.max-run-time = 600s\r\n"
    "query.max-history=10\r\n"
)


def install_engine(engine, install_dir, text):
    (install_dir / "etc").mkdir(parents=True)
    (install_dir / "lib").symlink_to(engine.install_dir / "lib")
    (install_dir / "etc/config.properties").write_bytes(text.encode())
    return install_dir / "etc/config.properties"


def build_task(name, module="trino_properties", keywords=None, **options):
    options["path"] = str(options["path"])
    return {"name": name, f"ebbtide.trino.{module}": options, **(keywords or {})}


@pytest.fixture(scope="module")
def completed_play(tmp_path_factory):
    directory = tmp_path_factory.mktemp("play")
    trino = install_engine(TRINO, directory / "trino", VENDOR_FILE)
    presto = install_engine(PRESTO, directory / "presto", "coordinator=false\n")
    trino.chmod(0o640)
    edit = {
        "path": trino,
        "properties": {
            "query.max-run-time": "10m",
            "query.max-history": None,
            "internal-communication.shared-secret": NEW_SECRET,
        },
        "node_failure": {"max_error_duration": "1m", "quick_terminate": "{{ true }}"},
    }
    invalid_properties = {
        "query.max-memroy": "1GB",
        "task.concurrency": 6,
        "internal-communication.shared-secrte": NEW_SECRET,
    }
    run = run_tasks(
        directory,
        [
            build_task("dry run", keywords={"check_mode": True}, **edit),
            build_task("first", backup=True, **edit),
            build_task("second", **edit),
            build_task(
                "invalid",
                keywords={"ignore_errors": True},
                path=trino,
                properties=invalid_properties,
                node_failure={"retrys": 1},
            ),
            build_task(
                "alias", "presto_properties", path=presto, node_failure={"max_error_duration": "30s", "retries": "2"}
            ),
        ],
        "--diff",
        "-vvv",
        variables={"ansible_python_interpreter": str(packages.install_python("3.9"))},
    )
    return run, trino, presto


def test_only_requested_keys_change(completed_play):
    run, trino, _ = completed_play
    expected = VENDOR_FILE.replace(OLD_SECRET, NEW_SECRET).replace("query.max-history=10\r\n", "")

    assert trino.read_bytes().decode() == (
        f"{expected}query.remote-task.max-error-duration=1m\r\nexchange.max-error-duration=1m\r\n"
    )
    assert stat.S_IMODE(trino.stat().st_mode) == 0o640
    with open(run.get_result("first")["backup_file"], newline="") as backup:
        assert backup.read() == VENDOR_FILE


def test_check_mode_predicts_changes_and_second_run_is_idempotent(completed_play):
    run, _, _ = completed_play

    assert [name for _, name in run.changed] == ["dry run", "first", "alias"]
    assert run.get_result("dry run")["changed_keys"] == run.get_result("first")["changed_keys"]
    assert "+exchange.max-error-duration=1m" in run.output


def test_result_has_engine_and_notes(completed_play):
    result = completed_play[0].get_result("first")

    assert [result[name] for name in ("engine", "version", "role", "unchecked")] == ["trino", "434", "coordinator", []]
    assert "ebbtide.trino.quick_terminate" in result["notes"][0]


def test_problems_from_controller_and_node_are_reported_together(completed_play):
    result = completed_play[0].get_result("invalid")

    assert {problem["key"] for problem in result["problems"]} == {
        "node_failure.retrys",
        "query.max-memroy",
        "task.concurrency",
        "internal-communication.shared-secrte",
    }
    assert "query.max-memroy=1GB: Trino 434" in result["msg"]
    assert "query.max-memory" in result["msg"]


def test_secrets_are_masked_in_verbose_output(completed_play):
    run, _, _ = completed_play

    assert "hunter" not in run.output + json.dumps(run.tasks)
    assert "+internal-communication.shared-secret=******** (changed)" in run.output


def test_alias_writes_keys_of_presto_worker(completed_play):
    assert completed_play[2].read_text() == "coordinator=false\nexchange.max-error-duration=30s\n"


def test_documented_examples_pass_in_check_mode_and_normal_mode(tmp_path):
    config = install_engine(TRINO, tmp_path / "trino", "coordinator=true\n")
    tasks = yaml.safe_load(trino_properties.EXAMPLES.replace("/etc/trino/conf", str(config.parent)))

    run_tasks(tmp_path, [{"check_mode": True, "block": tasks}, *tasks])

    assert "retry-policy=TASK\n" in config.read_text()
    assert config.with_name("exchange-manager.properties").exists()
