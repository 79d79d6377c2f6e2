"""Loads settings from YAML or JSON. Numbers are kept as strings: `010` is not 8, and `1:30` is not 90."""

from typing import Any

import yaml

from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError

MAX_DEPTH = 50
MAX_ALIASES = 20

_TAG_PREFIX = "tag:yaml.org,2002:"
# Excludes on and off, because YAML 1.1 would parse the log level OFF as false.
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


class _UnsupportedYamlError(yaml.MarkedYAMLError):
    def __init__(self, node: yaml.Node, cause: str, fix: str) -> None:
        super().__init__(problem=cause, problem_mark=node.start_mark, note=fix)


class _SettingsLoader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        existing_keys = set()
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        for key in (key for key, _ in pairs if isinstance(key, yaml.ScalarNode)):
            if key.value in existing_keys:
                raise _UnsupportedYamlError(key, f"{key.value[:100]} is set twice", "Remove one.")
            existing_keys.add(key.value)
        return super().construct_mapping(node, deep)


def _construct_raw_scalar(loader: _SettingsLoader, node: yaml.ScalarNode) -> object:
    return loader.construct_scalar(node)


def _construct_boolean(_: _SettingsLoader, node: yaml.Node) -> bool:
    value = _BOOLEANS.get(str(node.value).lower())
    if value is None:
        raise _UnsupportedYamlError(
            node, "on and off are ambiguous between a boolean and a string", "Use true or false, or quote the value."
        )
    return value


def _reject_tag(_: _SettingsLoader, node: yaml.Node) -> None:
    raise _UnsupportedYamlError(node, f"the tag {node.tag[:50]} is not supported", "Use a literal value.")


_SettingsLoader.add_constructor(None, _reject_tag)
_SettingsLoader.add_constructor(f"{_TAG_PREFIX}bool", _construct_boolean)
for _name in ("int", "float", "timestamp", "value"):
    _SettingsLoader.add_constructor(_TAG_PREFIX + _name, _construct_raw_scalar)
for _name in ("binary", "omap", "pairs", "set"):
    _SettingsLoader.add_constructor(_TAG_PREFIX + _name, _reject_tag)


def load_settings(content: bytes, label: str) -> Any:
    try:
        _check_limits(content, label)
        return yaml.load(content, _SettingsLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = error.note or "Common causes are tabs, no-break spaces, ``` fences and {{ templates }}."
        raise EbbtideError(f"{label} is not valid YAML or JSON: {error.problem} on line {line}. {fix}") from None
    except yaml.YAMLError:
        raise EbbtideError(f"{label} contains control characters, or is not UTF-8. Save it as UTF-8.") from None


def _check_limits(content: bytes, label: str) -> None:
    """Check the limits on the event stream, which neither recurses nor expands aliases, before `yaml.load` does."""
    depth = alias_count = 0
    for event in yaml.parse(content, _SettingsLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        alias_count += isinstance(event, yaml.AliasEvent)
        if depth > MAX_DEPTH or alias_count > MAX_ALIASES:
            raise EbbtideError(f"{label} exceeds the limit of {MAX_DEPTH} nesting levels or {MAX_ALIASES} aliases.")
