"""Install, upgrade and remove an agent on this host. Requires root and systemd, but not Ansible."""

from __future__ import annotations

import grp
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._agent.paths import (
    CODE_ROOT,
    DRAIN_STATE_DIRECTORY,
    ENGINE_DROP_IN_NAME,
    RUNTIME_ROOT,
    SETTINGS_ROOT,
    STATE_ROOT,
    SYSTEMD_UNIT_DIRECTORY,
    AgentPaths,
)
from .._common.errors import EbbtideError
from .._common.files import lock_parent_directory, read_file, write_file
from .._drain.store import DrainStore
from .._host.systemd import run_systemctl
from . import host, unit_files
from .agent_status import get_agent_status
from .deployment import AgentDeployment
from .release import AgentRelease


class ArtifactRequiredError(EbbtideError):
    """The release is not on this host. Nothing was changed; call again with an artifact."""


class FileState(NamedTuple):
    content: bytes
    mode: int = 0o644
    owner_uid: int | None = 0
    """None if the user does not exist yet."""


FileStates = Mapping[Path, "FileState | None"]


@dataclass
class InstallResult:
    changes: list[str] = field(default_factory=list)
    diffs: list[dict[str, str]] = field(default_factory=list)
    health: Mapping[str, Any] | None = None


def install_agent(
    deployment: AgentDeployment, revision: str, artifact: Path | None, *, dry_run: bool = False
) -> InstallResult:
    """Install or upgrade an agent. If it fails validation or does not start, the previous one is restored.

    Raise `ArtifactRequiredError` if `revision` is not unpacked yet and `artifact` is None.
    """
    paths, result = AgentPaths(deployment["name"]), InstallResult()
    release = AgentRelease(paths.code_directory, revision, deployment["requirements"])
    with _hold_install_lock():
        if not release.directory.is_dir():
            if not artifact and not dry_run:
                raise ArtifactRequiredError
            result.changes.append(f"unpack {release.directory}")
        if host.find_user_id(paths.user) is None:
            result.changes.append(f"add user {paths.user}")
        _record_differences(_build_desired_files(deployment, release), paths, result)
        if result.changes or paths.incomplete_install_marker.exists() or not _is_enabled_and_running(paths.unit_name):
            result.changes.append(f"restart {paths.unit_name}")
            if not dry_run:
                _apply_deployment(deployment, release, artifact)
    if not dry_run and (status := get_agent_status(paths.name)):
        result.health = status["health"]
    return result


def remove_agent(name: str, dry_run: bool = False) -> InstallResult:
    paths, result = AgentPaths(name), InstallResult()
    with _hold_install_lock():
        files = [paths.unit_file, paths.settings, paths.secrets_file, *_list_drop_ins(paths)]
        directories = [
            SYSTEMD_UNIT_DIRECTORY / f"{paths.unit_name}.d",
            paths.code_directory,
            paths.state_directory,
            paths.runtime_directory,
        ]
        result.changes += [f"remove {path}" for path in (*files, *directories) if path.exists()]
        if has_user := host.find_user_id(paths.user) is not None:
            result.changes.append(f"remove user {paths.user}")
        if result.changes and not dry_run:
            _stop_unit(paths)
            _write_files(dict.fromkeys(files))
            for directory in filter(Path.exists, directories):
                shutil.rmtree(directory)
            if name == "autoscale":
                _revoke_drain_state_access()
            for root in (CODE_ROOT, SETTINGS_ROOT, STATE_ROOT, RUNTIME_ROOT):
                _remove_empty_directory(root)
            run_systemctl("daemon-reload")
            if has_user:
                host.remove_user(paths.user)
    return result


@contextmanager
def _hold_install_lock() -> Iterator[None]:
    host.require_systemd_and_root()
    umask = os.umask(0o022)  # With a stricter umask, the agent could not read its own code.
    try:
        with lock_parent_directory(str(SYSTEMD_UNIT_DIRECTORY / "ebbtide"), timeout=300):
            yield
    except OSError as error:
        raise EbbtideError(f"Cannot change {error.filename or 'the agent'}: {error.strerror}.") from error
    finally:
        os.umask(umask)


def _build_desired_files(deployment: AgentDeployment, release: AgentRelease) -> FileStates:
    paths = AgentPaths(deployment["name"])
    secrets = FileState(_encode_json(deployment["secrets"]), 0o400, host.find_user_id(paths.user))
    files: dict[Path, FileState | None] = {
        **dict.fromkeys(_list_drop_ins(paths)),
        paths.secrets_file: secrets if deployment["secrets"] else None,
        paths.settings: FileState(_encode_json(deployment["settings"])),
        paths.launcher: FileState(release.launcher_script.encode(), 0o755),
        paths.unit_file: FileState(unit_files.render_agent_unit(paths, deployment["engine_unit"]).encode()),
    }
    if deployment["name"] == "watch-notices" and deployment["engine_unit"]:
        files[SYSTEMD_UNIT_DIRECTORY / f"{deployment['engine_unit']}.d" / ENGINE_DROP_IN_NAME] = FileState(
            unit_files.render_engine_drop_in(paths).encode()
        )
    return files


def _list_drop_ins(paths: AgentPaths) -> list[Path]:
    return sorted(SYSTEMD_UNIT_DIRECTORY.glob(f"*.d/{ENGINE_DROP_IN_NAME}")) if paths.name == "watch-notices" else []


