"""Compiles the options of `emrfs_site` and the schema's rules into an `EmrfsEditRequest`."""

import functools
import importlib.util
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

from ...module_utils._common.parsing import try_parse_duration
from ...module_utils._common.problems import Problem
from ...module_utils._common.properties_file import trim_whitespace
from ...module_utils._common.schema import BOOLEAN_STRINGS
from ...module_utils._common.secrets import mask_value
from ...module_utils._config.emrfs.emrfs_planner import EmrfsEditRequest
from ...module_utils._config.emrfs.key_catalog import EmrfsKeyCatalog, KeyRule
from ...module_utils._config.emrfs.values import Violation
from ...module_utils._config.emrfs.xml_editor import INVALID_XML_CHARACTER
from .._schemas import load_schema, validate_against_schema
from .value_text import format_config_value

STRUCTURED_OPTIONS = ("consistent_view", "region")

_SCALAR_TYPES = (str, int, float, type(None))


def compile_request(options: Mapping[str, object]) -> EmrfsEditRequest:
    """Validate `options` against schemas/emrfs-options.json, and build the request.

    Problems are returned in the request, not raised, so they are reported together with those found on the node.
    """
    options = {name: value for name, value in options.items() if value is not None}
    problems = validate_against_schema("emrfs-options", options) if options else []
    rules = _load_key_rules()
    key_catalog = EmrfsKeyCatalog(rules)
    properties: dict[str, str | None] = {}
    for key, raw_value in _list_requested_properties(options):
        value = None if raw_value is None else format_config_value(raw_value)
        rule = key_catalog.get_rule(key) or {}
        if violation := _validate_property(key, raw_value, rule):
            problems.append(Problem(key, value and mask_value(key_catalog.suggest_key(key) or key, value), *violation))
        elif properties.setdefault(key, value) != value:
            cause = "conflicts with the value set through consistent_view or region"
            problems.append(Problem(key, value, cause, "Set the key only once."))
        elif value and rule.get("format") == "aws-region" and "enum" not in rule:
            cause = "only its format was validated, because botocore's region list is unavailable"
            problems.append(Problem(key, value, cause, "Install botocore on the controller.", "warning"))
    overrule = options.get("overrule")
    return {
        "properties": properties,
        "release": format_config_value(options.get("release", "")),
        "overrule": overrule if isinstance(overrule, list) else [],
        "rules": rules,
        "problems": [problem.to_dict() for problem in problems],
    }


def _list_requested_properties(options: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each property key with its raw value. Entries that the schema rejects are skipped."""
    for option in (*STRUCTURED_OPTIONS, "properties"):
        section = options.get(option)
        suboptions = load_schema("emrfs-options")["properties"][option].get("properties")
        for name, value in section.items() if isinstance(section, Mapping) else ():
            if not isinstance(value, _SCALAR_TYPES):
                continue
            if suboptions is None:
                yield format_config_value(name), value
            elif name in suboptions:
                yield suboptions[name]["x-key"], _normalize_option_value(suboptions[name]["x-key"], value)


def _normalize_option_value(key: str, value: object) -> object:
    """Convert values that a structured option accepts but Hadoop does not, such as `yes`, `Fixed` and `2m`."""
    if not isinstance(value, str):
        return value
    value, rule = value.strip(), _load_key_rules()[key]
    if rule.get("type") == "boolean":
        return BOOLEAN_STRINGS.get(value.lower(), value)
    if "enum" in rule:
        return value.lower()
    seconds = try_parse_duration(value) if key.endswith("Seconds") else None
    return int(seconds) if seconds is not None and seconds.denominator == 1 else value


def _validate_property(key: str, value: object, rule: KeyRule) -> Violation | None:
    if value is None:
        return None
    if not key or key != trim_whitespace(key):
        return Violation("the key is empty or has surrounding whitespace", "Correct the key.")
    if value == "":
        return Violation("Hadoop ignores an empty value", "Set a value, or null to remove the key.")
    if character := INVALID_XML_CHARACTER.search(f"{key}{value}"):
        return Violation(f"XML does not allow the character U+{ord(character[0]):04X}", "Remove it.")
    if rule.get("type") == "string" and isinstance(value, (bool, float)):
        return Violation("expected a string, but YAML parsed it as a boolean or a float", "Quote the value.")
    return None


@functools.cache
def _load_key_rules() -> dict[str, KeyRule]:
    schema = load_schema("emrfs-site")
    rules: dict[str, KeyRule] = {}
    for key, entry in schema["properties"].items():
        rule = schema["$defs"].get(entry.get("$ref", "").rpartition("/")[2], {}) | entry
        if rule.get("format") == "aws-region" and _load_aws_regions():
            rule["enum"] = _load_aws_regions()
        constraints = {name: value for name, value in rule.items() if name not in ("$ref", "description", "default")}
        rules[key] = cast(KeyRule, constraints)
    return rules


@functools.cache
def _load_aws_regions() -> list[str]:
    """Read the regions from botocore's data file. Importing botocore would take longer than the rest of the task."""
    botocore_spec = importlib.util.find_spec("botocore")
    if not botocore_spec or not botocore_spec.origin:
        return []
    partitions_path = Path(botocore_spec.origin).with_name("data") / "partitions.json"
    partitions = json.loads(partitions_path.read_bytes())["partitions"] if partitions_path.exists() else []
    return [name for partition in partitions for name in partition["regions"] if re.search(r"\d$", name)]
