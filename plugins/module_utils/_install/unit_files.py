"""Render the systemd units. Each agent is sandboxed and gets only the capabilities that it uses."""

from __future__ import annotations

from .._agent.paths import DRAIN_STATE_DIRECTORY, STAY_DOWN_MARKER_NAME, AgentPaths

UNIT_FILE_HEADER = "# Written by ebbtide.trino, which overwrites it. For local changes, use `systemctl edit`.\n"

_UNIT_TEMPLATE = """\
{header}[Unit]
Description={description}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0
{ordering}
[Service]
Type=notify
User={paths.user}
ExecStart={paths.launcher} {paths.name} --config {paths.settings}
SyslogIdentifier={paths.user}
Restart=always
RestartSec=1
# Otherwise the SIGTERM could also reach a subprocess that the agent starts while handling it.
KillMode=mixed
{directives}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=read-only
PrivateTmp=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
RemoveIPC=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
UMask=0022
LimitCORE=0

[Install]
WantedBy=multi-user.target
"""

_SHUTDOWN_ORDERING_TEMPLATE = """\
# Units stop in reverse order, so the engine, the network and D-Bus stay up until the drain finishes.
After=basic.target network.target nss-lookup.target dbus.service {engine_unit}
# With the defaults, an engine that starts after multi-user.target would create an ordering cycle.
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
"""

_WATCH_NOTICES_DIRECTIVES = """\
WatchdogSec=60
RuntimeDirectory=ebbtide/watch-notices
RuntimeDirectoryPreserve=yes
# To kill the engine just before the instance is terminated.
AmbientCapabilities=CAP_KILL
CapabilityBoundingSet=CAP_KILL
MemoryDenyWriteExecute=yes
"""

_QUICK_TERMINATE_DIRECTIVES = """\
WatchdogSec=60
StateDirectory=ebbtide/quick-terminate
LimitNOFILE=16384
# To add the firewall rules of a fence and close the fenced connections.
AmbientCapabilities=CAP_NET_ADMIN
CapabilityBoundingSet=CAP_NET_ADMIN
"""

_AUTOSCALE_DIRECTIVES = f"""\
WatchdogSec=300
StateDirectory=ebbtide/autoscale
ReadWritePaths={DRAIN_STATE_DIRECTORY}
LimitNOFILE=16384
CapabilityBoundingSet=
"""

_UNIT_SETTINGS_BY_AGENT = {
    "watch-notices": ("Drain the Trino or Presto worker before this instance is terminated", _WATCH_NOTICES_DIRECTIVES),
    "quick-terminate": ("Detect and fence failed Trino or Presto workers", _QUICK_TERMINATE_DIRECTIVES),
    "autoscale": ("Autoscale the Trino or Presto worker pool", _AUTOSCALE_DIRECTIVES),
}


def render_agent_unit(paths: AgentPaths, engine_unit: str | None) -> str:
    description, directives = _UNIT_SETTINGS_BY_AGENT[paths.name]
    ordering = (
        _SHUTDOWN_ORDERING_TEMPLATE.format(engine_unit=engine_unit or "") if paths.name == "watch-notices" else ""
    )
    return _UNIT_TEMPLATE.format(
        header=UNIT_FILE_HEADER, paths=paths, description=description, ordering=ordering, directives=directives
    )


def render_engine_drop_in(paths: AgentPaths) -> str:
    # Unlike ConditionPathExists, ExecCondition is also evaluated on an automatic restart in every systemd release.
    return f"""\
{UNIT_FILE_HEADER}# A worker whose instance is about to be terminated must not rejoin the cluster.
[Service]
ExecCondition=+/bin/sh -c 'test ! -e {paths.runtime_directory / STAY_DOWN_MARKER_NAME}'
"""
