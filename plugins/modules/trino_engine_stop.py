#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_engine_stop
short_description: Stop this host's engine, if it is one of the given drained workers
version_added: 0.2.0
description:
  - Stops the engine's systemd unit, so that a coordinator that restarts cannot schedule on a drained worker.
  - It does nothing unless the engine reports one of O(node_ids), and a state in which it accepts no new tasks.
  - The playbook C(ebbtide.trino.drain_and_remove) runs it between the drain and the call to the cloud.
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.node]
options:
  node_ids:
    description: The node ids of the workers that M(ebbtide.trino.worker_pool) has drained.
    type: list
    elements: str
    required: true
attributes:
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes.
    support: none
"""

EXAMPLES = r"""
- name: Stop the engine of a drained worker
  ebbtide.trino.trino_engine_stop:
    node_ids: [i-0123456789abcdef0]
"""

RETURN = r"""
service:
  description: The unit that was stopped.
  returned: changed
  type: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.node_module import run_node_module
from ..module_utils._host.local_node import LocalNode, require_configured_node
from ..module_utils._scale_down.final_shutdown import stop_local_engine

OPTIONS: dict[str, Any] = {"node_ids": {"type": "list", "elements": "str", "required": True}}


def stop_engine(module: AnsibleModule, node: LocalNode | None) -> dict[str, Any]:
    unit_name = stop_local_engine(require_configured_node(node), module.params["node_ids"], module.check_mode)
    return {"changed": True, "service": unit_name} if unit_name else {"changed": False}


def main() -> None:
    run_node_module(OPTIONS, stop_engine)


if __name__ == "__main__":
    main()
