"""`ebbtide simulate`: replays a query history under the autoscaler's policy and the baseline policies."""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import build_policy
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import read_file, write_file
from ebbtide._cli.settings_yaml import load_settings
from ebbtide._simulator.comparison import PolicyComparison, build_policy_variants, get_default_max_workers
from ebbtide._simulator.cpu_scheduling import SCHEDULER_BY_PLACEMENT
from ebbtide._simulator.replay import PolicyVariant, SimulationResult, WorkerSpec, replay_workload
from ebbtide._simulator.trace import read_trace
from ebbtide._simulator.workload import Workload

_POLICY_OPTIONS = ("min_workers", "max_workers", "responsiveness", "boot_time", "time_zone")
_MAX_SETTINGS_BYTES = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("trace", type=Path, help="CSV with arrival_s and cpu_s, an export of system.runtime.queries, or listener JSON")
    add("--cores", type=_create_range_parser(0.1, 4096), default=8.0, help="cores per worker (default: 8)")
    add("--boot-time", help="time from requesting a worker to its registration, such as 90 or 5m (default: 3m)")
    add("--min-workers", type=int, help="minimum pool size (default: 1)")
    add("--max-workers", type=int, help="maximum pool size (default: twice the 15-minute peak, at least 10)")
    add("--responsiveness", type=float, help="0 minimizes cost, and 10 minimizes query delay (default: 5)")
    add("--settings", metavar="FILE", help="the autoscaler's policy as YAML or JSON, for schedules and thresholds")
    add("--time-zone", help="time zone of schedules and of trace timestamps without one (default: UTC)")
    add(
        "--cpu-scale",
        type=_create_range_parser(0.001, 1e6),
        default=1.0,
        help="multiply each query's CPU time (default: 1)",
    )
    add(
        "--placement",
        choices=SCHEDULER_BY_PLACEMENT,
        default="pinned",
        help="how a query's work is distributed over workers (default: pinned)",
    )
    add("--policy", action="append", metavar="NAME", help="simulate only this row of the table; may be repeated")
    add("--skip-bad-rows", action="store_true", help="report and skip invalid rows")
    add("--json", action="store_true", help="print the rows as JSON")
    add(
        "--report",
        type=Path,
        metavar="FILE",
        nargs="?",
        const=Path("simulation.html"),
        help="also write an HTML report",
    )


def run(arguments: argparse.Namespace) -> int:
    # Validate the arguments before the slow steps. The default max_workers depends on the trace.
    settings = _build_policy_settings(arguments)
    preliminary_policy = build_policy({"max_workers": 10_000, **settings})
    render = _load_report_renderer(arguments.report, arguments.trace) if arguments.report else None
    with create_progress_bar("reading") as progress_bar:
        trace = read_trace(
            arguments.trace,
            preliminary_policy.bounds.time_zone,
            arguments.skip_bad_rows,
            progress_bar.update,
        )
    workload = trace.workload.scale_cpu(arguments.cpu_scale)
    worker_spec = WorkerSpec(arguments.cores, preliminary_policy.boot_time, arguments.placement)
    max_workers = max(
        get_default_max_workers(workload, worker_spec.cores), preliminary_policy.bounds.highest_configured_size
    )
    variants = _select_policies(
        build_policy_variants(workload, worker_spec, {"max_workers": max_workers, **settings}), arguments.policy
    )
    results = _replay_policies(workload, worker_spec, variants)
    bounds = variants[0].policy.bounds
    comparison = PolicyComparison(workload, worker_spec, bounds.min_workers, bounds.max_workers, results)
    if arguments.json:
        print(json.dumps([result.to_json() for result in results], indent=2))
    else:
        print(
            *comparison.describe_setup(), "", comparison.format_table(), "", *comparison.describe_findings(), sep="\n"
        )
    for warning in (*trace.warnings, *comparison.list_warnings()):
        print(warning, file=sys.stderr)
    if render:
        write_file(str(arguments.report), render(comparison, arguments.trace.name).encode(errors="replace"), mode=0o644)
        print(f"Wrote {arguments.report}.", file=sys.stderr)
    return 0


def create_progress_bar(description: str, total: int | None = None) -> tqdm[NoReturn]:
    """Return a bar on standard error that appears only in a long run. Without `total`, it counts rows."""
    interval_seconds = 0.25 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=description,
        total=total,
        unit=" rows",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}" if total else None,
        delay=interval_seconds,
        mininterval=interval_seconds,
        miniters=0,
        leave=not sys.stderr.isatty(),
    )


def _replay_policies(
    workload: Workload, worker_spec: WorkerSpec, variants: list[PolicyVariant]
) -> list[SimulationResult]:
    results: list[SimulationResult] = []
    with create_progress_bar("simulating", total=len(variants)) as progress_bar:

        def report_progress(fraction: float) -> None:
            progress_bar.update(len(results) + fraction - progress_bar.n)

        for variant in variants:
            progress_bar.set_postfix_str(variant.name, refresh=False)
            results.append(replay_workload(workload, worker_spec, variant, report_progress))
    return results


def _build_policy_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    file_settings = _read_settings(arguments.settings) if arguments.settings else {}
    argument_settings = {name: getattr(arguments, name) for name in _POLICY_OPTIONS}
    return {name: value for name, value in (*file_settings.items(), *argument_settings.items()) if value is not None}


def _read_settings(path: str) -> dict[str, Any]:
    content = read_file(path, _MAX_SETTINGS_BYTES)
    if content is None:
        raise EbbtideError(f"{path} does not exist")
    settings = load_settings(content, path)
    if isinstance(settings, dict):  # In the autoscaler's settings file, the policy is nested.
        settings = settings.get("policy", settings)
    if not isinstance(settings, dict):
        raise EbbtideError(f"{path} must contain a mapping of policy settings, such as max_workers: 20")
    return settings


def _select_policies(variants: list[PolicyVariant], names: list[str] | None) -> list[PolicyVariant]:
    known_names = [variant.name for variant in variants]
    if unknown_names := [name for name in names or () if name not in known_names]:
        raise EbbtideError(f"unknown --policy {unknown_names[0]!r}; choose from {', '.join(known_names)}")
    return [variant for variant in variants if not names or variant.name in names]


def _load_report_renderer(path: Path, trace: Path) -> Callable[[PolicyComparison, str], str]:
    if path.is_dir() or not path.parent.is_dir():
        raise EbbtideError(f"cannot write {path}; --report must be a file path in an existing directory")
    if path.resolve() == trace.resolve():
        raise EbbtideError(f"--report would overwrite the trace {trace}; choose another path")
    try:
        from ebbtide._simulator.html_report import render_report
    except ImportError as error:
        raise EbbtideError(f"--report requires matplotlib ({error}); run pip install matplotlib") from None
    return render_report


def _create_range_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if minimum <= (value := float(text)) <= maximum:
                return value
        raise argparse.ArgumentTypeError(f"must be a number from {minimum:g} to {maximum:,.0f}, not {text!r}")

    return parse_number
