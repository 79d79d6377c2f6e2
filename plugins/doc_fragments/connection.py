# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import json
from typing import Any

from ..module_utils._engine.connection import CONNECTION_OPTIONS, get_environment_variable_name


def _build_documentation(url_required: bool) -> str:
    options: dict[str, dict[str, Any]] = {}
    for name, option in CONNECTION_OPTIONS.items():
        fallback = [f"The default is E({get_environment_variable_name(name)})."] if option.secret else []
        options[name] = {"description": [option.description, *fallback], "type": option.type}
        if option.default is not None:
            options[name]["default"] = option.default
    options["coordinator_url"]["required"] = url_required
    return json.dumps({"options": options})


class ModuleDocFragment:
    DOCUMENTATION = _build_documentation(url_required=True)
    OPTIONAL = _build_documentation(url_required=False)

    RECORDS = r"""
options:
  state_dir:
    description:
      - The directory whose C(drains) subdirectory contains the lease and the drain records.
      - The default is E(EBBTIDE_STATE_DIR), or else C(/var/lib/ebbtide), which the autoscaler uses too. A user who may
        not create that directory uses C(~/.local/state/ebbtide) as long as it does not exist.
    type: path
"""
