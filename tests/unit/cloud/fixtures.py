from functools import cache
from typing import NamedTuple

import botocore.session
import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from tests.fakes.aws import FakeAws
from tests.fakes.clock import FakeClock
from tests.fakes.google import PATCH, REPAIR, FakeGoogle

SLOW_CLOUD_TIMINGS = {"boot_time": 90, "removal_time": 60}
_shared_loader = cache(botocore.session.create_loader)


class PoolFixture(NamedTuple):
    cloud: object
    group: object
    pool: object
    resize_call: str
    remove_call: str


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def aws(clock, monkeypatch):
    # Share the loader, because loading the service models would dominate each test's run time.
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
    with FakeAws(clock=clock, page_size=2) as fake:
        monkeypatch.setenv("AWS_ENDPOINT_URL", fake.url)
        yield fake


@pytest.fixture
def google(clock, monkeypatch):
    with FakeGoogle(clock=clock, page_size=2, operation_time=30, **SLOW_CLOUD_TIMINGS) as fake:
        for name, value in fake.environment.items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture
def emr(aws):
    aws.add_emr_group("primary", 1, role="MASTER")
    aws.add_emr_group("core", 2, role="CORE")
    group = aws.add_emr_group("task", 3, **SLOW_CLOUD_TIMINGS)
    pool = open_pool({"provider": "emr", "cluster": aws.cluster_id})
    return PoolFixture(aws, group, pool, "ModifyInstanceGroups", "ModifyInstanceGroups")


@pytest.fixture
def auto_scaling(aws):
    aws.add_auto_scaling_group("other", 1)
    group = aws.add_auto_scaling_group("workers", 3, **SLOW_CLOUD_TIMINGS)
    pool = open_pool({"provider": "auto_scaling_group", "group": "workers"})
    return PoolFixture(aws, group, pool, "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup")


@pytest.fixture
def dataproc(google):
    google.primary.add_instance()
    for _ in range(3):
        google.secondary.add_instance()
    return PoolFixture(google, google.secondary, open_pool(google.pool_options), PATCH, REPAIR)


@pytest.fixture(params=["emr", "auto_scaling", "dataproc"])
def provider(request):
    """Each pool type that can delete specific instances, with three instances.

    On teardown, asserts that the cloud never selected an instance to remove.
    """
    pool_fixture = request.getfixturevalue(request.param)
    yield pool_fixture
    pool_fixture.cloud.advance_state()
    assert pool_fixture.group.cloud_selected_instances == []