def _encode_json(settings: Mapping[str, Any]) -> bytes:
    return json.dumps(settings, indent=2, sort_keys=True).encode() + b"\n"


def _read_file_state(path: Path) -> FileState | None:
    content = read_file(str(path))
    return None if content is None else FileState(content, path.stat().st_mode & 0o7777, path.stat().st_uid)


def _record_differences(desired: FileStates, paths: AgentPaths, result: InstallResult) -> None:
    for path, after in desired.items():
        if (before := _read_file_state(path)) == after:
            continue
        result.changes.append(f"{'write' if after else 'remove'} {path}")
        old_text, new_text = (file.content.decode(errors="replace") if file else "" for file in (before, after))
        if path == paths.secrets_file:
            old_text, new_text = old_text and "(secrets)\n", new_text and "(other secrets)\n"
        result.diffs.append(
            {"before_header": str(path), "after_header": str(path), "before": old_text, "after": new_text}
        )


def _is_enabled_and_running(unit: str) -> bool:
    properties = run_systemctl("show", "--property=ActiveState,UnitFileState", unit).split()
    return set(properties) == {"ActiveState=active", "UnitFileState=enabled"}


def _apply_deployment(deployment: AgentDeployment, release: AgentRelease, artifact: Path | None) -> None:
    paths = AgentPaths(deployment["name"])
    if host.find_user_id(paths.user) is None:
        host.add_user(paths.user)
    if artifact and not release.directory.is_dir():
        release.unpack_artifact(artifact)
    if paths.name == "autoscale":
        _grant_drain_state_access(paths.user)
    desired = _build_desired_files(deployment, release)
    _validate_as_agent_user(paths, release, desired)
    previous = {path: _read_file_state(path) for path in desired}
    paths.incomplete_install_marker.touch()
    try:
        _write_files(desired)
        _start_unit(paths)
    except EbbtideError as error:
        raise EbbtideError(f"{error}\n{_roll_back_install(paths, previous)}") from None
    paths.incomplete_install_marker.unlink()
    release.remove_other_releases()


def _grant_drain_state_access(user: str) -> None:
    DRAIN_STATE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    _set_drain_state_ownership(grp.getgrnam(user).gr_gid, 0o2775)


def _revoke_drain_state_access() -> None:
    """Keep the records of active drains for the playbooks, owned by root, because the group id can be reused."""
    if not DRAIN_STATE_DIRECTORY.exists():
        return
    _set_drain_state_ownership(0, 0o755)
    with suppress(EbbtideError):
        if not DrainStore(str(STATE_ROOT)).read_state().records:
            shutil.rmtree(DRAIN_STATE_DIRECTORY)


def _set_drain_state_ownership(group: int, mode: int) -> None:
    for path in (DRAIN_STATE_DIRECTORY, *DRAIN_STATE_DIRECTORY.iterdir()):
        os.chown(path, 0, group, follow_symlinks=False)
    DRAIN_STATE_DIRECTORY.chmod(mode)


def _validate_as_agent_user(paths: AgentPaths, release: AgentRelease, desired: FileStates) -> None:
    """Run the new release's `--check` as the agent's user, so that a file only root can read fails here."""
    with tempfile.TemporaryDirectory(dir=paths.code_directory) as directory:
        os.chmod(directory, 0o755)
        _write_files(
            {
                Path(directory, path.name): desired[path]
                for path in (paths.settings, paths.secrets_file)
                if desired[path]
            }
        )
        try:
            host.run_command(
                [*release.command, paths.name, "--check", f"--config={directory}/{paths.settings.name}"], paths.user
            )
        except EbbtideError as error:
            raise EbbtideError(
                f"Validation as user {paths.user} failed; the installed settings are unchanged. {error}"
            ) from None


def _write_files(files: FileStates) -> None:
    for path, file in files.items():
        if file is None:
            path.unlink(missing_ok=True)
            if path.name == ENGINE_DROP_IN_NAME:
                _remove_empty_directory(path.parent)
        elif file != _read_file_state(path):
            path.parent.mkdir(exist_ok=True)
            write_file(str(path), file.content, mode=file.mode)
            os.chown(path, file.owner_uid or 0, 0)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _start_unit(paths: AgentPaths) -> None:
    since = f"--since=@{int(time.time())}"
    run_systemctl("enable", "--no-reload", paths.unit_name)
    run_systemctl("daemon-reload")
    try:
        run_systemctl("restart", paths.unit_name)
    except EbbtideError:
        journal = host.run_command(["journalctl", "--output=cat", "--lines=12", since, f"--unit={paths.unit_name}"])
        raise EbbtideError(f"{paths.unit_name} did not start:\n{journal.strip()}") from None


def _stop_unit(paths: AgentPaths) -> None:
    if paths.unit_file.exists():
        run_systemctl("disable", "--now", "--no-reload", paths.unit_name)
        with suppress(EbbtideError):  # A unit that stopped cleanly is no longer loaded.
            run_systemctl("reset-failed", paths.unit_name)


def _roll_back_install(paths: AgentPaths, previous: FileStates) -> str:
    """Restore the `previous` files, and return a message that describes the resulting state."""
    if previous[paths.unit_file]:
        _write_files(previous)
        _start_unit(paths)
        paths.incomplete_install_marker.unlink()
        return "Rolled back: the previous code and settings are running."
    _stop_unit(paths)
    _write_files(previous)
    run_systemctl("daemon-reload")
    return "Rolled back: the agent is not installed."
