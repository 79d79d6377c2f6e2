"""The input facts and the result types of the preflight checks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from .._common.name_lists import format_name_list
from .._config.node_info import NodeInfo
from .._drain.status import WorkerStatus

PASS, FAIL, UNKNOWN = "pass", "fail", "unknown"


class Finding(NamedTuple):
    status: str
    cause: str
    fix: str = ""
    nodes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the published form, used in the `checks` result."""
        return {"status": self.status, "cause": self.cause, "fix": self.fix, "nodes": self.nodes, "text": str(self)}

    def __str__(self) -> str:
        prefix = f"{format_name_list(self.nodes)}: " if self.nodes else ""
        return f"{prefix}{self.cause.rstrip('.')}. {self.fix}".rstrip()


def create_failure(cause: str, fix: str, *nodes: str) -> Finding:
    return Finding(FAIL, cause, fix, nodes)


def create_warning(cause: str, fix: str, *nodes: str) -> Finding:
    """Return an `UNKNOWN` finding: the check could not be evaluated."""
    return Finding(UNKNOWN, cause, fix, nodes)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Merge the findings that differ only in their nodes."""
    nodes: dict[Finding, list[str]] = defaultdict(list)
    for finding in findings:
        nodes[finding._replace(nodes=())] += finding.nodes
    return [finding._replace(nodes=tuple(names)) for finding, names in nodes.items()]


class AgentFacts(TypedDict):
    running: bool
    health: Mapping[str, Any] | None
    """The agent's /health response; None if that is disabled or unreachable."""


class ClusterFacts(TypedDict, total=False):
    """Only `error` is present if the coordinator could not be queried."""

    error: str
    version: str
    workers: list[WorkerStatus]
    hidden_queries_reason: str
    sees_other_users: bool


class HostFacts(NodeInfo, total=False):
    """The `survey` result of `trino_preflight_info`."""

    settings: Mapping[str, str]
    agents: Mapping[str, AgentFacts | None]
    """By agent name; None if it is not installed."""
    cluster: ClusterFacts
    """Present on a coordinator only."""
    startup_errors: list[str]
    """Added by the playbook if files changed since the engine started and are invalid."""


class PoolFacts(TypedDict, total=False):
    """Only `error` is present if the pool could not be read."""

    error: str
    name: str
    conflicting_autoscaler: str | None
    missing_permissions: list[str]
    permission_check_error: str
    """Present instead of `missing_permissions` if they could not be determined."""


@dataclass(frozen=True)
class PreflightFacts:
    hosts: Mapping[str, HostFacts]
    """The reachable hosts, by inventory name."""
    pool: PoolFacts | None = None

    @property
    def workers(self) -> dict[str, HostFacts]:
        return {name: host for name, host in self.hosts.items() if not host["coordinator"]}

    @property
    def coordinators(self) -> dict[str, HostFacts]:
        return {name: host for name, host in self.hosts.items() if host["coordinator"]}

    @property
    def cluster(self) -> ClusterFacts:
        """The facts from the first coordinator."""
        if not self.coordinators:
            return {"error": "no host in the inventory group trino_coordinator was reachable"}
        return next(iter(self.coordinators.values()))["cluster"]


class PreflightCheck(NamedTuple):
    name: str
    evaluate: Callable[[PreflightFacts], Iterable[Finding]]
    """Yields failures and unknowns, or a pass with its own message where `pass_message` would be inaccurate."""
    pass_message: str
