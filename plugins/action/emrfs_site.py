# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Compiles the task's options on the controller, then runs the module `emrfs_site` on the node."""

from collections.abc import Mapping
from typing import Any

from ..module_utils._config.emrfs.emrfs_planner import EmrfsEditRequest
from ..modules.emrfs_site import OPTIONS
from ..plugin_utils._file_action import FileAction
from ..plugin_utils._requests.emrfs_compiler import compile_request


class ActionModule(FileAction):
    module_name = "ebbtide.trino.emrfs_site"
    options = OPTIONS

    def build_request(self, options: Mapping[str, Any]) -> EmrfsEditRequest:
        return compile_request(options)
