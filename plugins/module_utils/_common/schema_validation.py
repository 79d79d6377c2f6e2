"""A validator for the subset of JSON Schema that the agents use, and the error messages for schema violations.

Nodes have no jsonschema. tests/unit/agent/test_validator_parity.py checks that both find the same violations.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Union

from .secrets import mask_value

Schema = Mapping[str, Any]
KeyPath = tuple[Union[str, int], ...]


class Violation(NamedTuple):
    """`value`, found at `key_path`, violates `keyword` of the subschema `schema`."""

    key_path: KeyPath
    keyword: str
    schema: Schema
    value: Any


Validator = Callable[[Schema, Any], Iterable[Violation]]


class _Constraint(NamedTuple):
    json_type: str
    is_satisfied: Callable[[Any, Any], object]
    message: str


_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
TYPE_DESCRIPTIONS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "an integer",
    "null": "null",
    "number": "a number",
    "object": "a mapping",
    "string": "a string",
}
_CONSTRAINTS = {
    "minimum": _Constraint("number", operator.ge, "must be at least {}"),
    "maximum": _Constraint("number", operator.le, "must be at most {}"),
    "exclusiveMinimum": _Constraint("number", operator.gt, "must be above {}"),
    "exclusiveMaximum": _Constraint("number", operator.lt, "must be below {}"),
    "minLength": _Constraint("string", lambda text, limit: len(text) >= limit, "must have at least {} characters"),
    "maxLength": _Constraint("string", lambda text, limit: len(text) <= limit, "must have at most {} characters"),
    "minItems": _Constraint("array", lambda items, limit: len(items) >= limit, "must have at least {} items"),
    "maxItems": _Constraint("array", lambda items, limit: len(items) <= limit, "must have at most {} items"),
    "pattern": _Constraint("string", lambda text, pattern: re.search(pattern, text), "must match {}"),
}
_UNKNOWN_KEY_KEYWORDS = ("additionalProperties", "unevaluatedProperties")
SUPPORTED_KEYWORDS = {
    *_CONSTRAINTS,
    *_UNKNOWN_KEY_KEYWORDS,
    *("$schema", "$id", "$comment", "$defs", "$ref", "title", "description", "examples", "default", "x-fix"),
    *("type", "enum", "const", "format", "items", "allOf", "if", "then", "else", "not", "writeOnly"),
    *("properties", "required", "dependentRequired"),
}


def get_declared_types(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def find_violations(schema: Schema, value: Any, key_path: KeyPath = ()) -> Iterator[Violation]:
    """Yield each violation of `schema`, which has no `$ref`, by the coerced `value` or its members."""
    for keyword in schema:
        if not _satisfies_keyword(schema, keyword, value):
            yield Violation(key_path, keyword, schema, value)
    if isinstance(value, dict):
        for key, subschema in schema.get("properties", {}).items():
            if key in value:
                yield from find_violations(subschema, value[key], (*key_path, key))
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from find_violations(schema["items"], item, (*key_path, index))
    for subschema in schema.get("allOf", ()):
        yield from find_violations(subschema, value, key_path)
    if "if" in schema:
        branch = "else" if any(find_violations(schema["if"], value)) else "then"
        yield from find_violations(schema.get(branch, {}), value, key_path)


def _satisfies_keyword(schema: Schema, keyword: str, value: Any) -> bool:
    argument = schema[keyword]
    if keyword == "type":
        return any(_has_json_type(value, json_type) for json_type in get_declared_types(schema))
    if keyword in ("enum", "const"):
        choices = argument if keyword == "enum" else [argument]
        return any(value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in choices)
    if constraint := _CONSTRAINTS.get(keyword):
        return not _has_json_type(value, constraint.json_type) or bool(constraint.is_satisfied(value, argument))
    if keyword == "not":
        return any(find_violations(argument, value))
    return not (isinstance(value, dict) and _list_offending_keys(schema, keyword, value))


def _has_json_type(value: Any, json_type: str) -> bool:
    # In Python, bool is a subclass of int.
    return isinstance(value, _PYTHON_TYPES[json_type]) and isinstance(value, bool) == (json_type == "boolean")


def _list_offending_keys(schema: Schema, keyword: str, mapping: Mapping[str, Any]) -> list[str]:
    """Return the keys that are missing from `mapping`, lack a dependent key or are unknown, according to `keyword`."""
    if keyword == "required":
        return [key for key in schema[keyword] if key not in mapping]
    if keyword == "dependentRequired":
        return [key for key, others in schema[keyword].items() if key in mapping and set(others) - mapping.keys()]
    if keyword in _UNKNOWN_KEY_KEYWORDS and schema[keyword] is False:
        return [key for key in mapping if key not in schema.get("properties", ())]
    return []


def format_violations(schema: Schema, violations: Iterable[Violation]) -> list[str]:
    """Return messages without secrets, sorted by key path. A value of the wrong type gets only that message."""
    ordered = sorted(violations, key=lambda violation: (violation.key_path, violation.keyword))
    mistyped_paths = {violation.key_path for violation in ordered if violation.keyword == "type"}
    messages = (
        message
        for violation in ordered
        if violation.keyword == "type" or violation.key_path not in mistyped_paths
        for message in _format_violation(violation, _get_subschema(schema, violation.key_path))
    )
    return list(dict.fromkeys(messages))


def _get_subschema(schema: Schema, key_path: KeyPath) -> Schema:
    for key in key_path:
        schema = schema.get("items", {}) if isinstance(key, int) else schema.get("properties", {}).get(key, {})
    return schema


def _format_violation(violation: Violation, declaration: Schema) -> Iterator[str]:
    """`declaration` is the setting's own schema. `violation.schema` can be a conditional one without `writeOnly`."""
    key_path, keyword, schema, value = violation
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path).removeprefix(".")
    prefix = f"{name}." if name else ""
    if keyword == "not":
        yield f"{name or 'the settings'}: {schema['not'].get('description', 'this combination is not allowed')}"
    elif keyword in ("type", "enum", "const", *_CONSTRAINTS):
        hint = f" ({schema['x-fix']})" if "x-fix" in schema else ""
        yield f"{name} {_format_expectation(schema, keyword)}{_format_actual_value(name, declaration, value)}{hint}"
    else:
        for key in _list_offending_keys(schema, keyword, value):
            if keyword == "required":
                yield f"{prefix}{key} is required"
            elif keyword == "dependentRequired":
                yield f"{prefix}{key} needs {' and '.join(prefix + other for other in schema[keyword][key])} too"
            else:
                yield f"{prefix}{key!s:.80} is not a setting ({_suggest_setting(str(key), schema['properties'])})"


