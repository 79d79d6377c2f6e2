"""The `ebbtide` command line. Only the selected subcommand is imported, to reduce startup time and memory.

A subcommand is a module with `add_arguments(parser)` and `run(arguments) -> int`.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._common.errors import EbbtideError


class Command(NamedTuple):
    module: str
    summary: str


NODE_COMMANDS = {
    "status": Command(f"{__package__}.status", "show a cluster's nodes, load and the autoscaler's last decisions"),
    "quick-terminate": Command(f"{__package__}.quick_terminate", "on a coordinator: detect and fence failed workers"),
    "watch-notices": Command(f"{__package__}.watch_notices", "on a worker: drain on a termination notice"),
    "autoscale": Command(f"{__package__}.autoscale", "on a coordinator: scale a worker pool with demand"),
}


def dispatch_command(
    commands: Mapping[str, Command] = NODE_COMMANDS,
    argv: Sequence[str] | None = None,
    version: Callable[[], str] | None = None,
) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="ebbtide", description="Trino and Presto on machines that come and go.")
    if version and not (argv and argv[0] in commands):
        parser.add_argument("--version", action="version", version=f"ebbtide {version()}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in commands.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        if argv and argv[0] == name:
            module = importlib.import_module(command.module)
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except EbbtideError as error:
        print(f"ebbtide {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
