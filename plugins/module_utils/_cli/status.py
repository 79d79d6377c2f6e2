"""`ebbtide status`: a cluster's workers, queries and drains, and the autoscaler's last decisions."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._autoscaler.observability import read_recent_decisions
from .._autoscaler.state import is_paused
from .._common.state_file import resolve_state_directory
from .._drain.manager import DrainManager
from .._drain.status import ClusterStatus, WorkerStatus, build_cluster_status
from .._drain.store import DrainStore
from .._engine.client import EngineClient
from .._engine.connection import (
    CONNECTION_OPTIONS,
    ConnectionConfig,
    get_environment_variable_name,
)

_MAX_DISPLAYED_QUERIES = 20
_MAX_DISPLAYED_DECISIONS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, option in CONNECTION_OPTIONS.items():
        if not option.secret:
            flag_options: dict[str, Any] = {"type": float if option.type == "float" else str}
            if option.type == "bool":
                flag_options = {"action": argparse.BooleanOptionalAction}
            flag = "--" + name.replace("_", "-")
            parser.add_argument(flag, help=option.description, required=name == "coordinator_url", **flag_options)
    parser.add_argument("--state-dir", help="The state directory of drains and the autoscaler (/var/lib/ebbtide).")
    parser.add_argument("--json", action="store_true", help="Print the complete status as JSON.")
    secret_variables = ", ".join(
        get_environment_variable_name(name) for name, option in CONNECTION_OPTIONS.items() if option.secret
    )
    parser.epilog = f"Command lines are world-readable, so secrets are read from the environment: {secret_variables}."


def run(arguments: argparse.Namespace) -> int:
    state_directory = arguments.state_dir or str(resolve_state_directory())
    autoscaler_directory = Path(state_directory, "autoscale")
    engine = EngineClient(ConnectionConfig.from_mapping(vars(arguments)))
    status = build_cluster_status(DrainManager(engine, DrainStore(state_directory), "status"))
    decisions, paused = read_recent_decisions(autoscaler_directory), is_paused(autoscaler_directory)
    if arguments.json:
        print(json.dumps({**status, "decisions": decisions, "autoscaler_paused": paused}, indent=2))
    else:
        for line in (*_format_cluster(status), *_format_autoscaler(decisions, paused)):
            print(_replace_control_characters(line))
    return 0


def _format_cluster(status: ClusterStatus) -> Iterator[str]:
    coordinator, workers = status["coordinator"], status["workers"]
    uptime = _format_age(coordinator["uptime_s"])
    yield f"{status['engine'].title()} {status['version']} at {coordinator['url']}, up {uptime}"
    states = ", ".join(f"{count} {state}" for state, count in sorted(status["worker_states"].items()))
    yield f"\nWorkers: {states or 'none'}"
    yield from _format_table(
        ("NODE", "URL", "STATE", "UP", "CPU", "MEMORY", "QUERIES", "NOTE"), list(map(_format_worker_row, workers))
    )
    queries = sorted(status["queries"], key=lambda query: -query["elapsed_s"])
    truncation_note = f"; the {_MAX_DISPLAYED_QUERIES} oldest are" if len(queries) > _MAX_DISPLAYED_QUERIES else ""
    yield f"\nUnfinished queries: {len(queries)}{truncation_note}"
    rows = [
        (query["query_id"], query["state"], query["user"], _format_age(query["elapsed_s"]))
        for query in queries[:_MAX_DISPLAYED_QUERIES]
    ]
    yield from _format_table(("QUERY", "STATE", "USER", "AGE"), rows)
    if status["blind_spot"]:
        yield f"Some queries may be hidden, which delays drains: {status['blind_spot']}"


def _format_autoscaler(decisions: Sequence[Mapping[str, Any]], paused: bool) -> Iterator[str]:
    if decisions or paused:
        yield "\nAutoscaler" + (" (paused):" if paused else ":")
    for decision in decisions[-_MAX_DISPLAYED_DECISIONS:]:
        timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(decision["time"]))
        yield f"{timestamp}  {'(dry run) ' if decision.get('dry_run') else ''}{decision['reason']}"


def _format_worker_row(worker: WorkerStatus) -> tuple[str, ...]:
    load = ("-", "-", "-")
    if not worker["error"]:
        memory = worker["reserved_bytes"] / (worker["memory_bytes"] or 1)
        load = (_format_age(worker["uptime_s"]), f"{worker['cpu_load']:.0%} of {worker['processors']}", f"{memory:.0%}")
    note = worker["error"]
    if drain := worker["drain"]:
        drain_status = "being removed" if drain["removing"] else "drained" if drain["proven"] else "being drained"
        note = f"{drain_status} by {drain['owner']}, started {_format_age(drain['age_s'])} ago"
    return (worker["node_id"] or "?", worker["url"], worker["state"], *load, str(len(worker["queries"])), note)


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        widths = [max(map(len, column)) for column in zip(header, *rows)]
        for row in (header, *rows):
            yield "  ".join(cell.replace("\n", " ").ljust(width) for cell, width in zip(row, widths)).rstrip()


def _format_age(seconds: float) -> str:
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds / size:.0f}{unit}"


def _replace_control_characters(line: str) -> str:
    """User names are untrusted, and a terminal would interpret their control characters."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in line)
