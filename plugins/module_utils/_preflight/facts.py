"""Gathers the facts for the preflight checks, as JSON data. All operations are read-only."""

from __future__ import annotations

from typing import cast

from .._cloud.errors import CloudAccessDeniedError
from .._cloud.factory import open_pool
from .._cloud.options import CloudOptions
from .._cloud.permissions import find_missing_write_permissions
from .._common.errors import EbbtideError
from .._common.secrets import mask_values
from .._config.node_info import build_node_info
from .._drain.manager import DrainManager
from .._drain.status import build_cluster_status
from .._drain.store import DrainStore
from .._drain.verification import describe_hidden_queries
from .._engine.client import EngineClient
from .._host.local_node import LocalNode, read_settings
from .._install.agent_status import get_agent_status
from .findings import ClusterFacts, HostFacts, PoolFacts

_DEFAULT_QUERY_HISTORY_SIZE = 100


def gather_host_facts(node: LocalNode, platform: str | None) -> HostFacts:
    agent_names = ("quick-terminate", "autoscale") if node.is_coordinator else ("watch-notices",)
    facts = {
        **build_node_info(node, platform),
        "settings": mask_values(read_settings(node.config_path)),
        "agents": {name: get_agent_status(name) for name in agent_names},
    }
    return cast(HostFacts, facts)


def gather_cluster_facts(engine: EngineClient, node: LocalNode) -> ClusterFacts:
    try:
        status = build_cluster_status(
            DrainManager(engine, DrainStore(), "preflight"), include_queries=False, include_permissions=True
        )
    except EbbtideError as error:
        return {"error": str(error)}
    max_history = node.settings.get("query.max-history", "")
    return {
        "version": status["version"],
        "workers": status["workers"],
        **_gather_query_facts(engine, int(max_history) if max_history.isdecimal() else _DEFAULT_QUERY_HISTORY_SIZE),
    }


def _gather_query_facts(engine: EngineClient, max_history: int) -> ClusterFacts:
    """Check query visibility. The history is compared too, because an idle cluster has no running query to hide."""
    try:
        retained_count = min(engine.get_query_counter("Completed"), max_history)
        users = [query.user for query in engine.list_query_history(max_history)]
        hidden_reason = describe_hidden_queries(engine)
    except EbbtideError as error:
        return {"hidden_queries_reason": str(error), "sees_other_users": False}
    user = engine.api.connection.user
    if not hidden_reason and len(users) < retained_count:
        hidden_reason = f"the coordinator retains at least {retained_count} queries, and {user} sees {len(users)}"
    return {"hidden_queries_reason": hidden_reason, "sees_other_users": any(other != user for other in users)}


def gather_pool_facts(options: CloudOptions) -> PoolFacts | None:
    """Return the pool's state and missing permissions, or None if `options` select no cloud provider."""
    if options.get("provider") in (None, "static"):
        return None
    try:
        pool = open_pool(options)
        state = pool.get_state()
    except EbbtideError as error:
        return {"error": str(error)}
    facts: PoolFacts = {"name": state.name, "conflicting_autoscaler": state.rival}
    try:
        return {**facts, "missing_permissions": find_missing_write_permissions(options, pool, state)}
    except CloudAccessDeniedError:
        return {**facts, "permission_check_error": "the credentials lack iam:SimulatePrincipalPolicy or its equivalent"}
    except EbbtideError as error:
        return {**facts, "permission_check_error": str(error)}
