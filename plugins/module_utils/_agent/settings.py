"""An agent's settings on disk: one world-readable JSON file, and a second file for the secrets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._common.errors import EbbtideError
from .._common.files import read_file
from .._common.schema_validation import Schema
from .._common.secrets import mask_text
from .._common.state_file import check_format_version
from .._common.strict_json import load_json

FORMAT_VERSION = 2
"""Version 2 only adds keys and makes others optional, so a file of version 1 loads without migration."""
MAX_FILE_BYTES = 2**20


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings in `path`, merged with those in its `secrets_file`."""
    settings = read_settings_file(path)
    if isinstance(secrets_file := settings.get("secrets_file"), str):
        return merge_settings(settings, read_settings_file(path.parent / secrets_file))
    return settings


def read_settings_file(path: Path) -> dict[str, Any]:
    content = read_file(str(path), MAX_FILE_BYTES)
    if content is None:
        raise EbbtideError(f"{path} does not exist")
    settings = load_json(content, str(path))
    if not isinstance(settings, dict):
        raise EbbtideError(f'{path} must contain one JSON object, such as {{"format_version": {FORMAT_VERSION}}}')
    version = settings.get("format_version")
    if isinstance(version, int):
        check_format_version(path, version, FORMAT_VERSION)
    return settings


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_settings(base[key], value) if both_mappings else value
    return result


def split_secrets(schema: Schema, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the public settings and the secrets. Null and empty values are omitted from both.

    A value is secret if `schema` marks it `writeOnly`, or if it contains a credential, as a URL can.
    """
    public, secret = {}, {}
    for key, value in settings.items():
        subschema = schema.get("properties", {}).get(key, {})
        if value is None or value == "":
            continue
        if subschema.get("writeOnly") or (not isinstance(value, Mapping) and _embeds_credential(value)):
            secret[key] = value
        elif isinstance(value, Mapping):
            public[key], nested_secrets = split_secrets(subschema, value)
            if nested_secrets:
                secret[key] = nested_secrets
        else:
            public[key] = value
    return public, secret


def _embeds_credential(value: Any) -> bool:
    return any(mask_text(text) != text for text in iterate_strings(value))


def iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for member in value.values():
            yield from iterate_strings(member)
    elif isinstance(value, list):
        for item in value:
            yield from iterate_strings(item)
    elif isinstance(value, str) and value:
        yield value
