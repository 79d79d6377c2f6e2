"""Renders a simulation as a self-contained HTML page without scripts."""

import html
import io
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ebbtide._simulator.comparison import SWEEP_PREFIX, TABLE_HEADER, PolicyComparison
from ebbtide._simulator.replay import SimulationResult

_EBBTIDE_COLOR, _GOOGLE_COLOR, _HPA_COLOR, _OTHER_COLOR, _DEMAND_COLOR = (
    "#0b6e99",
    "#d9730d",
    "#8e4ec6",
    "#555555",
    "#c4ccd2",
)
_TIMELINE_POLICIES = ("default", "cpu_threshold", "dataproc-sample", "hpa-50", "hpa-80")
_MAX_POINTS = 720
_LABEL_WIDTH, _LABEL_HEIGHT = 0.11, 0.04  # Fractions of the axes.
_CHART_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ebbtide",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
}
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Autoscaling {name}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1d2327; background: white; max-width: 60rem; margin: 2rem auto;
       padding: 0 1rem }}
h1 {{ overflow-wrap: anywhere }}
svg {{ width: 100%; height: auto }}
.wide {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; font-size: 14px }}
th, td {{ padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #e8ebee }}
tr > :first-child, tr > :last-child {{ text-align: left }}
th, tr > :last-child {{ white-space: normal }}
tbody tr:first-child {{ font-weight: 600; background: #eaf4f9 }}
</style>
<h1>Autoscaling {name}</h1>
<p>{setup}</p>
<p><strong>{findings}</strong></p>
<h2>Cost against delay</h2>
<p>Lower and further left is better. Idle hours are billed but unused. Delay is a query's run time minus its run time
without CPU contention. The numbers on the line are values of <code>responsiveness</code>.</p>
{tradeoff_chart}
<h2>Demand against workers</h2>
<p>The grey area is the demand, in fully utilized workers. The line is the billed workers, including provisioning and
draining ones.</p>
{timeline_chart}
<h2>Results</h2>
<div class="wide"><table><thead>{header}</thead><tbody>{rows}</tbody></table></div>
</html>
"""


def render_report(comparison: PolicyComparison, name: str) -> str:
    with matplotlib.rc_context(_CHART_STYLE):
        tradeoff_chart = _render_svg(
            _plot_cost_against_delay(comparison.results), "Idle worker-hours against mean delay, for each policy"
        )
        timeline_chart = _render_svg(
            _plot_workers_over_time(comparison), "Demand and workers over time, for each policy"
        )
    return _PAGE_TEMPLATE.format(
        name=html.escape(name),
        setup="<br>".join(map(html.escape, [*comparison.describe_setup(), *comparison.list_warnings()])),
        findings="<br>".join(map(html.escape, comparison.describe_findings())),
        tradeoff_chart=tradeoff_chart,
        timeline_chart=timeline_chart,
        header=_render_row("th", TABLE_HEADER),
        rows="\n".join(_render_row("td", cells) for cells in comparison.format_table_rows()),
    )


def _render_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _render_svg(figure: Figure, description: str) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f'<svg role="img" aria-label="{description}"' + buffer.getvalue().partition("<svg")[2]


def _get_policy_color(policy: str) -> str:
    color_by_prefix = {
        "default": _EBBTIDE_COLOR,
        "cpu_threshold": _EBBTIDE_COLOR,
        "responsiveness": _EBBTIDE_COLOR,
        "dataproc": _GOOGLE_COLOR,
        "hpa": _HPA_COLOR,
    }
    return color_by_prefix.get(policy.partition("-")[0], _OTHER_COLOR)


def _plot_cost_against_delay(results: list[SimulationResult]) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplots()
    sweep = [result for result in results if result.policy == "default" or result.policy.startswith(SWEEP_PREFIX)]
    sweep.sort(key=lambda result: -result.delay_mean_s)
    axes.plot(
        [result.delay_mean_s for result in sweep], [result.idle_worker_hours for result in sweep], color=_EBBTIDE_COLOR
    )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:,.0f}"))
    axes.set(xlabel="mean delay in seconds (logarithmic above 1)", ylabel="idle worker-hours")
    axes.set_xlim(0, max(1.0, *(result.delay_mean_s * 2.5 for result in results)))
    axes.set_ylim(0, max(0.01, *(result.idle_worker_hours * 1.1 for result in results)))
    label_positions: list[tuple[float, float]] = []
    for result in results:
        point, color = (result.delay_mean_s, result.idle_worker_hours), _get_policy_color(result.policy)
        label = result.policy.removeprefix(SWEEP_PREFIX)
        axes.plot(*point, "o", color=color, markersize=8 if label == result.policy else 4, clip_on=False)
        x, y = (axes.transScale + axes.transLimits).transform(point)
        # Move a label up until it overlaps no other. Omit a responsiveness value that would overlap a policy name.
        height = y
        while any(abs(x - x2) < _LABEL_WIDTH and abs(height - y2) < _LABEL_HEIGHT for x2, y2 in label_positions):
            height += _LABEL_HEIGHT / 4
        if label == result.policy:
            label_positions.append((x, height))
            leader_line = (
                {"arrowstyle": "-", "color": color, "linewidth": 0.5, "relpos": (0, 0)} if height > y else None
            )
            axes.annotate(
                label, point, (x + 0.01, height + 0.01), textcoords="axes fraction", color=color, arrowprops=leader_line
            )
        elif all(math.dist((x, y), other) > _LABEL_HEIGHT / 2 for other in label_positions):
            axes.annotate(label, point, (-3, -12), textcoords="offset points", color=color, horizontalalignment="right")
    return figure


def _plot_workers_over_time(comparison: PolicyComparison) -> Figure:
    results = [result for result in comparison.results if result.policy in _TIMELINE_POLICIES] or comparison.results[:4]
    figure = Figure(figsize=(10, 0.6 + 1.8 * len(results)), layout="constrained")
    panels: list[Axes] = list(figure.subplots(len(results), sharex=True, sharey=True, squeeze=False).flat)
    demand = [cores / comparison.worker_spec.cores for cores in comparison.workload.cores_by_minute]
    unit, minutes = ("days", 1440) if len(demand) > 4320 else ("hours", 60) if len(demand) > 180 else ("minutes", 1)
    for axes, result in zip(panels, results, strict=True):
        axes.fill_between(*_downsample_series(demand, minutes), color=_DEMAND_COLOR, step="post", linewidth=0)
        axes.step(
            *_downsample_series(result.workers_by_minute, minutes),
            color=_get_policy_color(result.policy),
            where="post",
            lw=1.2,
        )
        axes.set_title(f"{result.policy}: {result.description}", loc="left", fontsize=11)
        axes.set_ylabel("workers")
    panels[-1].set(xlabel=f"{unit} from the first query", xlim=(0, len(demand) / minutes), ylim=(0, None))
    return figure


def _downsample_series(by_minute: Sequence[float], minutes_per_unit: int) -> tuple[list[float], list[float]]:
    """Return at most `_MAX_POINTS` times and means, plus a repeated last mean that closes the step plot."""
    stride = math.ceil(len(by_minute) / _MAX_POINTS)
    starts = range(0, len(by_minute), stride)
    means = [fmean(by_minute[start : start + stride]) for start in starts]
    return [minute / minutes_per_unit for minute in (*starts, len(by_minute))], [*means, means[-1]]
