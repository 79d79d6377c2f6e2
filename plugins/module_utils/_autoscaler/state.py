"""The autoscaler's persistent state: journal.json, a write-ahead log of its changes to the pool, and the pause file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from .._agent.daemon import AgentRuntime
from .._cloud.errors import PoolBusyError
from .._cloud.pool import Instance, PoolState
from .._common.errors import EbbtideError
from .._common.state_file import StateFile
from .topics import AutoscalerTopic

SCALE_UP_REQUEST_TTL_SECONDS = 60.0
"""The maximum time by which the pool's reported state lags behind a change."""
REMOVAL_TIMEOUT_SECONDS = 180.0
"""A removal has failed if the instance is not terminating this long after the cloud accepted it."""
EXTERNAL_RESIZE_COOLDOWN_SECONDS = 600.0
_PAUSE_FILE_NAME = "paused"


class ScaleDownStep(Enum):
    """The values are stored in journal.json."""

    DRAIN = "drain"
    REACTIVATE = "return"
    REMOVE = "remove"
    """Irreversible, because the cloud may have received the deletion request."""


@dataclass
class ScaleDownRequest:
    instance: Instance
    worker_url: str
    """Empty if the instance has no worker."""
    step: ScaleDownStep = ScaleDownStep.DRAIN
    accepted_at: float | None = None
    """When the cloud last accepted the deletion."""

    @property
    def is_unacknowledged_removal(self) -> bool:
        return self.step is ScaleDownStep.REMOVE and self.accepted_at is None

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.instance.id,
            "name": self.instance.name,
            "started": self.instance.started,
            "url": self.worker_url,
            "step": self.step.value,
            "accepted": self.accepted_at,
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ScaleDownRequest:
        started, accepted_at = (None if fields[key] is None else float(fields[key]) for key in ("started", "accepted"))
        instance = Instance(str(fields["id"]), str(fields["name"]), started=started)
        return cls(instance, str(fields["url"]), ScaleDownStep(fields["step"]), accepted_at)


class ScaleUpRequest(NamedTuple):
    """A requested size that the pool has not reported yet."""

    size: int
    requested_at: float
    is_accepted: bool = False

    def to_json(self) -> dict[str, Any]:
        return {"size": self.size, "time": self.requested_at, "accepted": self.is_accepted}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ScaleUpRequest:
        return cls(int(fields["size"]), float(fields["time"]), bool(fields["accepted"]))


class ScaleDownCooldown(NamedTuple):
    expires_at: float
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {"until": self.expires_at, "reason": self.reason}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ScaleDownCooldown:
        return cls(float(fields["until"]), str(fields["reason"]))


