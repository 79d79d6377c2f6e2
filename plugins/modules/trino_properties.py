#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_properties
short_description: Validate and edit the config.properties of Trino or Presto
version_added: 0.1.0
author: The ebbtide.trino maintainers
description:
  - Sets and removes properties in place. Comments, order, line terminators and all other bytes are preserved, and an
    equivalent value (V(10m) and V(600s)) is not rewritten.
  - Validates the whole resulting file against the installed engine's jars. An error, such as a key with which the
    server would fail to start, fails the task before the file is written. A warning does not.
  - Also edits the other properties files, such as C(node.properties), C(exchange-manager.properties) and catalogs.
  - Supports Trino, PrestoDB and PrestoSQL. C(presto_properties) is an alias. It restarts nothing.
options:
  path:
    description: The file. It is created if there is something to write.
    type: path
    required: true
    aliases: [dest]
  properties:
    description:
      - The keys to set; V(null) removes one. A list is written with commas between its items.
      - Quote what YAML would change, such as V("off"), V("010") or V("1.10").
    type: dict
  node_failure:
    description:
      - Engine-neutral options for node failure and shutdown, which are translated to the properties of this engine and
        node role. If there is no such property, RV(notes) names an alternative. The options follow.
      - C(max_error_duration) - How long to retry requests to an unresponsive worker before its tasks fail.
      - C(quick_terminate) - Fail or retry a query as soon as its worker is known to be lost. Only EMR's build has a
        property for it.
      - C(terminate_on_connect_exception) - Also treat a worker as lost when its host refuses the connection.
        Only EMR's build has a property for it.
      - C(shutdown_grace_period) - How long a worker waits before, and again after, it finishes its tasks at
        shutdown.
      - C(graceful_shutdown_timeout) - How long EMR lets a worker finish its tasks when an instance group scales down.
        Only EMR's build has a property for it.
      - C(retries) - The maximum number of retries after a failure; 0 disables retries. With no policy set, whole
        queries are retried, which on Trino requires an exchange manager.
      - C(retry_policy) - The unit of retry. Only Trino retries tasks, which requires an exchange manager.
      - C(retry_initial_delay) - The delay before the first retry. Trino only.
      - C(retry_max_delay) - The maximum delay between retries. Trino only.
    type: dict
  install_dir:
    description:
      - The parent of the engine's C(lib) and C(plugin) directories.
      - By default, the parent of the file's directory, the installation of the process that reads the file, or the only
        one in the default EMR, Dataproc and tarball locations.
    type: str
  engine:
    description: The engine, if none or several are installed. V(presto) is PrestoDB.
    type: str
    choices: [trino, presto, prestosql]
  version:
    description: The engine's version, such as V("434") or V("0.284"), if no engine is installed.
    type: str
  distribution:
    description: The vendor of the build, if no engine is installed.
    type: str
    choices: [stock, emr, dataproc]
  siblings:
    description:
      - Changes to other properties files in the directory, by file name. Validation assumes them; nothing writes them.
      - This lets a cross-file rule pass in check mode, where an earlier task has not written its file.
    type: dict
  overrule:
    description: Keys whose errors are downgraded to warnings. Use it if you know that your build accepts them.
    type: list
    elements: str
extends_documentation_fragment:
  - ebbtide.trino.file_edit
  - ansible.builtin.files
seealso:
  - module: ebbtide.trino.emrfs_site
"""

EXAMPLES = r"""
- name: Fail the tasks of an unresponsive worker after a minute
  ebbtide.trino.trino_properties:
    path: /etc/trino/conf/config.properties
    node_failure:
      max_error_duration: 1m
      shutdown_grace_period: 30s

- name: Set some properties and remove another
  ebbtide.trino.trino_properties:
    path: /etc/trino/conf/config.properties
    properties:
      query.max-run-time: 2h
      exchange.http-client.request-timeout: 30s
      query.remote-task.min-error-duration: null
    backup: true

- name: Set up the exchange manager that task retries need
  ebbtide.trino.trino_properties:
    path: /etc/trino/conf/exchange-manager.properties
    properties: &exchange_manager
      exchange-manager.name: filesystem
      exchange.base-directories: s3://example-bucket/exchange
      exchange.s3.region: us-east-1

- name: Retry tasks, and pass in check mode too
  ebbtide.trino.trino_properties:
    path: /etc/trino/conf/config.properties
    node_failure:
      retry_policy: task
      retries: 2
    siblings:
      exchange-manager.properties: *exchange_manager
"""

RETURN = r"""
path:
  description: The file.
  returned: when the file could be read
  type: str
properties:
  description: The requested keys, including those from O(node_failure). Secrets are masked.
  returned: when the file could be read
  type: dict
  sample: {query.remote-task.max-error-duration: 1m, exchange.max-error-duration: 1m}
changed_keys:
  description: The requested keys that differed from the file.
  returned: when the file could be read
  type: list
  elements: str
problems:
  description: Each error and warning, with C(key), C(value), C(cause), C(fix) and C(severity).
  returned: when the file could be read
  type: list
  elements: dict
unchecked:
  description: Up to 500 keys that neither jars nor schemas cover, or whose value is expanded at startup.
  returned: when the file could be read
  type: list
  elements: str
notes:
  description: The alternative to each O(node_failure) option for which the engine has no property.
  returned: when the file could be read
  type: list
  elements: str
engine:
  description: The engine that the file was validated for, if known.
  returned: when the file could be read
  type: str
  sample: trino
version:
  description: Its version, if known.
  returned: when the file could be read
  type: str
  sample: 426-amzn-0
distribution:
  description: The vendor of the build, if known.
  returned: when the file could be read
  type: str
  sample: emr
install_dir:
  description: The install directory, if it was found.
  returned: when the file could be read
  type: str
role:
  description: The node role that a C(config.properties) is for.
  returned: when the file could be read
  type: str
  sample: worker
backup_file:
  description: The path of the backup.
  returned: when O(backup=true) and the file changed
  type: str
"""

from typing import Any

from ..module_utils._ansible.file_module import run_file_module
from ..module_utils._config.trino.properties_planner import plan_properties_edit
from ..module_utils._host.installation import DISTRIBUTIONS, ENGINES

OPTIONS: dict[str, Any] = {
    "path": {"type": "path", "required": True, "aliases": ["dest"]},
    "properties": {"type": "dict"},
    "node_failure": {"type": "dict"},
    "install_dir": {"type": "str"},
    "engine": {"type": "str", "choices": list(ENGINES)},
    "version": {"type": "str"},
    "distribution": {"type": "str", "choices": list(DISTRIBUTIONS)},
    "siblings": {"type": "dict"},
    "overrule": {"type": "list", "elements": "str"},
}


def main() -> None:
    run_file_module(OPTIONS, plan_properties_edit)


if __name__ == "__main__":
    main()
