"""The engine on this host: its files, settings, process and systemd unit."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._common.errors import EbbtideError
from .._common.files import read_file
from .._common.properties_file import MalformedPropertiesError, parse_properties
from .installation import AmbiguousEngineError, Installation, find_installation
from .processes import EngineProcess, list_engine_processes, list_process_chain
from .systemd import DEFAULT_ENGINE_UNITS, SystemdUnit, list_command_paths, list_loaded_units

_DEFAULT_SYMLINKS = [
    Path(pattern.format(engine))
    for pattern in (
        "/etc/{}/conf",
        "/etc/{}",
        "/usr/lib/{}",
        "/opt/{}/current",
        "/opt/{}",
        "/opt/{}-server",
        "/usr/local/{}",
    )
    for engine in ("trino", "presto")
]
# A file written just before the process started can appear one clock tick newer. The JVM reads no file this early.
_START_MARGIN_SECONDS = 0.1


@dataclass(frozen=True)
class LocalNode:
    config_path: Path
    installation: Installation | None
    process: EngineProcess | None
    unit: SystemdUnit | None
    settings: Mapping[str, str]
    """config.properties, overridden by node.properties, as in the launcher."""

    @property
    def etc_dir(self) -> Path:
        return self.config_path.parent

    @property
    def is_coordinator(self) -> bool:
        return self._get_boolean("coordinator", default=True)

    @property
    def url(self) -> str:
        """The URL at which this host reaches its own engine."""
        address = self.settings.get("node.bind-ip", "0.0.0.0")
        if self._get_boolean("http-server.http.enabled", default=True):
            scheme, port, any_address = "http", "8080", "127.0.0.1"
        else:
            scheme, port, any_address = "https", "8443", self.settings.get("node.internal-address") or socket.getfqdn()
        host = any_address if address in ("0.0.0.0", "::") else address
        port = self.settings.get(f"http-server.{scheme}.port", port)
        return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

    @property
    def coordinator_url(self) -> str | None:
        url = self.settings.get("discovery.uri", "").rstrip("/")
        if url and "${" not in url:
            return url
        return self.url if self.is_coordinator else None

    def reload_settings(self) -> LocalNode:
        return replace(self, settings=_read_launch_settings(self.config_path))

    def resolve_path(self, path: str) -> Path:
        """Resolve `path` as the engine does. Its working directory is `node.data-dir`, where `etc` is a symlink."""
        if Path(path).parts[:1] == ("etc",):
            return self.etc_dir / Path(path).relative_to("etc")
        install_dir = self.installation.install_dir if self.installation else self.etc_dir.parent
        return Path(self.settings.get("node.data-dir") or install_dir, path)

    def list_properties_files(self) -> list[Path]:
        other_paths = (
            path for pattern in ("*.properties", "catalog/*.properties") for path in self.etc_dir.glob(pattern)
        )
        return sorted({self.config_path, *other_paths})

    def list_files_changed_since_start(self, other_paths: Iterable[Path] = ()) -> list[Path]:
        """Return the configuration files and `other_paths` that were modified after the process started."""
        if self.process is None:
            return []
        paths = {self.etc_dir / "jvm.config", *self.list_properties_files(), *other_paths}
        start_time = self.process.started_at + _START_MARGIN_SECONDS
        return sorted(path for path in paths if os.path.exists(path) and path.stat().st_mtime > start_time)

    def _get_boolean(self, key: str, default: bool) -> bool:
        return self.settings.get(key, str(default)).lower() == "true"


def find_node(
    install_dir: str | None = None, config_path: str | None = None, service: str | None = None
) -> LocalNode | None:
    """Return this host's engine, or None. Omitted arguments come from its process, else from default locations."""
    process = _find_running_process(install_dir, config_path)
    unit = _find_engine_unit(service, process)
    if process is None and unit:
        process = _find_previous_version_process(unit, install_dir, config_path)
    if process:
        stable_install_dir, stable_config_path = find_stable_paths(process, list_command_paths(unit) if unit else [])
        config_path = config_path or stable_config_path
        install_dir = install_dir or stable_install_dir
    installation = find_installation(install_dir, config_path)
    path = config_path or (installation and installation.config_path)
    if not path:
        return None
    return LocalNode(Path(path), installation, process, unit, _read_launch_settings(Path(path)))


def require_node(node: LocalNode | None) -> LocalNode:
    if node is None:
        raise EbbtideError(
            "No Trino or Presto process or installation was found on this host. Set install_dir or config_path "
            "(for the roles and playbooks, ebbtide_install_dir or ebbtide_config_path)."
        )
    return node


