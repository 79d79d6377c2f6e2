"""Validates and edits local files, with the same planners that the modules run on a node."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import FileError, read_file
from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import Problem, raise_on_errors
from ansible_collections.ebbtide.trino.plugins.module_utils._config.emrfs import emrfs_planner
from ansible_collections.ebbtide.trino.plugins.module_utils._config.file_edit import EditPlanner, FileEdit, edit_file
from ansible_collections.ebbtide.trino.plugins.module_utils._config.trino import properties_planner
from ansible_collections.ebbtide.trino.plugins.plugin_utils._formats.conversions import (
    EmrfsOptions,
    EngineOptions,
    Settings,
    TrinoOptions,
    build_emrfs_request,
    build_properties_request,
    from_emr_configurations,
    reject_unknown_options,
    validate_classifications,
)

type StrPath = str | os.PathLike[str]

_SUFFIX_BY_FIRST_BYTE = {b"[": ".json", b"{": ".json", b"<": ".xml"}


@dataclass(frozen=True)
class Report:
    """The result of a validation or an edit."""

    problems: list[Problem]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The other result fields of the corresponding module, such as `engine` or `worst_case_wait_seconds`."""
    changed: bool = False
    diff: str = ""
    """A unified diff with secrets masked. Empty unless the edit was called with `diff=True`."""
    backup_file: str | None = None

    @property
    def ok(self) -> bool:
        """Whether `problems` contains no error."""
        return not any(problem.is_error for problem in self.problems)


def validate_trino_properties(settings: Settings, **options: Unpack[TrinoOptions]) -> Report:
    """Validate `settings`. Invalid keys and values are returned in the report, not raised."""
    request = build_properties_request(settings, options)
    return _build_report(properties_planner.plan_properties_edit(None, None, request))


def validate_emrfs_site(settings: Settings, **options: Unpack[EmrfsOptions]) -> Report:
    """Validate `settings`. Invalid keys and values are returned in the report, not raised."""
    request = build_emrfs_request(settings, options)
    return _build_report(emrfs_planner.plan_emrfs_edit(None, None, request))


def check_file(path: StrPath, *, release: str | None = None, **options: Unpack[TrinoOptions]) -> Report:
    """Validate a properties file, an emrfs-site.xml or an EMR configurations JSON file."""
    path = os.fspath(path)
    return check_content(read_required_file(path), path, release, options)


def check_content(content: bytes, path: str | None, release: str | None, options: Settings) -> Report:
    """Validate `content`. The format is detected from the suffix of `path`, or else from the first character."""
    reject_unknown_options(options, TrinoOptions.__annotations__)
    first_byte = content[:4096].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    suffix = os.path.splitext(path or "")[1].lower()
    if suffix not in (".properties", ".yml", ".yaml", *_SUFFIX_BY_FIRST_BYTE.values()):
        suffix = _SUFFIX_BY_FIRST_BYTE.get(first_byte, "")
    if suffix == ".json":
        engine_options = {name: value for name, value in options.items() if name in EngineOptions.__annotations__}
        return Report(validate_classifications(from_emr_configurations(content), release, engine_options)[1])
    if suffix == ".xml":
        emrfs_request = build_emrfs_request({}, {"release": release, "overrule": options.get("overrule")})
        return _build_report(emrfs_planner.plan_emrfs_edit(content, path, emrfs_request))
    defaults = {"distribution": "emr"} if release else {}
    properties_request = build_properties_request({}, {**defaults, **options})
    return _build_report(properties_planner.plan_properties_edit(content, path, properties_request))


def edit_trino_properties(
    path: StrPath,
    settings: Settings,
    *,
    dry_run: bool = False,
    backup: bool = False,
    diff: bool = False,
    **options: Unpack[TrinoOptions],
) -> Report:
    """Edit a properties file in place. None removes a key. An error raises, and nothing is written."""
    request = build_properties_request(settings, options)
    request["diff"] = diff
    return _apply_edit(os.fspath(path), properties_planner.plan_properties_edit, request, dry_run, backup, diff)


def edit_emrfs_site(
    path: StrPath,
    settings: Settings,
    *,
    dry_run: bool = False,
    backup: bool = False,
    diff: bool = False,
    **options: Unpack[EmrfsOptions],
) -> Report:
    """Edit an emrfs-site.xml in place. None removes a key. An error raises, and nothing is written."""
    request = build_emrfs_request(settings, options)
    request["diff"] = diff
    return _apply_edit(os.fspath(path), emrfs_planner.plan_emrfs_edit, request, dry_run, backup, diff)


def read_required_file(path: str) -> bytes:
    content = read_file(path)
    if content is None:
        raise FileError(f"{path} does not exist. Check the path.")
    return content


def _build_report(edit: FileEdit[Mapping[str, Any]]) -> Report:
    return Report(list(edit.problems), edit.facts)


def _apply_edit[Request](
    path: str, plan: EditPlanner[Request, Mapping[str, Any]], request: Request, dry_run: bool, backup: bool, diff: bool
) -> Report:
    result = edit_file(path, plan, request, dry_run=dry_run, backup=backup)
    edit = result.edit
    problems = raise_on_errors(edit.problems)
    lines = difflib.unified_diff(edit.before.splitlines(), edit.after.splitlines(), path, path, lineterm="")
    return Report(problems, edit.facts, result.changed, "\n".join(lines) if diff else "", result.backup_file)
