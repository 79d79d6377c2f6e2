"""`ebbtide check` and `ebbtide render`."""

import io
import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import dispatch_command
from ebbtide._cli.main import COMMANDS


@pytest.fixture
def run_cli(tmp_path, capsys):
    def run_command(command, content, name="input"):
        (tmp_path / name).write_text(content)
        arguments = [argument.replace("FILE", str(tmp_path / name)) for argument in command.split()]
        status = dispatch_command(COMMANDS, arguments)
        return status, *capsys.readouterr()

    return run_command


CLASSIFICATIONS_YAML = "emrfs-site: {fs.s3.maxRetries: 5}\npresto-config: {node_failure: {retries: 2}}"


def build_site_xml(key, value):
    return f"<configuration><property name='{key}' value='{value}'/></configuration>"


@pytest.mark.parametrize(
    ("name", "content", "status", "expected_text"),
    [
        ("a.xml", build_site_xml("fs.s3.maxRetries", 5), 0, "no problems"),
        (
            "a.xml",
            build_site_xml("fs.s3.consistent", "true"),
            0,
            "1 warning; consistent view retries wait up to 1023 s",
        ),
        ("a.xml.bak", build_site_xml("fs.s3.maxretries", 5), 1, "fs.s3.maxRetries?"),
        ("a.xml", "", 1, "<configuration/>"),
        ("a.xml", "<configuration>", 1, "line 1, column 15"),
        ("config.properties", "shutdown.grace-period=5", 1, "shutdown.grace-period=5"),
        ("config.properties", "<<<<<<< HEAD", 1, "error: <<<<<<<"),
        ("node.properties", "node.environment=Prod", 0, "no problems; 1 key not checked"),
        ("jvm.config", "-server", 1, "JVM"),
        ("settings.yml", "trino-config:\n  a: 1", 1, "YAML"),
        (
            "a.json",
            '[{"classification": "emrfs-site", "properties": {"fs.s3.consistent": "no"}}]',
            1,
            "error: fs.s3.consistent=no",
        ),
    ],
)
def test_check_exits_1_only_for_errors(run_cli, name, content, status, expected_text):
    text_status, stdout, stderr = run_cli("check FILE", content, name)
    assert text_status == status
    assert expected_text in stdout + stderr
    json_status, stdout, _ = run_cli("check FILE --json", content, name)
    assert (json_status, json.loads(stdout)["ok"]) == (status, not status)


def test_check_reports_missing_file_and_continues(run_cli):
    status, stdout, _ = run_cli("check FILE.absent FILE", "coordinator=true")
    assert (status, "input.absent: 1 error" in stdout, stdout.endswith("input: no problems\n")) == (1, True, True)


def test_check_reads_standard_input(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(build_site_xml("fs.s3.maxRetries", "x").encode())))
    status, stdout, _ = run_cli("check -", "")
    assert (status, "error: fs.s3.maxRetries=x" in stdout) == (1, True)


def test_check_release_flag_implies_emr_distribution(run_cli):
    _, stdout, _ = run_cli("check FILE --release emr-6.15.0 --json", "graceful-shutdown-timeout=1m")
    assert json.loads(stdout)["distribution"] == "emr"


@pytest.mark.parametrize(
    ("command", "content", "expected_output"),
    [
        ("emrfs-args", "fs.s3.maxRetries: 010\nregion: {retry_period: 1m}", "Args=[{}=60,fs.s3.maxRetries=010]"),
        ("emrfs-args", '{"properties": {"fs.s3.maxRetries": 5}}', "Args=[fs.s3.maxRetries=5]"),
        ("emrfs-args --from emrfs-site", build_site_xml("fs.s3.consistent", "false"), "Consistent=false"),
        ("trino-properties", "node_failure: {shutdown_grace_period: 1m}", "shutdown.grace-period=1m"),
        ("trino-properties --from dataproc-properties", "core:a=1,presto:b=2", "b=2"),
        ("trino-properties", "a: yes\nb: 'OFF'\nc: 18:30\nd: =", "a=true\nb=OFF\nc=18:30\nd=\\="),
        ("emrfs-args", CLASSIFICATIONS_YAML, "Args=[fs.s3.maxRetries=5]"),
        ("trino-properties", CLASSIFICATIONS_YAML, "per-query-retry-limit=2"),
        ("dataproc-properties --from trino-properties --engine presto", "b = 2", "presto:b=2"),
    ],
)
def test_render_prints_only_result_to_stdout(run_cli, command, content, expected_output):
    format_name, _, flags = command.partition(" ")
    status, stdout, _ = run_cli(f"render {format_name} FILE {flags}", content)
    assert (status, stdout) == (0, expected_output.format("fs.s3.region.retryPeriodSeconds") + "\n")


@pytest.mark.parametrize(
    ("flags", "content", "expected_text"),
    [
        ("", "fs.s3.maxRetries: many", "fs.s3.maxRetries=many"),
        ("", "a: [", "line 2"),
        ("", "a: 1\na: 2", "twice on line 2"),
        ("", "", "empty"),
        ("", "[a]", "mapping"),
        ("", "[" * 60 + "]" * 60, "50 nesting levels"),
        ("", "a: &a [1]\nb: [" + "*a," * 30 + "]", "20 aliases"),
        ("--engine trino", "a: 1", "--engine"),
        ("", "a: 1\nb: OFF", "string on line 2"),
        ("", "a: !vault x", "!vault"),
        ("", "a=1", "--from"),
        ("--from trino-properties", "a=1", "trino-properties to emrfs-site"),
        ("--from emr-configurations", "[]", "one of emrfs-site"),
    ],
    ids=lambda value: value[:20],
)
def test_render_prints_nothing_to_stdout_for_invalid_input(run_cli, flags, content, expected_text):
    status, stdout, stderr = run_cli(f"render emrfs-site FILE {flags}", content)
    assert (status, stdout, expected_text in stderr) == (1, "", True)
    status, stdout, _ = run_cli(f"render emrfs-site FILE --json {flags}", content)
    assert (status, expected_text in json.loads(stdout)["errors"][0]) == (1, True)


def test_command_reads_standard_input_without_ansible():
    program = "import sys; sys.modules['ansible'] = None; from ebbtide._cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "render", "emr-configurations", "--from", "emrfs-args", "-"]
    process = subprocess.run(command, input="Consistent=true", capture_output=True, text=True, check=True)
    assert json.loads(process.stdout) == [{"Classification": "emrfs-site", "Properties": {"fs.s3.consistent": "true"}}]
    assert "warning: fs.s3.consistent=true" in process.stderr


def test_command_prints_version_and_exits_silently_on_broken_pipe(tmp_path):
    command = [sys.executable, "-c", "import sys; from ebbtide._cli.main import main; sys.exit(main())"]
    assert subprocess.check_output([*command, "--version"], text=True) == f"ebbtide {version('ebbtide')}\n"
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run([*command, "check", tmp_path / "absent"], stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, b"")


def test_check_escapes_characters_that_stdout_cannot_encode():
    command = [sys.executable, "-c", "import sys; from ebbtide._cli.main import main; sys.exit(main())", "check", "-"]
    content = build_site_xml("fs.s3.maxRetries", "zwölf").encode()
    process = subprocess.run(
        command, input=content, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (process.returncode, process.stderr) == (1, b"")
    assert process.stdout.startswith(rb"error: fs.s3.maxRetries=zw\xf6lf: ")
