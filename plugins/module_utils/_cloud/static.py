"""A pool of hosts that no cloud manages. Deletion only marks a host as retired; the playbook stops its unit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from .errors import PoolChangeRefusedError
from .pool import Instance, Pool, PoolState


class StaticHost(TypedDict, total=False):
    """An element of the `hosts` option of `worker_pool`. Only `name` is required."""

    name: str
    node_id: str | None
    address: str | None
    retired: bool


class StaticPool(Pool):
    def __init__(self, hosts: Sequence[StaticHost]) -> None:
        self._instances = list(map(_parse_instance, hosts))
        self._retired_hosts = {host["name"] for host in hosts if host.get("retired")}

    def get_state(self) -> PoolState:
        instances = tuple(instance for instance in self._instances if instance.name not in self._retired_hosts)
        return PoolState("the static pool", len(instances), instances, retired_hosts=frozenset(self._retired_hosts))

    def check_scale_up(self, state: PoolState, size: int) -> None:
        self._set_target_size(state, size)

    def _set_target_size(self, state: PoolState, size: int) -> None:
        raise PoolChangeRefusedError(
            "A static pool cannot grow. Start and enable the engine's systemd unit on additional hosts."
        )

    def _request_deletion(self, state: PoolState, instances: Sequence[Instance]) -> None:
        self._retired_hosts.update(instance.name for instance in instances)


def _parse_instance(host: StaticHost) -> Instance:
    return Instance(host.get("node_id") or host["name"], host["name"], ((host.get("address") or host["name"]).lower(),))
