"""The settings that the running engine uses, and its address on this host."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from .._engine.connection import ConnectionConfig, normalize_base_url
from .._engine.nodes import NodeClient
from .._host.local_node import LocalNode

_ENVIRONMENT_REFERENCE_PATTERN = re.compile(r"\$\{ENV:([\w-]+)\}")


def read_environment(node: LocalNode) -> dict[str, str]:
    """Return the environment of the engine's process; empty if it is not running or this user may not read it."""
    if node.process is None:
        return {}
    try:
        entries = os.fsdecode(Path(f"/proc/{node.process.pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.partition("=")[::2] for entry in entries)


def expand_references(value: str, environment: Mapping[str, str]) -> str:
    """Replace each `${ENV:NAME}` in `value` that `environment` defines."""
    return _ENVIRONMENT_REFERENCE_PATTERN.sub(lambda match: environment.get(match[1], match[0]), value)


def read_effective_settings(node: LocalNode) -> dict[str, str]:
    """Return the node's settings, overridden by its -D options, with `${ENV:NAME}` expanded. May contain secrets."""
    environment = read_environment(node)
    settings = {**node.settings, **(node.process.system_properties if node.process else {})}
    return {key: expand_references(value, environment).strip() for key, value in settings.items()}


def build_local_url(settings: Mapping[str, str], scheme: str, port: int) -> str:
    """Use `node.bind-ip` or loopback, never a host name, which could resolve to another host."""
    address = settings.get("node.bind-ip", "0.0.0.0")
    address = "127.0.0.1" if address in ("0.0.0.0", "::") else address
    return normalize_base_url(f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}")


def create_local_client(internal_secret: str | None = None) -> NodeClient:
    """Return a client that skips certificate verification, as no certificate is issued for the loopback address."""
    return NodeClient(ConnectionConfig({"internal_secret": internal_secret, "worker_validate_certs": False}))
