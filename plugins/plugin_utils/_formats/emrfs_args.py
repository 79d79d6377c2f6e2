"""Renders and parses the argument of `aws emr create-cluster --emrfs`, in AWS CLI shorthand or as JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.problems import Problem, find_closest_match, raise_on_errors
from ...module_utils._common.strict_json import load_json
from .._requests.value_text import format_config_value
from .command_line import extract_flag_argument

_SERVER_SIDE_ENCRYPTION_KEY = "fs.s3.enableServerSideEncryption"
_MATERIALS_PROVIDER_KEY = "fs.s3.cse.encryptionMaterialsProvider"
_PROPERTY_KEY_BY_OPTION = {
    "Consistent": "fs.s3.consistent",
    "RetryCount": "fs.s3.consistent.retryCount",
    "RetryPeriod": "fs.s3.consistent.retryPeriodSeconds",
    "SSE": _SERVER_SIDE_ENCRYPTION_KEY,
    "KMSKeyId": "fs.s3.cse.kms.keyId",
    "CustomProviderClass": _MATERIALS_PROVIDER_KEY,
    "CustomProviderLocation": f"{_MATERIALS_PROVIDER_KEY}.uri",
}
_CHOICES = {"Encryption": ("ServerSide", "ClientSide"), "ProviderType": ("KMS", "Custom")}
_CANONICAL_OPTION_NAMES = {name.lower(): name for name in (*_PROPERTY_KEY_BY_OPTION, *_CHOICES, "Args")}
# The options that each (option, value) pair requires, and that are invalid without it.
_DEPENDENT_OPTIONS = {
    ("Encryption", "ClientSide"): ("ProviderType",),
    ("ProviderType", "KMS"): ("KMSKeyId",),
    ("ProviderType", "Custom"): ("CustomProviderClass", "CustomProviderLocation"),
}
_IMPLIED_PROPERTIES = {
    ("Encryption", "ServerSide"): {_SERVER_SIDE_ENCRYPTION_KEY: "true"},
    ("Encryption", "ClientSide"): {"fs.s3.cse.enabled": "true"},
    ("ProviderType", "KMS"): {
        _MATERIALS_PROVIDER_KEY: "com.amazon.ws.emr.hadoop.fs.cse.KMSEncryptionMaterialsProvider"
    },
}

_OPTION_NAME = re.compile(r"([\w.-]+)\s*=")
_VALUE = re.compile(r"""'((?:\\'|[^'])*)'|"((?:\\"|[^"])*)"|((?:\\,|[^,\]'"\r\n])*)""")
_WHITESPACE = re.compile(r"(?:\s|\\\r?\n)*")
_UNQUOTED_ITEM = re.compile(r"\w[\w.:/=@+*$-]*", re.ASCII)


def render_argument(properties: Mapping[str, str]) -> str:
    remaining, parts = dict(properties), []
    if remaining.get(_PROPERTY_KEY_BY_OPTION["Consistent"]) in ("true", "false"):
        for name in ("Consistent", "RetryCount", "RetryPeriod"):
            if re.fullmatch(r"true|false|[0-9]+", remaining.get(_PROPERTY_KEY_BY_OPTION[name], "")):
                parts.append(f"{name}={remaining.pop(_PROPERTY_KEY_BY_OPTION[name])}")
    raise_on_errors(
        Problem(key, None, "a key in --emrfs cannot contain =", "Correct the key.") for key in remaining if "=" in key
    )
    items = [f"{key}={value}" for key, value in remaining.items()]
    if any("\\" in item or "'" in item for item in items):
        # AWS CLI versions differ in how they unescape these characters in shorthand.
        return json.dumps({"Args": [f"{key}={value}" for key, value in properties.items()]})
    if items or not parts:
        parts.append(
            "Args=[" + ",".join(item if _UNQUOTED_ITEM.fullmatch(item) else f"'{item}'" for item in items) + "]"
        )
    return ",".join(parts)


def parse_argument(text: str) -> dict[str, str]:
    text = extract_flag_argument("--emrfs", text)
    is_json = text.startswith("{")
    pairs = (
        load_json(text, "--emrfs", numbers_as_text=True).items() if is_json else _ShorthandParser(text).parse_pairs()
    )
    options: dict[str, Any] = {}
    problems = []
    for raw_name, value in pairs:
        name = _CANONICAL_OPTION_NAMES.get(raw_name.lower())
        if name is None:
            suggestion = find_closest_match(raw_name, _CANONICAL_OPTION_NAMES.values())
            fix = f"Did you mean {suggestion}?" if suggestion else "Put properties inside Args=[...]."
            problems.append(Problem(raw_name, None, "unknown --emrfs option", fix))
        elif name in options or (name != "Args" and isinstance(value, (list, dict))):
            problems.append(Problem(name, None, "more than one value", "Set it once, to a scalar."))
        else:
            options[name] = value if name == "Args" else _normalize_choice(name, format_config_value(value))
    items = options.pop("Args", [])
    items = [format_config_value(item).partition("=") for item in (items if isinstance(items, list) else [items])]
    for index, (key, separator, _) in enumerate(items, 1):
        if not (key.strip() and separator):
            fix = "Quote an item that contains a comma."
            problems.append(Problem(f"item {index} of Args", None, "not KEY=VALUE", fix))
    raise_on_errors([*problems, *_validate_options(options)])
    properties = {
        _PROPERTY_KEY_BY_OPTION[name]: value for name, value in options.items() if name in _PROPERTY_KEY_BY_OPTION
    }
    for choice in options.items():
        properties |= _IMPLIED_PROPERTIES.get(choice, {})
    return properties | {key.strip(): value for key, _, value in items}


def _normalize_choice(name: str, value: str) -> str:
    choices = ("true", "false") if name in ("Consistent", "SSE") else _CHOICES.get(name, ())
    return next((choice for choice in choices if choice.lower() == value.lower()), value)


def _validate_options(options: Mapping[str, str]) -> Iterator[Problem]:
    """Report the values and combinations that the AWS CLI also rejects."""
    for name, choices in {**_CHOICES, "Consistent": ("true", "false"), "SSE": ("true", "false")}.items():
        if options.get(name, choices[0]) not in choices:
            yield Problem(name, options[name], "invalid choice", f"Use {' or '.join(choices)}.")
    for name in (name for name in ("RetryCount", "RetryPeriod") if name in options):
        if not re.fullmatch("[0-9]+", options[name]):
            yield Problem(name, options[name], "not an integer", "Use digits only.")
        if "Consistent" not in options:
            yield Problem(name, options[name], "requires Consistent", "Add Consistent=true.")
    if "SSE" in options and "Encryption" in options:
        yield Problem("SSE", options["SSE"], "mutually exclusive with Encryption", "Remove SSE.")
    for (parent, choice), names in _DEPENDENT_OPTIONS.items():
        for name in names:
            if (name in options) != (options.get(parent) == choice):
                yield Problem(name, options.get(name), f"must be used with {parent}={choice}", "Set both or neither.")


class _ShorthandParser:
    """Parses comma-separated NAME=VALUE pairs. A value is unquoted, quoted, or a bracketed list of such values."""

    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0

    def parse_pairs(self) -> Iterator[tuple[str, str | list[str]]]:
        while self._position < len(self._text):
            name = self._consume_pattern(_OPTION_NAME, "NAME=VALUE")[1]
            yield name, list(self._parse_list_items()) if self._accept_token("[") else self._parse_value()
            if not self._accept_token(",") and self._position < len(self._text):
                raise self._create_syntax_error("a comma")

    def _parse_list_items(self) -> Iterator[str]:
        while not self._accept_token("]"):
            yield self._parse_value()
            if not self._accept_token(",") and not self._text.startswith("]", self._position):
                raise self._create_syntax_error("a comma or ]")

    def _parse_value(self) -> str:
        single_quoted, double_quoted, unquoted = self._consume_pattern(_VALUE, "a value").groups()
        if unquoted is not None:
            # A backslash before the line ending is a line continuation.
            is_at_line_end = self._text.startswith(("\r", "\n"), self._position)
            return (unquoted.removesuffix("\\") if is_at_line_end else unquoted).strip().replace("\\,", ",")
        quote, quoted = ("'", single_quoted) if double_quoted is None else ('"', double_quoted)
        return quoted.replace("\\" + quote, quote).replace("\\\\", "\\")

    def _consume_pattern(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        match = pattern.match(self._text, self._position)
        if not match:
            raise self._create_syntax_error(expected)
        self._position = match.end()
        return match

    def _accept_token(self, token: str) -> bool:
        """Skip whitespace, then consume `token` if it is next. Return whether it was."""
        self._consume_pattern(_WHITESPACE, "whitespace")
        is_next = self._text.startswith(token, self._position)
        if is_next:
            self._position += 1
            self._consume_pattern(_WHITESPACE, "whitespace")
        return is_next

    def _create_syntax_error(self, expected: str) -> EbbtideError:
        # The message omits the input, because it may contain a secret.
        return EbbtideError(
            f"Cannot parse the --emrfs shorthand: expected {expected} at character {self._position + 1}. "
            "Example: Consistent=true,Args=[KEY=VALUE,'KEY=A,B']."
        )
