"""Size-limited reads, atomic writes that preserve metadata, and a lock that serializes writers."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
import struct
import time
from collections.abc import Iterator
from typing import Callable, NamedTuple

from .errors import EbbtideError

MAX_FILE_BYTES = 8 * 1024 * 1024
LOCK_TIMEOUT_SECONDS = 30.0
# The kernel derives these attributes from the content, so they must not be copied.
_CONTENT_HASH_ATTRIBUTES = ("security.ima", "security.evm")
_ACL_ATTRIBUTE = "system.posix_acl_access"
# The kernel's binary format, from <linux/posix_acl.h> and <linux/posix_acl_xattr.h>.
_ACL_VERSION, _ACL_NO_ID = 2, 2**32 - 1
_ACL_USER_OBJ, _ACL_USER, _ACL_GROUP_OBJ, _ACL_MASK, _ACL_OTHER = 1, 2, 4, 16, 32


class FileError(EbbtideError):
    """A file could not be read or written."""


class FileNotReplaceableError(FileError):
    """The file cannot be replaced by a rename, although it may be writable in place."""


class LockTimeoutError(FileError):
    """Another process held the lock on a directory for longer than the timeout."""


class FileAccess(NamedTuple):
    """The only users who can read a private file."""

    uid: int
    gid: int | None = None
    """A group that also has read permission."""
    reader_uid: int | None = None
    """A user who also has read permission, through an ACL."""


def read_file(path: str, limit: int = MAX_FILE_BYTES) -> bytes | None:
    """Return the file's content, or None if it does not exist. More than `limit` bytes raise `FileError`."""
    try:
        # Without O_NONBLOCK, opening a named pipe would block indefinitely.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise FileError(f"{path} is not a regular file. Specify the path of a file.")
            content = file.read(limit + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FileError(f"Cannot read {path:.1000}: {_format_os_error(error)}") from error
    except ValueError as error:
        raise FileError(
            f"{path!a:.200} contains a character that is invalid in a file name. Check the path."
        ) from error
    if len(content) > limit:
        raise FileError(f"{path} is larger than the limit of {limit / 2**20:g} MB. Check the path.")
    return content


def write_file(
    path: str,
    content: bytes,
    *,
    mode: int | None = None,
    reference_path: str | None = None,
    inherit_metadata: bool = True,
    before_replace: Callable[[str], object] | None = None,
    access: FileAccess | None = None,
) -> None:
    """Atomically and durably replace or create a file. If `path` is a symlink, its target is replaced.

    Owner, mode and extended attributes (SELinux label, ACL) are copied from `reference_path`, which defaults to `path`.
    Without `inherit_metadata` the current user owns the file, so that several users can write to a shared directory.
    `before_replace` is called with the path of the temporary file, before the content is written to it.
    `access` overrides `mode` and `before_replace`: no other user can open the file at any time, even while it is empty.
    """
    path = os.path.realpath(path)
    directory, name = os.path.split(path)
    temporary_path = os.path.join(directory, f".{name[:100]}.{os.urandom(6).hex()}")
    metadata_source = reference_path or path
    copies_metadata = inherit_metadata and os.path.exists(metadata_source)
    try:
        # Start with 0600 unless the umask determines the final mode, because the content may be secret.
        initial_mode = 0o600 if copies_metadata or access or mode is not None else 0o666
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, initial_mode)) as file:
            if copies_metadata:
                _copy_metadata(metadata_source, temporary_path, with_access=access is None)
            if access:
                set_access(temporary_path, access)
            else:
                if mode is not None:
                    os.chmod(temporary_path, mode)
                if before_replace:
                    before_replace(temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, path)
        with _open_directory(directory) as descriptor:
            os.fsync(descriptor)
    except OSError as error:
        is_irreplaceable = error.errno in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS)
        raise (FileNotReplaceableError if is_irreplaceable else FileError)(
            f"Cannot write {path}: {_format_os_error(error)}"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary_path)


