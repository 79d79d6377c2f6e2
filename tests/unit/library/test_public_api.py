"""The names, parameters and result attributes of `import ebbtide` that version 0.1.0 documented."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ebbtide

pytestmark = pytest.mark.filterwarnings("ignore::ebbtide.SettingsWarning")

POSITIONAL_PARAMETERS = {
    "to_trino_properties": ["settings"],
    "to_emrfs_site": ["settings"],
    "to_emrfs_args": ["settings"],
    "to_emr_configurations": ["classifications"],
    "to_dataproc_properties": ["files"],
    "from_trino_properties": ["text"],
    "from_emrfs_site": ["text"],
    "from_emrfs_args": ["text"],
    "from_emr_configurations": ["configurations"],
    "from_dataproc_properties": ["text"],
    "validate_trino_properties": ["settings"],
    "validate_emrfs_site": ["settings"],
    "check_file": ["path"],
    "edit_trino_properties": ["path", "settings"],
    "edit_emrfs_site": ["path", "settings"],
}
CLASS_NAMES = {"Report", "Problem", "EbbtideError", "InvalidSettings", "SettingsWarning"}
ENGINE_OPTIONS = {"version": "434", "install_dir": None, "coordinator": True, "overrule": ["a"], "siblings": {}}
TRINO_OPTIONS = ENGINE_OPTIONS | {
    "node_failure": {"shutdown_grace_period": "1m"},
    "engine": "trino",
    "distribution": "stock",
}
EMRFS_OPTIONS = {
    "consistent_view": {"enabled": False},
    "region": {"retry_count": 3},
    "release": "emr-7.3.0",
    "overrule": ["a"],
}
EMRFS_PROPERTIES = {"fs.s3.consistent": "false", "fs.s3.region.retryCount": "3"}
TRINO_PROPERTIES = {"shutdown.grace-period": "1m"}


def test_exports_match_documented_names():
    assert set(ebbtide.__all__) == POSITIONAL_PARAMETERS.keys() | CLASS_NAMES
    assert all(inspect.isclass(getattr(ebbtide, name)) for name in CLASS_NAMES)
    assert issubclass(ebbtide.InvalidSettings, ebbtide.EbbtideError)
    assert issubclass(ebbtide.SettingsWarning, UserWarning)


@pytest.mark.parametrize(("name", "expected_names"), POSITIONAL_PARAMETERS.items())
def test_positional_parameters_keep_their_names(name, expected_names):
    parameters = inspect.signature(getattr(ebbtide, name)).parameters.values()
    positional = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert [parameter.name for parameter in positional] == expected_names


def test_render_functions_accept_documented_options():
    assert ebbtide.from_trino_properties(ebbtide.to_trino_properties({}, **TRINO_OPTIONS)) == TRINO_PROPERTIES
    assert ebbtide.from_emrfs_site(ebbtide.to_emrfs_site({}, **EMRFS_OPTIONS)) == EMRFS_PROPERTIES
    assert ebbtide.from_emrfs_args(ebbtide.to_emrfs_args({}, **EMRFS_OPTIONS)) == EMRFS_PROPERTIES
    assert ebbtide.to_emr_configurations(
        {"trino-config": TRINO_PROPERTIES}, release="emr-7.3.0", key_case="lower", **ENGINE_OPTIONS
    ) == [{"classification": "trino-config", "properties": TRINO_PROPERTIES}]
    argument = ebbtide.to_dataproc_properties({"trino": TRINO_PROPERTIES}, **ENGINE_OPTIONS)
    assert ebbtide.from_dataproc_properties(argument) == {"trino": TRINO_PROPERTIES}


def test_validation_reports_contain_module_facts(tmp_path):
    trino_report = ebbtide.validate_trino_properties({}, **TRINO_OPTIONS)
    assert (trino_report.ok, trino_report.facts["engine"], trino_report.facts["version"]) == (True, "trino", "434")
    emrfs_report = ebbtide.validate_emrfs_site({}, **EMRFS_OPTIONS)
    assert (emrfs_report.ok, emrfs_report.facts["properties"]) == (True, EMRFS_PROPERTIES)
    (path := tmp_path / "emrfs-site.xml").write_text("<configuration/>")
    assert ebbtide.check_file(path, release="emr-7.3.0", **ENGINE_OPTIONS).facts["release"] == "emr-7.3.0"


@pytest.mark.parametrize(
    ("function_name", "file_name", "original", "options", "expected_text"),
    [
        ("edit_trino_properties", "config.properties", "coordinator=true\n", TRINO_OPTIONS, "shutdown.grace-period"),
        ("edit_emrfs_site", "emrfs-site.xml", "<configuration/>", EMRFS_OPTIONS, "fs.s3.region.retryCount"),
    ],
)
def test_edit_supports_dry_run_backup_and_diff(tmp_path, function_name, file_name, original, options, expected_text):
    edit_file, path = getattr(ebbtide, function_name), tmp_path / file_name
    path.write_text(original)
    report = edit_file(path, {}, dry_run=True, diff=True, **options)
    assert isinstance(report, ebbtide.Report)
    assert (report.ok, report.changed, report.backup_file, path.read_text()) == (True, True, None, original)
    assert expected_text in report.diff
    report = edit_file(path, {}, backup=True, **options)
    assert (report.changed, report.diff, Path(report.backup_file).read_text()) == (True, "", original)
    assert expected_text in path.read_text()


def test_invalid_settings_exposes_problem_attributes():
    with pytest.raises(ebbtide.InvalidSettings) as raised:
        ebbtide.to_emrfs_site({"fs.s3.maxretries": 20})
    (problem,) = raised.value.problems
    assert problem == ebbtide.Problem(
        key="fs.s3.maxretries", value="20", cause=problem.cause, fix=problem.fix, severity="error"
    )
    assert ebbtide.validate_emrfs_site({"fs.s3.maxretries": 20}).problems == [problem]


def test_docs_example_runs_without_ansible(tmp_path):
    docs_page = (Path(__file__).parents[3] / "docs" / "library.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", docs_page, re.DOTALL)
    program = f"import sys; sys.modules['ansible'] = None\n{example}"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "+    <name>fs.s3.region.retryCount</name>" in output
    assert "error shutdown.grace-period " in output


def test_import_does_not_load_collection():
    program = "import sys, ebbtide; print('ansible_collections' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
