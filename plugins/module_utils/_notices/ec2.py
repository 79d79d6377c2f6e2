"""Notices from EC2's instance metadata service, version 2."""

from __future__ import annotations

import os
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from .._common.http import InvalidResponseError, Request, Response, Transport
from .notice import Notice, NoticeMonitor
from .topics import NoticeTopic

SPOT_NOTICE_SECONDS = 120.0
_REQUEST_TIMEOUT_SECONDS = 2.0
_MAX_RESPONSE_BYTES = 2**20
_TOKEN_TTL_SECONDS = 21600
_STOPPING_EVENT_CODES = ("instance-reboot", "system-reboot", "instance-stop", "instance-retirement")
_TERMINATING_LIFECYCLE_STATES = ("Terminated", "Warmed:Terminated")


class Ec2NoticeSource:
    def __init__(self, url: str | None, transport: Transport) -> None:
        self._url = (url or os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or "http://169.254.169.254").rstrip("/")
        self._transport = transport
        self._token = ""

    def build_monitors(self, interval: float) -> list[NoticeMonitor]:
        return [
            NoticeMonitor(NoticeTopic.SPOT_INTERRUPTION, self.fetch_spot_notices, interval),
            NoticeMonitor(NoticeTopic.LIFECYCLE_STATE, self.fetch_lifecycle_notices, 5 * interval),
            NoticeMonitor(NoticeTopic.REBALANCE_RECOMMENDATION, self.fetch_rebalance_notices, 20 * interval),
            NoticeMonitor(NoticeTopic.SCHEDULED_EVENTS, self.fetch_scheduled_events, 20 * interval),
        ]

    def fetch_spot_notices(self) -> list[Notice]:
        if not (response := self._get_metadata("spot/instance-action")):
            return []
        notice = response.json()
        if not (isinstance(notice, dict) and notice.get("action") in ("terminate", "stop", "hibernate")):
            raise InvalidResponseError(f"Invalid Spot notice: {response.text!r:.120}")
        scheduled_at = None
        with suppress(ValueError):  # A notice with an invalid time still requires a drain.
            # Python 3.9 does not parse the suffix Z.
            notice_time = datetime.fromisoformat(str(notice.get("time")).replace("Z", "+00:00"))
            scheduled_at = notice_time.timestamp() if notice_time.tzinfo else None
        return [Notice("spot", f"EC2 will {notice['action']} this Spot instance", scheduled_at=scheduled_at)]

    def fetch_lifecycle_notices(self) -> list[Notice]:
        response = self._get_metadata("autoscaling/target-lifecycle-state")
        state = response.text.strip()[:40] if response else "InService"
        description = f"Auto Scaling is moving this instance to {state}"
        return (
            []
            if state == "InService"
            else [Notice("lifecycle", description, stops_instance=state in _TERMINATING_LIFECYCLE_STATES)]
        )

    def fetch_rebalance_notices(self) -> list[Notice]:
        notice = Notice(
            "rebalance", "EC2 reports an elevated interruption risk for this Spot instance", stops_instance=False
        )
        return [notice] if self._get_metadata("events/recommendations/rebalance") else []

    def fetch_scheduled_events(self) -> list[Notice]:
        response = self._get_metadata("events/maintenance/scheduled")
        try:
            return [
                Notice(
                    "scheduled_event",
                    f"EC2 has scheduled {event['Code']:.40} for this instance",
                    stops_instance=event["Code"] in _STOPPING_EVENT_CODES,
                    scheduled_at=parsedate_to_datetime(event["NotBefore"]).timestamp(),
                )
                for event in (response.json() if response else [])
                if event["State"].lower() not in ("completed", "canceled", "cancelled")
            ]
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InvalidResponseError(f"Invalid list of scheduled events: {error!r:.120}") from None

    def _get_metadata(self, path: str) -> Response | None:
        """Return the response for `path`, or None on HTTP 404, which means that there is no notice."""
        response = self._get_with_token(self._token, path) if self._token else None
        if response is None or response.status == 401:
            self._token = self._fetch_token()
            response = self._get_with_token(self._token, path)
        if response.status not in (200, 404):
            raise InvalidResponseError(f"{self._url} returned HTTP {response.status} for {path}.")
        return response if response.status == 200 else None

    def _get_with_token(self, token: str, path: str) -> Response:
        return self._send_request("GET", f"meta-data/{path}", {"X-aws-ec2-metadata-token": token})

    def _fetch_token(self) -> str:
        response = self._send_request(
            "PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_TTL_SECONDS)}
        )
        token = response.text.strip()
        if response.status != 200 or not (token and token.isascii() and token.isprintable()):
            raise InvalidResponseError(
                f"{self._url} returned no valid token (HTTP {response.status}). Is instance metadata enabled?"
            )
        return token

    def _send_request(self, method: str, path: str, headers: dict[str, str]) -> Response:
        return self._transport(
            Request(method, f"{self._url}/latest/{path}", headers, None, _REQUEST_TIMEOUT_SECONDS, _MAX_RESPONSE_BYTES)
        )
