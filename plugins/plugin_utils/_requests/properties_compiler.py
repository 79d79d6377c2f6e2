"""Compile the options of a properties file edit, and the schemas' rules, into a request for `plan_properties_edit`."""

from collections.abc import Mapping
from typing import Any, cast

from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.problems import Problem
from ...module_utils._common.schema import BOOLEAN_STRINGS, coerce_value
from ...module_utils._config.trino.request import (
    DeclarationFields,
    NodeFailureOptions,
    PropertiesRequest,
    PropertyRule,
    ValidationRules,
)
from ...module_utils._host.installation import DISTRIBUTIONS, ENGINES, parse_version_number
from .._schemas import load_schema, validate_against_schema
from .value_text import format_config_value, is_scalar_or_scalar_list

_MAX_SETTINGS = 100_000


def compile_request(options: Mapping[str, Any]) -> PropertiesRequest:
    """`options` are those of `trino_properties`, unvalidated, and `coordinator` for a file that does not set its role.

    Problems are stored in the request, not raised, so that they are reported together with those that the node finds.
    """
    problems: list[Problem] = []
    siblings = _parse_mapping("siblings", options.get("siblings"), problems)
    return {
        "properties": _parse_settings("properties", options.get("properties"), problems),
        "node_failure": _parse_node_failure(options.get("node_failure"), problems),
        "siblings": {name: _parse_settings(f"siblings.{name}", values, problems) for name, values in siblings.items()},
        "overrule": _parse_key_list("overrule", options.get("overrule"), problems),
        "install_dir": str(options["install_dir"]) if options.get("install_dir") else None,
        "engine": _parse_choice("engine", options.get("engine"), list(ENGINES), problems),
        "version": _parse_version(options.get("version"), problems),
        "distribution": _parse_choice("distribution", options.get("distribution"), list(DISTRIBUTIONS), problems),
        "coordinator": _parse_coordinator_flag(options.get("coordinator"), problems),
        "rules": compile_rules(),
        # Last, because the parsers above append to `problems`.
        "problems": [problem.to_dict() for problem in problems],
    }


def compile_rules() -> ValidationRules:
    cross_key_rules = load_schema("trino-rules")
    return {
        "properties": {
            key: _compile_key(entry) for key, entry in load_schema("trino-properties")["properties"].items()
        },
        "features": cross_key_rules["x-features"],
        "requirements": cross_key_rules["x-requirements"],
    }


def _compile_key(entry: Mapping[str, Any]) -> PropertyRule:
    limits = {name: entry[f"x-{name}"] for name in ("minimum", "maximum", "choices") if f"x-{name}" in entry}
    return {
        "declaration": cast(DeclarationFields, {"type": entry["$ref"].rpartition("/")[2], **limits}),
        "engines": entry["x-engines"],
        "nodes": entry["x-nodes"],
        "distribution": entry.get("x-distribution"),
        "use_instead": entry.get("x-use-instead"),
    }


def _parse_mapping(option: str, raw_value: object, problems: list[Problem]) -> Mapping[str, Any]:
    if raw_value is None:
        return {}
    if not isinstance(raw_value, Mapping):
        problems.append(Problem(option, None, "wrong type", "Expected a mapping."))
        return {}
    if len(raw_value) > _MAX_SETTINGS:
        raise EbbtideError(f"{option} has more than {_MAX_SETTINGS} entries. Check the variable.")
    return {format_config_value(key): value for key, value in raw_value.items()}


def _parse_settings(option: str, raw_value: object, problems: list[Problem]) -> dict[str, str | None]:
    settings: dict[str, str | None] = {}
    for key, value in _parse_mapping(option, raw_value, problems).items():
        if value is not None and (fix := _get_misplaced_option_fix(key)):
            problems.append(Problem(key, None, "not a property of any engine", fix))
        elif value is not None and not is_scalar_or_scalar_list(value):
            problems.append(
                Problem(key, None, "not a scalar or a list of scalars", "Write each key in full, with its dots.")
            )
        elif not key:
            problems.append(Problem(option, None, "a key is empty", "Remove or name it."))
        else:
            settings[key] = None if value is None else format_config_value(value)
    return settings


def _get_misplaced_option_fix(key: str) -> str | None:
    if key in ("node_failure", "node-failure"):
        return "Set node_failure (with an underscore) at the same level as properties."
    return "Move it under node_failure." if key in load_schema("node-failure")["properties"] else None


def _parse_key_list(option: str, raw_value: object, problems: list[Problem]) -> list[str]:
    if raw_value is None or isinstance(raw_value, (list, tuple)):
        return [str(key) for key in raw_value or ()]
    problems.append(Problem(option, None, "wrong type", "Expected a list."))
    return []


def _parse_coordinator_flag(raw_value: object, problems: list[Problem]) -> bool | None:
    is_coordinator = BOOLEAN_STRINGS.get(format_config_value(raw_value).lower())
    if raw_value is not None and is_coordinator is None:
        problems.append(Problem("coordinator", format_config_value(raw_value), "wrong type", "Expected true or false."))
    return is_coordinator


def _parse_node_failure(raw_value: object, problems: list[Problem]) -> NodeFailureOptions:
    options = {
        name: _coerce_node_failure_value(name, value)
        for name, value in _parse_mapping("node_failure", raw_value, problems).items()
        if value is not None
    }
    if not options:
        return {}
    schema_problems = validate_against_schema("node-failure", options, "node_failure")
    problems += schema_problems
    invalid_keys = {problem.key for problem in schema_problems}
    valid_options = {name: value for name, value in options.items() if f"node_failure.{name}" not in invalid_keys}
    return cast(NodeFailureOptions, valid_options)


def _coerce_node_failure_value(name: str, value: object) -> object:
    if not isinstance(value, str):
        return value
    return coerce_value(load_schema("node-failure")["properties"].get(name, {}), value.strip())


def _parse_choice(option: str, raw_value: object, choices: list[str], problems: list[Problem]) -> str | None:
    if raw_value is None or raw_value in choices:
        return None if raw_value is None else str(raw_value)
    problems.append(Problem(option, str(raw_value), "not an allowed value", f"Use one of {', '.join(choices)}."))
    return None


def _parse_version(raw_value: object, problems: list[Problem]) -> str | None:
    if raw_value in (None, ""):
        return None
    try:
        parse_version_number(str(raw_value))
    except EbbtideError:
        fix = "Use the engine's version, such as '434' or '0.284', not the EMR or Dataproc release."
        problems.append(Problem("version", str(raw_value), "not a version of Trino or Presto", fix))
        return None
    return str(raw_value)
