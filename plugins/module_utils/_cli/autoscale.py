"""`ebbtide autoscale`: scales a worker pool to demand."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

from .._agent.command import AgentCommand
from .._agent.daemon import AgentRuntime
from .._agent.settings import read_settings
from .._autoscaler.cloud_cpu import CloudCpuCollector
from .._autoscaler.load_metrics import LoadCollector, QueryCountingTransport
from .._autoscaler.policies.factory import build_policy
from .._autoscaler.reconciler import Reconciler, ReconcilerDependencies
from .._autoscaler.settings import AutoscalerSettings, check_settings, read_query_wait_timeout
from .._autoscaler.state import set_paused
from .._cloud.factory import open_pool
from .._common.state_file import resolve_state_directory
from .._drain.manager import DrainManager
from .._drain.store import DrainStore
from .._engine.client import EngineClient
from .._engine.connection import ConnectionConfig

AGENT_NAME = "autoscale"
DRAIN_OWNER = "autoscaler"
CLOUD_TIMEOUT_SECONDS = 10.0


def build_reconciler(validated_settings: Mapping[str, Any], runtime: AgentRuntime) -> Reconciler:
    settings = cast(AutoscalerSettings, validated_settings)
    check_settings(settings)
    connection = ConnectionConfig.from_mapping(
        {**settings["connection"], "coordinator_url": settings["coordinator_url"]}
    )
    transport = QueryCountingTransport(connection.coordinator_url)
    engine = EngineClient(connection, transport, runtime.clock)
    dependencies = ReconcilerDependencies(
        policy=build_policy(settings["policy"]),
        load_collector=LoadCollector(engine, transport),
        drain_manager=DrainManager(
            engine,
            DrainStore(clock=runtime.clock),
            DRAIN_OWNER,
            settings.get("engine_config"),
            settings.get("required_workers"),
        ),
        open_pool=partial(open_pool, settings["pool"], timeout=CLOUD_TIMEOUT_SECONDS),
        read_query_wait_timeout=partial(read_query_wait_timeout, settings),
        cloud_cpu_collector=_build_cloud_cpu_collector(settings, runtime),
    )
    return Reconciler(settings, dependencies, runtime)


def _build_cloud_cpu_collector(settings: AutoscalerSettings, runtime: AgentRuntime) -> CloudCpuCollector | None:
    if settings["cpu_source"] != "cloud_monitoring":
        return None
    # Imported here because google-auth is installed only for Dataproc.
    from .._cloud.google_client import GoogleClient

    create_client = partial(GoogleClient, settings["pool"], timeout=CLOUD_TIMEOUT_SECONDS)
    return CloudCpuCollector(create_client, str(settings["pool"]["cluster"]), runtime.clock)


COMMAND = AgentCommand(AGENT_NAME, build_reconciler)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pause_group = parser.add_mutually_exclusive_group()
    pause_group.add_argument("--pause", action="store_true", help="pause the running autoscaler, and exit")
    pause_group.add_argument("--resume", action="store_true", help="undo --pause, and exit")
    COMMAND.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.pause or arguments.resume):
        return COMMAND.run(arguments)
    configured_directory = read_settings(arguments.config).get("state_dir") if arguments.config else None
    state_directory = Path(arguments.state_dir or configured_directory or resolve_state_directory(AGENT_NAME))
    set_paused(state_directory, arguments.pause)
    print(f"The autoscaler {'pauses' if arguments.pause else 'resumes'} with its next cycle.")
    return 0
