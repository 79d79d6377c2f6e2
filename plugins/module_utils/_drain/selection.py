"""Resolve node ids, URLs and host names to workers."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .._common.errors import EbbtideError
from .._common.http import parse_host_and_port, resolve_host
from .._common.name_lists import format_name_list
from .._common.problems import find_closest_match
from .._engine.client import EngineClient
from .._engine.connection import normalize_base_url
from .._engine.nodes import ClusterMember, Node
from .preconditions import PreconditionError, reject_coordinator
from .store import DrainRecord

MAX_WORKER_NAMES = 10_000


class UnknownWorkerError(EbbtideError):
    """A name matches no worker, or workers on several hosts."""


def select_workers(engine: EngineClient, names: Sequence[str], records: Mapping[str, DrainRecord]) -> list[Node]:
    """Return the workers for `names`. Each is a node id, a URL, `host:port`, or a host (all workers on it).

    A worker that has left the cluster is resolved from `records`, so that a run can be repeated.
    """
    if len(names) > MAX_WORKER_NAMES:
        raise EbbtideError(f"{len(names)} workers were requested, which exceeds the limit of {MAX_WORKER_NAMES}.")
    names = [name.strip() for name in names if name.strip()]
    coordinator = engine.get_coordinator()
    members = engine.list_members()
    member_index = _MemberIndex(members)
    if any(not member.node_id for member in members) and not all(map(member_index.find_members, names)):
        member_index = _MemberIndex(ClusterMember(worker.url, worker.node_id) for worker in engine.list_workers())
    record_index = _MemberIndex(ClusterMember(record.url, record.node_id) for record in records.values())
    selected: dict[str, tuple[str, ClusterMember]] = {}
    for name in names:
        matches = member_index.find_members(name) or record_index.find_members(name)
        if _is_coordinator_name(name, coordinator, bool(matches)):
            reject_coordinator(coordinator)
        matches = matches or _find_by_resolved_address(name, engine, coordinator, member_index, record_index)
        if not matches:
            raise UnknownWorkerError(_describe_unknown_worker(name, member_index))
        selected.update({member.url: (name, member) for member in matches})
    workers = engine.probe_nodes(member for _, member in selected.values())
    for worker in workers:
        reject_coordinator(worker)
        name, member = selected[worker.url]
        if name == member.node_id != worker.node_id:
            raise PreconditionError(
                f"{name} has left, and another node, {worker.node_id}, now responds at {worker.url}. "
                "To select that node, use its node id."
            )
    return workers


class _MemberIndex:
    def __init__(self, members: Iterable[ClusterMember]) -> None:
        self.members = list(members)
        self._by_id = {member.node_id: member for member in self.members}
        self._by_address: dict[str, list[ClusterMember]] = defaultdict(list)
        for member in self.members:
            for alias in _list_address_aliases(member.url):
                self._by_address[alias].append(member)

    def find_members(self, name: str) -> list[ClusterMember]:
        if name in self._by_id:
            return [self._by_id[name]]
        matches = self._by_address.get(_normalize_address(name), [])
        if len({parse_host_and_port(member.url)[0] for member in matches}) > 1:
            urls = ", ".join(member.url for member in matches[:5])
            raise UnknownWorkerError(f"{name} matches several hosts ({urls}). Use the fully qualified name.")
        return matches


def _list_address_aliases(url: str) -> set[str]:
    host = parse_host_and_port(url)[0]
    short_name = host if host[-1].isdigit() else host.partition(".")[0]
    return {url.partition("://")[2], host, short_name}


def _normalize_address(name: str) -> str:
    """Drop the scheme: a server with both HTTP and HTTPS has a distinct port for each."""
    return normalize_base_url(name).partition("://")[2] if "://" in name else name.lower().rstrip(".")


def _is_coordinator_name(name: str, coordinator: Node, matches_worker: bool) -> bool:
    if name == coordinator.node_id or _normalize_address(name) in _list_address_aliases(coordinator.url) | {
        coordinator.address
    }:
        return True
    # The coordinator may have other ports and host names than those in coordinator_url.
    return (
        not matches_worker and "://" in name and parse_host_and_port(normalize_base_url(name))[0] == coordinator.address
    )


def _find_by_resolved_address(
    name: str, engine: EngineClient, coordinator: Node, *indexes: _MemberIndex
) -> list[ClusterMember]:
    """Resolve `name` by DNS: inventories usually contain host names, but nodes usually announce IP addresses."""
    if "." not in name or "/" in name or ":" in name:
        return []
    with contextlib.suppress(OSError):
        addresses = resolve_host(name, engine.api.connection.request_timeout)
        if coordinator.address in addresses:
            reject_coordinator(coordinator)
        for index in indexes:
            if matches := [member for address in addresses for member in index.find_members(address)]:
                return matches
    return []


def _describe_unknown_worker(name: str, member_index: _MemberIndex) -> str:
    known_names = [member.node_id or member.url for member in member_index.members]
    suggestion = find_closest_match(name, known_names)
    hint = f"Did you mean {suggestion}?" if suggestion else f"It lists {format_name_list(known_names) or 'no workers'}."
    return f"The coordinator lists no worker with the node id, host or URL {name[:200]!r}. {hint}"
