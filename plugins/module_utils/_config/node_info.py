"""The description of a host's engine that `trino_node_info` returns, and that roles store as `ebbtide_node`."""

from __future__ import annotations

import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from .._host.local_node import LocalNode
from .._host.platforms import detect_platform, read_emr_metadata
from .access_control import list_files_read_at_start

DEFAULT_EMRFS_SITE_PATH = "/usr/share/aws/emr/emrfs/conf/emrfs-site.xml"


class NodeInfo(TypedDict):
    """None means unknown. The RETURN of `trino_node_info` documents each key."""

    platform: str
    emr: dict[str, str]
    engine: str | None
    version: str | None
    install_dir: str | None
    config_path: str | None
    config_access: dict[str, str] | None
    etc_dir: str | None
    etc_files: list[str]
    coordinator: bool | None
    coordinator_url: str | None
    url: str | None
    node_id: str | None
    required_workers: str | None
    service: str | None
    restarts_clean_exit: bool
    pid: int | None
    restart_needed: bool
    changed_since_start: list[str]


def build_node_info(node: LocalNode | None, platform: str | None = None, also_read: Iterable[str] = ()) -> NodeInfo:
    """Describe `node`, or a host without an engine. `also_read` are more files that the engine reads at startup."""
    installation, process, unit = (node.installation, node.process, node.unit) if node else (None, None, None)
    changed_paths = []
    if node:
        other_paths = [*list_files_read_at_start(node), *map(Path, (DEFAULT_EMRFS_SITE_PATH, *also_read))]
        changed_paths = node.list_files_changed_since_start(other_paths)
    return {
        "platform": platform or detect_platform(),
        "emr": read_emr_metadata(),
        "engine": installation.engine if installation else None,
        "version": installation.version if installation else None,
        "install_dir": str(installation.install_dir) if installation else None,
        "config_path": str(node.config_path) if node else None,
        "config_access": _read_access(node.config_path) if node else None,
        "etc_dir": str(node.etc_dir) if node else None,
        "etc_files": sorted(path.name for path in node.etc_dir.glob("*.properties")) if node else [],
        "coordinator": node.is_coordinator if node else None,
        "coordinator_url": node.coordinator_url if node else None,
        "url": node.url if node else None,
        "node_id": node.settings.get("node.id") if node else None,
        "required_workers": node.settings.get("query-manager.required-workers", "1") if node else None,
        "service": unit.name if unit else None,
        "restarts_clean_exit": bool(unit and unit.restarts_clean_exit),
        "pid": process.pid if process else None,
        "restart_needed": bool(changed_paths),
        "changed_since_start": [str(path) for path in changed_paths],
    }


def _read_access(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    status = path.stat()
    return {"owner": str(status.st_uid), "group": str(status.st_gid), "mode": f"{stat.S_IMODE(status.st_mode):04o}"}