def _format_expectation(schema: Schema, keyword: str) -> str:
    if schema.get("format") == "duration":
        if keyword not in ("minimum", "maximum"):
            return "must be a duration such as 90s, 10m or 1.5h"
        if "minimum" in schema and "maximum" in schema:
            return f"must be from {_format_seconds(schema['minimum'])} to {_format_seconds(schema['maximum'])}"
        return _CONSTRAINTS[keyword].message.format(_format_seconds(schema[keyword]))
    if keyword == "type":
        return f"must be {' or '.join(TYPE_DESCRIPTIONS[json_type] for json_type in get_declared_types(schema))}"
    if keyword in ("enum", "const"):
        return f"must be {' or '.join(map(json.dumps, schema['enum'] if keyword == 'enum' else [schema['const']]))}"
    return _CONSTRAINTS[keyword].message.format(schema[keyword])


def _format_actual_value(name: str, declaration: Schema, value: Any) -> str:
    # A collection, or a value that was meant to be a mapping, can contain a secret.
    if declaration.get("writeOnly") or isinstance(value, (dict, list)) or "object" in get_declared_types(declaration):
        return ""
    if declaration.get("format") == "duration" and isinstance(value, float):
        return f", not {value:g}s"
    return f", not {mask_value(name, value) if isinstance(value, str) else value!r:.80}"


def _format_seconds(seconds: float) -> str:
    for unit, unit_seconds in (("h", 3600), ("m", 60)):
        if seconds and seconds % unit_seconds == 0:
            return f"{seconds / unit_seconds:g}{unit}"
    return f"{seconds * 1000:g}ms" if 0 < seconds < 1 else f"{seconds:g}s"


def _suggest_setting(unknown_key: str, known_keys: Collection[str]) -> str:
    # Imported lazily, to keep difflib out of the memory of an agent with valid settings.
    from .problems import find_closest_match

    match = find_closest_match(unknown_key, known_keys)
    return f"did you mean {match}?" if match else f"choose from {', '.join(known_keys)}"
