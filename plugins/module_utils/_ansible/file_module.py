"""The node's side of the modules that edit files: file options, check mode, diff and the result.

The controller's side is `FileAction` in plugin_utils/_file_action.py.
"""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
from collections.abc import Mapping
from typing import Any, cast

from ansible.module_utils.basic import AnsibleModule

from .._common.errors import EbbtideError
from .._common.problems import InvalidSettings
from .._config.file_edit import EditPlanner, FileEditResult, RequestedAccess, RequestT, edit_file, is_world_readable

FILE_OPTIONS: dict[str, Any] = {
    "backup": {"type": "bool", "default": False},
    "compiled": {"type": "dict"},
}


class NoLogModule(AnsibleModule):  # type: ignore[misc]
    """Omits its arguments from the node's log and from its result.

    Any property may contain a secret, but `no_log` on all of them would also mask every `true` and `10` in the diff.
    """

    def log(self, msg: str, log_args: object = None) -> None:
        pass

    def exit_json(self, **result: Any) -> None:
        super().exit_json(invocation={}, **result)

    def fail_json(self, msg: str, **result: Any) -> None:
        super().fail_json(msg=msg, invocation={}, **result)


def get_compiled_request(module: NoLogModule) -> dict[str, Any]:
    """Return the request that the action plugin compiled from the task's options."""
    if module.params["compiled"] is None:
        module.fail_json("This module needs its action plugin. Call it by its name in the collection ebbtide.trino.")
    return dict(module.params["compiled"])


def run_file_module(options: Mapping[str, Any], planner: EditPlanner[RequestT, Mapping[str, object]]) -> None:
    """Edit the file `path` with `planner`, and exit. `options` is the module's own argument spec."""
    module = NoLogModule({**options, **FILE_OPTIONS}, add_file_common_args=True, supports_check_mode=True)
    params = module.params
    request = cast(RequestT, {**get_compiled_request(module), "diff": module._diff})
    file_attributes = module.load_file_common_arguments(params, path=os.path.realpath(params["path"]))

    def set_file_attributes(temporary_path: str) -> None:
        # `attributes` is set after the rename, which a flag such as immutable would prevent.
        attributes = {**file_attributes, "path": temporary_path, "attributes": None}
        module.set_fs_attributes_if_different(attributes, changed=False)

    try:
        edit_result = edit_file(
            params["path"],
            planner,
            request,
            dry_run=module.check_mode,
            backup=params["backup"],
            unsafe_writes=params["unsafe_writes"],
            before_replace=set_file_attributes,
            requested_access=_get_requested_access(params),
        )
    except EbbtideError as error:
        module.fail_json(str(error))
    else:
        _exit_with_result(module, edit_result, file_attributes)


def _get_requested_access(params: Mapping[str, Any]) -> RequestedAccess:
    owner, group = params["owner"], params["group"]
    uid = gid = None
    # Ansible reports an unknown name, except in check mode, where an earlier task may not have created it.
    with contextlib.suppress(KeyError):
        uid = None if owner is None else int(owner) if owner.isdecimal() else pwd.getpwnam(owner).pw_uid
    with contextlib.suppress(KeyError):
        gid = None if group is None else int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    return RequestedAccess(uid, gid, has_mode=params["mode"] is not None)


def _exit_with_result(
    module: NoLogModule, edit_result: FileEditResult[Mapping[str, object]], file_attributes: Mapping[str, Any]
) -> None:
    edit, path = edit_result.edit, module.params["path"]
    result = {**edit.facts, "path": path, "problems": [problem.to_dict() for problem in edit.problems]}
    for problem in edit.problems:
        if not problem.is_error:
            module.warn(f"{path}: {problem}")
    if edit.errors:
        module.fail_json(f"{path} was not changed. {InvalidSettings(edit.errors)}", **result)
    if edit_result.backup_file:
        result["backup_file"] = edit_result.backup_file
    attributes_diff: dict[str, Any] = {}
    changed = edit_result.changed
    if os.path.exists(path):
        changed = module.set_fs_attributes_if_different(file_attributes, changed, attributes_diff)
        if edit.secret_keys and not module.check_mode and is_world_readable(path):
            module.warn(f"{path}: mode makes the secret {edit.secret_keys[0]} world-readable. Omit mode.")
    if module._diff:
        content_diff = {"before": edit.before, "after": edit.after} if edit_result.changed else {}
        diffs = filter(None, (content_diff, attributes_diff))
        result["diff"] = [{**diff, "before_header": path, "after_header": path} for diff in diffs]
    module.exit_json(changed=changed, **result)
