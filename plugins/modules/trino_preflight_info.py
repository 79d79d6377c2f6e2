#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_preflight_info
short_description: Gather one host's facts for the preflight playbook
version_added: 0.1.0
description:
  - Reads the host's configuration, systemd unit and agents. On a coordinator it also queries the engine's nodes.
  - It is read-only. M(ebbtide.trino.trino_preflight) evaluates the result.
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ebbtide.trino.node
  - ebbtide.trino.node.platform
  - ebbtide.trino.connection.optional
  - ebbtide.trino.read_only
"""

EXAMPLES = r"""
- name: Gather this host's facts
  ebbtide.trino.trino_preflight_info:
  register: host_facts
"""

RETURN = r"""
survey:
  description: The host's facts, with secrets masked. The format is private to the collection.
  returned: success
  type: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.node_module import PLATFORM_OPTION, run_node_module
from ..module_utils._engine.client import EngineClient
from ..module_utils._engine.connection import ConnectionConfig, build_argument_spec
from ..module_utils._host.local_node import LocalNode, require_configured_node
from ..module_utils._preflight.facts import gather_cluster_facts, gather_host_facts


def gather_facts(module: AnsibleModule, local_node: LocalNode | None) -> dict[str, Any]:
    node, params = require_configured_node(local_node), module.params
    facts = gather_host_facts(node, params["platform"])
    if node.is_coordinator:
        connection = ConnectionConfig.from_mapping(
            {**params, "coordinator_url": params["coordinator_url"] or node.coordinator_url}
        )
        facts["cluster"] = gather_cluster_facts(EngineClient(connection), node)
    return {"changed": False, "survey": facts}


def main() -> None:
    run_node_module({**PLATFORM_OPTION, **build_argument_spec(required=False)}, gather_facts)


if __name__ == "__main__":
    main()
