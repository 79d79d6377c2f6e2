"""The provider-neutral interface to a pool of worker instances.

No method waits for the cloud operation to complete, and each starts from a current `PoolState`, so each is safe to
retry after a crash or a lost response. No method sets the target size below the number of existing instances, because
the cloud would then select the instances to remove.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

from .errors import InstanceRecreatedError, PoolBusyError, PoolChangeRefusedError

_EC2_INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,17}")


class InstancePhase(str, Enum):
    BOOTING = "booting"
    RUNNING = "running"  # The instance is up; its worker may not have registered yet.
    LEAVING = "leaving"


@dataclass(frozen=True)
class Instance:
    id: str
    name: str
    """The name in the cloud console. Unlike `id`, it may be reused for another instance."""
    addresses: tuple[str, ...] = ()
    """IP addresses and host names, in lower case."""
    phase: InstancePhase = InstancePhase.RUNNING
    started: float | None = None
    """Start time, in seconds since the epoch."""
    zone: str = ""
    spot: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the published form, used in `worker_pool` results and the inventory variable `trino_instance`."""
        return {
            "id": self.id,
            "name": self.name,
            "addresses": list(self.addresses),
            "phase": self.phase.value,
            "started": self.started,
            "zone": self.zone,
            "spot": self.spot,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Instance:
        return cls(
            id=fields["id"],
            name=fields["name"],
            addresses=tuple(fields["addresses"]),
            phase=InstancePhase(fields["phase"]),
            started=fields["started"],
            zone=fields["zone"],
            spot=fields["spot"],
        )

    def is_replacement_of(self, previous: Instance) -> bool:
        """Return whether this instance has the name of `previous` but another id or start time."""
        if self.name != previous.name or self.started is None:
            return False
        return self.id != previous.id or previous.started not in (None, self.started)


@dataclass(frozen=True)
class PoolState:
    name: str
    """Display name, such as `EMR task group ig-1`."""
    target_size: int
    """The size requested from the cloud."""
    instances: tuple[Instance, ...]
    min_size: int = 0
    max_size: int | None = None
    all_or_nothing: bool = False
    """True for an EMR instance fleet, which can scale down only to zero."""
    busy: str | None = None
    """The reason why the pool temporarily rejects changes."""
    broken: str | None = None
    """The reason why the pool rejects changes until an operator intervenes."""
    failure: str | None = None
    """The error of the latest resize, such as insufficient capacity."""
    rival: str | None = None
    """Description of a cloud autoscaler that also resizes this pool."""
    retired_hosts: Collection[str] = ()
    """Names of the static hosts that were removed from the pool."""
    provider_details: Any = field(default=None, repr=False, compare=False)
    """The raw API response, for use by the `Pool` that returned this state."""

    @cached_property
    def remaining_instances(self) -> tuple[Instance, ...]:
        return tuple(instance for instance in self.instances if instance.phase is not InstancePhase.LEAVING)

    @cached_property
    def _instances_by_key(self) -> dict[str, set[Instance]]:
        index = defaultdict(set)
        for instance in self.instances:
            for key in (instance.id.lower(), instance.name.lower(), *instance.addresses):
                index[key].add(instance)
        return dict(index)

    def find_instance(self, key: str) -> Instance | None:
        """Return the instance whose id, name or address is `key`. Raise `PoolChangeRefusedError` if it is ambiguous."""
        key = key.lower().rstrip(".")
        # The DNS suffix is configurable per network, so the cloud may report only the first label.
        matches = self._instances_by_key.get(key) or self._instances_by_key.get(_get_short_name(key), set())
        if len(matches) > 1:
            matches = {instance for instance in matches if instance.phase is not InstancePhase.LEAVING} or matches
        if len(matches) > 1:
            names = ", ".join(sorted(instance.id for instance in matches))
            raise PoolChangeRefusedError(
                f"{key} matches more than one instance of {self.name}: {names}. "
                "Set each worker's node.id to its instance id."
            )
        return next(iter(matches), None)

    def find_worker_instance(self, node_id: str, host: str) -> Instance | None:
        """Return the instance that hosts the worker, or None if it is not in this pool."""
        matches = [instance for instance in self._instances_by_key.get(node_id.lower(), ()) if instance.id == node_id]
        if matches or is_ec2_instance_id(node_id):
            # node_id is an instance id, as on EMR. Ignore host, because the address may have been reassigned.
            return next(iter(matches), None)
        return self.find_instance(host)


def is_ec2_instance_id(text: str) -> bool:
    return _EC2_INSTANCE_ID.fullmatch(text) is not None


def normalize_addresses(*addresses: str | None) -> tuple[str, ...]:
    """Return `Instance.addresses` for these IP addresses and DNS names: lower case, plus short host names."""
    normalized = [address.lower() for address in addresses if address]
    return tuple(dict.fromkeys([*normalized, *map(_get_short_name, normalized)]))


def _get_short_name(address: str) -> str:
    label = address.partition(".")[0]
    return address if label.isdigit() else label


class InstanceRole(str, Enum):
    PRIMARY = "primary"
    CORE = "core"  # Never removed: an EMR core node or a Dataproc primary worker.
    REMOVABLE = "removable"


class Pool(ABC):
    required_permissions: tuple[str, ...] = ()
    """All IAM permissions that this provider uses."""

    @abstractmethod
    def get_state(self) -> PoolState: ...

    def list_cluster_instances(self) -> dict[Instance, InstanceRole]:
        """Return the role of every instance in the cluster, including those outside this pool."""
        return dict.fromkeys(self.get_state().instances, InstanceRole.REMOVABLE)

    def increase_size(self, size: int) -> bool:
        """Raise the target size to `size`. Return False if it is already at least `size`."""
        state = self.get_state()
        if size <= state.target_size:
            return False
        self.check_scale_up(state, size)
        _require_idle_pool(state)
        self._set_target_size(state, size)
        return True

    def check_scale_up(self, state: PoolState, size: int) -> None:
        """Raise `PoolChangeRefusedError` if the pool cannot scale up to `size`."""
        if state.max_size is not None and size > state.max_size:
            raise PoolChangeRefusedError(
                f"{state.name} allows at most {state.max_size} instances, but {size} were requested. "
                "Increase its maximum size."
            )

    def retry_scale_up(self) -> bool:
        """Repeat a failed scale-up, which EMR does not retry. Return False if there is none."""
        state = self.get_state()
        if not state.failure or len(state.remaining_instances) >= state.target_size:
            return False
        _require_idle_pool(state)
        self._set_target_size(state, state.target_size)
        return True

    def decrease_target_size(self, size: int = 0) -> bool:
        """Cancel unfulfilled capacity above `size`, without removing instances. Return False if there is none."""
        state = self.get_state()
        size = max(size, len(state.remaining_instances), state.min_size)
        if size >= state.target_size:
            return False
        _require_idle_pool(state)
        self._set_target_size(state, size)
        return True

    def check_removal(self, state: PoolState, instances: Collection[Instance]) -> None:
        """Raise `PoolChangeRefusedError` if `instances` cannot be removed.

        Call this before draining, because a drain may be irreversible.
        """
        _require_usable_pool(state)
        if state.min_size and state.target_size - len(instances) < state.min_size:
            raise PoolChangeRefusedError(
                f"{state.name} must keep {state.min_size} instances. Decrease its minimum size."
            )

    def delete_instances(self, instance_ids: Collection[str], state: PoolState | None = None) -> Sequence[Instance]:
        """Request deletion of `instance_ids`, and return the instances that were not already deleted or terminating.

        Pass a current `state` to avoid a cloud request between drain verification and deletion.
        """
        state = state or self.get_state()
        instances = [instance for instance in state.remaining_instances if instance.id in instance_ids]
        if instances:
            _require_idle_pool(state)
            self.check_removal(state, instances)
            self._request_deletion(state, instances)
        return instances

    def confirm_removal(self, removed: Collection[Instance], size: int, state: PoolState | None = None) -> bool:
        """Return True once the `removed` instances are deleted and the target size is at most `size`.

        Not every cloud guarantees to decrease the target size on deletion, so this decreases it when that is safe.
        """
        state = state or self.get_state()
        recreated_names = [
            current.name
            for current in state.instances
            if any(current.is_replacement_of(previous) for previous in removed)
        ]
        if recreated_names:
            raise InstanceRecreatedError(
                f"{state.name} recreated {', '.join(recreated_names)} after its removal. {_REMOVAL_STOPPED_MESSAGE}"
            )
        if {instance.name for instance in removed} & {instance.name for instance in state.instances}:
            return False
        if state.target_size <= size:
            return True
        _require_usable_pool(state)
        if state.busy:
            return False
        if len(state.remaining_instances) > size:
            raise InstanceRecreatedError(
                f"{state.name} has {len(state.remaining_instances)} instances after the removal, expected {size}: "
                f"the cloud replaced them, or another client resized the pool. {_REMOVAL_STOPPED_MESSAGE}"
            )
        self._set_target_size(state, size)
        return False

    @abstractmethod
    def _set_target_size(self, state: PoolState, size: int) -> None: ...

    @abstractmethod
    def _request_deletion(self, state: PoolState, instances: Sequence[Instance]) -> None: ...


_REMOVAL_STOPPED_MESSAGE = "Scale-down stopped. Check the pool's target size and autoscaling policies."


def _require_usable_pool(state: PoolState) -> None:
    if state.broken:
        raise PoolChangeRefusedError(f"{state.name} cannot be changed: {state.broken}.")


def _require_idle_pool(state: PoolState) -> None:
    _require_usable_pool(state)
    if state.busy:
        raise PoolBusyError(f"{state.name} is busy: {state.busy}.")
    if len(state.remaining_instances) > state.target_size:
        # Setting a size or repeating a deletion now could put the target below the number of active instances.
        raise PoolBusyError(
            f"{state.name} is scaling down from {len(state.remaining_instances)} to {state.target_size} instances."
        )
