"""Drain records and the lease, in one JSON file that all runs on a host share with the autoscaler."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .._common.files import lock_parent_directory, read_file, write_file
from .._common.state_file import parse_state, resolve_state_directory
from .._engine.nodes import DRAINED, DRAINING, Node, ProcessIdentity

FORMAT_VERSION = 1
LEASE_DURATION_SECONDS = 60.0
_MAX_FILE_BYTES = 64 * 2**20
REMOVAL_MARK_TTL_SECONDS = 3600.0
"""A worker that restarts within this time of being marked for removal keeps its record."""


class DrainRecord(NamedTuple):
    """The persistent state of one drain, from which any later run can resume it."""

    url: str
    node_id: str
    cluster: str
    owner: str
    created_at: float
    """Seconds since the epoch, like `verified_at` and `marked_for_removal_at`."""
    process: ProcessIdentity | None = None
    version: str = ""
    state: str = ""
    """The state that `process` has acknowledged; empty until the drain request has succeeded."""
    verification_started_at: float = 0.0
    """When the current verification attempt started.

    Like `unschedulable_at` and the times in `tracked_queries`, it is monotonic, so a clock change shortens no wait.
    """
    coordinator: ProcessIdentity | None = None
    unschedulable_at: float | None = None
    """When the coordinator was first observed not to schedule on the worker."""
    tracked_queries: Mapping[str, float | None] | None = None
    """The queries that may still use the worker, each with the time since which it has had no task there."""
    verification: str = ""
    """Why the worker is safe to stop; empty until that is verified."""
    verified_at: float = 0.0
    is_drained_state_suspect: bool = False
    """A coordinator restart, an outage or a reactivation may have invalidated the worker's DRAINED state."""
    marked_for_removal_at: float | None = None
    instance_name: str = ""
    """The name (`Instance.name`) of the worker's instance in its pool, if the drain is for a removal."""

    @property
    def is_reversible(self) -> bool:
        return self.state in (DRAINING, DRAINED)

    def reset_verification(self, now: float) -> DrainRecord:
        return self._replace(verification_started_at=now, unschedulable_at=None, tracked_queries=None)

    def matches_node(self, node: Node, now: float) -> bool:
        """Return whether this record describes `node`, and not an earlier process at the same URL."""
        if node.process is None or self.process is None:
            return not node.node_id or self.node_id in ("", node.node_id)
        is_marked = (
            self.marked_for_removal_at is not None and now - self.marked_for_removal_at < REMOVAL_MARK_TTL_SECONDS
        )
        return self.process.is_same_process(node.process) or (is_marked and node.node_id == self.node_id)


def get_cluster_key(coordinator: Node) -> str:
    """Return a key that is independent of the coordinator's URL and node id."""
    return f"{coordinator.environment}@{coordinator.address}"


class LeaseUnavailableError(EbbtideError):
    """Another run holds the lease, or this run's lease has expired. The operation can be retried."""


class Lease(NamedTuple):
    token: str
    owner: str
    expires_at: float
    """Monotonic time."""


@dataclass
class DrainState:
    lease: Lease | None = None
    records: dict[str, DrainRecord] = field(default_factory=dict)
    """By worker URL."""
    reactivation_times: dict[str, float] = field(default_factory=dict)
    """By worker URL, when a drain was last canceled, in seconds since the epoch."""


