"""The flags shared by `check` and `render`, which describe the target engine and EMR release."""

import argparse
from typing import Any

from ansible_collections.ebbtide.trino.plugins.module_utils._host.installation import DISTRIBUTIONS, ENGINES

_OPTION_NAMES = ("install_dir", "engine", "version", "distribution", "coordinator", "overrule", "release")


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--install-dir", metavar="DIR", help="validate against the engine's jars in DIR")
    parser.add_argument("--engine", choices=list(ENGINES), help="the engine, if it is not installed on this host")
    parser.add_argument("--version", help="the engine version, such as 434 or 0.284")
    parser.add_argument("--distribution", choices=DISTRIBUTIONS, help="the engine's distribution")
    role = parser.add_mutually_exclusive_group()
    role.add_argument("--coordinator", action="store_const", const=True, help="validate for a coordinator")
    role.add_argument("--worker", action="store_const", const=False, dest="coordinator", help="validate for a worker")
    parser.add_argument("--overrule", action="append", metavar="KEY", help="report the errors of KEY as warnings")
    parser.add_argument("--release", help="the EMR release, such as emr-6.15.0")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def get_engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _OPTION_NAMES if getattr(arguments, name) is not None}
