#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_drain_setup
short_description: Grant the shutdown permission on a worker, and prevent its restart after a drain
version_added: 0.1.0
description:
  - From version 414, Trino rejects a shutdown request unless the worker's access control allows it.
    This grants that permission to one user, and preserves existing read access and rules.
  - Under Ranger, OPA or another plugin it changes nothing, and warns with the required rule.
  - It changes nothing on a coordinator, and restarts nothing. The permission takes effect at the worker's next start.
notes:
  - On a worker without authentication, anyone who can reach its port can claim to be O(shutdown_user).
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.node]
options:
  shutdown_user:
    description: The user that may drain this worker; the C(worker_user) of the other modules.
    type: str
  stay_down:
    description:
      - V(true) adds a systemd drop-in, so that the unit does not restart the engine after a clean exit.
        Crashes are restarted as before.
      - V(false) removes that drop-in. By default the drop-in is not changed.
    type: bool
attributes:
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes.
    support: full
"""

EXAMPLES = r"""
- name: Prepare the worker for drains
  ebbtide.trino.trino_drain_setup:
    shutdown_user: ebbtide
    stay_down: true
"""

RETURN = r"""
files:
  description: The files that changed.
  returned: success
  type: list
  elements: str
todo:
  description: The changes that only the operator can make, each with the required rule or setting.
  returned: success
  type: list
  elements: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.node_module import run_node_module
from ..module_utils._config.drain_setup import set_up_drain
from ..module_utils._host.local_node import LocalNode, require_configured_node

OPTIONS: dict[str, Any] = {"shutdown_user": {"type": "str"}, "stay_down": {"type": "bool"}}


def run_drain_setup(module: AnsibleModule, node: LocalNode | None) -> dict[str, Any]:
    params = module.params
    drain_setup = set_up_drain(
        require_configured_node(node), params["shutdown_user"], params["stay_down"], module.check_mode
    )
    for warning in drain_setup.warnings:
        module.warn(warning)
    changed_paths = [str(path) for path in drain_setup.changes]
    result = {"changed": bool(changed_paths), "files": changed_paths, "todo": drain_setup.warnings}
    return {**result, "diff": drain_setup.build_diffs()} if module._diff else result


def main() -> None:
    run_node_module(OPTIONS, run_drain_setup)


if __name__ == "__main__":
    main()
