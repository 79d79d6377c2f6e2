"""The options and the entry point of the modules that operate on the host's own engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Optional

from ansible.module_utils.basic import AnsibleModule

from .._common.errors import EbbtideError
from .._host.local_node import LocalNode, find_node
from .._host.platforms import PLATFORMS

NODE_OPTIONS = {"install_dir": {"type": "path"}, "config_path": {"type": "path"}, "service": {"type": "str"}}
PLATFORM_OPTION = {"platform": {"type": "str", "choices": list(PLATFORMS)}}

NodeModuleHandler = Callable[[AnsibleModule, Optional[LocalNode]], Mapping[str, Any]]


def find_module_node(module: AnsibleModule) -> LocalNode | None:
    return find_node(**{name: module.params[name] for name in NODE_OPTIONS})


def run_node_module(
    options: Mapping[str, Any], handler: NodeModuleHandler, module_class: type[AnsibleModule] = AnsibleModule
) -> None:
    """Find the engine, call `handler` with it (None if there is none), and exit with the result."""
    module = module_class({**NODE_OPTIONS, **options}, supports_check_mode=True)
    try:
        result = handler(module, find_module_node(module))
    except EbbtideError as error:
        module.fail_json(str(error))
    else:
        module.exit_json(**result)