@dataclass
class AutoscalerState:
    """The pending changes to the pool.

    Only this class's methods change `size_after_removal` and the pending scale-up. A target size that is too low makes
    the cloud terminate an instance of its own choice, and one that is too high makes it replace a removed instance.
    """

    pool_name: str = ""
    adopted_at: float = 0.0
    """When the autoscaler first observed this pool."""
    scale_down_cooldown: ScaleDownCooldown | None = None
    scale_down_requests: dict[str, ScaleDownRequest] = field(default_factory=dict)
    """Keyed by instance name, which is all that Dataproc lists of an instance that it is deleting."""
    joined_instance_keys: set[str] = field(default_factory=set)
    """`get_instance_key` of each instance whose worker has been observed."""
    _observed_target_size: int = 0
    _scale_up_request: ScaleUpRequest | None = None
    _size_after_removal: int | None = None
    """The pool's correct target size once every instance at the step REMOVE is deleted. None if there is none."""

    @classmethod
    def for_pool(cls, pool: PoolState, now: float) -> AutoscalerState:
        return cls(pool.name, adopted_at=now, _observed_target_size=pool.target_size)

    @property
    def has_pending_resize(self) -> bool:
        return self._scale_up_request is not None or self._size_after_removal is not None

    @property
    def _requested_size(self) -> int:
        return self._scale_up_request.size if self._scale_up_request else 0

    def find_scale_down_request(self, instance: Instance) -> ScaleDownRequest | None:
        request = self.scale_down_requests.get(instance.name)
        return None if request is None or instance.is_replacement_of(request.instance) else request

    def list_requests_at_step(self, step: ScaleDownStep) -> list[ScaleDownRequest]:
        return [request for request in self.scale_down_requests.values() if request.step is step]

    def get_expected_target_size(self, pool: PoolState) -> int:
        """Return the target size that `pool` will report once it reflects every change that the cloud has accepted."""
        size = pool.target_size
        if self._size_after_removal is not None:
            size = min(size, self._size_after_removal + self._count_unacknowledged_removals(pool))
        if self._scale_up_request and self._scale_up_request.is_accepted:
            size = max(size, self._scale_up_request.size)
        return size

    def get_size_after_removal(self, pool: PoolState) -> int:
        return pool.target_size if self._size_after_removal is None else self._size_after_removal

    @contextmanager
    def track_scale_up(self, size: int, pool: PoolState, now: float) -> Iterator[int]:
        """Record a scale-up, and yield the size that the block must request.

        `PoolBusyError` rolls the record back. After any other error it stays, because the request may have succeeded.
        """
        previous_values = self._scale_up_request, self._size_after_removal
        # A larger earlier request may have succeeded unobserved. A lower size would then terminate instances.
        request = self._scale_up_request
        if request is None or request.size <= size:
            request = self._scale_up_request = ScaleUpRequest(size, now)
        if self._size_after_removal is not None:
            remaining_size = request.size - self._count_unacknowledged_removals(pool)
            self._size_after_removal = max(self._size_after_removal, remaining_size)
        try:
            yield request.size
        except PoolBusyError:
            self._scale_up_request, self._size_after_removal = previous_values
            raise
        self._scale_up_request = request._replace(is_accepted=True)

    def start_removals(self, requests: Sequence[ScaleDownRequest], pool: PoolState) -> None:
        """Move `requests` to the step REMOVE, and subtract those that were not there yet from the pending sizes."""
        new_count = sum(request.step is not ScaleDownStep.REMOVE for request in requests)
        if self._size_after_removal is None:
            self._size_after_removal = max(pool.target_size, self._requested_size)
        self._size_after_removal = max(self._size_after_removal - new_count, 0)
        if self._scale_up_request:
            self._scale_up_request = self._scale_up_request._replace(size=self._scale_up_request.size - new_count)
        for request in requests:
            request.step = ScaleDownStep.REMOVE
            self.scale_down_requests[request.instance.name] = request

    def finish_removals(self, requests: Iterable[ScaleDownRequest]) -> None:
        for request in requests:
            del self.scale_down_requests[request.instance.name]
        self._size_after_removal = None

    def cancel_scale_downs(self, instance_names: Iterable[str]) -> None:
        """Delete the requests for `instance_names`. An instance whose deletion was never accepted counts again."""
        for name in list(instance_names):
            if self.scale_down_requests.pop(name).is_unacknowledged_removal and self._size_after_removal is not None:
                self._size_after_removal += 1
        if not self.list_requests_at_step(ScaleDownStep.REMOVE):
            self._size_after_removal = None

    def observe_pool(self, pool: PoolState, now: float) -> bool:
        """Expire completed and timed-out changes. Return whether `pool` was scaled up externally."""
        external_increase = pool.target_size - max(self._observed_target_size, self._requested_size)
        # A fleet's size in instances is an estimate, which changes without a resize.
        is_scaled_externally = external_increase > 0 and not pool.all_or_nothing
        if is_scaled_externally and self._size_after_removal is not None:
            self._size_after_removal += external_increase
        self._observed_target_size = pool.target_size
        if (scale_up := self._scale_up_request) and (
            pool.target_size >= scale_up.size or abs(now - scale_up.requested_at) > SCALE_UP_REQUEST_TTL_SECONDS
        ):
            self._scale_up_request = None
        for request in self._list_remaining_requests(pool):
            if request.accepted_at is not None and abs(now - request.accepted_at) > REMOVAL_TIMEOUT_SECONDS:
                request.accepted_at = None
        return is_scaled_externally

    def _list_remaining_requests(self, pool: PoolState) -> list[ScaleDownRequest]:
        return list(filter(None, map(self.find_scale_down_request, pool.remaining_instances)))

    def _count_unacknowledged_removals(self, pool: PoolState) -> int:
        return sum(request.is_unacknowledged_removal for request in self._list_remaining_requests(pool))

    def to_json(self) -> dict[str, Any]:
        return {
            "pool": self.pool_name,
            "adopted": self.adopted_at,
            "size": self._observed_target_size,
            "order": self._scale_up_request and self._scale_up_request.to_json(),
            "size_after_removal": self._size_after_removal,
            "hold": self.scale_down_cooldown and self.scale_down_cooldown.to_json(),
            "departures": [request.to_json() for request in self.scale_down_requests.values()],
            "joined": sorted(self.joined_instance_keys),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> AutoscalerState:
        requests = map(ScaleDownRequest.from_json, fields["departures"])
        return cls(
            pool_name=str(fields["pool"]),
            adopted_at=float(fields["adopted"]),
            scale_down_cooldown=fields["hold"] and ScaleDownCooldown.from_json(fields["hold"]),
            scale_down_requests={request.instance.name: request for request in requests},
            joined_instance_keys=set(map(str, fields["joined"])),
            _observed_target_size=int(fields["size"]),
            _scale_up_request=fields["order"] and ScaleUpRequest.from_json(fields["order"]),
            _size_after_removal=None if fields["size_after_removal"] is None else int(fields["size_after_removal"]),
        )


def get_instance_key(instance: Instance) -> str:
    """Return a key that changes when `instance` is stopped and started, although its id does not."""
    return f"{instance.id}@{instance.started or 0:.0f}"


class AutoscalerStateStore:
    """Loads and saves `state`. In a dry run `state_file` is None, and nothing is stored."""

    def __init__(self, state_file: StateFile | None, runtime: AgentRuntime) -> None:
        self._state_file, self._runtime = state_file, runtime
        self.state = AutoscalerState()

    def load_state(self) -> None:
        self.state = (self._state_file and self._state_file.read(AutoscalerState.from_json)) or AutoscalerState()

    def save_state(self) -> None:
        if self._state_file:
            self._state_file.write(self.state.to_json())

    def try_save_state(self) -> None:
        """Save the state. A failure is reported in /health, and is not raised."""
        with self._runtime.catch_errors(AutoscalerTopic.JOURNAL):
            self.save_state()

    def start_cooldown(self, seconds: float, reason: str) -> None:
        """Block new drains for `seconds`."""
        self.state.scale_down_cooldown = ScaleDownCooldown(self._runtime.clock.time() + seconds, reason)

    def get_cooldown_reason(self) -> str:
        cooldown = self.state.scale_down_cooldown
        return cooldown.reason if cooldown and self._runtime.clock.time() < cooldown.expires_at else ""

    def sync_with_pool(self, pool: PoolState) -> None:
        """Update the state from the newly read `pool`. A different pool resets it."""
        now = self._runtime.clock.time()
        if self.state.pool_name != pool.name:
            if names := ", ".join(self.state.scale_down_requests):
                self._runtime.log.record_decision(
                    f"The pool changed from {self.state.pool_name} to {pool.name}. Remove {names} manually."
                )
            self.state = AutoscalerState.for_pool(pool, now)
        if self.state.observe_pool(pool, now):
            self.start_cooldown(
                EXTERNAL_RESIZE_COOLDOWN_SECONDS,
                f"scale-down cooldown of {EXTERNAL_RESIZE_COOLDOWN_SECONDS:g}s "
                f"after an external scale-up to {pool.target_size} instances",
            )


def is_paused(state_directory: Path) -> bool:
    return (state_directory / _PAUSE_FILE_NAME).exists()


def set_paused(state_directory: Path, paused: bool) -> None:
    """Create or delete the pause file, which survives a restart and needs no running agent."""
    if not state_directory.is_dir():
        raise EbbtideError(f"the state directory {state_directory} does not exist; run as root, or set --state-dir")
    try:
        if paused:
            (state_directory / _PAUSE_FILE_NAME).touch()
        else:
            (state_directory / _PAUSE_FILE_NAME).unlink(missing_ok=True)
    except OSError as error:
        raise EbbtideError(f"cannot write to {state_directory}: {error.strerror}; run as root") from None
