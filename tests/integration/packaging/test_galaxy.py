"""The checks that Galaxy and Ansible's own tools make, on the tarball that users would get."""

import json
import os
import re

import pytest

from tests.lab.releases import create_virtualenv, install_collection, install_linters, run_command

# The others fetch a bootstrap script from outside any package index; validate-modules is run without it below.
SANITY_TESTS = (
    *("action-plugin-docs", "compile", "empty-init", "ignores", "line-endings", "no-assert", "no-get-exception"),
    *("no-illegal-filenames", "no-smart-quotes", "replace-urlopen", "shebang", "symlinks", "use-argspec-type-path"),
    "use-compat-six",
)


@pytest.fixture(scope="module")
def run_in_collection(tmp_path_factory, tarball):
    """Return a function that runs a linter in the installed collection."""
    directory = tmp_path_factory.mktemp("installed")
    env = os.environ | {"PATH": f"{install_linters()}:{os.environ['PATH']}", "ANSIBLE_COLLECTIONS_PATH": str(directory)}

    def run_tool(*command, **options):
        return run_command(*command, cwd=run_tool.directory, env=env, **options)

    run_tool.directory = install_collection(tarball, directory)
    return run_tool


def test_galaxy_importer_accepts_the_tarball(tarball, tmp_path):
    importer = create_virtualenv("galaxy-importer", "3.15", "galaxy-importer")
    # ansible-lint has its own step, with a stricter profile.
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nRUN_ANSIBLE_LINT = False\nCHECK_CHANGELOG = True\n")
    env = {"PATH": f"{importer}:{os.environ['PATH']}", "GALAXY_IMPORTER_CONFIG": str(tmp_path / "importer.cfg")}
    log = run_command(importer / "python", "-m", "galaxy_importer.main", tarball, cwd=tmp_path, env=os.environ | env)
    assert re.findall("^(?:WARNING|ERROR).*", log, re.MULTILINE) == []
    contents = json.loads((tmp_path / "importer_result.json").read_text())["contents"]
    assert {"trino_properties", "node_config", "cluster"} <= {content["name"] for content in contents}


def test_plugin_documentation_is_well_formed(run_in_collection):
    assert run_in_collection("antsibull-docs", "lint-collection-docs", "--plugin-docs", ".") == ""


def test_ansible_sanity_tests_pass(run_in_collection):
    output = run_in_collection("ansible-test", "sanity", "--python=3.15", *(f"--test={name}" for name in SANITY_TESTS))
    assert output.count("Running sanity test") == len(SANITY_TESTS)


def test_module_documentation_matches_its_argument_spec(run_in_collection):
    (script,) = install_linters().parent.glob("lib/*/site-packages/ansible_test/**/validate-modules/validate.py")
    modules = [
        path.relative_to(run_in_collection.directory)
        for path in run_in_collection.directory.glob("plugins/modules/*.py")
    ]
    collection = ("--collection", "ansible_collections/ebbtide/trino", "--collection-version=0.2.0")
    output = run_in_collection(
        "env",
        f"PYTHONPATH={script.parent}",
        "python",
        script,
        "--arg-spec",
        "--format=json",
        *collection,
        *modules,
        statuses=(0, 3),
    )
    reports = json.loads(output)
    assert len(reports) == len(modules)
    # The linter requires a GitHub account for the author, and the project has none.
    findings = [f"{path}: {error['msg']}" for path, report in reports.items() for error in report["errors"]]
    errors = [finding for finding in findings if "Invalid author" not in finding]
    assert not errors, "\n".join(errors)
