"""The Google fake with Cloud Monitoring's CPU metric: one point per minute, delayed, paginated, possibly partial."""

import re
from datetime import UTC, datetime

from tests.fakes.google import FakeGoogle
from tests.fakes.google_protocol import handle_api_method

LIST_SERIES = "monitoring.projects.timeSeries.list"
_FILTER_PATTERN = re.compile(
    r'metric\.type = "(?P<type>compute\.googleapis\.com/instance/cpu/utilization)"'
    r' AND metric\.labels\.instance_name = starts_with\("(?P<prefix>[^"]*)"\)'
)


class MonitoredGoogle(FakeGoogle):
    """`cpu(name, time)` returns each point's value, or None to omit it.

    `other_instance_names` are the project's instances outside the cluster.
    """

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.cpu = lambda name, time: 0.0
        self.delay, self.partial, self.other_instance_names = 180, {}, []

    @handle_api_method(LIST_SERIES, "monitoring.timeSeries.list")
    def list_series(self, projectsId, filter, view, pageToken=None, **interval):
        assert (projectsId, view) == (self.project, "FULL")
        start, end = (datetime.fromisoformat(interval[f"interval.{edge}Time"]).timestamp() for edge in ("start", "end"))
        filter_match = _FILTER_PATTERN.fullmatch(filter)
        launch_times = {instance.name: instance.launch_time for group in self.groups for instance in group.instances}
        points = [
            (name, time, utilization)
            for name, launch_time in (dict.fromkeys(self.other_instance_names, 0) | launch_times).items()
            if name.startswith(filter_match["prefix"])
            for time in range(
                int(min(end, self.clock.time() - self.delay)) // 60 * 60, int(max(start, launch_time)), -60
            )
            if (utilization := self.cpu(name, time)) is not None
        ]
        # The page size counts points, so a series can continue on the next page.
        points, pagination = self.get_page(points, pageToken, "nextPageToken")
        series = {}
        for name, time, utilization in points:
            metric = {"type": filter_match["type"], "labels": {"instance_name": name}}
            point = {"interval": {"endTime": _format_timestamp(time)}, "value": {"doubleValue": utilization}}
            series.setdefault(name, {"metric": metric, "points": []})["points"].append(point)
        return ({"timeSeries": list(series.values())} if series else {}) | pagination | self.partial


def _format_timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
