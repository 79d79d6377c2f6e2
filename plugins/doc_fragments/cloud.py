# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import json
from collections.abc import Mapping

from ..module_utils._cloud.options import AWS_DEFINITIONS, GOOGLE_DEFINITIONS, POOL_DEFINITIONS, OptionDefinition


def _build_fragment(definitions: Mapping[str, OptionDefinition]) -> str:
    options = {
        name: {
            "description": list(filter(None, (option.description, option.details))),
            **option.build_ansible_keywords(),
        }
        for name, option in definitions.items()
    }
    return json.dumps({"options": options})


class ModuleDocFragment:
    DOCUMENTATION = _build_fragment(POOL_DEFINITIONS)
    AWS = _build_fragment(AWS_DEFINITIONS)
    GOOGLE = _build_fragment(GOOGLE_DEFINITIONS)
