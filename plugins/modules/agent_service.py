#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: agent_service
short_description: Install, upgrade or remove one of the collection's agents
version_added: 0.1.0
description:
  - The roles C(quick_terminate) and C(autoscaler) use this module; most playbooks should use them instead.
  - It runs the agent as a hardened systemd service, under a user of its own. Code and libraries come from the
    controller, so the node needs no internet, pip or venv.
  - Settings are validated on the controller, and again by the new code on the node, before they replace the old ones.
    If the agent then does not start, the previous code and settings are restored.
author: The ebbtide.trino maintainers
requirements:
  - systemd and root on the node.
  - jsonschema on the controller.
  - pip on the controller, for the two agents of the coordinator.
options:
  name:
    description: The agent.
    type: str
    required: true
    choices: [watch-notices, quick-terminate, autoscale]
  state:
    description: V(absent) removes the agent's unit, user, code, settings and state.
    type: str
    choices: [present, absent]
    default: present
  node:
    description:
      - The C(node) that M(ebbtide.trino.trino_node_info) returned; URLs, paths and the platform default to its values.
      - Required if O(state=present).
    type: dict
  settings:
    description: The agent's settings, as defined in C(schemas/NAME.json). Secrets go to a file that only it can read.
    type: dict
    default: {}
  connection:
    description:
      - The collection's shared credential and TLS options. A C(connection) in O(settings) overrides them.
      - A worker gets none of the coordinator's credentials from here.
    type: dict
    default: {}
  wheelhouse:
    description: A directory of wheels on the controller, used instead of the locked versions from pip's index.
    type: path
  install_nftables:
    description: Ignored, because the fence no longer uses the C(nft) program. Accepted for playbooks written for 0.1.0.
    type: bool
  compiled:
    description: Internal. The action plugin passes the validated settings to the node in it.
    type: dict
attributes:
  action:
    description: Has an action plugin, which validates the settings and builds the agent's code on the controller.
    support: full
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes, without secrets.
    support: full
"""

EXAMPLES = r"""
- name: Find the engine
  ebbtide.trino.trino_node_info:
  register: engine_info

- name: Watch for Spot notices
  ebbtide.trino.agent_service:
    name: watch-notices
    node: "{{ engine_info.node }}"
    settings:
      drain_lead: 15m

- name: Remove the agent
  ebbtide.trino.agent_service:
    name: watch-notices
    state: absent
"""

RETURN = r"""
changes:
  description: The changes that were made, or that would be made in check mode.
  returned: success
  type: list
  elements: str
  sample: [write /etc/ebbtide/watch-notices.json, restart ebbtide-watch-notices.service]
health:
  description: The agent's C(/health) response. Null in check mode, after a removal, and if C(metrics_port) is 0.
  returned: success
  type: dict
"""

from ..module_utils._ansible.agent_module import run_agent_module


def main() -> None:
    run_agent_module()


if __name__ == "__main__":
    main()
