#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: boot_bundle
short_description: Build a script that sets up each new node as it boots
version_added: 0.1.0
description:
  - Builds an EMR bootstrap action, a Dataproc initialization action or a cloud-init script that applies settings and
    installs the agents with no Ansible and no internet. It runs on the controller.
  - The playbook C(ebbtide.trino.boot_bundle) fills these options in from the roles' variables.
  - The script contains no secrets, and the same options and wheels give the same bytes.
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.node, ebbtide.trino.cloud.aws, ebbtide.trino.cloud.google]
options:
  kind:
    description: The mechanism that runs the script. Required, here or through O(role_options).
    type: str
    choices: [emr, dataproc, cloud_init]
  dest:
    description: Where to write the script, on the controller.
    type: path
    required: true
  upload:
    description: An C(s3://) or C(gs://) URL to upload it to. If it ends in a slash, the file name is appended.
    type: str
  node_config:
    description:
      - The variables of the role C(node_config), without that prefix.
      - Instead of C(grant_shutdown) it takes C(shutdown_user), the user who gets the shutdown permission.
    type: dict
    default: {}
  agents:
    description: The settings of each agent to install, under V(watch-notices), V(quick-terminate) and V(autoscale).
    type: dict
    default: {}
  role_options:
    description:
      - The name of a variable that maps V(coordinator) and V(worker) to additional options of this module.
      - They are evaluated with the variables of each host in C(trino_coordinator) and C(trino_workers), or of the group
        itself if it is empty. The task fails if the hosts of a role disagree.
      - The task's own options take precedence. Bundle-wide options, such as O(kind), are read for the coordinator only.
    type: str
  workers:
    description: With O(role_options), the group or host whose variables new workers get, instead of C(trino_workers).
    type: str
  coordinator_url:
    description: How the coordinator's agents reach it, if not by its C(discovery.uri).
    type: str
  connection:
    description: The agents' connection options. An agent on the coordinator that needs a secret is omitted.
    type: dict
    default: {}
  platform:
    description: Where the nodes run. By default it follows from O(kind), or else from each node's own files.
    type: str
    choices: [emr, dataproc, ec2, gce, none]
  install_nftables:
    description: Ignored, because the fence no longer uses the C(nft) program. Accepted for playbooks written for 0.1.0.
    type: bool
  python:
    description: The coordinator's Python, for its agents' wheels. By default V(3.9) on EMR, and else V(3.11).
    type: str
  machine:
    description: The coordinator's CPU architecture, for its agents' wheels.
    type: str
    choices: [x86_64, aarch64]
    default: x86_64
  wheelhouse:
    description: A directory of wheels on the controller, used instead of the locked versions from pip's index.
    type: path
attributes:
  action:
    description: Runs entirely in an action plugin, on the controller.
    support: full
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes.
    support: none
"""

EXAMPLES = r"""
- name: Build a bootstrap action that lets new workers be drained
  ebbtide.trino.boot_bundle:
    kind: emr
    dest: ebbtide-boot.sh
    node_config:
      node_failure: {max_error_duration: 1m}
      shutdown_user: ebbtide
    agents:
      watch-notices: {}
"""

RETURN = r"""
path:
  description: The path of the script.
  returned: success
  type: str
url:
  description: The URL of the uploaded script, or null.
  returned: success
  type: str
sha256:
  description: The SHA-256 digest of the script.
  returned: success
  type: str
flags:
  description: The flags to add to the command that creates the cluster or the instance.
  returned: success
  type: str
  sample: --bootstrap-actions Name=ebbtide,Path=s3://example-bucket/ebbtide-boot.sh
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.node_module import NODE_OPTIONS, PLATFORM_OPTION
from ..module_utils._cloud.options import AWS_OPTIONS, GOOGLE_OPTIONS

OPTIONS: dict[str, Any] = {
    "kind": {"type": "str", "choices": ["emr", "dataproc", "cloud_init"]},
    "dest": {"type": "path", "required": True},
    "upload": {"type": "str"},
    "node_config": {"type": "dict", "default": {}},
    "agents": {"type": "dict", "default": {}},
    "role_options": {"type": "str"},
    "workers": {"type": "str"},
    "coordinator_url": {"type": "str"},
    "connection": {"type": "dict", "default": {}},
    "install_nftables": {"type": "bool"},
    "python": {"type": "str"},
    "machine": {"type": "str", "choices": ["x86_64", "aarch64"], "default": "x86_64"},
    "wheelhouse": {"type": "path"},
    **NODE_OPTIONS,
    **PLATFORM_OPTION,
    **AWS_OPTIONS,
    **GOOGLE_OPTIONS,
}


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    module.fail_json("This module requires its action plugin. Call it as ebbtide.trino.boot_bundle.")


if __name__ == "__main__":
    main()
