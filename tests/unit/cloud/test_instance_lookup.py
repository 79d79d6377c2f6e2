import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import PoolChangeRefusedError
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.pool import (
    Instance,
    InstancePhase,
    PoolState,
    normalize_addresses,
)

EC2_INSTANCE_1 = Instance(
    "i-0aaaaaaaaaaaaaaa1", "i-0aaaaaaaaaaaaaaa1", normalize_addresses("10.0.0.1", "ip-10-0-0-1.ec2.internal")
)
EC2_INSTANCE_10 = Instance(
    "i-0aaaaaaaaaaaaaaa2", "i-0aaaaaaaaaaaaaaa2", normalize_addresses("10.0.0.10", "ip-10-0-0-10.ec2.internal")
)
GCE_INSTANCE = Instance("123", "trino-sw-x1", normalize_addresses("10.0.0.2", "trino-sw-x1"))


def build_pool_state(*instances):
    return PoolState("the pool", len(instances), instances)


@pytest.mark.parametrize(
    ("node_id", "host", "expected"),
    [
        ("uuid", "10.0.0.1", EC2_INSTANCE_1),
        ("uuid", "10.0.0.10", EC2_INSTANCE_10),
        ("uuid", "10.0.0.100", None),
        ("uuid", "IP-10-0-0-1.corp.example.", EC2_INSTANCE_1),
        ("uuid", "trino-sw-x1.us-central1-a.c.project.internal", GCE_INSTANCE),
        ("uuid", "trino-sw-x10.c.project.internal", None),
        ("uuid", "123.0.0.1", None),
        (EC2_INSTANCE_10.id, "10.0.0.1", EC2_INSTANCE_10),
        ("i-0bbbbbbbbbbbbbbb9", "10.0.0.1", None),
        ("trino-sw-x1", "10.9.9.9", None),
    ],
)
def test_worker_maps_to_its_instance_or_none(node_id, host, expected):
    assert (
        build_pool_state(EC2_INSTANCE_1, EC2_INSTANCE_10, GCE_INSTANCE).find_worker_instance(node_id, host) == expected
    )


def test_instance_dict_has_published_keys():
    instance = Instance("123", "trino-sw-x1", ("10.0.0.2",), InstancePhase.BOOTING, 1.5, "a", True)
    expected = {
        "id": "123",
        "name": "trino-sw-x1",
        "addresses": ["10.0.0.2"],
        "phase": "booting",
        "started": 1.5,
        "zone": "a",
        "spot": True,
    }
    assert instance.to_dict() == expected
    assert Instance.from_dict(expected) == instance


def test_reused_address_maps_to_remaining_instance():
    leaving = Instance("old", "old", ("10.0.0.1",), InstancePhase.LEAVING)
    assert build_pool_state(leaving, EC2_INSTANCE_1).find_instance("10.0.0.1") == EC2_INSTANCE_1


def test_ambiguous_address_is_refused():
    with pytest.raises(PoolChangeRefusedError, match=f"duplicate, {EC2_INSTANCE_1.id}"):
        build_pool_state(EC2_INSTANCE_1, Instance("duplicate", "duplicate", ("10.0.0.1",))).find_worker_instance(
            "uuid", "10.0.0.1"
        )
