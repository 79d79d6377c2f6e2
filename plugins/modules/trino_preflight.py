#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_preflight
short_description: Check whether a drain, a Spot interruption and a scale-down would work
version_added: 0.1.0
description:
  - Evaluates the facts from M(ebbtide.trino.trino_preflight_info) and the state of the cloud pool. Each check returns
    a pass, or a cause and a fix. Run it on the controller, as the playbook C(ebbtide.trino.preflight) does.
  - It is read-only, and a failed check does not fail the task.
author: The ebbtide.trino maintainers
extends_documentation_fragment:
  - ebbtide.trino.cloud
  - ebbtide.trino.cloud.aws
  - ebbtide.trino.cloud.google
  - ebbtide.trino.read_only
options:
  provider:
    description: The pool type. If it is unset, no cloud is queried.
    type: str
    choices: [emr, dataproc, auto_scaling_group, static]
  surveys:
    description: The C(survey) result of M(ebbtide.trino.trino_preflight_info) for each host, by host name.
    type: dict
    required: true
  ignore:
    description: Checks that are still reported, but excluded from RV(faults).
    type: list
    elements: str
    default: []
    choices:
      - shutdown_right
      - query_visibility
      - supervisor
      - release
      - grace_period
      - retry_policy
      - fencing
      - cloud_rights
      - competing_autoscaler
      - same_configuration
      - agents
"""

EXAMPLES = r"""
- name: Gather this host's facts
  ebbtide.trino.trino_preflight_info:
  register: host_facts

- name: Run the checks
  delegate_to: localhost
  ebbtide.trino.trino_preflight:
    surveys: "{{ {inventory_hostname: host_facts.survey} }}"
    ignore: [retry_policy]
"""

RETURN = r"""
checks:
  description:
    - By name, each check's C(status), which is V(pass), V(unknown) or V(fail), and its C(findings).
    - A finding has C(status), C(cause), C(fix), C(nodes) and C(text).
  returned: success
  type: dict
faults:
  description: The checks that failed, except those in O(ignore).
  returned: success
  type: list
  elements: str
report:
  description: One line for each finding.
  returned: success
  type: list
  elements: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._cloud.options import POOL_OPTIONS
from ..module_utils._preflight.checks import CHECKS, run_checks
from ..module_utils._preflight.facts import gather_pool_facts
from ..module_utils._preflight.findings import PreflightFacts

OPTIONS: dict[str, Any] = {
    "surveys": {"type": "dict", "required": True},
    "ignore": {"type": "list", "elements": "str", "default": [], "choices": [check.name for check in CHECKS]},
    **POOL_OPTIONS,
}


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    facts = PreflightFacts(module.params["surveys"], gather_pool_facts(module.params))
    module.exit_json(changed=False, **run_checks(facts, module.params["ignore"]))


if __name__ == "__main__":
    main()
