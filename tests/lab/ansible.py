"""Runs `ansible-playbook` as a subprocess and records each task's result."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

LOCAL_CONNECTION = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}


@dataclass
class PlaybookRun:
    status: int
    output: str
    tasks: list[dict]

    def get_results(self, name):
        """Return each host's result of the tasks whose name contains `name`, in execution order."""
        return [task["result"] for task in self.tasks if name in task["name"]]

    def get_result(self, name):
        (result,) = self.get_results(name)
        return result

    @property
    def changed(self):
        return [(task["host"], task["name"]) for task in self.tasks if task["result"].get("changed")]


def run_playbook(directory, playbook, *options, inventory=None, variables=None, env=None, check=True, bin_dir=None):
    """Run `playbook`, which is a name, a path or a list of plays, in `directory`.

    `inventory` is a path or a dict, and defaults to localhost. With `check`, the exit status must be 0.
    """
    directory = Path(directory)

    def write_argument_file(name, content):
        if isinstance(content, str | Path):
            return str(content)
        (directory / name).write_text(yaml.safe_dump(content, sort_keys=False))
        return str(directory / name)

    record_path = directory / "tasks.jsonl"
    record_path.write_text("")
    command = [
        Path(bin_dir or Path(sys.executable).parent) / "ansible-playbook",
        write_argument_file("playbook.yml", playbook),
        *(
            "--inventory",
            write_argument_file("inventory.yml", inventory or {"all": {"hosts": {"localhost": LOCAL_CONNECTION}}}),
        ),
        *("--extra-vars", "@" + write_argument_file("variables.yml", variables or {})),
        *options,
    ]
    environment = {
        "ANSIBLE_HOME": str(directory / "ansible-home"),
        "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callback_plugins")),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_NOCOLOR": "true",
        "LAB_TASK_RECORD": str(record_path),
    }
    completed = subprocess.run(
        command,
        env=os.environ | environment | (env or {}),
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or completed.returncode == 0, completed.stdout
    return PlaybookRun(
        completed.returncode, completed.stdout, [json.loads(line) for line in record_path.read_text().splitlines()]
    )


def run_tasks(directory, tasks, *options, **keywords):
    return run_playbook(directory, [{"hosts": "all", "gather_facts": False, "tasks": tasks}], *options, **keywords)


def build_local_inventory(cluster):
    """Return an inventory of `cluster`'s nodes that uses the local connection and no privilege escalation."""

    def build_group(*nodes):
        return {"hosts": {node.node_id: {"ebbtide_config_path": str(node.config)} for node in nodes}}

    groups = {"trino_coordinator": build_group(cluster.coordinator), "trino_workers": build_group(*cluster.workers)}
    return {"all": {"children": groups, "vars": {**LOCAL_CONNECTION, "ebbtide_become": False}}}
