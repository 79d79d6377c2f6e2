# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The controller's side of `trino_node_config`: compile the settings, then run the module once."""

from typing import Any

from ..module_utils._common.errors import EbbtideError
from ..plugin_utils._file_action import CompilingAction
from ..plugin_utils._requests.node_config_compiler import compile_node_config
from ..plugin_utils._task_values import to_native_types


class ActionModule(CompilingAction):
    module_name = "ebbtide.trino.trino_node_config"

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        arguments = dict(self._task.args)
        try:
            request = compile_node_config(to_native_types(arguments.pop("settings", {})))
        except EbbtideError as error:
            return {**result, "failed": True, "invalid_settings": True, "msg": str(error)}
        return {**result, **self.run_module_on_node(arguments, request, task_vars)}
