"""Fakes of the interruption notice endpoints of the EC2 and Compute Engine metadata services."""

import json
import secrets
import threading
import time

from tests.fakes.server import FakeResponse, FakeServer, route

_EC2_NOT_FOUND = '<?xml version="1.0" encoding="iso-8859-1"?>\n<html><head><title>404 - Not Found</title></head></html>'


class FakeEc2Metadata(FakeServer):
    """IMDSv2 only. `values` maps each path under meta-data/ to its text or `FakeResponse`."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.tokens = set()
        self.values = {}

    @property
    def environment(self):
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url}

    def schedule_spot_interruption(self, at, action="terminate"):
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))
        self.values["spot/instance-action"] = json.dumps({"action": action, "time": timestamp})

    def recommend_rebalance(self):
        self.values["events/recommendations/rebalance"] = json.dumps({"noticeTime": "2026-10-27T08:22:00Z"})

    def set_lifecycle_state(self, state):
        self.values["autoscaling/target-lifecycle-state"] = state

    def schedule_maintenance(self, code, at, state="active"):
        timestamp = time.strftime("%d %b %Y %H:%M:%S GMT", time.gmtime(at)).lstrip("0")
        event = {
            "NotBefore": timestamp,
            "Code": code,
            "Description": code,
            "EventId": "instance-event-0d5",
            "State": state,
        }
        self.values["events/maintenance/scheduled"] = json.dumps([event])

    @route("PUT", "/latest/api/token")
    def issue_token(self, request):
        ttl = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if not (ttl.isdigit() and 1 <= int(ttl) <= 21600):
            return FakeResponse(400)
        self.tokens.add(token := secrets.token_urlsafe(40))
        return token

    @route("GET", "/latest/meta-data/(?P<path>.*)")
    def get_value(self, request, path):
        if request.headers.get("X-aws-ec2-metadata-token") not in self.tokens:
            return FakeResponse(401)
        return self.values.get(path, FakeResponse(404, _EC2_NOT_FOUND))


class FakeGceMetadata(FakeServer):
    """With `wait_for_change`, a request blocks until the ETag differs from `last_etag`, by default the current one."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._values = {"preempted": "FALSE", "maintenance-event": "NONE"}
        self._change_condition = threading.Condition()

    @property
    def environment(self):
        return {"GCE_METADATA_HOST": f"{self.address}:{self.port}"}

    def set_value(self, key, value):
        with self._change_condition:
            self._values[key] = value
            self._change_condition.notify_all()

    def preempt_instance(self):
        self.set_value("preempted", "TRUE")

    def _get_etag(self, key):
        return str(self._values[key]).encode().hex()[:32]

    @route("GET", "/computeMetadata/v1/instance/(?P<key>preempted|maintenance-event)")
    def get_value(self, request, key):
        if request.headers.get("Metadata-Flavor") != "Google":
            return FakeResponse(403)
        with self._change_condition:
            if request.query.get("wait_for_change") == "true":
                last_etag = request.query.get("last_etag", self._get_etag(key))
                self._change_condition.wait_for(
                    lambda: self._get_etag(key) != last_etag, float(request.query.get("timeout_sec", 60))
                )
            value = self._values[key]
            return value if isinstance(value, FakeResponse) else FakeResponse(200, value, {"ETag": self._get_etag(key)})