def require_configured_node(node: LocalNode | None) -> LocalNode:
    """Also require config.properties to exist, because `coordinator` defaults to true without it."""
    node = require_node(node)
    if not node.config_path.exists():
        raise EbbtideError(
            f"{node.config_path} does not exist. Set config_path (for the roles and playbooks, ebbtide_config_path) "
            "to the engine's config.properties, or configure the engine first."
        )
    return node


def read_settings(path: Path) -> dict[str, str]:
    try:
        return parse_properties(read_file(str(path)) or b"")
    except MalformedPropertiesError as error:
        raise MalformedPropertiesError(f"{path}: {error}") from error


def _read_launch_settings(config_path: Path) -> dict[str, str]:
    return {**read_settings(config_path), **read_settings(config_path.with_name("node.properties"))}


def _find_running_process(install_dir: str | None, config_path: str | None) -> EngineProcess | None:
    def is_same_path(requested_path: str | None, actual_path: str | None) -> bool:
        return not requested_path or (
            actual_path is not None and os.path.realpath(requested_path) == os.path.realpath(actual_path)
        )

    matches = [
        process
        for process in list_engine_processes()
        # After an upgrade the old version may still be running, so prefer to match on `config_path`.
        if (
            is_same_path(config_path, process.config_path)
            if config_path
            else is_same_path(install_dir, process.install_dir)
        )
    ]
    if len({os.path.realpath(process.config_path) for process in matches}) > 1:
        paths = " and ".join(sorted(process.config_path for process in matches))
        raise AmbiguousEngineError(f"Multiple engines are running, with {paths}. Set config_path to select one.")
    return min(matches, key=lambda process: process.started_at, default=None)


def _find_previous_version_process(
    unit: SystemdUnit, install_dir: str | None, config_path: str | None
) -> EngineProcess | None:
    """Return the process that `unit` started before a symlink in `config_path` or `install_dir` was retargeted."""
    requested_path = config_path or install_dir
    if not requested_path or os.path.realpath(requested_path) == os.path.abspath(requested_path):
        return None
    return find_unit_process(unit)


def find_unit_process(unit: SystemdUnit) -> EngineProcess | None:
    """Return the engine process that is in the unit's cgroup or descends from its main process."""
    candidates = (
        process
        for process in list_engine_processes()
        if process.unit == unit.name or unit.main_pid in list_process_chain(process.pid)
    )
    return next(candidates, None)


def _find_engine_unit(service: str | None, process: EngineProcess | None) -> SystemdUnit | None:
    if service:
        return next(iter(list_loaded_units(service)), None)
    if process is None:
        return next(iter(list_loaded_units(*DEFAULT_ENGINE_UNITS)), None)
    # An engine started manually or by cloud-init is in the cgroup of an unrelated unit.
    candidates = (
        unit
        for unit in (list_loaded_units(process.unit) if process.unit else [])
        if unit.main_pid == process.pid or "trino" in unit.name or "presto" in unit.name
    )
    if unit := next(candidates, None):
        return unit
    # `su` moves the engine to a login session's scope, outside the cgroup of the unit that supervises it.
    chain = list_process_chain(process.pid)
    return next((unit for unit in list_loaded_units(*DEFAULT_ENGINE_UNITS) if unit.main_pid in chain), None)


def find_stable_paths(process: EngineProcess, command_paths: Sequence[Path]) -> tuple[str | None, str]:
    """Return the install directory and configuration path of the engine's next start, which survive an upgrade.

    The launcher resolves symlinks, so `process` names /opt/trino-server-434 where the operator wrote /opt/trino.
    `command_paths` are the paths in the unit's command line.
    """
    install_dir, config_path = process.install_dir, Path(process.config_path)
    links = [*command_paths, *_DEFAULT_SYMLINKS]
    launcher = next(filter(_is_launcher, command_paths), None)
    if install_dir and launcher:
        # The symlink may already point to a new version, whose etc is read unless the command names another.
        is_named = any(_resolve_links(path) in (config_path, config_path.parent) for path in command_paths)
        if config_path.is_relative_to(install_dir) and not is_named:
            return str(launcher.parents[1]), str(launcher.parents[1] / config_path.relative_to(install_dir))
        return str(launcher.parents[1]), _restore_symlinks(config_path, links)
    return install_dir and _restore_symlinks(Path(install_dir), links), _restore_symlinks(config_path, links)


def _is_launcher(path: Path) -> bool:
    return path.parent.name == "bin" and os.path.exists(path.with_name("launcher.properties"))


def _restore_symlinks(path: Path, links: Sequence[Path]) -> str:
    """Express `path` through the first symlink in `links` that resolves to it or to one of its ancestors."""
    for link in links:
        target = _resolve_links(link)
        if target != link and path.is_relative_to(target):
            return str(link / path.relative_to(target))
    return str(path)


def _resolve_links(path: Path) -> Path:
    return Path(os.path.realpath(path))
