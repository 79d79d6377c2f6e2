"""Validate exchange-manager.properties, and provide a default one for `retry-policy=QUERY`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..._common.problems import Problem, find_closest_match
from ..._common.secrets import MASK, is_secret
from ..._host.installation import Installation, find_installation, parse_version_number
from ..declaration import Dialect, PropertyDeclaration
from ..jars.class_path import ClassPath, UnreadableJarError
from ..jars.property_catalog import read_declarations
from .request import PropertiesRequest
from .server_config import SiblingFiles
from .value_validation import STARTUP_FAILURE_CLAUSE, validate_value

EXCHANGE_MANAGER_FILE_NAME = "exchange-manager.properties"
BASE_DIRECTORIES_KEY = "exchange.base-directories"
# Under QUERY only the coordinator uses the exchange manager, to spill a large result. The path is relative to the
# engine's working directory, `node.data-dir`, which the engine can always write.
DEFAULT_EXCHANGE_SETTINGS = {"exchange-manager.name": "filesystem", BASE_DIRECTORIES_KEY: "var/ebbtide-exchange"}

_LEGACY_DIRECTORIES_KEY = "exchange.base-directory"
_REGION_KEY, _ENDPOINT_KEY = "exchange.s3.region", "exchange.s3.endpoint"
_REGION_REQUIRED_SINCE = 403
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*):")
_S3_PREFIXES = ("exchange.s3.", "exchange.gcs.")
# The keys that the plugin binds only for a scheme. The empty scheme is a plain path.
_KEY_PREFIXES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("", "file"), ()),
    **dict.fromkeys(("s3", "gs"), _S3_PREFIXES),
    **dict.fromkeys(("abfs", "abfss"), ("exchange.azure.",)),
    "alluxio": ("exchange.alluxio.",),
}
_STORAGE_PREFIXES = tuple({prefix for prefixes in _KEY_PREFIXES.values() for prefix in prefixes})
_REQUIRED_KEY_BY_KEY = {
    "exchange.s3.aws-access-key": "exchange.s3.aws-secret-key",
    "exchange.s3.aws-secret-key": "exchange.s3.aws-access-key",
    "exchange.s3.external-id": "exchange.s3.iam-role",
}
_AZURE_ACCOUNT_KEYS = ("exchange.azure.connection-string", "exchange.azure.endpoint")
_MAX_SUGGESTIONS = 30


def needs_default_exchange_manager(path: str | None, request: PropertiesRequest) -> bool:
    """Return whether `path` belongs to a Trino coordinator that has the plugin but no exchange manager configured."""
    if path is None:
        return True
    config = _read_server_settings(path)
    if config.get("coordinator", "").strip().lower() == "false" or config.get("exchange-manager.config-file"):
        return False
    installation = find_installation(request["install_dir"], path, request["engine"])
    engine = installation.engine if installation else request["engine"]
    is_unconfigured = SiblingFiles(path, {}).read_settings(EXCHANGE_MANAGER_FILE_NAME) == {}
    return engine in (None, "trino") and is_unconfigured and _find_plugin_jars(installation, path) != []


def validate_exchange_manager(
    settings: Mapping[str, str], path: str | None, request: PropertiesRequest
) -> Iterator[Problem]:
    """Yield what the `filesystem` exchange manager would reject. For `hdfs`, only require the directories."""
    name = settings.get("exchange-manager.name")
    key = _LEGACY_DIRECTORIES_KEY if _LEGACY_DIRECTORIES_KEY in settings else BASE_DIRECTORIES_KEY
    if name in ("filesystem", "hdfs") and not settings.get(key):
        yield Problem(
            key, None, f"missing, {STARTUP_FAILURE_CLAUSE}", "Set it to a directory or bucket that all nodes share."
        )
    elif name == "filesystem":
        install_dir = request["install_dir"]
        installation = find_installation(install_dir, path) if install_dir or path else None
        yield from _validate_against_plugin(settings, installation, path)
        if not Dialect().is_reference(settings[key]) or _SCHEME.match(settings[key]):
            yield from _validate_storage(settings, key, installation)


def _read_server_settings(path: str | None) -> dict[str, str]:
    siblings = SiblingFiles(path, {})
    return {**(siblings.read_settings("config.properties") or {}), **(siblings.read_settings("node.properties") or {})}


def _find_plugin_jars(installation: Installation | None, path: str | None) -> list[Path] | None:
    """Return the main jars of the file system exchange plugin, or None if the plugin directory is unknown."""
    if installation is None or installation.engine != "trino":
        return None
    directory = installation.install_dir / _read_server_settings(path).get("plugin.dir", "plugin").strip()
    if not directory.is_dir():
        return None
    # The hdfs exchange plugin contains a copy of the jar.
    jars = directory.glob("*/*trino-exchange-filesystem-*.jar")
    return sorted(jar for jar in jars if not any(jar.parent.glob("*trino-exchange-hdfs-*.jar")))


def _validate_against_plugin(
    settings: Mapping[str, str], installation: Installation | None, path: str | None
) -> Iterator[Problem]:
    jars = _find_plugin_jars(installation, path)
    if jars == []:
        cause = f"the plugin exchange-filesystem is not installed, {STARTUP_FAILURE_CLAUSE}"
        yield Problem("exchange-manager.name", "filesystem", cause, "Install the plugin.")
    if not jars:
        return
    try:
        declarations = _read_plugin_declarations(jars[0].parent)
    except UnreadableJarError as error:
        yield Problem("install_dir", None, str(error), "The keys are unchecked. Repair the installation.", "warning")
        return
    for index, (key, value) in enumerate(settings.items()):
        if key in declarations:
            value_problem = (
                None if Dialect().is_reference(value) else validate_value(declarations[key], value, Dialect())
            )
            if value_problem:
                yield Problem(key, MASK if declarations[key].secret else value, *value_problem)
        elif key != "exchange-manager.name":
            suggestion = find_closest_match(key, declarations) if index < _MAX_SUGGESTIONS else None
            cause = f"unknown exchange manager property, {STARTUP_FAILURE_CLAUSE}"
            fix = f"Did you mean {suggestion}?" if suggestion else "Remove it."
            yield Problem(key, MASK if is_secret(suggestion or "") else value, cause, fix)


def _read_plugin_declarations(plugin_directory: Path) -> dict[str, PropertyDeclaration]:
    with ClassPath(plugin_directory, "*trino-exchange-*.jar") as classes, classes.translate_read_errors():
        names = [config_class.name for config_class in classes.list_config_classes()]
        return {
            key: declaration
            for name in names
            for key, declaration in read_declarations(classes, name)
            if not declaration.defunct
        }


def _validate_storage(settings: Mapping[str, str], key: str, installation: Installation | None) -> Iterator[Problem]:
    directories = [directory for directory in settings[key].split(",") if directory]
    schemes = {match[1] if (match := _SCHEME.match(directory)) else "" for directory in directories}
    if re.search(r"\s", settings[key]):
        yield Problem(key, settings[key], f"not a list of URIs, {STARTUP_FAILURE_CLAUSE}", "Remove all whitespace.")
    elif len(schemes) != 1:
        yield Problem(
            key, settings[key], f"the directories have different schemes, {STARTUP_FAILURE_CLAUSE}", "Use one scheme."
        )
    elif (scheme := schemes.pop()) not in _KEY_PREFIXES:
        fix = "Use a path, s3://, gs:// or abfs://. For hdfs://, set exchange-manager.name to hdfs."
        yield Problem(key, settings[key], f"the scheme is not supported, {STARTUP_FAILURE_CLAUSE}", fix)
    else:
        for other_key in settings:
            if other_key.startswith(_STORAGE_PREFIXES) and not other_key.startswith(_KEY_PREFIXES[scheme]):
                yield Problem(
                    other_key, None, f"unused with the scheme of {key}, {STARTUP_FAILURE_CLAUSE}", "Remove it."
                )
        if _KEY_PREFIXES[scheme] == _S3_PREFIXES:
            yield from _validate_s3(settings, installation)
        elif scheme.startswith("abfs") and not settings.keys() & _AZURE_ACCOUNT_KEYS:
            yield Problem(_AZURE_ACCOUNT_KEYS[0], None, f"missing, {STARTUP_FAILURE_CLAUSE}", "Set it.")


def _validate_s3(settings: Mapping[str, str], installation: Installation | None) -> Iterator[Problem]:
    endpoint = settings.get(_ENDPOINT_KEY)
    if not settings.get(_REGION_KEY):
        is_region_optional = (
            installation is not None and parse_version_number(installation.version) < _REGION_REQUIRED_SINCE
        )
        fix = "Set it to the bucket's region."
        if _REGION_KEY in settings or not (endpoint or is_region_optional):
            yield Problem(_REGION_KEY, None, f"missing, {STARTUP_FAILURE_CLAUSE}", fix)
        else:
            cause = "missing, so the server starts only where the AWS SDK finds a region, as on EC2"
            yield Problem(_REGION_KEY, None, cause, fix, "warning")
    if endpoint is not None and not _SCHEME.match(endpoint) and not Dialect().is_reference(endpoint):
        yield Problem(_ENDPOINT_KEY, endpoint, f"not a URL, {STARTUP_FAILURE_CLAUSE}", "Start it with https://.")
    for key, required in _REQUIRED_KEY_BY_KEY.items():
        if key in settings and required not in settings:
            yield Problem(
                required, None, f"missing although {key} is set, {STARTUP_FAILURE_CLAUSE}", f"Set it, or remove {key}."
            )
    if settings.keys() >= {"exchange.gcs.json-key", "exchange.gcs.json-key-file-path"}:
        cause = f"exchange.gcs.json-key-file-path is also set, {STARTUP_FAILURE_CLAUSE}"
        yield Problem("exchange.gcs.json-key", None, cause, "Remove one of them.")
