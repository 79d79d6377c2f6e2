#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_local_engine
short_description: Run one step of a rolling restart on the engine's own host
version_added: 0.1.0
description:
  - Private to the collection; use the playbook C(ebbtide.trino.rolling_restart).
  - By itself it neither checks that enough workers remain nor waits for queries.
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.node]
options:
  step:
    description:
      - V(check_drain) tests whether the worker accepts its own internal token, and changes nothing.
      - V(request_drain) uses that token to request a drain. The token never leaves the host.
      - V(restart) restarts the systemd unit.
      - V(wait_for_startup) returns once the engine has started, and fails with the error from its log if it exits.
    type: str
    choices: [check_drain, request_drain, restart, wait_for_startup]
    required: true
  url:
    description: The URL under which the coordinator lists the worker.
    type: str
  node_id:
    description: The node id under which the coordinator lists the worker.
    type: str
  enable:
    description: With V(restart), also enable a disabled unit.
    type: bool
    default: false
  restart:
    description: For V(wait_for_startup), the RV(restart) that V(restart) returned.
    type: dict
  timeout:
    description: Seconds, or a duration such as V(10m), for V(restart) and V(wait_for_startup).
    type: str
    default: 10m
attributes:
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows no diff.
    support: none
"""

EXAMPLES = r"""
- name: Test the node's internal token
  ebbtide.trino.trino_local_engine:
    step: check_drain
    url: http://10.0.4.17:8080
    node_id: worker-1
"""

RETURN = r"""
refusal:
  description: Why the worker cannot be drained from its own host; empty if it can.
  returned: for V(check_drain)
  type: str
restart:
  description: The time of the restart and the sizes of the log files. Its format is private to the collection.
  returned: for V(restart), except in check mode
  type: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.cluster_module import parse_duration_option
from ..module_utils._ansible.node_module import run_node_module
from ..module_utils._common.errors import EbbtideError
from ..module_utils._host.local_node import LocalNode, require_configured_node
from ..module_utils._restart.drain_request import authenticate_locally, request_drain_locally
from ..module_utils._restart.startup import RestartContext, restart_engine, wait_for_startup

_REQUIRED_OPTIONS = {
    "check_drain": ("url", "node_id"),
    "request_drain": ("url", "node_id"),
    "restart": (),
    "wait_for_startup": ("restart",),
}
OPTIONS: dict[str, Any] = {
    "step": {"type": "str", "choices": list(_REQUIRED_OPTIONS), "required": True},
    "url": {"type": "str"},
    "node_id": {"type": "str"},
    "enable": {"type": "bool", "default": False},
    "restart": {"type": "dict"},
    "timeout": {"type": "str", "default": "10m"},
}


def run_step(module: AnsibleModule, detected_node: LocalNode | None) -> dict[str, Any]:
    node, params, step = require_configured_node(detected_node), module.params, module.params["step"]
    if module.check_mode and step != "check_drain":
        return {"changed": step != "wait_for_startup"}
    if missing_options := [name for name in _REQUIRED_OPTIONS[step] if not params[name]]:
        raise EbbtideError(f"step={step} requires {' and '.join(missing_options)}.")
    if step == "check_drain":
        try:
            authenticate_locally(node, params["url"], params["node_id"])
        except EbbtideError as error:
            return {"changed": False, "refusal": str(error)}
        return {"changed": False, "refusal": ""}
    if step == "request_drain":
        return {"changed": request_drain_locally(node, params["url"], params["node_id"])}
    if node.unit is None:
        raise EbbtideError("No systemd unit was found for the engine on this host. Set service to the unit's name.")
    timeout = parse_duration_option("timeout", params["timeout"])
    if step == "restart":
        return {"changed": True, "restart": restart_engine(node, node.unit, timeout, params["enable"])._asdict()}
    wait_for_startup(node, node.unit, RestartContext(**params["restart"]), params["url"], timeout)
    return {"changed": False}


def main() -> None:
    run_node_module(OPTIONS, run_step)


if __name__ == "__main__":
    main()
