"""The CPU utilization of Dataproc workers from Cloud Monitoring: one sample a minute, delayed by up to four minutes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timezone
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from .._cloud.pool import Instance
from .._common.clock import Clock
from .._engine.api import translate_parse_errors

if TYPE_CHECKING:
    from .._cloud.google_client import GoogleClient

CPU_METRIC_TYPE = "compute.googleapis.com/instance/cpu/utilization"
CPU_SAMPLE_INTERVAL_SECONDS = 60.0
CPU_SAMPLE_COUNT = 5
MAX_CPU_SAMPLE_AGE_SECONDS = 240.0 + 2 * CPU_SAMPLE_INTERVAL_SECONDS
"""The maximum age of a healthy instance's newest sample: the ingestion delay, one sample interval and one poll."""


class CpuSeriesSummary(NamedTuple):
    mean: float
    last_sample_time: float


class CloudCpuSnapshot(NamedTuple):
    mean: float | None
    """Over the workers that have recent samples."""
    cpu_by_instance: Mapping[str, float]
    warning: str


class CloudCpuCollector:
    """`create_client` is called on first use, because resolving credentials can call the metadata service."""

    def __init__(self, create_client: Callable[[], GoogleClient], cluster_name: str, clock: Clock) -> None:
        self._create_client, self._cluster_name, self._clock = create_client, cluster_name, clock
        self._client: GoogleClient | None = None
        self._primary_worker_pattern = re.compile(rf"{re.escape(cluster_name)}-w-\w+")
        self._series: dict[str, CpuSeriesSummary] = {}
        self._is_partial = False

    def fetch_time_series(self) -> float:
        """Fetch the samples, and return the seconds until the next fetch. After an error the old samples remain."""
        self._client = self._client or self._create_client()
        now = self._clock.time()
        start_time = now - MAX_CPU_SAMPLE_AGE_SECONDS - CPU_SAMPLE_COUNT * CPU_SAMPLE_INTERVAL_SECONDS
        name_filter = f'metric.labels.instance_name = starts_with("{self._cluster_name}-")'
        query = {
            "filter": f'metric.type = "{CPU_METRIC_TYPE}" AND {name_filter}',
            "interval.startTime": _format_timestamp(start_time),
            "interval.endTime": _format_timestamp(now),
            "view": "FULL",
        }
        path = f"v3/projects/{quote(self._client.project, safe=':')}/timeSeries"
        pages = list(self._client.iterate_pages("monitoring", path, query))
        with translate_parse_errors("Cloud Monitoring's list of time series"):
            self._is_partial = any(page.get("executionErrors") or page.get("unreachable") for page in pages)
            self._series = _summarize_time_series(pages)
        return CPU_SAMPLE_INTERVAL_SECONDS

    def get_snapshot(self, active_instances: Collection[Instance]) -> CloudCpuSnapshot:
        """Return the recent CPU utilization of `active_instances` and of the cluster's primary workers."""
        now, active_names = self._clock.time(), {instance.name for instance in active_instances}
        cpu_by_instance = {
            name: series.mean
            for name, series in self._series.items()
            if now - series.last_sample_time <= MAX_CPU_SAMPLE_AGE_SECONDS
            and (name in active_names or self._primary_worker_pattern.fullmatch(name))
        }
        missing_names = active_names - cpu_by_instance.keys()
        warning = f"Cloud Monitoring has no recent CPU sample of {min(missing_names)}" if missing_names else ""
        if self._is_partial:
            warning = "Cloud Monitoring returned a partial response"
        return CloudCpuSnapshot(fmean(cpu_by_instance.values()) if cpu_by_instance else None, cpu_by_instance, warning)


def _summarize_time_series(pages: list[Any]) -> dict[str, CpuSeriesSummary]:
    # An instance's samples can span pages, and a recreated instance has a second series with the same name.
    samples_by_name = defaultdict(list)
    for series in (series for page in pages for series in page.get("timeSeries", [])):
        for point in series.get("points", []):
            # Python 3.9's fromisoformat accepts neither "Z" nor nanoseconds.
            time = datetime.fromisoformat(point["interval"]["endTime"][:19]).replace(tzinfo=timezone.utc).timestamp()
            utilization = min(float(point["value"].get("doubleValue", 0)), 1.0)
            samples_by_name[series["metric"]["labels"]["instance_name"]].append((time, utilization))
    latest_samples = {name: sorted(samples)[-CPU_SAMPLE_COUNT:] for name, samples in samples_by_name.items()}
    return {
        name: CpuSeriesSummary(fmean(utilization for _, utilization in samples), samples[-1][0])
        for name, samples in latest_samples.items()
    }


def _format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
