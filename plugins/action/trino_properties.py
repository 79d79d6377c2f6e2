# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The controller's side of `trino_properties`: compile the options into a request for `plan_properties_edit`."""

from collections.abc import Mapping
from typing import Any

from ..module_utils._config.trino.request import PropertiesRequest
from ..modules.trino_properties import OPTIONS
from ..plugin_utils._file_action import FileAction
from ..plugin_utils._requests.properties_compiler import compile_request


class ActionModule(FileAction):
    module_name = "ebbtide.trino.trino_properties"
    options = OPTIONS

    def build_request(self, options: Mapping[str, Any]) -> PropertiesRequest:
        return compile_request(options)
