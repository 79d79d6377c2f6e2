# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The `to_` and `from_` filters. Each is documented in the YAML file of the same name."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible.utils.display import Display

from ..module_utils._common.errors import EbbtideError
from ..plugin_utils._formats import conversions
from ..plugin_utils._task_values import to_native_types

FORMATS = ("trino_properties", "emrfs_site", "emr_configurations", "emrfs_args", "dataproc_properties")


def _create_filter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that its errors and warnings become Ansible's."""

    @functools.wraps(function)
    def run_filter(value: object, **options: object) -> Any:
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", conversions.SettingsWarning)
            try:
                result = function(to_native_types(value), **to_native_types(options))
            except EbbtideError as error:
                raise AnsibleFilterError(f"{function.__name__}: {error}") from None
        for warning in caught_warnings:
            Display().warning(f"{function.__name__}: {warning.message}")
        return result

    return run_filter


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        names = [f"{direction}_{name}" for name in FORMATS for direction in ("to", "from")]
        return {name: _create_filter(getattr(conversions, name)) for name in names}
