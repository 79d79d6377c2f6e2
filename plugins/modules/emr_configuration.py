#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: emr_configuration
short_description: Set EMRFS, Trino or Presto properties through the Amazon EMR API
version_added: 0.1.0
description:
  - Reconfigures instance groups or fleets, so the settings persist across reconfigurations and apply to new nodes.
  - Validates the settings and merges them into each group's configurations. Makes no change if nothing differs.
  - Waits for the result, and fails if EMR rolls it back.
  - EMR restarts services to apply a change, which fails running queries. The task therefore fails unless the
    coordinator reports no unfinished queries, or O(while_busy) is set.
author: The ebbtide.trino maintainers
options:
  cluster:
    description: The cluster's id, such as V(j-2AXXXXXXGAPLF). Its release must be 5.21.0 or later.
    type: str
    required: true
  groups:
    description: The instance groups or fleets, by id, name or role (V(primary), V(core), V(task)). By default, all.
    type: list
    elements: str
  emrfs_site:
    description:
      - Keys and values for C(emrfs-site). V(null) removes a key.
      - May contain C(consistent_view) and C(region), as M(ebbtide.trino.emrfs_site) accepts them.
    type: dict
  trino_properties:
    description:
      - Keys and values for C(trino-config), C(presto-config) or C(prestosql-config), whichever the cluster runs.
        V(null) removes a key.
      - May contain C(node_failure), as M(ebbtide.trino.trino_properties) accepts it.
    type: dict
  install_dir:
    description: A copy of the cluster's engine on the controller. Its jars determine which keys are supported.
    type: path
  assume_supported:
    description: Keys to send even if their support on the cluster's release cannot be verified.
    type: list
    elements: str
  overrule:
    description: Keys whose errors are reported as warnings.
    type: list
    elements: str
  while_busy:
    description: Apply the change even if queries or steps may be running. The restarts can fail them.
    type: bool
    default: false
  idle_timeout:
    description: How long to wait for a busy cluster to become idle, as seconds or a duration such as V(30m).
    type: str
    default: 0s
  timeout:
    description: The timeout of the whole task, including the waits for an idle cluster, a resize and the result.
    type: str
    default: 1h
extends_documentation_fragment:
  - ebbtide.trino.cloud.aws
  - ebbtide.trino.connection.optional
attributes:
  action:
    description: Runs on the controller, whichever host the task is for.
    support: full
  async:
    description: Can run with the C(async) keyword.
    support: none
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes for each group, with secrets masked.
    support: full
requirements:
  - boto3 and jsonschema on the controller
notes:
  - Requires the C(elasticmapreduce) permissions C(DescribeCluster), C(ListInstanceGroups) and C(ModifyInstanceGroups),
    or for fleets C(ListInstanceFleets) and C(ModifyInstanceFleet).
  - The controller calls O(coordinator_url) itself. A query that starts after that check is not protected.
  - Run it once for a cluster, in a play for C(localhost) or with C(run_once).
seealso:
  - plugin: ebbtide.trino.to_emr_configurations
    plugin_type: filter
"""

EXAMPLES = r"""
- name: Set the worker failure timeout to one minute when the cluster is idle
  ebbtide.trino.emr_configuration:
    cluster: j-2AXXXXXXGAPLF
    coordinator_url: "{{ ebbtide_coordinator_url }}"
    idle_timeout: 30m
    trino_properties:
      node_failure:
        max_error_duration: 1m

- name: Change EMRFS on the workers during a maintenance window
  ebbtide.trino.emr_configuration:
    cluster: j-2AXXXXXXGAPLF
    groups: [core, task]
    while_busy: true
    emrfs_site:
      fs.s3.maxRetries: 20
      region:
        retry_count: 3
        fallback: us-east-1
"""

RETURN = r"""
release:
  description: The cluster's release.
  returned: when the cluster could be read
  type: str
  sample: emr-7.3.0
engine:
  description: V(trino), V(presto) or V(prestosql), or null if the cluster runs none.
  returned: when the cluster could be read
  type: str
groups:
  description: The selected groups or fleets.
  returned: when the cluster could be read
  type: list
  elements: dict
  contains:
    id:
      description: The id of the group or fleet.
      type: str
    role:
      description: V(primary), V(core) or V(task).
      type: str
    changed_keys:
      description: The keys that differ, by classification.
      type: dict
    outcome:
      description: V(unchanged), V(planned), V(pending), V(applied) or V(failed).
      type: str
restarts:
  description: The services that EMR restarts for the change.
  returned: when the cluster could be read
  type: list
  elements: str
  sample: [trino-server]
problems:
  description: Every error and warning, each with C(key), C(value), C(cause), C(fix) and C(severity).
  returned: when the cluster could be read
  type: list
  elements: dict
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._cloud.options import AWS_OPTIONS
from ..module_utils._engine.connection import build_argument_spec

OPTIONS: dict[str, Any] = {
    "cluster": {"type": "str", "required": True},
    "groups": {"type": "list", "elements": "str"},
    "emrfs_site": {"type": "dict"},
    "trino_properties": {"type": "dict"},
    "install_dir": {"type": "path"},
    "assume_supported": {"type": "list", "elements": "str"},
    "overrule": {"type": "list", "elements": "str"},
    "while_busy": {"type": "bool", "default": False},
    "idle_timeout": {"type": "str", "default": "0s"},
    "timeout": {"type": "str", "default": "1h"},
    **AWS_OPTIONS,
    **build_argument_spec(required=False),
}


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    module.fail_json("This module requires its action plugin. Call it as ebbtide.trino.emr_configuration.")


if __name__ == "__main__":
    main()
