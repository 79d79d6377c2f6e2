from contextlib import ExitStack

import pytest

from tests.fakes.metadata import FakeEc2Metadata, FakeGceMetadata
from tests.unit.notices.harness import NoticeHarness


@pytest.fixture
def create_harness(tmp_path):
    def kill_processes(harness):
        for process in harness.processes:
            process.kill()
            process.wait()

    def create_for_platform(platform="ec2", **options):
        metadata = stack.enter_context(FakeGceMetadata() if platform in ("gce", "dataproc") else FakeEc2Metadata())
        harness = NoticeHarness(tmp_path, metadata, platform, **options)
        stack.callback(kill_processes, harness)
        return harness

    with ExitStack() as stack:
        yield create_for_platform
