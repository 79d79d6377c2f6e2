#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_node_info
short_description: Describe the Trino or Presto engine on a host
version_added: 0.1.0
description:
  - Finds the engine's files, process and systemd unit, and reports whether it needs a restart to load its settings.
  - Reads local files only. It does not contact the engine, a cloud or a metadata service.
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ebbtide.trino.node
  - ebbtide.trino.node.platform
  - ebbtide.trino.read_only
options:
  also_read:
    description: More files that the engine reads at startup, to compare with the start time of its process.
    type: list
    elements: path
    default: []
  required:
    description: Fail if the host has no engine or no C(config.properties). Otherwise unknown values are null.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Describe the engine
  ebbtide.trino.trino_node_info:
  register: engine_info

- name: List the files that changed after the engine started
  ansible.builtin.debug:
    var: engine_info.node.changed_since_start
  when: engine_info.node.restart_needed
"""

RETURN = r"""
node:
  description: The engine on the host. Every key is always present; unknown values are null.
  returned: success
  type: dict
  contains:
    platform: {description: "One of V(emr), V(dataproc), V(ec2), V(gce) and V(none).", type: str}
    emr: {description: "On EMR, the cluster's C(release), C(cluster_id) and C(region).", type: dict}
    engine: {description: "V(trino), V(presto) or V(prestosql).", type: str}
    version: {description: The installed version., type: str, sample: 426-amzn-0}
    install_dir: {description: The parent directory of C(lib)., type: str}
    config_path: {description: The path of C(config.properties)., type: str}
    config_access: {description: "That file's C(owner), C(group) and C(mode).", type: dict}
    etc_dir: {description: The directory of that file., type: str}
    etc_files: {description: The names of the properties files in its directory., type: list, elements: str}
    coordinator: {description: Whether this is a coordinator., type: bool}
    coordinator_url: {description: "The coordinator, from C(discovery.uri).", type: str}
    url: {description: The URL at which this host reaches its own engine., type: str}
    node_id: {description: "The C(node.id), if one is set.", type: str}
    required_workers: {description: "The value of C(query-manager.required-workers), or its default.", type: str}
    service: {description: The systemd unit that runs the engine., type: str}
    restarts_clean_exit: {description: Whether that unit would restart a drained worker., type: bool}
    pid: {description: "The engine's process ID, if it is running.", type: int}
    restart_needed: {description: Whether the process is older than its configuration., type: bool}
    changed_since_start: {description: The files that are newer than the process., type: list, elements: str}
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.node_module import PLATFORM_OPTION, run_node_module
from ..module_utils._config.node_info import build_node_info
from ..module_utils._host.local_node import LocalNode, require_configured_node

OPTIONS: dict[str, Any] = {
    **PLATFORM_OPTION,
    "also_read": {"type": "list", "elements": "path", "default": []},
    "required": {"type": "bool", "default": False},
}


def describe_node(module: AnsibleModule, node: LocalNode | None) -> dict[str, Any]:
    if module.params["required"]:
        require_configured_node(node)
    return {"changed": False, "node": build_node_info(node, module.params["platform"], module.params["also_read"])}


def main() -> None:
    run_node_module(OPTIONS, describe_node)


if __name__ == "__main__":
    main()
