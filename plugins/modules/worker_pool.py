#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: worker_pool
short_description: Scale a pool of Trino or Presto workers, and drain each before its removal
version_added: 0.1.0
description:
  - Scales an EMR task group or fleet, Dataproc's secondary workers, an EC2 Auto Scaling group or static hosts.
  - An instance is removed by name, after its drains are verified. The cloud never selects it.
  - Cloud calls run on the controller. Engine calls run on the task's host, which should be the coordinator's. That
    host can reach the workers, and holds the drain records that all runs and the autoscaler share.
  - With neither O(size) nor O(workers) it only describes the pool.
  - A second run resumes an interrupted one, and removes no additional instances.
notes:
  - An EMR fleet has no API to remove a specific instance, so it only scales down to zero.
  - The playbook C(ebbtide.trino.drain_and_remove) also keeps drained workers from restarting, and stops static hosts.
requirements:
  - On the controller, boto3 for AWS, or google-auth with requests for Dataproc
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ebbtide.trino.connection.optional
  - ebbtide.trino.connection.records
  - ebbtide.trino.cloud
  - ebbtide.trino.cloud.aws
  - ebbtide.trino.cloud.google
options:
  provider:
    description: The pool type.
    type: str
    choices: [emr, dataproc, auto_scaling_group, static]
    required: true
  hosts:
    description: With O(provider=static), the pool's hosts. The play must stop and disable the units of RV(to_stop).
    type: list
    elements: dict
    default: []
    suboptions:
      name: {description: The host's name in the inventory., type: str, required: true}
      node_id: {description: Its worker's node id., type: str}
      address: {description: The address that its worker announces. The default is its name., type: str}
      retired: {description: Whether its unit is stopped and disabled already., type: bool, default: false}
  size:
    description:
      - The desired number of instances.
      - A scale-up waits until the new workers have joined or, without O(coordinator_url), until their instances run.
      - A scale-down first removes instances that are drained or have no worker, then those with the least query load.
    type: int
  workers:
    description: The workers to drain and remove, each by instance id or name, node id, host or URL.
    type: list
    elements: str
  prefer:
    description: Instances to remove first in a scale-down to O(size), after those whose drains have started.
    type: list
    elements: str
    default: []
  grow:
    description: Whether to scale up a pool that is smaller than O(size).
    type: bool
    default: true
  drain_only:
    description:
      - Return once the selected workers are drained and marked for removal, so that the play can stop their engines.
      - A second task without this option then removes the instances.
    type: bool
    default: false
    version_added: 0.2.0
  min_workers:
    description: Refuse to drain if fewer active workers than this would be left in the whole cluster.
    type: int
    default: 1
  timeout:
    description:
      - How long to wait for the drains, in seconds or as a duration such as V(2h).
      - After it the task fails, names the blocking queries, and removes nothing.
    type: str
    default: 30m
  cloud_timeout:
    description: How long to wait for the cloud to accept a change, and again for it to complete the change.
    type: str
    default: 20m
  force:
    description:
      - Remove the instances at O(timeout), although queries may then fail.
      - Start the drains immediately, although that may fail a query with splits that are pinned to workers.
      - Also allow instances on which no worker responds, so that no drain can be verified.
    type: bool
    default: false
  owner:
    description: The name under which drains are recorded.
    type: str
    default: ansible
  take_over:
    description: Also remove workers that another owner, such as the autoscaler, is draining.
    type: bool
    default: false
  step:
    description: Internal. The engine calls that the action plugin requests from the task's host.
    type: dict
attributes:
  action:
    description: Has an action plugin, which makes the cloud calls on the controller.
    support: full
  async:
    description: Can run in the background.
    support: none
  check_mode:
    description: Can run in check mode. It runs every check, including permissions, and returns the plan.
    support: full
  diff_mode:
    description: Shows what changes.
    details: RV(plan) lists the changes instead.
    support: none
"""

EXAMPLES = r"""
- name: Scale to ten task nodes
  ebbtide.trino.worker_pool:
    coordinator_url: http://localhost:8889
    provider: emr
    cluster: j-2AXXXXXXGAPLF
    size: 10

- name: Drain and remove one secondary worker
  ebbtide.trino.worker_pool:
    coordinator_url: http://localhost:8060
    provider: dataproc
    region: us-central1
    cluster: trino
    workers: [trino-sw-x1f4]

- name: Describe an Auto Scaling group
  ebbtide.trino.worker_pool:
    provider: auto_scaling_group
    group: trino-workers
  register: pool
"""

RETURN = r"""
plan:
  description: One line for each change that was made, or in check mode would be made.
  type: list
  elements: str
  returned: once the pool has been read
  sample: ["Drain worker-1, then remove i-0abc. This drain cannot be undone."]
chosen:
  description: The instances to remove, like RV(instances), each with C(workers), a list of node ids and URLs.
  type: list
  elements: dict
  returned: once the pool has been read
removed:
  description: The names of the removed instances.
  type: list
  elements: str
  returned: once the pool has been read
to_stop:
  description: The static hosts that are drained, and whose units the play must now stop and disable.
  type: list
  elements: str
  returned: when O(provider=static)
size:
  description: The pool's target size when it was last read.
  type: int
  returned: once the pool has been read
rival:
  description: A cloud autoscaler that also scales the pool, or null.
  type: str
  returned: once the pool has been read
instances:
  description: The pool's instances when it was last read.
  type: list
  elements: dict
  returned: once the pool has been read
  contains:
    id: {description: Its instance id., type: str}
    name: {description: "Its name, which on AWS is its id.", type: str}
    addresses: {description: Its private addresses and host names., type: list, elements: str}
    phase: {description: "V(booting), V(running) or V(leaving).", type: str}
    started: {description: "When it started, in seconds since the epoch.", type: float}
    zone: {description: "Its zone, except on EMR.", type: str}
    spot: {description: Whether it is Spot or preemptible., type: bool}
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.cluster_module import run_cluster_module
from ..module_utils._cloud.options import POOL_OPTIONS
from ..module_utils._drain.manager import DrainManager
from ..module_utils._engine.connection import build_argument_spec
from ..module_utils._scale_down.coordinator_steps import execute_step

_HOST_OPTIONS = {
    "name": {"type": "str", "required": True},
    "node_id": {"type": "str"},
    "address": {"type": "str"},
    "retired": {"type": "bool", "default": False},
}
OPTIONS: dict[str, Any] = {
    **build_argument_spec(required=False),
    **POOL_OPTIONS,
    "provider": {**POOL_OPTIONS["provider"], "required": True},
    "state_dir": {"type": "path"},
    "hosts": {"type": "list", "elements": "dict", "options": _HOST_OPTIONS, "default": []},
    "size": {"type": "int"},
    "workers": {"type": "list", "elements": "str"},
    "prefer": {"type": "list", "elements": "str", "default": []},
    "grow": {"type": "bool", "default": True},
    "drain_only": {"type": "bool", "default": False},
    "min_workers": {"type": "int", "default": 1},
    "timeout": {"type": "str", "default": "30m"},
    "cloud_timeout": {"type": "str", "default": "20m"},
    "force": {"type": "bool", "default": False},
    "owner": {"type": "str", "default": "ansible"},
    "take_over": {"type": "bool", "default": False},
    "step": {"type": "dict"},
}


def run_step(module: AnsibleModule, drain_manager: DrainManager) -> dict[str, Any]:
    return {"step_result": execute_step(drain_manager, module.params["step"])}


def main() -> None:
    run_cluster_module(OPTIONS, run_step)


if __name__ == "__main__":
    main()
