"""Detect the type of a properties file, and validate the types whose keys belong to plugins."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from ..._common.errors import EbbtideError
from ..._common.problems import Problem
from .value_validation import STARTUP_FAILURE_CLAUSE

SERVER_FILE_TYPE = "config"
NODE_FILE_TYPE = "node"
LOG_FILE_TYPE = "log"
CATALOG_FILE_TYPE = "catalog"
EXCHANGE_MANAGER_FILE_TYPE = "exchange-manager"

_PLUGIN_NAME_KEYS = {
    CATALOG_FILE_TYPE: "connector.name",
    "access-control": "access-control.name",
    "catalog-store": "catalog-store.name",
    "certificate-authenticator": "certificate-authenticator.name",
    "event-listener": "event-listener.name",
    EXCHANGE_MANAGER_FILE_TYPE: "exchange-manager.name",
    "group-provider": "group-provider.name",
    "header-authenticator": "header-authenticator.name",
    "password-authenticator": "password-authenticator.name",
    "resource-groups": "resource-groups.configuration-manager",
    "session-property-config": "session-property-config.configuration-manager",
    "spooling-manager": "spooling-manager.name",
}
_LOG_LEVELS = ("OFF", "TRACE", "DEBUG", "INFO", "WARN", "ERROR")
_UNSUPPORTED_FORMATS = {
    ".config": "contains options for the JVM",
    ".json": "is JSON",
    ".xml": "is XML, which emrfs_site edits",
    **dict.fromkeys((".yml", ".yaml"), "is YAML, which `ebbtide render` checks"),
}


def reject_unsupported_format(path: str | None) -> None:
    """Reject other formats by extension: any text parses as properties, and an appended line would corrupt it."""
    if description := _UNSUPPORTED_FORMATS.get(os.path.splitext(path or "")[1].lower()):
        raise EbbtideError(
            f"According to its extension, {path} {description}. Give a properties file, such as config.properties."
        )


def detect_file_type(path: str | None, keys: Mapping[str, object]) -> str:
    """Detect the type from `path`, else from the key that names a plugin. The default is config.properties."""
    directory, name = os.path.split(os.path.abspath(path or ""))
    stem = name.removesuffix(".properties") if path else ""
    if path and os.path.basename(directory) == CATALOG_FILE_TYPE:
        return CATALOG_FILE_TYPE
    if stem in (SERVER_FILE_TYPE, NODE_FILE_TYPE, LOG_FILE_TYPE, *_PLUGIN_NAME_KEYS):
        return stem
    return next((file_type for file_type, name_key in _PLUGIN_NAME_KEYS.items() if name_key in keys), SERVER_FILE_TYPE)


def validate_auxiliary_file(file_type: str, settings: Mapping[str, str]) -> Iterator[Problem]:
    if file_type == LOG_FILE_TYPE:
        for key, level in settings.items():
            if level.upper() not in _LOG_LEVELS:
                yield Problem(key, level, "not a log level", "Use DEBUG, INFO, WARN or ERROR.")
    elif file_type in _PLUGIN_NAME_KEYS and not settings.get(_PLUGIN_NAME_KEYS[file_type]):
        yield Problem(
            _PLUGIN_NAME_KEYS[file_type], None, f"missing, {STARTUP_FAILURE_CLAUSE}", "Set it, or delete the file."
        )
