"""`ebbtide watch-notices`: the agent on a worker."""

from __future__ import annotations

import time
from typing import cast

from .._agent.command import AgentCommand
from .._agent.daemon import AgentRuntime
from .._common.errors import EbbtideError
from .._common.http import Transport, send_request
from .._engine.connection import ConnectionConfig, normalize_base_url
from .._notices.agent import NoticeAgent
from .._notices.ec2 import SPOT_NOTICE_SECONDS, Ec2NoticeSource
from .._notices.gce import GceNoticeSource
from .._notices.local_worker import DryRunWorker, LocalWorker
from .._notices.notice import NoticeMonitor, NoticePolicy
from .._notices.settings import NoticeSettings
from .._notices.shutdown import ShutdownInhibitor


def build_notice_agent(
    settings: NoticeSettings, runtime: AgentRuntime, transport: Transport = send_request
) -> NoticeAgent:
    if settings["stop_margin"] >= min(settings["drain_lead"], settings["preemption_notice"]):
        raise EbbtideError(
            f"stop_margin must be shorter than drain_lead ({settings['drain_lead']:g}s) and preemption_notice "
            f"({settings['preemption_notice']:g}s), or no task could finish; got {settings['stop_margin']:g}s."
        )
    connection = ConnectionConfig.from_mapping(
        {**settings["connection"], "coordinator_url": settings.get("coordinator_url")}
    )
    url = normalize_base_url(settings["worker_url"])
    if url.startswith("https:"):
        # Load ca_path now, so that an unreadable file fails --check and not a drain.
        connection.get_tls_context(coordinator=False)
    worker_class = DryRunWorker if settings["dry_run"] else LocalWorker
    worker = worker_class(connection, transport, runtime, url, settings.get("engine_config"))
    booted_at = runtime.clock.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return NoticeAgent(
        runtime,
        _build_monitors(settings, runtime, transport),
        NoticePolicy(settings["drain_lead"], settings["stop_margin"], booted_at),
        worker,
        ShutdownInhibitor(worker, 0 if settings["dry_run"] else settings["shutdown_timeout"]),
    )


def _build_monitors(settings: NoticeSettings, runtime: AgentRuntime, transport: Transport) -> list[NoticeMonitor]:
    url = settings.get("metadata_url")
    runtime.health.update(platform=settings["platform"], notice_seconds=None)
    if settings["platform"] in ("emr", "ec2"):
        runtime.health["notice_seconds"] = SPOT_NOTICE_SECONDS
        return Ec2NoticeSource(url, transport).build_monitors(settings["poll_interval"])
    if settings["platform"] in ("dataproc", "gce"):
        runtime.health["notice_seconds"] = settings["preemption_notice"]
        return GceNoticeSource(url, transport, runtime.clock, settings["preemption_notice"]).build_monitors()
    return []


COMMAND = AgentCommand(
    "watch-notices", lambda settings, runtime: build_notice_agent(cast(NoticeSettings, settings), runtime)
)
add_arguments, run = COMMAND.add_arguments, COMMAND.run
