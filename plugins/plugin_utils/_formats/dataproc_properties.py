"""Renders and parses the argument of `gcloud dataproc clusters create --properties`: a list of PREFIX:KEY=VALUE."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from ...module_utils._common.problems import Problem, raise_on_errors
from .._requests.value_text import format_config_value, is_scalar_or_scalar_list
from .command_line import extract_flag_argument

_PREFIXED_KEY = re.compile(r"([\w-]+):([^=\s]+)")
_COMMA_OR_NEW_LINE = re.compile(r",\s*(?:\\\r?\n)?|(?<![\r\n])[\r\n]+[ \t]*(?=[\w-]+:[^=\s]+=)")
_CUSTOM_DELIMITER = re.compile(r"\^([^^]+)\^")


def render_argument(settings_by_prefix: Mapping[str, Mapping[str, Any]]) -> str:
    pairs = {
        f"{prefix}:{key}": value for prefix, entries in settings_by_prefix.items() for key, value in entries.items()
    }
    raise_on_errors(
        Problem(name, None, "invalid in --properties", "Use a key without whitespace or =, and a scalar or list value.")
        for name, value in pairs.items()
        if not _PREFIXED_KEY.fullmatch(name) or not (value is None or is_scalar_or_scalar_list(value))
    )
    items = [f"{name}={format_config_value(value)}" for name, value in pairs.items() if value is not None]
    text = "".join(items)
    delimiters = itertools.chain(",#|;~@", (f"<{index}>" for index in itertools.count()))
    delimiter = next(delimiter for delimiter in delimiters if delimiter not in text)
    return ("" if delimiter == "," else f"^{delimiter}^") + delimiter.join(items)


def parse_argument(properties: str | Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return settings by prefix, from the argument or from the API's mapping `softwareConfig.properties`."""
    if isinstance(properties, Mapping):
        pairs = [(str(name), "=", format_config_value(value)) for name, value in properties.items()]
    else:
        text = extract_flag_argument("--properties", properties)
        custom_delimiter = _CUSTOM_DELIMITER.match(text)
        items = (
            text[custom_delimiter.end() :].split(custom_delimiter[1])
            if custom_delimiter
            else _COMMA_OR_NEW_LINE.split(text)
        )
        pairs = [item.partition("=") for item in items if item.strip()]
    settings_by_prefix: dict[str, dict[str, str]] = {}
    problems = []
    for index, (name, separator, value) in enumerate(pairs, 1):
        match = _PREFIXED_KEY.fullmatch(name.strip())
        if match and separator:
            settings_by_prefix.setdefault(match[1], {})[match[2]] = value
        else:
            fix = "If a value contains a comma, start with ^#^ and separate the items with #."
            problems.append(Problem(f"item {index} of --properties", None, "not PREFIX:KEY=VALUE", fix))
    raise_on_errors(problems)
    return settings_by_prefix
