"""Converts between EMR's configuration list and a mapping of settings by classification."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.files import MAX_FILE_BYTES
from ...module_utils._common.strict_json import load_json
from .._requests.value_text import format_config_value, is_scalar_or_scalar_list

type Classifications = dict[str, Any]
"""Each classification's properties, by name. A value that is a mapping is a nested classification."""

MAX_DEPTH = 10

# CloudFormation has its own name for Properties.
_CANONICAL_FIELD_NAMES = {
    "classification": "Classification",
    "properties": "Properties",
    "configurationproperties": "Properties",
    "configurations": "Configurations",
}


def render_configurations(
    classifications: Mapping[str, Any], lower_case: bool = False, depth: int = 1
) -> list[dict[str, Any]]:
    _check_depth(depth)
    configurations = []
    for name, entries in classifications.items():
        nested = {key: value for key, value in entries.items() if isinstance(value, Mapping)}
        properties = {
            str(key): _format_property_value(name, key, value)
            for key, value in entries.items()
            if key not in nested and value is not None
        }
        fields: dict[str, Any] = {"Classification": str(name), "Properties": properties}
        if nested:
            fields["Configurations"] = render_configurations(nested, lower_case, depth + 1)
        configurations.append({field.lower() if lower_case else field: value for field, value in fields.items()})
    return configurations


def parse_configurations(configurations: object) -> Classifications:
    """Parse the list, one item, or a mapping that contains the list (as from describe-cluster), as data or JSON."""
    data = configurations
    if isinstance(data, (str, bytes)):
        if len(data) > MAX_FILE_BYTES:
            raise EbbtideError(f"The JSON is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
        data = load_json(data, "The input", numbers_as_text=True)
    if isinstance(data, Mapping) and isinstance(data.get("Cluster"), Mapping):
        data = data["Cluster"].get("Configurations", [])
    if isinstance(data, Mapping):
        fields = {str(field).lower(): value for field, value in data.items()}
        data = fields["configurations"] if "configurations" in fields and "classification" not in fields else [data]
    classifications: Classifications = {}
    _merge_configurations(classifications, data, "the configurations", 1)
    return classifications


def _merge_configurations(target: Classifications, items: object, location: str, depth: int) -> None:
    _check_depth(depth)
    if isinstance(items, str) or not isinstance(items, Sequence):
        raise EbbtideError(f"Expected a list as {location}, with Classification and Properties in each item.")
    for index, item in enumerate(items, 1):
        fields = _parse_item_fields(item, f"Item {index} of {location}")
        name = fields["Classification"]
        entries = target.setdefault(name, {})
        if not isinstance(entries, dict):
            raise EbbtideError(f"In {location}, {name} is both a key and a classification. Rename one.")
        for key, value in (fields.get("Properties") or {}).items():
            if value is None or isinstance(value, (Mapping, list)):
                raise EbbtideError(f"In {name}, the value of {key} is not a string. Quote it.")
            if entries.setdefault(key, format_config_value(value)) != format_config_value(value):
                raise EbbtideError(f"{name} appears twice, with different values for {key}. Remove one.")
        if fields.get("Configurations"):
            _merge_configurations(entries, fields["Configurations"], f"the configurations of {name}", depth + 1)


def _parse_item_fields(item: object, location: str) -> dict[str, Any]:
    if not isinstance(item, Mapping):
        raise EbbtideError(f"{location} is not a mapping with Classification and Properties.")
    fields = {_CANONICAL_FIELD_NAMES.get(str(field).lower(), str(field)): value for field, value in item.items()}
    if unknown_fields := sorted(fields.keys() - _CANONICAL_FIELD_NAMES.values()):
        raise EbbtideError(
            f"{location} has the unknown field {unknown_fields[0][:100]}. "
            "Use Classification, Properties or Configurations."
        )
    if len(fields) != len(item):
        raise EbbtideError(f"{location} has the same field in two spellings. Remove one.")
    if not isinstance(fields.get("Classification"), str) or not fields["Classification"]:
        raise EbbtideError(f"{location} has no Classification. Add one, such as emrfs-site.")
    if not isinstance(fields.get("Properties") or {}, Mapping):
        raise EbbtideError(f"{location} has Properties that are not a mapping of keys to values.")
    return fields


def _format_property_value(classification: str, key: object, value: object) -> str:
    if not is_scalar_or_scalar_list(value):
        raise EbbtideError(f"In {classification}, the value of {key} must be a scalar or a list of scalars.")
    return format_config_value(value)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise EbbtideError(f"The configurations are nested more than {MAX_DEPTH} levels deep. EMR uses at most 2.")
