"""The `to_` and `from_` functions, which are exposed both as Ansible filters and by the library.

Every `to_` function validates its settings. It raises `InvalidSettings` for errors and issues a `SettingsWarning` for
each warning. `settings` maps keys to values, and may contain sections named after the modules' options.
"""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from ...module_utils._common import properties_file
from ...module_utils._common.errors import EbbtideError
from ...module_utils._common.files import MAX_FILE_BYTES
from ...module_utils._common.problems import Problem, find_closest_match, raise_on_errors
from ...module_utils._config.emrfs import emrfs_planner
from ...module_utils._config.emrfs.xml_reader import HadoopXmlDocument
from ...module_utils._config.file_edit import FileEdit
from ...module_utils._config.trino import properties_planner
from ...module_utils._config.trino.file_types import LOG_FILE_TYPE, validate_auxiliary_file
from ...module_utils._config.trino.request import PropertiesRequest
from ...module_utils._host.installation import ENGINES
from .._requests import emrfs_compiler, properties_compiler
from .._requests.value_text import format_config_value
from . import dataproc_properties, emr_json, emrfs_args

type Settings = Mapping[str, Any]

EMRFS_CLASSIFICATION = "emrfs-site"
ENGINE_CLASSIFICATIONS = {f"{engine}-config": engine for engine in ENGINES}
DATAPROC_PREFIXES = {"trino": "trino", "presto": None}  # Dataproc's "presto" has been PrestoDB and PrestoSQL.

_EXCHANGE_CLASSIFICATION = "trino-exchange-manager"
_LOG_CLASSIFICATIONS = [f"{engine}-log" for engine in ENGINES]
_FILE_NAME = re.compile(r"[a-z][a-z0-9-]*")
_OPTION_SECTIONS = ("node_failure", "properties", *emrfs_compiler.STRUCTURED_OPTIONS)
# For suggestions when a name from one cloud is used for the other.
_DATAPROC_PREFIX_BY_CLASSIFICATION = {"trino-config": "trino", "presto-config": "presto", "prestosql-config": "presto"}
_CLASSIFICATION_BY_DATAPROC_PREFIX = {"trino": "trino-config", "presto": "presto-config"}
_NON_LATIN_1 = re.compile(r"\\[\0-\xff]|\\?([^\0-\xff])")


class SettingsWarning(UserWarning):
    """A validation warning about settings that were accepted."""


class EngineOptions(TypedDict, total=False):
    version: str | None
    install_dir: str | os.PathLike[str] | None
    coordinator: bool | None
    overrule: list[str] | None
    siblings: Mapping[str, Settings] | None


class TrinoOptions(EngineOptions, total=False):
    node_failure: Settings | None
    engine: Literal["trino", "presto", "prestosql"] | None
    distribution: Literal["stock", "emr", "dataproc"] | None


class EmrfsOptions(TypedDict, total=False):
    consistent_view: Settings | None
    region: Settings | None
    release: str | None
    overrule: list[str] | None


def to_trino_properties(settings: Settings, **options: Unpack[TrinoOptions]) -> str:
    """Render `settings` as a properties file."""
    edit = properties_planner.plan_properties_edit(None, None, build_properties_request(settings, options))
    return _get_validated_content(edit).decode(properties_file.ENCODING)


