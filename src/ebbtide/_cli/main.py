"""The installed `ebbtide` command: the node subcommands, plus those that need the controller's libraries."""

import io
import os
import signal
import sys
lazy from importlib.metadata import version

from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import (
    NODE_COMMANDS,
    Command,
    dispatch_command,
)

COMMANDS = {
    "check": Command("ebbtide._cli.check", "validate properties files, emrfs-site.xml or EMR's configurations"),
    "render": Command("ebbtide._cli.render", "render settings as a configuration file or a cloud CLI argument"),
    "simulate": Command("ebbtide._cli.simulate", "replay a query history through the autoscaler and baseline policies"),
    **NODE_COMMANDS,
}


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Reports quote keys and values, which the locale's encoding may not cover.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        exit_status = dispatch_command(COMMANDS, version=lambda: version("ebbtide"))
        sys.stdout.flush()
    except BrokenPipeError:  # For example after `| head`. Without the redirect, the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return exit_status
