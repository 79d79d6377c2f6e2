#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_cluster_info
short_description: Describe a Trino or Presto cluster's nodes, load and queries
version_added: 0.1.0
description:
  - Lists the workers with their states and load, the unfinished queries, and which queries use which worker.
  - It queries each worker directly, so run it on a host that can reach them, such as the coordinator's.
  - It runs no SQL, unless the cluster uses DNS discovery. The SQL of queries is never returned.
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ebbtide.trino.connection
  - ebbtide.trino.connection.records
  - ebbtide.trino.read_only
options:
  queries:
    description: Whether to list queries and find their workers, which takes one request per running query.
    type: bool
    default: true
  drain_rights:
    description: Whether to check, without side effects, that O(worker_user) has permission to drain each worker.
    type: bool
    default: false
  wait_for_idle:
    description:
      - First wait until no query of any user is unfinished, and fail if that takes longer than this.
      - Seconds, or a duration such as V(2h).
    type: str
"""

EXAMPLES = r"""
- name: Get the cluster's status
  ebbtide.trino.trino_cluster_info:
    coordinator_url: http://localhost:8080
  register: cluster

- name: List the workers that no query uses
  ansible.builtin.debug:
    msg: "{{ cluster.workers | rejectattr('queries') | map(attribute='node_id') | list }}"
"""

RETURN = r"""
engine: {description: V(trino) or V(presto)., type: str, returned: success}
version: {description: The coordinator's version., type: str, returned: success, sample: 476-amzn-0}
environment: {description: The cluster's C(node.environment)., type: str, returned: success}
coordinator:
  description: The coordinator, with the keys of a worker from C(node_id) to C(reserved_bytes).
  type: dict
  returned: success
worker_states:
  description: How many workers are in each state.
  type: dict
  returned: success
  sample: {active: 8, draining: 2}
workers:
  description: The workers that the coordinator lists. One that has exited stays listed for up to 30 seconds.
  type: list
  elements: dict
  returned: success
  contains:
    node_id: {description: The node id., type: str}
    url: {description: The URL under which the coordinator lists the worker., type: str}
    host: {description: The host of that URL., type: str}
    state:
      description:
        - The state that the worker reports, V(active), V(draining), V(drained), V(shutting_down) or V(inactive).
        - V(down) if its port refuses connections, and V(silent) if it returns no usable response.
      type: str
    error: {description: Why it is down or silent., type: str}
    version: {description: The engine version., type: str}
    uptime_s: {description: Seconds since it started., type: float}
    processors: {description: The number of cores., type: int}
    cpu_load: {description: "The fraction of all cores that the engine uses, from 0 to 1.", type: float}
    memory_bytes: {description: The size of its memory pool., type: int}
    reserved_bytes: {description: The memory that queries have reserved., type: int}
    reversible: {description: Whether its version supports reactivation., type: bool}
    drain: {description: "Its drain record (C(owner), C(age_s), C(proven), C(removing)), or null.", type: dict}
    queries: {description: The ids of the queries with unfinished work on it., type: list, elements: str}
    may_drain: {description: "With O(drain_rights), whether O(worker_user) may drain it.", type: bool}
    refusal: {description: "With O(drain_rights), the error of the permission check.", type: str}
queries:
  description: The unfinished queries that O(user) may see.
  type: list
  elements: dict
  returned: with O(queries)
  contains:
    query_id: {description: Its id., type: str}
    state: {description: Its state., type: str, sample: RUNNING}
    user: {description: The session's user., type: str}
    source: {description: The source that the client reports., type: str}
    resource_group: {description: Its resource group., type: str}
    retry_policy: {description: "V(NONE), V(QUERY) or V(TASK); null if the engine does not report it.", type: str}
    elapsed_s: {description: Seconds since it was submitted., type: float}
    cpu_s: {description: CPU seconds used so far., type: float}
    memory_bytes: {description: The reserved memory., type: int}
sees_all_queries:
  description: Whether every unfinished query is verified to be visible to O(user). If not, drains take minutes.
  type: bool
  returned: with O(queries)
blind_spot: {description: Why queries may be hidden., type: str, returned: with O(queries)}
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.cluster_module import parse_duration_option, run_cluster_module
from ..module_utils._drain.manager import DrainManager
from ..module_utils._drain.status import ClusterStatus, build_cluster_status
from ..module_utils._drain.waiting import wait_until_idle

OPTIONS: dict[str, Any] = {
    "queries": {"type": "bool", "default": True},
    "drain_rights": {"type": "bool", "default": False},
    "wait_for_idle": {"type": "str"},
}


def describe_cluster(module: AnsibleModule, manager: DrainManager) -> ClusterStatus:
    options = module.params
    if options["wait_for_idle"] is not None:
        wait_until_idle(manager.engine, parse_duration_option("wait_for_idle", options["wait_for_idle"]))
    return build_cluster_status(manager, options["queries"], options["drain_rights"])


def main() -> None:
    run_cluster_module(OPTIONS, describe_cluster)


if __name__ == "__main__":
    main()