def set_access(path: str, access: FileAccess) -> None:
    """Restrict read permission on the existing file `path` to the users in `access`."""
    group_bits = 0 if access.gid is None else 4
    try:
        os.chown(path, access.uid, -1 if access.gid is None else access.gid)
        if access.reader_uid is None:
            if _ACL_ATTRIBUTE in _read_extended_attributes(path):
                os.removexattr(path, _ACL_ATTRIBUTE)
            os.chmod(path, 0o600 | group_bits << 3)
            return
        entries = (
            (_ACL_USER_OBJ, 6, _ACL_NO_ID),
            (_ACL_USER, 4, access.reader_uid),
            (_ACL_GROUP_OBJ, group_bits, _ACL_NO_ID),
            (_ACL_MASK, 4, _ACL_NO_ID),
            (_ACL_OTHER, 0, _ACL_NO_ID),
        )
        acl = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
        os.setxattr(path, _ACL_ATTRIBUTE, acl)
    except OSError as error:
        raise FileError(
            f"Cannot restrict a file with a secret in {os.path.dirname(path)} to the engine's user: {error.strerror}. "
            "Run as root (`become: true`) or as that user, or set owner and mode."
        ) from error


def overwrite_file(path: str, content: bytes) -> None:
    """Write in place. This is not atomic, but a file that is bind-mounted into a container cannot be replaced."""
    try:
        with open(path, "r+b") as file:
            file.write(content)
            file.truncate()
    except OSError as error:
        raise FileError(f"Cannot write {path}: {_format_os_error(error)}") from error


@contextlib.contextmanager
def lock_parent_directory(path: str, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
    """Hold an exclusive lock on the directory of `path`. The file cannot be locked, because a write replaces it."""
    directory = os.path.dirname(os.path.realpath(path))
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(_open_directory(directory))
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise LockTimeoutError(
                        f"Timed out after {timeout:g}s waiting for the lock on {directory}. `lslocks` shows its holder."
                    )
                time.sleep(0.01)
        except OSError as error:
            raise FileError(f"Cannot write {path}: {_format_os_error(error)}") from error
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def _open_directory(directory: str) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _copy_metadata(source: str, target: str, with_access: bool) -> None:
    """Copy the extended attributes to `target` and, if `with_access`, the owner, mode and ACL."""
    status = os.stat(source)
    source_attributes, target_attributes = _read_extended_attributes(source), _read_extended_attributes(target)
    if with_access:
        os.chown(target, status.st_uid, status.st_gid)
    else:
        source_attributes.pop(_ACL_ATTRIBUTE, None)
    # The directory's default ACL must not widen access to a file that had none.
    if _ACL_ATTRIBUTE in target_attributes.keys() - source_attributes.keys():
        os.removexattr(target, _ACL_ATTRIBUTE)
    for name, value in source_attributes.items() - target_attributes.items():
        os.setxattr(target, name, value)
    if with_access:
        os.chmod(target, stat.S_IMODE(status.st_mode))


def _read_extended_attributes(path: str) -> dict[str, bytes]:
    try:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return {name: os.getxattr(path, name) for name in names if name not in _CONTENT_HASH_ATTRIBUTES}


def _format_os_error(error: OSError) -> str:
    fixes = {
        errno.ENOENT: "The parent directory does not exist: check the path, and that the software is installed.",
        errno.EISDIR: "Specify the path of a file.",
        errno.EACCES: "Run as root (`become: true`), or as the owner of the file and its directory.",
        errno.EPERM: "Run as root (`become: true`) to preserve the owner. `lsattr` shows if the file is immutable.",
        errno.EBUSY: "The file is a mount point: mount its directory instead, or set `unsafe_writes`.",
        errno.ENOSPC: "Free space on that file system.",
    }
    return f"{error.strerror}. {fixes.get(error.errno or 0, '')}".rstrip()
