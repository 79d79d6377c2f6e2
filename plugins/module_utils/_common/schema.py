"""Load the agents' schemas, and coerce, validate and complete settings with them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import EbbtideError
from .parsing import try_parse_duration
from .schema_validation import (
    SUPPORTED_KEYWORDS,
    Schema,
    Validator,
    find_violations,
    format_violations,
    get_declared_types,
)

SCHEMA_DIRECTORY = Path(__file__).parents[3] / "schemas"
BOOLEAN_STRINGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
"""The strings that the collection's own settings accept as booleans."""


class InvalidSettingsError(EbbtideError):
    """The settings violate their schema. The message lists every violation."""


def load_schema(name: str) -> Schema:
    """Return schemas/NAME.json with each `$ref` replaced by its target."""
    return _resolve_references({"$ref": f"{name}.json"}, "")


def validate_settings(
    schema: Schema, settings: Mapping[str, Any], validator: Validator = find_violations
) -> dict[str, Any]:
    """Return `settings` coerced and with defaults, or raise `InvalidSettingsError`.

    `schema` is a result of `load_schema`. The default `validator` needs only the standard library, for nodes;
    the controller passes one that uses jsonschema.
    """
    coerced = coerce_value(schema, dict(settings))
    if messages := format_violations(schema, validator(schema, coerced)):
        raise InvalidSettingsError("; ".join(messages))
    return dict(_apply_defaults(schema, coerced))


def coerce_value(schema: Schema, value: Any) -> Any:
    """Convert `value` to the type that `schema` declares. A value that cannot be converted is left to validation.

    Command lines, templates and AWX surveys supply everything as strings, and Ansible supplies null for an unset
    variable, so null members are dropped. A duration becomes seconds, to which `minimum` and `maximum` apply.
    """
    if isinstance(value, dict) and (properties := schema.get("properties")):
        return {
            key: coerce_value(properties.get(key, {}), member) for key, member in value.items() if member is not None
        }
    if isinstance(value, list) and "items" in schema:
        return [coerce_value(schema["items"], item) for item in value]
    if isinstance(value, str):
        value = _coerce_string(schema, value)
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return _coerce_number(schema, value)
    return value


def _coerce_string(schema: Schema, text: str) -> Any:
    types, normalized = get_declared_types(schema), text.strip().lower()
    if "boolean" in types:
        return BOOLEAN_STRINGS.get(normalized, text)
    if normalized in schema.get("enum", ()):
        return normalized
    if schema.get("format") == "duration" and (seconds := try_parse_duration(text)) is not None:
        return float(seconds)
    if {"integer", "number"} & set(types):
        for parse_number in (int, float):
            with suppress(ValueError):
                return parse_number(text)
    return text


def _coerce_number(schema: Schema, number: float) -> Any:
    types = get_declared_types(schema)
    if not {"integer", "number"} & set(types):
        return number
    try:
        as_float = float(number)
    except OverflowError:
        as_float = math.inf
    if not math.isfinite(as_float):
        # JSON has no such number, and NaN would pass every limit. As a string, it fails validation.
        return str(as_float)
    if schema.get("format") == "duration":
        return as_float
    return int(number) if "integer" in types and as_float.is_integer() else number


def _apply_defaults(schema: Schema, value: Any) -> Any:
    if isinstance(value, dict) and (properties := schema.get("properties")):
        defaults = {
            key: coerce_value(subschema, subschema["default"])
            for key, subschema in properties.items()
            if "default" in subschema
        }
        return {key: _apply_defaults(properties.get(key, {}), member) for key, member in {**defaults, **value}.items()}
    if isinstance(value, list) and "items" in schema:
        return [_apply_defaults(schema["items"], item) for item in value]
    return value


def _resolve_references(schema: Schema, file_name: str) -> dict[str, Any]:
    """Inline each `$ref`. A keyword beside it replaces the target's, so it may only tighten a limit."""
    if unsupported := schema.keys() - SUPPORTED_KEYWORDS:
        raise ValueError(f"{file_name} uses {sorted(unsupported)}, which the validator on nodes does not support")
    resolved = {key: value for key, value in schema.items() if key not in ("$ref", "$defs")}
    for keyword in resolved.keys() & {"items", "if", "then", "else", "not"}:
        resolved[keyword] = _resolve_references(schema[keyword], file_name)
    if "allOf" in schema:
        resolved["allOf"] = [_resolve_references(subschema, file_name) for subschema in schema["allOf"]]
    if "properties" in schema:
        resolved["properties"] = {
            key: _resolve_references(subschema, file_name) for key, subschema in schema["properties"].items()
        }
    if "$ref" not in schema:
        return resolved
    target_file_name, _, pointer = schema["$ref"].partition("#")
    target = json.loads((SCHEMA_DIRECTORY / (target_file_name or file_name)).read_bytes())
    for key in pointer.split("/")[1:]:
        target = target[key]
    base = _resolve_references(target, target_file_name or file_name)
    merged = {**base, **resolved}
    for keyword in base.keys() & resolved.keys() & {"required", "allOf"}:
        merged[keyword] = base[keyword] + resolved[keyword]
    if "properties" in base and "properties" in resolved:
        # The referring schema's properties come first, as in `--help`, and take precedence.
        merged["properties"] = {**resolved["properties"], **base["properties"], **resolved["properties"]}
    return merged
