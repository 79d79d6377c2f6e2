"""The unit state and health of an installed agent."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._agent.monitoring_server import MONITORING_ADDRESS
from .._agent.paths import AgentPaths
from .._agent.settings import read_settings_file
from .._common.http import HttpError, Request, send_request
from .._host.systemd import run_systemctl

_FIRST_CYCLE_TIMEOUT_SECONDS = 5.0


def get_agent_status(name: str) -> dict[str, Any] | None:
    """Return None if the agent is not installed. `health` is None if /health is disabled or unreachable."""
    paths = AgentPaths(name)
    if not (paths.unit_file.exists() and paths.settings.exists()):
        return None
    running = run_systemctl("show", "--property=ActiveState", paths.unit_name).strip() == "ActiveState=active"
    port = read_settings_file(paths.settings).get("metrics_port")
    return {"running": running, "health": _fetch_health(name, port) if running and port else None}


def _fetch_health(name: str, port: int) -> Mapping[str, Any] | None:
    """Return the /health response, after waiting up to `_FIRST_CYCLE_TIMEOUT_SECONDS` for the first cycle."""
    deadline = time.monotonic() + _FIRST_CYCLE_TIMEOUT_SECONDS
    with suppress(HttpError):
        while True:
            health = send_request(Request("GET", f"http://{MONITORING_ADDRESS}:{port}/health", timeout=2)).json()
            if not isinstance(health, dict) or health.get("agent") != name:  # Another program uses the port.
                break
            if health["cycles"] or time.monotonic() > deadline:
                return health
            time.sleep(0.05)
    return None
