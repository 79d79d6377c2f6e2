"""Parse a property value as the engine does, and explain why the engine would reject or misread it."""

from __future__ import annotations

import os
import re
from fractions import Fraction
from typing import NamedTuple, Union

from ..._common.parsing import BYTES_PER_UNIT, SECONDS_PER_UNIT, try_parse_data_size, try_parse_duration
from ..._common.problems import Severity
from ..._common.properties_file import trim_whitespace
from ..declaration import REFERENCE_PATTERN, Dialect, PropertyDeclaration

ParsedValue = Union[bool, int, float, Fraction, str]

STARTUP_FAILURE_CLAUSE = "so the server would fail to start"
NON_ASCII_FIX = "Retype it: it contains a non-ASCII character, such as a no-break space, an en dash or a curly quote."

_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"\s*([+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|Infinity))[dDfF]?\s*")
_URI = re.compile(r"(?:[^\s\"<>\\^`{|}%]|%[0-9a-fA-F]{2})*")
_INTEGER_BITS = {"int": 32, "long": 64}
_TYPE_ERROR_MESSAGES = {
    "boolean": ("not a boolean", "Write true or false."),
    "int": ("not a 32-bit integer", "Write only digits, with no decimal point, separator or unit."),
    "long": ("not a 64-bit integer", "Write only digits, with no decimal point, separator or unit."),
    "number": ("not a number", "Write it with a decimal point, as in 0.5."),
    "duration": ("not a duration", f"Write a number and one of {', '.join(SECONDS_PER_UNIT)}, as in 30s."),
    "size": ("not a data size", f"Write a number and one of {', '.join(BYTES_PER_UNIT)}, as in 512MB."),
    "uri": ("not a URI", "Write it as in http://host:8080, with no spaces or quotes."),
}


class ValueProblem(NamedTuple):
    cause: str
    fix: str
    severity: Severity = "error"


def parse_value(declaration: PropertyDeclaration, text: str, dialect: Dialect) -> ParsedValue | None:
    """Return the parsed value, or None if `text` is not of the declared type."""
    value_type = declaration.type
    if value_type == "boolean":
        return {"true": True, "false": False}.get(text.lower())
    if value_type in _INTEGER_BITS:
        limit = 2 ** (_INTEGER_BITS[value_type] - 1)
        return int(text) if _INTEGER.fullmatch(text) and -limit <= int(text) < limit else None
    if value_type == "number":
        match = _NUMBER.fullmatch(text)
        return float(match[1]) if match else None
    if value_type == "duration":
        return try_parse_duration(text)
    if value_type == "size":
        size = try_parse_data_size(text)
        return size if size is not None and size < 2**63 else None
    if value_type == "enum":
        name = dialect.normalize_enum_name(text)
        return name if name in map(dialect.normalize_enum_name, declaration.choices) else None
    return None if value_type == "uri" and not _URI.fullmatch(text) else text


def are_values_equivalent(declaration: PropertyDeclaration | None, first: str, second: str, dialect: Dialect) -> bool:
    """Return whether both texts parse to the same value. Without a `declaration`, the type is inferred."""
    first, second = dialect.normalize_value(first), dialect.normalize_value(second)
    if first == second:
        return True
    candidates = (
        [declaration]
        if declaration
        else [PropertyDeclaration(value_type) for value_type in ("boolean", "duration", "size")]
    )
    pairs = (
        (parse_value(candidate, first, dialect), parse_value(candidate, second, dialect)) for candidate in candidates
    )
    return any(first_value is not None and first_value == second_value for first_value, second_value in pairs)


def validate_value(declaration: PropertyDeclaration, text: str, dialect: Dialect) -> ValueProblem | None:
    value = parse_value(declaration, text, dialect)
    if value is None:
        return _describe_type_error(declaration, text, dialect)
    if isinstance(value, str):
        return _validate_text(declaration, value)
    for limit, sign, cause, fix in (
        (declaration.minimum, -1, "too small", "The minimum is"),
        (declaration.maximum, 1, "too large", "The maximum is"),
    ):
        bound = None if limit is None else parse_value(declaration, limit, dialect)
        if bound is not None and not isinstance(bound, str) and sign * (value - bound) > 0:
            return ValueProblem(cause, f"{fix} {limit}.")
    if declaration.power_of_two and isinstance(value, int) and (value < 1 or value & (value - 1)):
        return ValueProblem("not a power of two", "Use 1, 2, 4, 8, 16 and so on.")
    return None


def _describe_type_error(declaration: PropertyDeclaration, text: str, dialect: Dialect) -> ValueProblem:
    choices = ", ".join(dict.fromkeys(map(dialect.normalize_enum_name, declaration.choices)))
    cause, fix = _TYPE_ERROR_MESSAGES.get(declaration.type) or ("not an allowed value", f"Use one of {choices}.")
    severity: Severity = "error"
    if declaration.type == "boolean" and not dialect.rejects_invalid_booleans:
        cause = "not a boolean, and this engine silently reads it as false"
        if trim_whitespace(text).lower() in ("false", "no", "off", "0"):
            severity = "warning"
    if parse_value(declaration, trim_whitespace(text), dialect) is not None:
        fix = "Remove the trailing whitespace: this engine does not trim values."
    elif REFERENCE_PATTERN.search(text):
        fix = "Write the literal value: this engine does not expand ${...}."
    elif re.search(r"\s[#!]", text):
        fix = "Move the comment to its own line: after a value, it is part of the value."
    elif text[:1] in ("'", '"'):
        fix = "Remove the quotes: in a properties file, they are part of the value."
    elif not text.isascii():
        fix = NON_ASCII_FIX
    return ValueProblem(cause, fix, severity)


def _validate_text(declaration: PropertyDeclaration, text: str) -> ValueProblem | None:
    if declaration.pattern and not re.fullmatch(declaration.pattern, text):
        return ValueProblem("invalid format", f"Make it match {declaration.pattern}")
    if declaration.must_exist and os.path.isabs(text) and _is_file_missing(text):
        return ValueProblem(f"the file does not exist, {STARTUP_FAILURE_CLAUSE}", "Create the file first.")
    return None


def _is_file_missing(path: str) -> bool:
    """Return True only if `path` definitely does not exist, and False on other errors, such as permission denied."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return True
    except OSError:
        pass
    return False
