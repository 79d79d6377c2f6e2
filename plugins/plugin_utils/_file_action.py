"""The controller's side of the modules that edit files: compile the task's options, then run the module once.

The module receives the request in its option `compiled`. Its side is module_utils/_ansible/file_module.py.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.module_utils.basic import FILE_COMMON_ARGUMENTS
from ansible.plugins.action import ActionBase

from ..module_utils._ansible.file_module import FILE_OPTIONS
from ..module_utils._common.errors import EbbtideError
from ._task_values import to_native_types

# Ansible loads this file before it forks a worker for each task and host, so the workers share this import.
with contextlib.suppress(ImportError):
    import jsonschema  # noqa: F401


class CompilingAction(ActionBase):
    """An action plugin that passes a compiled request to the module `module_name`."""

    _supports_check_mode = True
    _supports_async = False

    module_name: ClassVar[str]

    def run_module_on_node(
        self, arguments: Mapping[str, Any], compiled: Mapping[str, Any], task_vars: dict[str, Any] | None
    ) -> dict[str, Any]:
        try:
            return dict(
                self._execute_module(self.module_name, {**arguments, "compiled": compiled}, task_vars=task_vars)
            )
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)


class FileAction(CompilingAction):
    """The action plugin of a module that calls `run_file_module` with the argument spec `options`."""

    options: ClassVar[Mapping[str, Any]]

    def build_request(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the JSON-serializable request for the planner. `options` omits `path` and unset options."""
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        shared_spec = {**FILE_COMMON_ARGUMENTS, **FILE_OPTIONS}
        # The schemas validate suboptions: Ansible stops at the first error, and treats null as unset.
        top_level_spec = {name: {**option, "options": None} for name, option in self.options.items()}
        _, validated_arguments = self.validate_argument_spec({**top_level_spec, **shared_spec})
        module_options = {
            name: validated_arguments[name]
            for name in self.options
            if name != "path" and validated_arguments[name] is not None
        }
        try:
            request = self.build_request(to_native_types(module_options))
        except EbbtideError as error:
            return {**result, "failed": True, "msg": str(error)}
        # Forward `path` unmodified, so that `~` and environment variables are expanded on the node.
        forwarded_names = {"path", "attr", *self.options["path"].get("aliases", ()), *shared_spec}
        arguments = {name: value for name, value in self._task.args.items() if name in forwarded_names}
        return {**result, **self.run_module_on_node(arguments, request, task_vars)}