class DrainStore:
    """Drain records and the lease, stored in one JSON file under `state_dir`. The constructor does no I/O."""

    def __init__(self, state_dir: str | None = None, clock: Clock | None = None) -> None:
        self.path = os.path.join(state_dir or resolve_state_directory(), "drains", "ledger.json")
        self._clock = clock or Clock()
        self._lease_token: str | None = None

    def read_state(self) -> DrainState:
        return self._decode_state(self._read_bytes())

    @contextlib.contextmanager
    def edit_state(self) -> Iterator[DrainState]:
        """Yield the state under a file lock, and save any change. Send no requests inside the block.

        Raises `LeaseUnavailableError` if this store has acquired the lease and lost it since.
        """
        with self._lock_file():
            old_content = self._read_bytes()
            state = self._decode_state(old_content)
            if self._lease_token and (state.lease is None or state.lease.token != self._lease_token):
                raise LeaseUnavailableError(f"The lease in {self.path} expired while this run held it. Run it again.")
            yield state
            if (new_content := _encode_state(state)) != old_content:
                self._write_bytes(new_content)

    @contextlib.contextmanager
    def acquire_lease(self, owner: str) -> Iterator[None]:
        """Hold the exclusive lease to start and cancel drains. It expires, in case its holder hangs or crashes."""
        token = os.urandom(8).hex()
        with self.edit_state() as state:
            now = self._clock.monotonic()
            # A lease that exceeds the maximum duration was acquired before this host rebooted.
            if state.lease and 0 < (remaining := state.lease.expires_at - now) <= LEASE_DURATION_SECONDS + 1:
                raise LeaseUnavailableError(
                    f"{state.lease.owner} holds the lease in {self.path} for up to {remaining:.0f} more seconds."
                )
            state.lease = Lease(token, owner, now + LEASE_DURATION_SECONDS)
        self._lease_token = token
        try:
            yield
        finally:
            self._lease_token = None
            with self.edit_state() as state:
                if state.lease and state.lease.token == token:
                    state.lease = None

    def _lock_file(self) -> contextlib.AbstractContextManager[None]:
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        except OSError as error:
            raise EbbtideError(
                f"Cannot create {os.path.dirname(self.path)} for the drain records: {error.strerror}. "
                "Run as root (`become: true`), or set state_dir."
            ) from None
        return lock_parent_directory(self.path)

    def _read_bytes(self) -> bytes | None:
        return read_file(self.path, _MAX_FILE_BYTES)

    def _write_bytes(self, content: bytes) -> None:
        # Both root and the autoscaler's user write the file, and only root could preserve the other's ownership.
        write_file(self.path, content, mode=0o664, inherit_metadata=False)

    def _decode_state(self, content: bytes | None) -> DrainState:
        if content is None:
            return DrainState()
        return parse_state(
            self.path, content, FORMAT_VERSION, _parse_state, "drains in progress are then verified again"
        )


# The keys of ledger.json are a released format. These tables map each key to its field, in stored order.
_RECORD_FIELDS = {
    "url": "url",
    "node_id": "node_id",
    "cluster": "cluster",
    "owner": "owner",
    "began": "created_at",
    "process": "process",
    "version": "version",
    "state": "state",
    "since": "verification_started_at",
    "coordinator": "coordinator",
    "noticed": "unschedulable_at",
    "cohort": "tracked_queries",
    "proof": "verification",
    "proven": "verified_at",
    "doubt_signal": "is_drained_state_suspect",
    "removing": "marked_for_removal_at",
    "machine": "instance_name",
}
_LEASE_FIELDS = {"token": "token", "owner": "owner", "expires": "expires_at"}
_PROCESS_KEYS = ("process", "coordinator")
# A process identity is stored as an array of these fields.
_PROCESS_FIELDS = ("node_id", "start_time", "start_time_tolerance")


def _parse_state(stored: Mapping[str, Any]) -> DrainState:
    lease = stored["lease"] and Lease(**{_LEASE_FIELDS[key]: value for key, value in stored["lease"].items()})
    records = {record.url: record for record in map(_parse_record, stored["drains"])}
    return DrainState(lease, records, dict(stored["reactivated"]))


def _parse_record(stored: Mapping[str, Any]) -> DrainRecord:
    values = {**stored, **{key: _parse_process(stored[key]) for key in _PROCESS_KEYS if stored.get(key)}}
    return DrainRecord(**{_RECORD_FIELDS[key]: value for key, value in values.items()})


def _parse_process(stored: Sequence[Any]) -> ProcessIdentity:
    if len(stored) != len(_PROCESS_FIELDS):
        raise ValueError(f"a process identity has {len(stored)} items, expected {len(_PROCESS_FIELDS)}")
    return ProcessIdentity(**dict(zip(_PROCESS_FIELDS, stored)))


def _encode_state(state: DrainState) -> bytes:
    stored = {
        "format_version": FORMAT_VERSION,
        "lease": state.lease and {key: getattr(state.lease, name) for key, name in _LEASE_FIELDS.items()},
        "drains": [_serialize_record(record) for record in state.records.values()],
        "reactivated": state.reactivation_times,
    }
    return json.dumps(stored).encode() + b"\n"


def _serialize_record(record: DrainRecord) -> dict[str, Any]:
    stored = {key: getattr(record, name) for key, name in _RECORD_FIELDS.items()}
    for key in _PROCESS_KEYS:
        stored[key] = stored[key] and [getattr(stored[key], name) for name in _PROCESS_FIELDS]
    return stored
