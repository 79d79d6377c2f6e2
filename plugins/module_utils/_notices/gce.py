"""Notices from Compute Engine's metadata server, read with long polls that return as soon as a value changes."""

from __future__ import annotations

import os
from urllib.parse import urlencode

from .._common.clock import Clock
from .._common.http import InvalidResponseError, Request, Transport
from .notice import Notice, NoticeMonitor
from .topics import NoticeTopic

_LONG_POLL_SECONDS = 30
_REQUEST_TIMEOUT_SECONDS = 3.0
_MAX_RESPONSE_BYTES = 4096
_MIN_POLL_INTERVAL_SECONDS = 0.25
"""Prevents a busy loop if the server answers long polls immediately."""


class GceNoticeSource:
    def __init__(self, url: str | None, transport: Transport, clock: Clock, preemption_notice: float) -> None:
        base_url = (url or f"http://{os.environ.get('GCE_METADATA_HOST') or '169.254.169.254'}").rstrip("/")
        self._preemption_watcher = _MetadataWatcher(
            f"{base_url}/computeMetadata/v1/instance/preempted", transport, clock
        )
        self._maintenance_watcher = _MetadataWatcher(
            f"{base_url}/computeMetadata/v1/instance/maintenance-event", transport, clock
        )
        self._preemption_notice = preemption_notice

    def build_monitors(self) -> list[NoticeMonitor]:
        return [
            NoticeMonitor(NoticeTopic.PREEMPTION, self.fetch_preemption_notices, _MIN_POLL_INTERVAL_SECONDS),
            NoticeMonitor(NoticeTopic.HOST_MAINTENANCE, self.fetch_maintenance_notices, _MIN_POLL_INTERVAL_SECONDS),
        ]

    def fetch_preemption_notices(self) -> list[Notice]:
        value = self._preemption_watcher.poll_value()
        if value not in ("TRUE", "FALSE"):
            raise InvalidResponseError(
                f"Invalid value of instance/preempted: expected TRUE or FALSE, got {value!r:.60}."
            )
        scheduled_at = self._preemption_watcher.changed_at + self._preemption_notice
        return (
            [Notice("preemption", "Compute Engine will preempt this instance", scheduled_at=scheduled_at)]
            if value == "TRUE"
            else []
        )

    def fetch_maintenance_notices(self) -> list[Notice]:
        value = self._maintenance_watcher.poll_value()
        if value == "NONE":
            return []
        if value != "TERMINATE_ON_HOST_MAINTENANCE":
            return [Notice("maintenance", f"Compute Engine announces {value:.60}", stops_instance=False)]
        # The deadline is unknown: an hour for some machine types, and minutes or less for others.
        return [Notice("maintenance", "Compute Engine will stop this instance for maintenance")]


class _MetadataWatcher:
    """Polls one metadata key and records when its value changed, because the server reports no timestamps."""

    def __init__(self, url: str, transport: Transport, clock: Clock) -> None:
        self._url, self._transport, self._clock = url, transport, clock
        self._value: str | None = None
        self._etag = ""
        self.changed_at = 0.0

    def poll_value(self) -> str:
        # After an error the next request is not a long poll, so that recovery is detected immediately.
        etag, self._etag = self._etag, ""
        url, timeout = self._url, _REQUEST_TIMEOUT_SECONDS
        if etag:
            url += "?" + urlencode({"wait_for_change": "true", "last_etag": etag, "timeout_sec": _LONG_POLL_SECONDS})
            timeout += _LONG_POLL_SECONDS
        response = self._transport(
            Request("GET", url, {"Metadata-Flavor": "Google"}, None, timeout, _MAX_RESPONSE_BYTES)
        )
        if response.status != 200:
            raise InvalidResponseError(f"{self._url} returned HTTP {response.status}.")
        self._etag, value = response.headers.get("etag", ""), response.text.strip()
        if value != self._value:
            self._value, self.changed_at = value, self._clock.time()
        return value
