"""Edit a configuration file: lock, read, plan, validate, restrict access if it gets a secret, and replace atomically.

`edit_file` does the I/O for every file format. An `EditPlanner` computes and validates the new content.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Generic, NamedTuple, Optional, TypeVar

from .._common.files import (
    MAX_FILE_BYTES,
    FileAccess,
    FileError,
    FileNotReplaceableError,
    lock_parent_directory,
    overwrite_file,
    read_file,
    set_access,
    write_file,
)
from .._common.problems import Problem
from .._host.engine_user import find_config_directory, find_engine_uid

RequestT = TypeVar("RequestT")
FactsT = TypeVar("FactsT", covariant=True)

_MAX_EDIT_ATTEMPTS = 5


@dataclass(frozen=True)
class FileEdit(Generic[FactsT]):
    """The planned content of a file, and the result of validating it."""

    content: bytes
    problems: Sequence[Problem]
    before: str
    """The text before the edit, with secrets masked. Like `after`, it may be empty unless the request sets `diff`."""
    after: str
    facts: FactsT
    """The JSON-serializable fields that a module adds to its result."""
    secret_keys: Sequence[str] = ()
    """The requested keys whose values contain a secret."""
    other_readers: str = ""
    """Names the programs other than the engine that read the file as other users, if there are any."""

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.is_error]


EditPlanner = Callable[[Optional[bytes], Optional[str], RequestT], FileEdit[FactsT]]
"""Takes the current content (None if the file does not exist), the path and the request. It writes nothing."""


@dataclass(frozen=True)
class FileEditResult(Generic[FactsT]):
    edit: FileEdit[FactsT]
    changed: bool
    backup_file: str | None = None


class RequestedAccess(NamedTuple):
    """A task's `owner`, `group` and `mode` options. None means that the option is not set."""

    uid: int | None = None
    gid: int | None = None
    has_mode: bool = False


_NO_FILE_OPTIONS = RequestedAccess()


def edit_file(
    path: str,
    planner: EditPlanner[RequestT, FactsT],
    request: RequestT,
    *,
    dry_run: bool = False,
    backup: bool = False,
    unsafe_writes: bool = False,
    before_replace: Callable[[str], object] | None = None,
    requested_access: RequestedAccess = _NO_FILE_OPTIONS,
) -> FileEditResult[FactsT]:
    """Write the content that `planner` computes from `request`, unless the planned edit has errors.

    If the request contains a secret, a new or world-readable file becomes private, unless `requested_access` has a
    mode. `before_replace` is passed to `write_file`.
    """
    with contextlib.nullcontext() if dry_run else lock_parent_directory(path):
        for _ in range(_MAX_EDIT_ATTEMPTS):
            original = read_file(path)
            edit, access = _plan_access(path, planner(original, path, request), requested_access)
            is_same_content = edit.content == (original or b"")
            if edit.errors or (is_same_content and access is None):
                return FileEditResult(edit, changed=False)
            if len(edit.content) > MAX_FILE_BYTES:
                raise FileError(f"With these settings, {path} would exceed the limit of {MAX_FILE_BYTES // 2**20} MB.")
            if dry_run:
                problems = [*edit.problems, *_check_parent_directory(path)]
                return FileEditResult(replace(edit, problems=problems), changed=True)
            if access and is_same_content:
                set_access(path, access)
                return FileEditResult(edit, changed=True)
            # Other programs do not take the lock, so plan again if the file changed during planning.
            if read_file(path) == original:
                backup_file = _create_backup(path, original) if backup and original is not None else None
                _write_content(path, edit.content, unsafe_writes, before_replace, access)
                return FileEditResult(edit, changed=True, backup_file=backup_file)
    raise FileError(f"Another program modified {path} during each of {_MAX_EDIT_ATTEMPTS} attempts. Retry later.")


