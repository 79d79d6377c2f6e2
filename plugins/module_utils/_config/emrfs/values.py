"""Expands, parses and validates one EMRFS value, with the semantics of Hadoop's typed getters."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._common.problems import find_closest_match
from ..._common.properties_file import trim_whitespace
from .key_catalog import KeyRule

MAX_SUBSTITUTIONS = 20

_MAX_EXPANSION_LENGTH = 65536
_REFERENCE = re.compile(r"\$\{([^}$ ]+)\}")
_DECIMAL = re.compile(r"[+-]?[0-9]{1,100}")
_HEXADECIMAL = re.compile(r"-?0[xX][0-9a-fA-F]{1,100}")
_FLOAT = re.compile(r"([+-]?(?:[0-9]{1,100}(?:\.[0-9]{0,100})?|\.[0-9]{1,100})(?:[eE][+-]?[0-9]{1,3})?)[fFdD]?")


class SubstitutionLimitError(Exception):
    """A value needs `MAX_SUBSTITUTIONS` or more `${...}` substitutions. Hadoop throws when it reads such a value."""


class Violation(NamedTuple):
    """The `cause` and `fix` of a `Problem`, without its key and value."""

    cause: str
    fix: str


def find_references(value: str) -> list[str]:
    return _REFERENCE.findall(value) if "${" in value else []


def expand_references(value: str, settings: Mapping[str, str]) -> str | None:
    """Return `value` with its `${...}` references expanded, or None if `settings` cannot resolve one.

    Hadoop may still resolve it from another file, a system property or the environment.
    """
    for _ in range(MAX_SUBSTITUTIONS):
        reference = _REFERENCE.search(value)
        if not reference:
            return value
        replacement = settings.get(reference[1])
        if replacement is None or reference[0] in replacement or len(value) + len(replacement) > _MAX_EXPANSION_LENGTH:
            return None
        value = value[: reference.start()] + replacement + value[reference.end() :]
    raise SubstitutionLimitError


def parse_boolean(value: str) -> bool | None:
    return {"true": True, "false": False}.get(trim_whitespace(value).lower())


def parse_integer(value: str) -> int | None:
    value = trim_whitespace(value)
    if _DECIMAL.fullmatch(value):
        return int(value)
    return int(value, 16) if _HEXADECIMAL.fullmatch(value) else None


def parse_float(value: str) -> float | None:
    match = _FLOAT.fullmatch(trim_whitespace(value))
    return float(match[1]) if match else None


_PARSERS = {"boolean": parse_boolean, "integer": parse_integer, "number": parse_float}
_TYPE_VIOLATIONS = {
    "boolean": Violation("not a boolean; Hadoop would silently use the default", "Use true or false."),
    "integer": Violation("not an integer", "Use digits only, with no unit."),
    "number": Violation("not a number", "Use digits and at most one decimal point, with no unit."),
}


def are_values_equivalent(rule: KeyRule | None, old_value: str, new_value: str) -> bool:
    """Compare booleans and numbers by their parsed value, and strings exactly, because Hadoop does not trim those."""
    parse = _PARSERS.get(rule.get("type", "")) if rule else None
    return old_value == new_value or (
        parse is not None and parse(old_value) is not None and parse(old_value) == parse(new_value)
    )


def has_constraints(rule: KeyRule) -> bool:
    return rule.get("type") in _PARSERS or "enum" in rule or "pattern" in rule


def validate_value(rule: KeyRule, value: str) -> Violation | None:
    value_type = rule.get("type")
    if value_type in _PARSERS:
        parsed_value = _PARSERS[value_type](value)
        return _TYPE_VIOLATIONS[value_type] if parsed_value is None else _check_range(rule, parsed_value)
    if has_constraints(rule) and value != value.strip():
        return Violation("Hadoop does not trim the whitespace around this value", "Remove the whitespace.")
    if "enum" in rule and value not in rule["enum"]:
        return _describe_invalid_choice(rule, value)
    if "pattern" in rule and not re.fullmatch(rule["pattern"], value):
        return Violation("invalid format", f"Use {rule['x-form']}.")
    return None


def _check_range(rule: KeyRule, number: float) -> Violation | None:
    if number < rule.get("minimum", number):
        return Violation("below the minimum", f"Use at least {rule['minimum']}.")
    if number > rule.get("maximum", number):
        return Violation("above the maximum", f"Use at most {rule['maximum']}.")
    if "exclusiveMinimum" in rule and number <= rule["exclusiveMinimum"]:
        return Violation("below the minimum", f"Use more than {rule['exclusiveMinimum']}.")
    return None


def _describe_invalid_choice(rule: KeyRule, value: str) -> Violation:
    suggestion = find_closest_match(value, rule["enum"])
    hint = f"Did you mean {suggestion}? " if suggestion else ""
    if rule.get("format") == "aws-region":
        return Violation("unknown AWS region", f"{hint}If the region is new, upgrade botocore on the controller.")
    return Violation("invalid choice", f"{hint}Use one of {', '.join(rule['enum'])}.")
