#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: emrfs_site
short_description: Validate and edit emrfs-site.xml on an Amazon EMR node
version_added: 0.1.0
description:
  - Sets or removes EMRFS properties in place. All other bytes of the file are preserved.
  - Hadoop silently ignores a misspelled key or an invalid boolean, so the whole resulting file is validated first.
    An error fails the task and leaves the file unchanged. A warning does not.
  - Follows Hadoop's rules for C(final), duplicates, XInclude, the attribute form and C(${...}) references.
author: The ebbtide.trino maintainers
options:
  path:
    description: The file to edit. It is created if it is missing, but its directory must exist.
    type: path
    default: /usr/share/aws/emr/emrfs/conf/emrfs-site.xml
  properties:
    description: Keys and their values. V(null) removes a key.
    type: dict
  consistent_view:
    description:
      - Consistent view and its retries. V(null) removes an option's key.
      - The feature is out of support, and S3 no longer needs it.
    type: dict
    suboptions:
      enabled:
        description: Sets C(fs.s3.consistent). The other options have no effect until this is true.
        type: bool
      retry_policy:
        description: Sets C(fs.s3.consistent.retryPolicyType).
        type: str
        choices: [exponential, fixed, none]
      retry_count:
        description: Sets C(fs.s3.consistent.retryCount).
        type: int
      retry_period:
        description: Sets C(fs.s3.consistent.retryPeriodSeconds), from whole seconds or a duration such as V(2m).
        type: str
      throw_on_inconsistency:
        description: Sets C(fs.s3.consistent.throwExceptionOnInconsistency).
        type: bool
      table_name:
        description: Sets C(fs.s3.consistent.metadata.tableName).
        type: str
  region:
    description: Retries of the region lookup in the instance metadata service. V(null) removes an option's key.
    type: dict
    suboptions:
      retry_count:
        description: Sets C(fs.s3.region.retryCount).
        type: int
      retry_period:
        description: Sets C(fs.s3.region.retryPeriodSeconds), from whole seconds or a duration such as V(2m).
        type: str
      fallback:
        description: Sets C(fs.s3.region.fallback). It must be a region that botocore knows.
        type: str
  release:
    description:
      - The EMR release, such as V(emr-6.15.0), for warnings about settings that have no effect on it.
      - By default, the one that EMR recorded on the node.
    type: str
  overrule:
    description: Keys whose errors are reported as warnings, such as a new key that looks like a typo of a known key.
    type: list
    elements: str
extends_documentation_fragment:
  - ansible.builtin.files
  - ebbtide.trino.file_edit
requirements:
  - Python 3.9 or later on the node
  - jsonschema on the controller, and botocore to validate regions
notes:
  - Nothing is restarted. A running application reads the file again when it next starts.
  - An EMR reconfiguration overwrites the file, and new nodes do not inherit it.
seealso:
  - module: ebbtide.trino.emr_configuration
  - plugin: ebbtide.trino.to_emrfs_site
    plugin_type: filter
"""

EXAMPLES = r"""
- name: Retry the region lookup, then use a fallback region
  ebbtide.trino.emrfs_site:
    region:
      retry_count: 3
      retry_period: 3s
      fallback: us-east-1

- name: Retry inconsistent listings every 10 seconds, then only log them
  ebbtide.trino.emrfs_site:
    consistent_view:
      enabled: true
      retry_policy: fixed
      retry_period: 10s
      throw_on_inconsistency: false

- name: Set one key and remove another
  ebbtide.trino.emrfs_site:
    properties:
      fs.s3.maxConnections: 1000
      fs.s3.maxRetries: null
    backup: true
"""

RETURN = r"""
path:
  description: The path of the file.
  returned: success
  type: str
properties:
  description: The requested keys and values, including those from O(consistent_view) and O(region). Secrets are masked.
  returned: unless the file cannot be read
  type: dict
  sample: {fs.s3.region.retryCount: "3"}
changed_keys:
  description: The requested keys whose effective value in the file was different.
  returned: unless the file cannot be read
  type: list
  elements: str
worst_case_wait_seconds:
  description:
    - The total seconds that one operation can sleep between retries, for C(consistent_view) and for C(region).
    - Null if the settings do not determine it.
  returned: unless the file cannot be read
  type: dict
  sample: {consistent_view: 0, region: 21}
release:
  description: The EMR release that the file was validated for, or null if it is unknown.
  returned: unless the file cannot be read
  type: str
problems:
  description: Every error and warning, each with C(key), C(value), C(cause), C(fix) and C(severity).
  returned: unless the file cannot be read
  type: list
  elements: dict
backup_file:
  description: The path of the backup.
  returned: when O(backup=true) and the file changed
  type: str
"""

from typing import Any

from ..module_utils._ansible.file_module import run_file_module
from ..module_utils._config.emrfs.emrfs_planner import plan_emrfs_edit

RETRY_OPTIONS = {"retry_count": {"type": "int"}, "retry_period": {"type": "str"}}
OPTIONS: dict[str, Any] = {
    "path": {"type": "path", "default": "/usr/share/aws/emr/emrfs/conf/emrfs-site.xml"},
    "properties": {"type": "dict"},
    "consistent_view": {
        "type": "dict",
        "options": {
            "enabled": {"type": "bool"},
            "retry_policy": {"type": "str", "choices": ["exponential", "fixed", "none"]},
            **RETRY_OPTIONS,
            "throw_on_inconsistency": {"type": "bool"},
            "table_name": {"type": "str"},
        },
    },
    "region": {"type": "dict", "options": {**RETRY_OPTIONS, "fallback": {"type": "str"}}},
    "release": {"type": "str"},
    "overrule": {"type": "list", "elements": "str"},
}


def main() -> None:
    run_file_module(OPTIONS, plan_emrfs_edit)


if __name__ == "__main__":
    main()
