# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The implementation of `boot_bundle`. It runs on the controller, because it packages the collection's files."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any, cast

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._cloud.options import CloudOptions
from ..module_utils._common.errors import EbbtideError
from ..module_utils._common.files import read_file, write_file
from ..modules.boot_bundle import OPTIONS
from ..plugin_utils._packaging.boot_bundle.contents import build_bundle_contents
from ..plugin_utils._packaging.boot_bundle.inventory_options import InventoryOptionEvaluator
from ..plugin_utils._packaging.boot_bundle.script import render_script
from ..plugin_utils._packaging.boot_bundle.storage import ObjectLocation, format_launch_flags, upload_bundle
from ..plugin_utils._requests.node_config_compiler import NODE_ROLES

_MAX_BUNDLE_BYTES = 512 * 2**20


class ActionModule(ActionBase):
    _supports_async = False
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(OPTIONS)
        try:
            return result | _build_bundle(
                self._get_options_by_role(options, task_vars or {}), bool(self._task.check_mode)
            )
        except EbbtideError as error:
            return result | {"failed": True, "msg": str(error)}

    def _get_options_by_role(self, options: Mapping[str, Any], task_vars: Mapping[str, Any]) -> dict[str, Any]:
        if not options["role_options"]:
            return dict.fromkeys(NODE_ROLES, options)
        inventory_options = InventoryOptionEvaluator(self._task, self._templar, options["role_options"])
        evaluated = inventory_options.evaluate_roles(task_vars.get("ansible_inventory_sources", []), options["workers"])
        for warning in inventory_options.warnings:
            Display().warning(warning)
        options_by_role = {}
        for role in NODE_ROLES:
            arguments = {name: value for name, value in evaluated[role].items() if value is not None}
            validation = ArgumentSpecValidator(OPTIONS).validate({**arguments, **self._task.args})
            if validation.error_messages:
                raise EbbtideError(f"Invalid variables for a new {role}: {validation.error_messages[0]}")
            options_by_role[role] = validation.validated_parameters
        return options_by_role


def _build_bundle(options_by_role: Mapping[str, Mapping[str, Any]], dry_run: bool) -> dict[str, Any]:
    options = options_by_role["coordinator"]
    if not options["kind"]:
        raise EbbtideError("kind is not set. Set it to emr, dataproc or cloud_init.")
    kind, path = options["kind"], os.path.abspath(options["dest"])
    name = os.path.basename(path)
    location = ObjectLocation.parse_url(options["upload"], kind, name) if options["upload"] else None
    contents = build_bundle_contents(options_by_role)
    for warning in contents.warnings:
        Display().warning(warning)
    content = render_script(contents.files)
    file_changed = read_file(path, _MAX_BUNDLE_BYTES) != content
    if file_changed and not dry_run:
        write_file(path, content, mode=0o755)
    object_changed = location is not None and upload_bundle(location, content, cast(CloudOptions, options), dry_run)
    return {
        "changed": file_changed or object_changed,
        "path": path,
        "url": location and str(location),
        "sha256": hashlib.sha256(content).hexdigest(),
        "flags": format_launch_flags(kind, location, name),
    }
