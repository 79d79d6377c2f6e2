"""`ebbtide render`: reads settings in one format, validates them, and prints them in another format."""

import argparse
import json
import os
import stat
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import set_access
from ansible_collections.ebbtide.trino.plugins.module_utils._common.secrets import find_secret_keys
from ansible_collections.ebbtide.trino.plugins.module_utils._config.file_edit import (
    RequestedAccess,
    plan_private_access,
)
from ansible_collections.ebbtide.trino.plugins.plugin_utils._formats.conversions import (
    DATAPROC_PREFIXES,
    ENGINE_CLASSIFICATIONS,
    EmrfsOptions,
    EngineOptions,
    TrinoOptions,
    build_exchange_manager_siblings,
)
from ebbtide import EbbtideError, InvalidSettings, SettingsWarning
from ebbtide._cli.engine_arguments import add_engine_arguments, get_engine_options
from ebbtide._cli.inputs import STANDARD_INPUT, read_input, require_content

# Importing PyYAML takes longer than the rest of the command, and only YAML input needs it.
lazy from ebbtide._cli.settings_yaml import load_settings

# "engine" and "emrfs" are the keys of one file. "emr" and "dataproc" have one section for each file.
CONTENT_TYPE_BY_FORMAT = {
    "trino-properties": "engine",
    "emrfs-site": "emrfs",
    "emrfs-args": "emrfs",
    "emr-configurations": "emr",
    "dataproc-properties": "dataproc",
}
# For each (single-file type, multi-file type), the name of that file's section, by engine.
_SECTION_NAMES: dict[tuple[str, str], dict[str | None, str]] = {
    ("emrfs", "emr"): {None: "emrfs-site"},
    ("engine", "emr"): {"trino": "trino-config", "presto": "presto-config", "prestosql": "prestosql-config"},
    ("engine", "dataproc"): {"trino": "trino", "presto": "presto", "prestosql": "presto"},
}
_OPTIONS_BY_CONTENT_TYPE = {
    "engine": [*TrinoOptions.__annotations__],
    "emrfs": [*EmrfsOptions.__annotations__],
    "emr": [*EngineOptions.__annotations__, "release"],
    "dataproc": [*EngineOptions.__annotations__],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=list(CONTENT_TYPE_BY_FORMAT), help="the output format")
    parser.add_argument("file", help="the input file, or - for standard input")
    parser.add_argument(
        "--from",
        dest="source",
        choices=["yaml", *CONTENT_TYPE_BY_FORMAT],
        default="yaml",
        help="the input format; yaml also accepts JSON",
    )
    add_engine_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    options = get_engine_options(arguments)
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", SettingsWarning)
        try:
            settings = _read_settings(arguments, options)
            _reject_inapplicable_flags(arguments.format, options)
            output = getattr(ebbtide, "to_" + arguments.format.replace("-", "_"))(settings, **options)
        except EbbtideError as error:
            if not arguments.json:
                raise
            print(json.dumps({"ok": False, "errors": _list_error_messages(error)}, indent=2))
            return 1
    warning_messages = [str(warning.message) for warning in caught_warnings]
    if any(find_secret_keys(settings)):
        warning_messages += _restrict_output_file()
    if arguments.json:
        print(json.dumps({"ok": True, "output": output, "warnings": warning_messages}, indent=2))
        return 0
    for message in warning_messages:
        print(f"warning: {message}", file=sys.stderr)
    text = output if isinstance(output, str) else json.dumps(output, indent=2)
    sys.stdout.buffer.write(text.removesuffix("\n").encode(errors="backslashreplace") + b"\n")
    return 0


def _list_error_messages(error: EbbtideError) -> list[str]:
    if isinstance(error, InvalidSettings):
        return [str(problem) for problem in error.problems if problem.is_error]
    return [str(error)]


def _restrict_output_file() -> list[str]:
    """If standard output is a world-readable file, make it private. Return warning messages."""
    try:
        descriptor = sys.stdout.fileno()
    except OSError:  # sys.stdout was replaced by an object without a file descriptor.
        return []
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode) or not mode & stat.S_IROTH:
        return []
    path = os.path.realpath(f"/proc/self/fd/{descriptor}")
    if not os.path.exists(path):  # No /proc, as on macOS.
        os.fchmod(descriptor, 0o600)
        return []
    access, problems = plan_private_access(path, RequestedAccess())
    set_access(path, access)
    return [str(problem) for problem in problems]


def _read_settings(arguments: argparse.Namespace, options: dict[str, Any]) -> Any:
    """Read the input, and convert it to the content type of the output format.

    `options` is updated in place: selecting a section adds the options that its name implies, and wrapping the
    settings in a section consumes `engine`.
    """
    content, target = require_content(read_input(arguments.file)), CONTENT_TYPE_BY_FORMAT[arguments.format]
    if arguments.source == "yaml":
        settings = load_settings(content, "The input" if arguments.file == STANDARD_INPUT else arguments.file)
        if not isinstance(settings, Mapping) and not (target == "emr" and isinstance(settings, list)):
            raise EbbtideError("Expected a mapping of keys to values. If the input is not YAML or JSON, add --from.")
        container_types = (
            container_type
            for (file_type, container_type), section_names in _SECTION_NAMES.items()
            if file_type == target and _contains_section(section_names, settings)
        )
        source = next(container_types, target)
    else:
        settings = getattr(ebbtide, "from_" + arguments.source.replace("-", "_"))(content)
        source = CONTENT_TYPE_BY_FORMAT[arguments.source]
    if source == target:
        return settings
    if section_names := _SECTION_NAMES.get((source, target)):
        return {section_names[options.pop("engine", "trino") if source == "engine" else None]: settings}
    if section_names := _SECTION_NAMES.get((target, source)):
        name = _select_section(settings, section_names, options.get("engine"))
        if target == "engine":
            engine = (ENGINE_CLASSIFICATIONS | DATAPROC_PREFIXES)[name]
            options.update(
                {"engine": engine, "distribution": source, "siblings": build_exchange_manager_siblings(settings)}
                | options
            )
        return settings[name]
    raise EbbtideError(f"Cannot convert {arguments.source} to {arguments.format}: they configure different files.")


def _contains_section(section_names: Mapping[Any, str], sections: object) -> bool:
    return isinstance(sections, Mapping) and any(
        isinstance(sections.get(name), Mapping) for name in section_names.values()
    )


def _select_section(sections: Mapping[str, Any], section_names: Mapping[Any, str], engine: str | None) -> str:
    matching_names = {
        name
        for section_engine, name in section_names.items()
        if name in sections and (section_engine is None or engine in (None, section_engine))
    }
    if len(matching_names) != 1:
        raise EbbtideError(f"The input must contain exactly one of {', '.join(dict.fromkeys(section_names.values()))}.")
    return matching_names.pop()


def _reject_inapplicable_flags(format_name: str, options: Mapping[str, Any]) -> None:
    if inapplicable := [
        name for name in options if name not in _OPTIONS_BY_CONTENT_TYPE[CONTENT_TYPE_BY_FORMAT[format_name]]
    ]:
        flag = "--worker" if options[inapplicable[0]] is False else "--" + inapplicable[0].replace("_", "-")
        raise EbbtideError(f"{flag} does not apply to {format_name}. Remove the flag.")
