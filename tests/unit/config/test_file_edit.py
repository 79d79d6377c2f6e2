"""Atomic writes, locking and backups."""

import errno
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import (
    FileError,
    LockTimeoutError,
    lock_parent_directory,
    read_file,
    write_file,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._common.problems import Problem
from ansible_collections.ebbtide.trino.plugins.module_utils._config.file_edit import FileEdit, edit_file


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"old\n")
    return tmp_path / "file"


def plan_append_line(content, path, request):
    return FileEdit((content or b"") + request["line"].encode() + b"\n", request.get("problems", ()), "", "", {})


@pytest.mark.root
def test_edit_preserves_metadata_and_symlink_and_backup_has_same_metadata(file):
    link = file.with_name("link")
    link.symlink_to(file.name)
    os.chown(file, 1234, 5678)
    file.chmod(0o640)
    os.setxattr(file, "user.label", b"kept")
    result = edit_file(str(link), plan_append_line, {"line": "new"}, backup=True)
    assert link.is_symlink()
    assert (file.read_bytes(), read_file(result.backup_file)) == (b"old\nnew\n", b"old\n")
    for path in (file, result.backup_file):
        status = os.stat(path)
        assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 5678, 0o640)
        assert os.getxattr(path, "user.label") == b"kept"


def test_default_acl_of_directory_does_not_widen_access(file):
    owner, user, group, mask, others, no_id = 1, 2, 4, 16, 32, 2**32 - 1
    entries = [(owner, 6, no_id), (user, 4, 1234), (group, 0, no_id), (mask, 4, no_id), (others, 0, no_id)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(file.parent, "system.posix_acl_default", acl)
    write_file(str(file), b"new\n")
    assert "system.posix_acl_access" not in os.listxattr(file)


@pytest.mark.root
def test_mounted_file_is_overwritten_only_with_unsafe_writes(file):
    program = f"""
import subprocess
from {edit_file.__module__} import FileEdit, FileError, edit_file
subprocess.run(["mount", "--bind", "file", "file"], check=True)
for allowed in (False, True):
    try:
        edit_file("file", lambda content, *_: FileEdit(content + b"new", (), "", "", None), {{}}, unsafe_writes=allowed)
    except FileError as error:
        print(type(error).__name__, error.__cause__.errno)
"""
    output = subprocess.check_output(["unshare", "--mount", sys.executable, "-c", program], cwd=file.parent, text=True)
    assert (output, file.read_bytes()) == (f"FileNotReplaceableError {errno.EBUSY}\n", b"old\nnew")


def test_open_reader_sees_complete_old_content(file):
    with file.open("rb") as reader:
        write_file(str(file), b"new\n", mode=0o600)
        assert reader.read() == b"old\n"
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new\n", 0o600)


def test_failed_write_keeps_old_file_and_removes_temporary_file(file):
    def raise_disk_full(temporary_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(FileError) as raised:
        write_file(str(file), b"new\n", before_replace=raise_disk_full)
    assert raised.value.__cause__.errno == errno.ENOSPC
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], b"old\n")


def test_concurrent_edits_lose_no_update(tmp_path):
    path = tmp_path / "new"
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: edit_file(str(path), plan_append_line, {"line": str(number)}), range(60)))
    assert sorted(map(int, path.read_text().split())) == list(range(60))


def test_edit_is_replanned_after_write_by_program_without_lock(file):
    def plan_during_external_write(content, path, request):
        if content == b"old\n":
            file.write_bytes(b"theirs\n")
        return plan_append_line(content, path, request)

    edit_file(str(file), plan_during_external_write, {"line": "ours"})
    assert file.read_bytes() == b"theirs\nours\n"


def test_lock_times_out(file):
    with (
        lock_parent_directory(str(file)),
        pytest.raises(LockTimeoutError),
        lock_parent_directory(str(file), timeout=0.02),
    ):
        pass


def test_dry_run_and_invalid_edit_write_nothing(file):
    assert edit_file(str(file), plan_append_line, {"line": "new"}, dry_run=True, backup=True).changed
    assert not edit_file(
        str(file), plan_append_line, {"line": "new", "problems": [Problem("k", None, "bad", "")]}
    ).changed
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], b"old\n")


def test_path_that_is_not_a_regular_file_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, expected_errno in [("pipe", None), (".", errno.EISDIR), ("absent/file", errno.ENOENT)]:
        with pytest.raises(FileError) as raised:
            edit_file(str(tmp_path / name), plan_append_line, {"line": "new"})
        assert getattr(raised.value.__cause__, "errno", None) == expected_errno
