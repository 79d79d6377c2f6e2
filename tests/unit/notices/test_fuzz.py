"""For any mutated metadata response, a notice source returns notices or raises `InvalidResponseError`."""

import json
import math
from random import Random

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import InvalidResponseError, Response
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.ec2 import Ec2NoticeSource
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.gce import GceNoticeSource
from tests.fakes.clock import FakeClock
from tests.fakes.fuzzing import assert_memory_limit, mutate_body

ROUND_COUNT = 1000
URL = "http://metadata.invalid"
VALID_RESPONSES = {
    "token": "AQAEAFTNrA4eEGx0",
    "instance-action": json.dumps({"action": "terminate", "time": "2027-01-02T08:22:00Z"}),
    "target-lifecycle-state": "Terminated",
    "rebalance": json.dumps({"noticeTime": "2027-01-02T08:22:00Z"}),
    "scheduled": json.dumps([{"Code": "instance-stop", "NotBefore": "2 Jan 2027 09:00:43 GMT", "State": "active"}]),
    "preempted": "TRUE",
    "maintenance-event": "TERMINATE_ON_HOST_MAINTENANCE",
}
SERVICES = {
    "spot": lambda transport: Ec2NoticeSource(URL, transport).fetch_spot_notices,
    "lifecycle": lambda transport: Ec2NoticeSource(URL, transport).fetch_lifecycle_notices,
    "rebalance": lambda transport: Ec2NoticeSource(URL, transport).fetch_rebalance_notices,
    "events": lambda transport: Ec2NoticeSource(URL, transport).fetch_scheduled_events,
    "preemption": lambda transport: GceNoticeSource(URL, transport, FakeClock(), 30).fetch_preemption_notices,
    "maintenance": lambda transport: GceNoticeSource(URL, transport, FakeClock(), 30).fetch_maintenance_notices,
}


@pytest.mark.parametrize("service", SERVICES)
def test_mutated_response_returns_notices_or_raises_invalid_response_error(service):
    random, errors = Random(service), []

    def send_mutated_response(request):
        body = VALID_RESPONSES[request.url.partition("?")[0].rpartition("/")[2]].encode()
        return Response(random.choice([200] * 8 + [401, 404, 503]), mutate_body(body, random))

    fetch_notices = SERVICES[service](send_mutated_response)
    with assert_memory_limit():
        for _ in range(ROUND_COUNT):
            try:
                notices = fetch_notices()
            except InvalidResponseError as error:
                errors.append(str(error))
            else:
                assert all(notice.scheduled_at is None or math.isfinite(notice.scheduled_at) for notice in notices)
    assert 0 < len(errors) < ROUND_COUNT
    assert all(0 < len(error) < 1000 for error in errors)
