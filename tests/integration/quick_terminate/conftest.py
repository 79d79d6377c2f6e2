import pytest

from tests.lab.network import NamespaceNetwork
from tests.lab.quick_terminate_harness import QuickTerminateHarness


@pytest.fixture
def network():
    with NamespaceNetwork() as network:
        yield network


@pytest.fixture
def harness(network):
    with QuickTerminateHarness(network.controller) as harness:
        yield harness