def _check_parent_directory(path: str) -> list[Problem]:
    """Report a missing directory as a warning, because in a dry run an earlier task may not have created it."""
    if os.path.isdir(os.path.dirname(os.path.realpath(path))):
        return []
    fix = "Check the path, and that the software is installed."
    return [Problem("path", path, "the parent directory does not exist", fix, "warning")]


def _create_backup(path: str, content: bytes) -> str:
    """Write `content` to a backup file and return its path. It may contain secrets, so it is never world-readable."""
    backup_file = f"{path}.{os.getpid()}.{time.strftime('%Y-%m-%d@%H:%M:%S')}~"
    # The engine needs read permission, because the backup may be restored by a rename.
    access = plan_private_access(path, _NO_FILE_OPTIONS)[0] if is_world_readable(path) else None
    write_file(backup_file, content, reference_path=path, access=access)
    return backup_file


def _write_content(
    path: str,
    content: bytes,
    unsafe_writes: bool,
    before_replace: Callable[[str], object] | None,
    access: FileAccess | None,
) -> None:
    try:
        write_file(path, content, before_replace=before_replace, access=access)
    except FileNotReplaceableError:
        if not unsafe_writes:
            raise
        if access:
            set_access(path, access)
        overwrite_file(path, content)


def _plan_access(
    path: str, edit: FileEdit[FactsT], requested: RequestedAccess
) -> tuple[FileEdit[FactsT], FileAccess | None]:
    """Return `edit` with any access problems added, and the access to set, or None to keep the current access.

    A file that is not world-readable keeps its access, because the operator has already chosen its readers.
    """
    exists = os.path.exists(path)
    if edit.errors or not edit.secret_keys or requested.has_mode or (exists and not is_world_readable(path)):
        return edit, None
    if edit.other_readers and requested.gid is None:
        cause = f"a secret in a world-readable file, which cannot be private because {edit.other_readers} read it"
        fix = "Give the file a group that contains their users and the engine's, and mode 0640."
        return replace(edit, problems=[Problem(edit.secret_keys[0], None, cause, fix), *edit.problems]), None
    access, problems = plan_private_access(path, requested)
    if exists:
        cause = "a secret, so other users lose read permission on the file"
        problems.append(Problem(edit.secret_keys[0], None, cause, "Set group to allow more readers.", "warning"))
    return replace(edit, problems=[*edit.problems, *problems]), access


def plan_private_access(path: str, requested: RequestedAccess) -> tuple[FileAccess, list[Problem]]:
    """Return the access for a new or world-readable file, and a warning if the engine's user is unknown."""
    engine_uid = find_engine_uid(path)
    config_path = find_config_directory(path) / "config.properties"
    uid, gid, problems = engine_uid, requested.gid, []
    if engine_uid is None:
        candidates = (Path(path), config_path, config_path.parent)
        owner_uids = (candidate.stat().st_uid for candidate in candidates if os.path.exists(candidate))
        uid = next(filter(None, owner_uids), os.geteuid())
        config_status = config_path.stat() if config_path.exists() else None
        if config_status and gid is None and config_status.st_mode & (stat.S_IRGRP | stat.S_IROTH) == stat.S_IRGRP:
            # The engine can read config.properties, as its owner or through its group.
            uid, gid = config_status.st_uid, config_status.st_gid
        elif requested.uid is None and requested.gid is None and uid == 0:
            cause = "the file contains a secret and the engine's user is unknown, so only root can read it"
            problems.append(Problem(path, None, cause, "Make the engine's user its owner.", "warning"))
    if requested.uid is not None:
        uid = requested.uid
    elif uid is None or os.geteuid() != 0:  # Only root can change an owner.
        uid = os.geteuid()
    reader_uid = None if engine_uid in (0, uid) else engine_uid
    return FileAccess(uid, gid, reader_uid), problems


def is_world_readable(path: str) -> bool:
    return bool(os.stat(path).st_mode & stat.S_IROTH)
