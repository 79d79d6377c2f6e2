#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_worker
short_description: Drain or reactivate Trino or Presto workers
version_added: 0.1.0
description:
  - With O(state=drained), stops new tasks from reaching the workers, and returns as soon as stopping them cannot fail
    a query. It does not stop them.
  - Another run resumes an interrupted drain, verifies a finished one again, and drains a worker that has restarted.
  - Run it on the coordinator's host. That host can reach the workers, and stores the lease and the drain records that
    all runs and the autoscaler share.
  - Before Trino 468 and on Presto a drain is irreversible, and the worker exits by itself some minutes later.
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.connection, ebbtide.trino.connection.records]
options:
  workers:
    description: Each is a node id, a URL, C(host:port), or a host, which means every worker on it.
    type: list
    elements: str
    required: true
  state:
    description:
      - V(drained) waits until it is safe to stop the workers.
      - V(active) cancels a drain, and waits until the coordinator schedules on the workers. It also waits for a
        worker that is starting and has not joined yet.
    type: str
    choices: [drained, active]
    required: true
  timeout:
    description: Seconds, or a duration such as V(2h). After it the task fails and names the blocking queries.
    type: str
    default: 30m
  force:
    description:
      - Succeed at the timeout, with RV(forced), although stopping the workers may then fail queries.
      - Also skip the checks for pinned splits, required workers and memory tables.
    type: bool
    default: false
  min_workers:
    description: Refuse to drain if fewer active workers than this would be left.
    type: int
    default: 1
  for_removal:
    description: Mark the drained workers as about to be removed, so that no other run reactivates or restarts them.
    type: bool
    default: false
  owner:
    description: The name under which drains are recorded. A run changes only the drains of its owner.
    type: str
    default: ansible
  take_over:
    description: Also act on a worker that another owner is draining, or reactivate one that is marked for removal.
    type: bool
    default: false
  reserve_only:
    description:
      - With O(state=drained), run every check except the permission check, record the drains, and return.
      - It is for callers that send the state change another way, as C(rolling_restart) does from the worker's own
        host. Run the module again without it to wait for the drain, or with O(state=active) to drop the records.
    type: bool
    default: false
  return_after:
    description: Seconds after which to return with RV(done=false) if still waiting. V(0) only starts the drain.
    type: float
attributes:
  check_mode:
    description: Can run in check mode. It runs every check, including the shutdown permission, and returns the plan.
    support: full
  diff_mode:
    description: Shows what changes.
    details: In check mode only.
    support: partial
"""

EXAMPLES = r"""
- name: Drain two workers
  ebbtide.trino.trino_worker:
    coordinator_url: http://localhost:8080
    workers: [worker-1, worker-2]
    state: drained
    timeout: 1h

- name: Reactivate them, on Trino 468 or later
  ebbtide.trino.trino_worker:
    coordinator_url: http://localhost:8080
    workers: [worker-1, worker-2]
    state: active
"""

RETURN = r"""
done:
  description: Whether the workers are in the requested state, or O(force) has ended the wait.
  type: bool
  returned: unless refused
forced:
  description: Whether O(force) ended the wait.
  type: bool
  returned: unless refused
may_pass:
  description: Whether the error may be transient, as when the coordinator is restarting.
  type: bool
  returned: when refused, or the coordinator cannot be reached
workers:
  description: The progress of each worker.
  type: list
  elements: dict
  returned: unless refused
  contains:
    node_id: {description: The node id., type: str}
    url: {description: The URL under which the coordinator lists the worker., type: str}
    phase:
      description:
        - V(drained) or V(active) at the end, V(reserved) with O(reserve_only), and V(planned) in check mode.
        - V(held) while the drain cannot start, because that would fail a query with unassigned pinned splits.
        - In progress, V(requesting), V(noticing), V(settling), V(queries), V(hidden), V(silent) or V(joining).
        - V(replaced) if another node has its URL, V(released) if another run canceled or took over the drain.
      type: str
    reason: {description: "Why the worker is safe to stop, or what the drain is waiting for.", type: str}
    queries:
      description: The blocking queries, as M(ebbtide.trino.trino_cluster_info) describes them.
      type: list
      elements: dict
    reversible: {description: Whether O(state=active) can undo the drain., type: bool}
    removing: {description: Whether the worker is marked for removal., type: bool}
    seconds: {description: "From the start of the drain to the latest verification, or to now.", type: float}
"""

from collections.abc import Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.cluster_module import parse_duration_option, run_cluster_module, split_names
from ..module_utils._drain.desired_state import (
    DesiredWorkerState,
    ReservingEngine,
    WorkerStateResult,
    apply_worker_state,
    plan_worker_state,
)
from ..module_utils._drain.manager import DrainManager

OPTIONS: dict[str, Any] = {
    "workers": {"type": "list", "elements": "str", "required": True},
    "state": {"type": "str", "choices": ["drained", "active"], "required": True},
    "timeout": {"type": "str", "default": "30m"},
    "force": {"type": "bool", "default": False},
    "min_workers": {"type": "int", "default": 1},
    "for_removal": {"type": "bool", "default": False},
    "owner": {"type": "str", "default": "ansible"},
    "take_over": {"type": "bool", "default": False},
    "reserve_only": {"type": "bool", "default": False},
    "return_after": {"type": "float"},
}


def parse_desired_state(params: Mapping[str, Any]) -> DesiredWorkerState:
    return DesiredWorkerState(
        workers=split_names(params["workers"]),
        state=params["state"],
        timeout=parse_duration_option("timeout", params["timeout"]),
        return_after=params["return_after"],
        min_workers=params["min_workers"],
        force=params["force"],
        take_over=params["take_over"],
        for_removal=params["for_removal"],
        reserve_only=params["reserve_only"],
    )


def change_state(module: AnsibleModule, manager: DrainManager) -> WorkerStateResult:
    desired = parse_desired_state(module.params)
    if desired.reserve_only and desired.state == "drained":
        manager = DrainManager(ReservingEngine(manager.engine.api.connection), manager.store, manager.owner)
    return plan_worker_state(manager, desired) if module.check_mode else apply_worker_state(manager, desired)


def main() -> None:
    run_cluster_module(OPTIONS, change_state)


if __name__ == "__main__":
    main()
