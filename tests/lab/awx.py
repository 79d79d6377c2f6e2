"""Launches the shipped job templates as AWX does: through ansible-runner, from an installed tarball."""

import json
import os
import shutil

import ansible_runner
import jinja2
import yaml

from tests.lab.releases import PROJECT_ROOT, TOOLS_DIRECTORY, install_collection


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!unsafe", _Loader.construct_scalar)
RESOURCES = yaml.load((PROJECT_ROOT / "awx/resources.yml").read_text(), _Loader)
TEMPLATES = {template["name"].removeprefix("Trino - "): template for template in RESOURCES["ebbtide_awx_job_templates"]}


def render_credential_variables(**fields):
    """Return the extra variables that the collection's credential type injects for these `fields`."""
    (credential_type,) = RESOURCES["ebbtide_awx_credential_types"]
    values = {field["id"]: "" for field in credential_type["inputs"]["fields"]} | fields
    return json.loads(jinja2.Template(json.dumps(credential_type["injectors"]["extra_vars"])).render(values))


class AwxJobRunner:
    def __init__(self, directory, tarball):
        self._directory, self._collections = directory, directory / "collections"
        shutil.copytree(install_collection(tarball, self._collections) / "awx", directory / "project")

    def launch_job(self, name, inventory, env, credential, **answers):
        """Run the job template `name` with the survey `answers`, which are strings as in AWX.

        Return the job's status, its artifacts and its output.
        """
        template = TEMPLATES[name]
        defaults = {entry["variable"]: entry["default"] for entry in template.get("survey_spec", {}).get("spec", [])}
        assert answers.keys() <= defaults.keys()
        # The execution environment's wheelhouse does not exist on this host, so the inventory sets another.
        variables = credential | defaults | answers
        environment = {
            "ANSIBLE_COLLECTIONS_PATH": str(self._collections),
            "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
            "ANSIBLE_HOME": str(self._directory / "ansible-home"),
            "ANSIBLE_PIPELINING": "true",
            "ANSIBLE_NOCOLOR": "true",
            "PATH": f"{TOOLS_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        }
        job = ansible_runner.run(
            private_data_dir=str(self._directory),
            playbook=template["playbook"],
            inventory=inventory,
            extravars=variables,
            envvars=environment | env,
            suppress_env_files=True,
            quiet=True,
        )
        stats_events = [event["event_data"] for event in job.events if event["event"] == "playbook_on_stats"]
        with job.stdout as output:
            return job.status, stats_events[0]["artifact_data"] if stats_events else None, output.read()
