"""Restart the engine's systemd unit, and poll it until the engine has started or exited."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .._common.http import HttpError, TlsError
from .._engine.api import AccessDeniedError
from .._engine.connection import normalize_base_url
from .._host.local_node import LocalNode, find_unit_process
from .._host.processes import list_process_chain
from .._host.systemd import SystemdUnit, get_unit_properties, run_systemctl
from .local_engine import build_local_url, create_local_client, read_effective_settings, read_environment
from .startup_log import collect_secrets, describe_startup_error, get_log_offsets, read_startup_logs

_POLL_INTERVAL_SECONDS = 0.5
# Presto reports itself started before it loads its access control, and can still exit then.
_MIN_STABLE_SECONDS = 3.0
_DEFAULT_PORTS = {"http": "8080", "https": "8443"}


class StartupError(EbbtideError):
    """The engine did not start. The message ends with the error from its log."""


class RestartContext(NamedTuple):
    """The input of `wait_for_startup`. It is JSON-compatible, because it is passed between two Ansible tasks."""

    requested_at: float
    log_offsets: Mapping[str, int]
    invocation_id: str = ""


def restart_engine(node: LocalNode, unit: SystemdUnit, timeout: float, enable: bool = False) -> RestartContext:
    """Restart `unit`. With `enable`, also enable it if it is disabled, so that the engine starts after a reboot."""
    restart = RestartContext(time.time(), get_log_offsets(node, unit))
    environment = read_environment(node)
    run_systemctl("daemon-reload")
    if enable and get_unit_properties(unit, "UnitFileState")["UnitFileState"] == "disabled":
        run_systemctl("enable", unit.name)
    try:
        run_systemctl("restart", unit.name, timeout=timeout)
    except EbbtideError as error:
        raise _create_startup_error(node, unit, restart, environment, str(error)) from error
    return restart._replace(invocation_id=get_unit_properties(unit, "InvocationID")["InvocationID"])


def wait_for_startup(
    node: LocalNode, unit: SystemdUnit, restart: RestartContext, announced_url: str | None, timeout: float
) -> None:
    """Raise `StartupError` as soon as the engine exits, even if systemd restarts it, or after `timeout` seconds."""
    clock = Clock()
    deadline, started_at = clock.monotonic() + timeout, None
    environment: dict[str, str] = {}  # Cached, because its secrets must be masked after the process has exited.
    while True:
        if node.process is None:  # The launcher has not started the JVM yet.
            node = replace(node, process=find_unit_process(unit))
        environment = environment or read_environment(node)
        if reason := _get_exit_reason(node, unit, restart):
            raise _create_startup_error(
                node, unit, restart, environment, f"The engine exited after its restart ({reason})."
            )
        now = clock.monotonic()
        if started_at is None and _has_started(node, announced_url):
            started_at = now
        if started_at is not None and now - started_at >= _MIN_STABLE_SECONDS:
            return
        if started_at is None and now >= deadline:
            raise _create_startup_error(
                node, unit, restart, environment, f"The engine did not start within {timeout:g}s."
            )
        clock.sleep(_POLL_INTERVAL_SECONDS)


def _get_exit_reason(node: LocalNode, unit: SystemdUnit, restart: RestartContext) -> str | None:
    properties = get_unit_properties(unit, "ActiveState", "SubState", "InvocationID", "ExecMainStatus")
    if properties["ActiveState"] not in ("active", "reloading"):
        state = f"{properties['ActiveState']}, {properties['SubState']}"
        return f"{unit.name} is {state}; exit status {properties['ExecMainStatus']}"
    if properties["InvocationID"] != restart.invocation_id:
        return f"systemd has started {unit.name} again"
    if node.process and not list_process_chain(node.process.pid):
        return f"process {node.process.pid} has exited, although {unit.name} is active"
    return None


def _has_started(node: LocalNode, announced_url: str | None) -> bool:
    """Also return True if this host cannot determine it: the playbook checks through the coordinator afterwards."""
    urls = [*_list_local_urls(node), *([normalize_base_url(announced_url)] if announced_url else [])]
    client = create_local_client()
    for url in urls:
        try:
            return not client.api.call_endpoint("GET", url, "/v1/info", None).json()["starting"]
        except (AccessDeniedError, TlsError):
            return True
        except (HttpError, LookupError, TypeError):
            continue
    return not urls


def _list_local_urls(node: LocalNode) -> Iterator[str]:
    settings = read_effective_settings(node)
    scheme = "http" if settings.get("http-server.http.enabled", "true").lower() == "true" else "https"
    port = settings.get(f"http-server.{scheme}.port", _DEFAULT_PORTS[scheme])
    if port.isdecimal() and int(port) and "${" not in settings.get("node.bind-ip", ""):
        yield build_local_url(settings, scheme, int(port))


def _create_startup_error(
    node: LocalNode, unit: SystemdUnit, restart: RestartContext, environment: Mapping[str, str], message: str
) -> StartupError:
    logs = read_startup_logs(unit, restart.log_offsets, restart.requested_at)
    return StartupError(f"{message}\n{describe_startup_error(logs, collect_secrets(node, environment))}")
