from functools import partial

import pytest

from tests.unit.autoscaler.harness import AutoscalerHarness


@pytest.fixture
def create_harness(tmp_path):
    return partial(AutoscalerHarness, tmp_path)
