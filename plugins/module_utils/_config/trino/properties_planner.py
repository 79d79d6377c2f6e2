"""Plan the edit of a Trino or Presto properties file, and validate the whole resulting file.

`edit_file(path, plan_properties_edit, request)` writes the result. See request.py for the origin of the request.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ..._common.name_lists import format_name_list
from ..._common.problems import Problem, find_closest_match
from ..._common.properties_file import BYTE_ORDER_MARK, MalformedPropertiesError, PropertiesDocument
from ..._common.secrets import MASK, contains_secret, is_secret, mask_value
from ..declaration import PropertyDeclaration
from ..file_edit import FileEdit
from .cross_key_validation import validate_cross_key_rules
from .exchange_manager import (
    DEFAULT_EXCHANGE_SETTINGS,
    EXCHANGE_MANAGER_FILE_NAME,
    needs_default_exchange_manager,
    validate_exchange_manager,
)
from .file_types import (
    EXCHANGE_MANAGER_FILE_TYPE,
    NODE_FILE_TYPE,
    SERVER_FILE_TYPE,
    detect_file_type,
    reject_unsupported_format,
    validate_auxiliary_file,
)
from .key_validation import KeyValidator
from .node_failure import NodeFailureTranslation
from .properties_diff import find_secret_fragments, get_masking_key, render_masked_properties
from .request import PropertiesFacts, PropertiesRequest
from .server_config import ServerConfig, SiblingFiles
from .target_engine import TargetEngine, find_target_engine
from .value_validation import are_values_equivalent

_MAX_REPORTED_ITEMS = 500
_MAX_LISTED_KEYS = 50


def plan_properties_edit(
    content: bytes | None, path: str | None, request: PropertiesRequest
) -> FileEdit[PropertiesFacts]:
    """Apply `request` to `content`, which is None for a new file.

    If `path` is None, the result is a fragment for another host, and only `install_dir` is read on this one.
    """
    reject_unsupported_format(path)
    before = _parse_document(content, path)
    merged_values = {**before.values, **request["properties"]}
    file_type = detect_file_type(path, merged_values)
    is_server_config = file_type == SERVER_FILE_TYPE
    config = _build_server_config(merged_values, file_type, path, request)
    target = config.target

    # Translate `node_failure` to properties, and change the values that differ from the file's.
    translation = NodeFailureTranslation(request["node_failure"] if is_server_config else {}, config)
    requested = translation.settings | request["properties"]
    changes = {
        key: value for key, value in requested.items() if _is_value_changed(key, before.values.get(key), value, target)
    }
    new_content = before.apply_changes(changes) if changes else content or b""
    after = PropertiesDocument(new_content) if changes else before

    # Validate the request, then every key of the resulting file.
    problems = list(_validate_request(request, file_type, config, translation))
    validator = KeyValidator(replace(config, raw_values=after.values), requested)
    if new_content or content is not None:
        assigned_keys = [key for key, value in requested.items() if value is not None]
        problems += _validate_file(file_type, after, validator, assigned_keys)
    if file_type == EXCHANGE_MANAGER_FILE_TYPE:
        problems += validate_exchange_manager(after.settings, path, request)
    fragment_labels = find_secret_fragments(after)
    unchecked_keys = [fragment_labels.get(key, key) for key in dict.fromkeys(validator.unchecked_keys)]
    if unchecked_keys and is_server_config and not target.property_catalog:
        problems.append(_describe_unchecked_keys(unchecked_keys))

    # Build the result, with secrets masked.
    sensitive_keys = _find_sensitive_keys(target, problems, [key for key, value in changes.items() if value is None])
    has_diff = changes and request.get("diff")
    return FileEdit(
        content=new_content,
        problems=_finalize_problems(problems, request["overrule"], fragment_labels),
        before=render_masked_properties(before, {}, sensitive_keys) if has_diff else "",
        after=render_masked_properties(after, before.values, sensitive_keys) if has_diff else "",
        facts={
            "engine": target.engine,
            "version": target.version,
            "distribution": target.distribution,
            "install_dir": target.install_dir,
            "role": config.role if is_server_config else None,
            "properties": {
                key: value and (MASK if key in sensitive_keys else mask_value(key, value))
                for key, value in requested.items()
            },
            "changed_keys": list(changes),
            "unchecked": unchecked_keys[:_MAX_REPORTED_ITEMS],
            "notes": translation.notes,
        },
        secret_keys=[
            key for key, value in requested.items() if contains_secret(get_masking_key(key, sensitive_keys), value)
        ],
    )


def _parse_document(content: bytes | None, path: str | None) -> PropertiesDocument:
    try:
        return PropertiesDocument(content or b"")
    except MalformedPropertiesError as error:
        raise MalformedPropertiesError(f"{path}: {error}" if path else str(error)) from error


def _build_server_config(
    values: Mapping[str, str | None], file_type: str, path: str | None, request: PropertiesRequest
) -> ServerConfig:
    # The server's jars declare the keys of config.properties and node.properties only.
    target = find_target_engine(request, path) if file_type in (SERVER_FILE_TYPE, NODE_FILE_TYPE) else TargetEngine({})
    planned_changes: dict[str, Mapping[str, str | None]] = {**request["siblings"]}
    if request.get("gets_default_exchange_manager") and needs_default_exchange_manager(path, request):
        planned_changes[EXCHANGE_MANAGER_FILE_NAME] = DEFAULT_EXCHANGE_SETTINGS
    return ServerConfig(
        raw_values={key: value for key, value in values.items() if value is not None},
        target=target,
        sibling_files=SiblingFiles(path if file_type == SERVER_FILE_TYPE else None, planned_changes),
        rules=request["rules"],
        default_role=_get_default_role(request, path),
    )


def _get_default_role(request: PropertiesRequest, path: str | None) -> str | None:
    if request["coordinator"] is None:
        return "coordinator" if path else None
    return "coordinator" if request["coordinator"] else "worker"


def _is_value_changed(key: str, old_value: str | None, new_value: str | None, target: TargetEngine) -> bool:
    if old_value is None or new_value is None:
        return old_value != new_value
    declaration = PropertyDeclaration() if is_secret(key) else target.get_declaration(key)
    # Trailing whitespace is insignificant only if the engine is known to trim it.
    dialect = target.dialect if target.engine else replace(target.dialect, trims=False)
    return not are_values_equivalent(declaration, old_value, new_value, dialect)


def _validate_request(
    request: PropertiesRequest, file_type: str, config: ServerConfig, translation: NodeFailureTranslation
) -> Iterator[Problem]:
    """Yield the problems that the controller found, and those of options that conflict with the node or each other."""
    yield from (Problem(**fields) for fields in request["problems"])
    yield from config.target.problems
    yield from translation.problems
    properties = request["properties"]
    for key, value in translation.settings.items():
        if key in properties and _is_value_changed(key, properties[key], value, config.target):
            yield Problem(key, properties[key], f"node_failure sets it to {value}", "Remove one of the two settings.")
    if file_type != SERVER_FILE_TYPE:
        if request["node_failure"]:
            yield Problem("node_failure", None, f"not valid for a {file_type} file", "Use it on config.properties.")
    elif request["coordinator"] is not None and config.role not in (None, config.default_role):
        cause = f"the file configures a {config.role}, so it was not validated as a {config.default_role}"
        yield config.create_problem("coordinator", cause, "Check the path.", "warning")


def _validate_file(
    file_type: str, document: PropertiesDocument, validator: KeyValidator, assigned_keys: Collection[str]
) -> Iterator[Problem]:
    config = validator.config
    if document.text.startswith(BYTE_ORDER_MARK):
        cause = "the file starts with a byte order mark, which the engine reads as part of the first key"
        yield Problem("line 1", None, cause, "Save it as UTF-8 without a BOM, or as ASCII.")
    entry_counts = Counter(entry.key for entry in document.entries)
    for entry in document.entries:
        if entry_counts[entry.key] > 1 and entry.value != document.values[entry.key]:
            cause = f"duplicate key; the different value on line {entry.line_number} is ignored"
            yield config.create_problem(entry.key, cause, "Remove one of the lines.", "warning")
    if file_type == SERVER_FILE_TYPE:
        yield from validator.validate_keys()
        yield from validate_cross_key_rules(config, assigned_keys)
    else:
        yield from validator.validate_declared_values()
        yield from validate_auxiliary_file(file_type, document.settings)


def _describe_unchecked_keys(keys: list[str]) -> Problem:
    names = format_name_list((key[:100] for key in keys), _MAX_LISTED_KEYS)
    cause = f"no engine jars are available, so these keys are unchecked: {names}"
    return Problem("install_dir", None, cause, "Set install_dir to validate them.", "warning")


def _find_sensitive_keys(target: TargetEngine, problems: list[Problem], removed_keys: list[str]) -> set[str]:
    """Return the secret keys that `is_secret` may miss: those that the jars mark as sensitive, and typos of them."""
    bindings_by_key = target.property_catalog.bindings_by_key if target.property_catalog else {}
    marked_keys = {key for key, bindings in bindings_by_key.items() if bindings[0].declaration.secret}
    typos = {key for key in removed_keys if key not in bindings_by_key and find_closest_match(key, marked_keys)}
    return marked_keys | typos | {problem.key for problem in problems if problem.value == MASK}


def _finalize_problems(
    problems: list[Problem], overruled_keys: list[str], fragment_labels: Mapping[str, str]
) -> list[Problem]:
    """Deduplicate `problems`, apply `overrule`, hide keys that are part of a secret, sort errors first and truncate."""
    problems = [
        replace(
            problem,
            key=fragment_labels.get(problem.key, problem.key),
            severity="warning" if problem.key in overruled_keys else problem.severity,
        )
        for problem in dict.fromkeys(problems)
    ]
    problems.sort(key=lambda problem: not problem.is_error)
    if omitted := problems[_MAX_REPORTED_ITEMS:]:
        summary = Problem("...", None, f"{len(omitted)} more problems", "Check the path.", omitted[0].severity)
        problems[_MAX_REPORTED_ITEMS:] = [summary]
    return problems
