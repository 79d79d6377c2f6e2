#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: trino_node_config
short_description: Apply all the settings of the role node_config to one node
version_added: 0.1.0
description:
  - Private to the collection; use the role C(ebbtide.trino.node_config), which first runs it in check mode everywhere.
  - In one module run it finds the engine, and does the work of M(ebbtide.trino.trino_properties),
    M(ebbtide.trino.emrfs_site) and M(ebbtide.trino.trino_drain_setup).
author: The ebbtide.trino maintainers
extends_documentation_fragment: [ebbtide.trino.node, ebbtide.trino.node.platform, ebbtide.trino.file_edit]
options:
  settings:
    description: The same as O(ebbtide.trino.boot_bundle#module:node_config).
    type: dict
  validate_only:
    description: Change nothing, and return the errors in the node's current files as RV(errors).
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Validate a setting
  ebbtide.trino.trino_node_config:
    settings:
      node_failure: {max_error_duration: 1m}
  check_mode: true
"""

RETURN = r"""
node:
  description: The engine after the change, as M(ebbtide.trino.trino_node_info) describes it.
  returned: success
  type: dict
files:
  description: The files that differed from the settings.
  returned: success
  type: list
  elements: str
notes:
  description: The alternative to each C(node_failure) option for which the engine has no property.
  returned: success
  type: list
  elements: str
errors:
  description: The errors that would fail the engine's next start.
  returned: with O(validate_only)
  type: list
  elements: str
invalid_settings:
  description: The task failed because the settings cannot be applied, not because no engine was found.
  returned: when true
  type: bool
"""

from typing import Any, cast

from ansible.module_utils.common.validation import check_type_path

from ..module_utils._ansible.file_module import FILE_OPTIONS, NoLogModule, get_compiled_request
from ..module_utils._ansible.node_module import PLATFORM_OPTION, find_module_node, run_node_module
from ..module_utils._common.errors import EbbtideError
from ..module_utils._config.node_config import NodeConfigRequest, apply_node_config, list_startup_errors
from ..module_utils._config.node_info import build_node_info
from ..module_utils._host.local_node import LocalNode, require_configured_node

OPTIONS: dict[str, Any] = {
    **PLATFORM_OPTION,
    **FILE_OPTIONS,
    "settings": {"type": "dict"},
    "validate_only": {"type": "bool", "default": False},
}


def configure_node(module: NoLogModule, node: LocalNode | None) -> dict[str, Any]:
    request, node = cast(NodeConfigRequest, get_compiled_request(module)), require_configured_node(node)
    if module.params["validate_only"]:
        return {"changed": False, "errors": list_startup_errors(node, request)}
    request["emrfs_path"] = check_type_path(request["emrfs_path"])
    try:
        result = apply_node_config(
            node, request, dry_run=module.check_mode, backup=module.params["backup"], diff=module._diff
        )
    except EbbtideError as error:
        module.fail_json(str(error), invalid_settings=True)
    for warning in result.warnings:
        module.warn(warning)
    updated_node = find_module_node(module) if result.changed_paths and not module.check_mode else node
    return {
        "changed": bool(result.changed_paths),
        "files": result.changed_paths,
        "notes": result.notes,
        "node": build_node_info(updated_node, module.params["platform"], [request["emrfs_path"]]),
        **({"diff": result.diffs} if module._diff else {}),
    }


def main() -> None:
    run_node_module(OPTIONS, configure_node, NoLogModule)


if __name__ == "__main__":
    main()
