"""`ebbtide check`: validates configuration files. The exit status is 1 if any file has an error, and otherwise 0."""

import argparse
import json
from typing import Any

from ebbtide import EbbtideError, Problem, Report
from ebbtide._cli.engine_arguments import add_engine_arguments, get_engine_options
from ebbtide._cli.inputs import STANDARD_INPUT, read_input
from ebbtide._files import check_content


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "a properties file, an emrfs-site.xml or EMR's configurations JSON; - is standard input"
    parser.add_argument("files", nargs="+", metavar="FILE", help=help_text)
    add_engine_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    reports = {name: _check_input(name, get_engine_options(arguments)) for name in arguments.files}
    for name, report in reports.items():
        print(_format_json_report(name, report) if arguments.json else _format_text_report(name, report))
    return 0 if all(report.ok for report in reports.values()) else 1


def _check_input(name: str, options: dict[str, Any]) -> Report:
    release = options.pop("release", None)
    try:
        return check_content(read_input(name), None if name == STANDARD_INPUT else name, release, options)
    except EbbtideError as error:
        return Report([Problem("file", None, str(error), "")])


def _format_json_report(name: str, report: Report) -> str:
    facts = {key: fact for key, fact in report.facts.items() if key not in ("properties", "changed_keys")}
    problems = [problem.to_dict() for problem in report.problems]
    return json.dumps({"path": name, "ok": report.ok, "problems": problems, **facts}, indent=2)


def _format_text_report(name: str, report: Report) -> str:
    return "\n".join(
        [*(f"{problem.severity}: {problem}" for problem in report.problems), f"{name}: {_format_summary(report)}"]
    )


def _format_summary(report: Report) -> str:
    error_count = sum(problem.is_error for problem in report.problems)
    counts = {"error": error_count, "warning": len(report.problems) - error_count}
    parts = [
        ", ".join(f"{count} {severity}{'s' * (count > 1)}" for severity, count in counts.items() if count)
        or "no problems"
    ]
    if report.facts.get("install_dir"):
        parts.append("checked against {engine} {version} in {install_dir}".format(**report.facts))
    if unchecked_count := len(report.facts.get("unchecked", ())):
        parts.append(f"{unchecked_count} key{'s' * (unchecked_count > 1)} not checked")
    for name, seconds in report.facts.get("worst_case_wait_seconds", {}).items():
        if seconds:
            parts.append(f"{name.replace('_', ' ')} retries wait up to {seconds} s")
    return "; ".join(parts)
