"""Plans an edit of emrfs-site.xml and validates the resulting file. `file_edit.edit_file` writes the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypedDict

from ..._common.problems import Problem, ProblemFields
from ..._common.secrets import MASK, contains_secret, is_secret, mask_value
from ..._host.platforms import detect_platform, read_emr_metadata
from ..file_edit import FileEdit
from .key_catalog import EmrfsKeyCatalog, KeyRule
from .validation import EmrfsValidator
from .values import are_values_equivalent
from .xml_editor import EMPTY_CONFIGURATION_XML, apply_changes, find_secret_variables, render_masked_xml
from .xml_reader import HadoopXmlDocument

_MAX_PROBLEMS = 500


class _OptionalRequestKeys(TypedDict, total=False):
    diff: bool
    """Whether to render `FileEdit.before` and `FileEdit.after`."""


class EmrfsEditRequest(_OptionalRequestKeys):
    """The JSON that `emrfs_compiler` builds on the controller. Boot bundles store it, so the keys are fixed."""

    properties: dict[str, str | None]
    """The requested values. None removes a key."""
    release: str
    """The EMR release label, or an empty string to use the node's."""
    overrule: list[str]
    """Keys whose validation errors become warnings."""
    rules: dict[str, KeyRule]
    """The schema's rule for each known key, so that a node needs neither the schema file nor jsonschema."""
    problems: list[ProblemFields]
    """Problems found on the controller. The node reports them together with its own."""


class EmrfsFacts(TypedDict):
    """The result fields of `emrfs_site` that describe the edit. The module's RETURN documents each."""

    properties: dict[str, str | None]
    changed_keys: list[str]
    release: str | None
    worst_case_wait_seconds: dict[str, int | None]


def plan_emrfs_edit(content: bytes | None, path: str | None, request: EmrfsEditRequest) -> FileEdit[EmrfsFacts]:
    """Apply `request` to `content`, which is None if the file does not exist. Nothing is written.

    If `path` is None, the result is for another host, so neither includes nor this host's EMR metadata are read.
    """
    is_new = not (content or b"").strip()
    document = HadoopXmlDocument(EMPTY_CONFIGURATION_XML if is_new or content is None else content, path)
    key_catalog, requested = EmrfsKeyCatalog(request["rules"]), request["properties"]
    changes = {key: value for key, value in requested.items() if _is_value_changed(document, key_catalog, key, value)}
    problems = [Problem(**fields) for fields in request["problems"]]

    include_conflicts = list(_check_include_conflicts(document, changes))
    blocked_keys = {problem.key for problem in include_conflicts if problem.is_error}
    changes = {key: value for key, value in changes.items() if key not in blocked_keys}
    new_content = apply_changes(document, changes) if changes or path is None else content or b""
    new_settings = {key: value for key, value in {**document.settings, **changes}.items() if value is not None}
    if path and content is not None and is_new and not changes:
        problems.append(Problem(path, None, "Hadoop cannot parse an empty file", "Write <configuration/> to it."))

    emr_metadata = read_emr_metadata() if path else {}
    release = request["release"] or emr_metadata.get("release")
    masked_keys = find_secret_variables(document, changes)
    masked_keys |= {key for key in changes if _is_misspelled_secret_key(key_catalog, key)}
    # The validator adds the misspelled secret keys that are already in the file to masked_keys.
    validator = EmrfsValidator(new_settings, key_catalog, masked_keys, release, emr_metadata.get("region"))
    for problem in validator.validate_settings():
        problems.append(replace(problem, severity="warning") if problem.key in request["overrule"] else problem)
    problems += [*include_conflicts, *_check_ineffective_entries(document, changes, validator), *document.warnings]
    problems.sort(key=lambda problem: not problem.is_error)

    before = after = ""
    if changes and request.get("diff"):
        before = "" if is_new else render_masked_xml(document, masked_keys)
        after = render_masked_xml(HadoopXmlDocument(new_content, path), masked_keys, document.settings)
    facts: EmrfsFacts = {
        "properties": {
            key: value and (MASK if key in masked_keys else mask_value(key, value)) for key, value in requested.items()
        },
        "changed_keys": list(changes),
        "release": release,
        "worst_case_wait_seconds": validator.compute_worst_case_waits(),
    }
    secret_keys = [
        key for key, value in requested.items() if contains_secret("secret" if key in masked_keys else key, value)
    ]
    other_readers = "Hadoop's services and jobs" if path and detect_platform() == "emr" else ""
    return FileEdit(new_content, problems[:_MAX_PROBLEMS], before, after, facts, secret_keys, other_readers)


def _is_value_changed(document: HadoopXmlDocument, key_catalog: EmrfsKeyCatalog, key: str, value: str | None) -> bool:
    if value is None:
        return key in document.effective_entries
    if key not in document.settings:
        return True
    return not are_values_equivalent(key_catalog.get_rule(key), document.settings[key], value)


def _is_misspelled_secret_key(key_catalog: EmrfsKeyCatalog, key: str) -> bool:
    return key_catalog.get_rule(key) is None and is_secret(key_catalog.suggest_key(key) or "")


def _check_include_conflicts(document: HadoopXmlDocument, changes: Mapping[str, str | None]) -> Iterator[Problem]:
    """Report the `changes` that an included file prevents or also sets. Included files are never written."""
    for entry in document.entries:
        if not entry.included_from or entry.name not in changes:
            continue
        is_effective = entry is document.effective_entries[entry.name]
        if changes[entry.name] is None:
            cause = f"cannot remove a key that is set on {entry.location}"
            yield Problem(entry.name, None, cause, "Remove it from the included file.")
        elif is_effective and entry.final:
            cause = f"cannot override a key that is final on {entry.location}"
            yield Problem(entry.name, None, cause, "Change it in the included file.")
        elif is_effective:
            cause = f"the new value overrides {entry.location}"
            yield Problem(entry.name, None, cause, "Consider changing it in the included file instead.", "warning")


def _check_ineffective_entries(
    document: HadoopXmlDocument, changes: Mapping[str, str | None], validator: EmrfsValidator
) -> Iterator[Problem]:
    """Warn about the entries that Hadoop will ignore after `changes` are applied."""
    for entry in document.entries:
        key, effective_entry = entry.name, document.effective_entries[entry.name]
        if entry.included_from or (key in changes and (changes[key] is None or effective_entry.included_from)):
            continue
        value = changes.get(key, effective_entry.value)
        if entry is effective_entry and value is None:
            cause = f"the entry on {entry.location} has no value, so Hadoop ignores it"
            yield validator.create_problem(key, cause, "Add a value, or remove the entry.")
        elif entry is not effective_entry and entry.value != value:
            reason = "is final" if effective_entry.final else "overrides it"
            cause = f"the duplicate on {entry.location} is ignored, because {effective_entry.location} {reason}"
            yield validator.create_problem(key, cause, "Remove one of the entries.")
