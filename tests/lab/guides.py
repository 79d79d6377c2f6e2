"""Runs the code blocks of a guide verbatim, against containers and fake clouds.

These are the only differences from a user's run:

- `TEXT_SUBSTITUTIONS` are applied to the blocks.
- `ansible-playbook` also gets the lab's wheelhouse and its Python version, because the lab has no package index.
- `aws` and `gcloud` only record their arguments. The test then boots the containers with the script in those arguments.
- The environment points the SDKs at the fakes, and SSH at the containers.
"""

import os
import re
import shlex
import subprocess
from typing import NamedTuple

import yaml

from tests.lab.releases import PROJECT_ROOT, TOOLS_DIRECTORY

TEXT_SUBSTITUTIONS = {
    # Two workers instead of eight.
    "worker-[1:8]": "worker-[2:3]",
    # Trino's AWS SDK does not read the endpoint from the environment.
    "s3://example-bucket/exchange\n": "s3://example-bucket/exchange\n  exchange.s3.endpoint: {s3_url}\n",
    # The lab has no container runtime, so the image's build context is created and not built.
    "ansible-builder build --tag ebbtide-ee": "ansible-builder create --output-filename=Containerfile",
}
_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)$|^( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"# (\S+\.yml)\n")


class Block(NamedTuple):
    section: str
    language: str
    text: str


def read_blocks(path):
    blocks, section = [], ""
    for heading, _, language, text in _HEADING_OR_BLOCK.findall(path.read_text()):
        section = heading or section
        if not heading:
            blocks.append(Block(section, language, text))
    return blocks


class Guide:
    """Runs the blocks of docs/`name`.md in the working directory `directory`/work."""

    def __init__(self, name, directory, environment=None, lab_variables=None, s3_url=None):
        self.blocks = read_blocks(PROJECT_ROOT / f"docs/{name}.md")
        self.work_directory, self._tools_directory = directory / "work", directory / "tools"
        self.work_directory.mkdir(exist_ok=True)
        self._tools_directory.mkdir()
        self._s3_url = s3_url
        self._ssh_config = directory / "ssh_config"
        self._ssh_config.touch()
        self._cloud_arguments = directory / "cloud-arguments"
        (variables := directory / "lab.yml").write_text(yaml.safe_dump(lab_variables or {}))
        self.add_tool("ansible-playbook", f'exec {TOOLS_DIRECTORY}/ansible-playbook "$@" -e @{variables}')
        for tool in ("aws", "gcloud"):
            self.add_tool(tool, f'echo "$@" > {self._cloud_arguments}')
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(self._tools_directory), str(TOOLS_DIRECTORY), os.environ["PATH"]]),
            "ANSIBLE_HOME": str(directory / "ansible-home"),
            "ANSIBLE_NOCOLOR": "true",
            "ANSIBLE_PIPELINING": "true",
            "ANSIBLE_SSH_ARGS": f"-F {self._ssh_config}",
            **(environment or {}),
        }

    def add_tool(self, name, command):
        (self._tools_directory / name).write_text(f"#!/bin/sh\n{command}\n")
        (self._tools_directory / name).chmod(0o755)

    def add_ssh_host(self, name, container):
        variables = container.ansible_variables
        options = [argument for argument in shlex.split(variables["ansible_ssh_args"]) if "=" in argument]
        options += [f"HostName={container.host.address}", f"User={variables['ansible_user']}"]
        options.append(f"IdentityFile={variables['ansible_ssh_private_key_file']}")
        with self._ssh_config.open("a") as config:
            config.write("\n  ".join([f"Host {name}", *options]) + "\n")

    def write_files(self, *sections):
        """Write each YAML block under the headings that start with `sections` to the file named on its first line."""
        for text in self._list_texts("yaml", sections):
            name = _FILE_NAME.match(text)
            path = self.work_directory / (name[1] if name else "playbook.yml")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)

    def run_commands(self, section):
        """Run the shell blocks of `section` and return their output. Every command must exit with status 0."""
        return "".join(map(self.run_shell, self._list_texts("sh", [section])))

    def run_shell(self, script):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        completed = subprocess.run(["sh", "-ec", script], cwd=self.work_directory, env=self.environment, **options)
        assert completed.returncode == 0, completed.stdout
        return completed.stdout

    def get_boot_script_key(self):
        """Return the `bucket/key` of the boot script in the arguments of the last `aws` or `gcloud` command."""
        return re.search(r"(?:s3|gs)://(\S+)", self._cloud_arguments.read_text())[1]

    def _list_texts(self, language, sections):
        texts = [
            block.text
            for block in self.blocks
            if block.language == language and block.section.startswith(tuple(sections))
        ]
        assert texts, f"no {language} block under {sections}"
        for original, replacement in TEXT_SUBSTITUTIONS.items():
            texts = [text.replace(original, replacement.format(s3_url=self._s3_url)) for text in texts]
        return texts