def from_trino_properties(text: str | bytes) -> dict[str, str]:
    """Parse a properties file as the engine does."""
    if len(_require_text(text)) > MAX_FILE_BYTES:
        raise EbbtideError(f"The properties are larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
    return properties_file.parse_properties(text if isinstance(text, bytes) else _encode_java_properties(text))


def to_emrfs_site(settings: Settings, **options: Unpack[EmrfsOptions]) -> str:
    """Render `settings` as an emrfs-site.xml."""
    edit = emrfs_planner.plan_emrfs_edit(None, None, build_emrfs_request(settings, options))
    return _get_validated_content(edit).decode()


def from_emrfs_site(text: str | bytes) -> dict[str, str]:
    """Parse an emrfs-site.xml as Hadoop does, without expanding `${...}` or following includes."""
    document = HadoopXmlDocument(_require_text(text))
    _report_problems(document.warnings)
    return document.settings


def to_emrfs_args(settings: Settings, **options: Unpack[EmrfsOptions]) -> str:
    """Render the argument of `aws emr create-cluster --emrfs`, without shell quoting."""
    request = build_emrfs_request(settings, options)
    _get_validated_content(emrfs_planner.plan_emrfs_edit(None, None, request))
    return emrfs_args.render_argument({key: value for key, value in request["properties"].items() if value is not None})


def from_emrfs_args(text: str) -> dict[str, str]:
    """Return the properties that an `--emrfs` argument sets. `text` may also be a whole command."""
    return emrfs_args.parse_argument(_decode_text(text))


def to_emr_configurations(
    classifications: Settings | list[Settings],
    *,
    release: str | None = None,
    key_case: Literal["upper", "lower"] = "upper",
    **options: Unpack[EngineOptions],
) -> list[dict[str, Any]]:
    """Render settings by classification as EMR's configuration list. A mapping value is a nested classification."""
    if key_case not in ("upper", "lower"):
        raise EbbtideError("key_case must be upper (Classification) or lower (classification).")
    if isinstance(classifications, list):
        classifications = emr_json.parse_configurations(classifications)
    sections, problems = validate_classifications(classifications, release, options)
    _report_problems(problems)
    return emr_json.render_configurations(sections, key_case == "lower")


def from_emr_configurations(configurations: object) -> dict[str, Any]:
    """Return settings by classification, from EMR's configuration list as data or JSON text, in either key case."""
    return emr_json.parse_configurations(configurations)


def to_dataproc_properties(files: Settings, **options: Unpack[EngineOptions]) -> str:
    """Render settings by prefix as the argument of `gcloud dataproc clusters create --properties`, unquoted."""
    sections, problems = _parse_file_sections(files, DATAPROC_PREFIXES, _DATAPROC_PREFIX_BY_CLASSIFICATION, options)
    for prefix in sections.keys() & DATAPROC_PREFIXES.keys():
        engine = {"engine": DATAPROC_PREFIXES[prefix], "distribution": "dataproc"}
        sections[prefix] = _validate_for_node_roles(sections[prefix], {**options, **engine}, problems)
    _report_problems(problems)
    return dataproc_properties.render_argument(sections)


def from_dataproc_properties(text: str | Settings) -> dict[str, dict[str, str]]:
    """Return settings by prefix, from a `--properties` argument or the mapping in Dataproc's API."""
    return dataproc_properties.parse_argument(text if isinstance(text, Mapping) else _decode_text(text))


def validate_classifications(
    classifications: Settings, release: str | None, options: Settings
) -> tuple[dict[str, Any], list[Problem]]:
    """Return the classifications and their problems. Option sections such as `region` are expanded to properties."""
    sections, problems = _parse_file_sections(
        classifications, [EMRFS_CLASSIFICATION, *ENGINE_CLASSIFICATIONS], _CLASSIFICATION_BY_DATAPROC_PREFIX, options
    )
    options = {"siblings": build_exchange_manager_siblings(sections), **options}
    for name, settings in sections.items():
        if name == EMRFS_CLASSIFICATION:
            request = build_emrfs_request(settings, {"release": release, "overrule": options.get("overrule")})
            problems += emrfs_planner.plan_emrfs_edit(None, None, request).problems
            sections[name] = request["properties"]
        elif name in ENGINE_CLASSIFICATIONS:
            engine = {"engine": ENGINE_CLASSIFICATIONS[name], "distribution": "emr"}
            sections[name] = _validate_for_node_roles(settings, {**options, **engine}, problems)
        elif name in _LOG_CLASSIFICATIONS:
            levels = {str(key): format_config_value(level) for key, level in settings.items() if level is not None}
            problems += validate_auxiliary_file(LOG_FILE_TYPE, levels)
    return sections, problems


def build_exchange_manager_siblings(*layers: Settings) -> dict[str, Settings]:
    """Return the `siblings` option for the exchange-manager.properties that EMR generates from `layers`.

    Later layers override earlier ones. EMR itself sets `exchange-manager.name`.
    """
    sections = (_require_mapping(layer.get(_EXCHANGE_CLASSIFICATION, {})) for layer in layers)
    keys = {**section for section in sections}
    return {"exchange-manager.properties": {"exchange-manager.name": "filesystem", **keys}} if keys else {}


def build_properties_request(settings: Settings, options: Settings) -> PropertiesRequest:
    reject_unknown_options(options, TrinoOptions.__annotations__)
    return properties_compiler.compile_request(_merge_inline_sections(settings, options, ("node_failure",)))


def build_emrfs_request(settings: Settings, options: Settings) -> emrfs_planner.EmrfsEditRequest:
    reject_unknown_options(options, EmrfsOptions.__annotations__)
    return emrfs_compiler.compile_request(_merge_inline_sections(settings, options, emrfs_compiler.STRUCTURED_OPTIONS))


def _report_problems(problems: Iterable[Problem]) -> None:
    for problem in raise_on_errors(dict.fromkeys(problems)):
        warnings.warn(str(problem), SettingsWarning, stacklevel=3)


def _get_validated_content(edit: FileEdit[Mapping[str, Any]]) -> bytes:
    _report_problems([*edit.problems, *_convert_notes_to_warnings(edit)])
    return edit.content


def _convert_notes_to_warnings(edit: FileEdit[Mapping[str, Any]]) -> list[Problem]:
    return [Problem("node_failure", None, note, "", "warning") for note in edit.facts.get("notes", ())]


def _validate_for_node_roles(settings: Settings, options: Settings, problems: list[Problem]) -> dict[str, str]:
    """Return the expanded properties, and append their problems to `problems`.

    A cloud applies them to every node, so unless the `coordinator` option is set they are validated for both roles.
    """
    edit = properties_planner.plan_properties_edit(None, None, build_properties_request(settings, options))
    keys = properties_file.PropertiesDocument(edit.content).values
    role_problems = [*edit.problems, *_convert_notes_to_warnings(edit)]
    if options.get("coordinator") is None:
        for coordinator in (True, False):
            request = build_properties_request(keys, {**options, "coordinator": coordinator})
            role_problems += properties_planner.plan_properties_edit(None, None, request).errors
    problems += dict.fromkeys(role_problems)
    return keys


def _parse_file_sections(
    value: object, known_names: Iterable[str], corrections: Mapping[str, str], options: Settings
) -> tuple[dict[str, Any], list[Problem]]:
    """Return the sections of `value` that are valid classifications or prefixes, and a problem for each other one."""
    reject_unknown_options(options, EngineOptions.__annotations__)
    sections, problems = {}, []
    for name, section in _require_mapping(value).items():
        suggestion = corrections.get(name) or find_closest_match(str(name), known_names, cutoff=0.86)
        fix = f"Group the keys by configuration file, such as {' or '.join(list(known_names)[:2])}."
        if not isinstance(section, Mapping):
            problems.append(Problem(str(name), None, "not a mapping of keys to values", fix))
        elif suggestion not in (None, name):
            problems.append(Problem(str(name), None, "unknown configuration file", f"Did you mean {suggestion}?"))
        elif name in _OPTION_SECTIONS or not _FILE_NAME.fullmatch(str(name)):
            problems.append(Problem(str(name), None, "not a configuration file name", fix))
        else:
            sections[name] = section
    return sections, problems


def _merge_inline_sections(settings: object, options: Settings, section_names: tuple[str, ...]) -> dict[str, Any]:
    """Return module options: `options`, the named sections of `settings`, and all other keys as `properties`."""
    keys = dict(_require_mapping(settings))
    inline_sections = {name: keys.pop(name) for name in section_names if name in keys}
    if duplicates := [name for name in inline_sections if options.get(name) is not None]:
        raise EbbtideError(f"{duplicates[0]} is set both in the settings and as an option. Remove one.")
    section = _require_mapping(keys.pop("properties", None) or {})
    if duplicates := [key for key in section if key in keys]:
        raise EbbtideError(f"{duplicates[0]} is set both under properties and at the top level. Remove one.")
    return {**options, **inline_sections, "properties": {**section, **keys}}


def reject_unknown_options(options: Iterable[str], known_names: Iterable[str]) -> None:
    fix = f"Use {', '.join(known_names)}."
    raise_on_errors(Problem(name, None, "unknown option", fix) for name in options if name not in known_names)


def _require_mapping(value: object) -> Settings:
    if not isinstance(value, Mapping):
        raise EbbtideError(f"Expected a mapping of keys to values, got {_describe_type(value)}.")
    return value


def _require_text(value: object) -> str | bytes:
    if not isinstance(value, (str, bytes)):
        raise EbbtideError(f"Expected a string, got {_describe_type(value)}.")
    return value


def _describe_type(value: object) -> str:
    type_names: dict[type, str] = {type(None): "null", str: "a string", list: "a list", dict: "a mapping"}
    return next(
        (name for value_type, name in type_names.items() if isinstance(value, value_type)), type(value).__name__
    )


def _decode_text(value: object) -> str:
    text = _require_text(value)
    try:
        return text if isinstance(text, str) else text.decode()
    except UnicodeDecodeError:
        raise EbbtideError("The input is not valid UTF-8. Save it as UTF-8.") from None


def _encode_java_properties(text: str) -> bytes:
    """Encode `text` as ISO-8859-1, with Java's Unicode escapes for all other characters."""

    def escape_character(match: re.Match[str]) -> str:
        code_units = (match[1] or "").encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in code_units) or match[0]

    return _NON_LATIN_1.sub(escape_character, text.removeprefix("\ufeff")).encode(properties_file.ENCODING)
