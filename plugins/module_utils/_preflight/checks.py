"""The preflight checks for drains, Spot interruptions and scale-downs. They are pure functions of the facts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from .._common.parsing import try_parse_data_size, try_parse_duration
from .._drain.status import WorkerStatus
from .._drain.verification import NODE_LIST_CACHE_SECONDS, SCHEDULER_VIEW_LAG_SECONDS
from .._engine.versions import EngineVersion
from .findings import (
    FAIL,
    PASS,
    UNKNOWN,
    AgentFacts,
    Finding,
    HostFacts,
    PreflightCheck,
    PreflightFacts,
    create_failure,
    create_warning,
    merge_findings,
)

_INSTALL_AGENTS_HINT = "Run ebbtide.trino.install_agents, and add the boot bundle to new nodes."
_NOTICE_SECONDS = {"emr": 120, "ec2": 120, "dataproc": 30, "gce": 30}
_DEFAULT_GRACE_PERIOD = "2m"
# These depend on a host's identity or size, so they may differ in a healthy cluster.
_HOST_SPECIFIC_KEY_PATTERN = re.compile(r"^node\.|\.port$|store\.path$|memory|concurrency$|threads$|spill-path$")


def _get_worker_name(worker: WorkerStatus) -> str:
    return str(worker["node_id"] or worker["url"])


def _check_cluster_reachable(facts: PreflightFacts) -> Iterator[Finding]:
    if "error" in facts.cluster:
        yield create_failure(f"Cannot query the coordinator: {facts.cluster['error']}", "Check ebbtide_connection.")


def _check_workers_reachable(facts: PreflightFacts) -> Iterator[Finding]:
    listed_workers = facts.cluster.get("workers", [])
    reached_node_ids = [host["node_id"] for host in facts.workers.values()]
    unreached_names = [
        _get_worker_name(worker) for worker in listed_workers if worker["node_id"] not in reached_node_ids
    ]
    # A host without node.id may match any listed worker.
    if len(unreached_names) > reached_node_ids.count(None):
        yield create_warning(
            "Not in the inventory, or unreachable",
            "The inventory plugin ebbtide.trino.cluster lists all workers.",
            *unreached_names,
        )


def _check_shutdown_permission(facts: PreflightFacts) -> Iterator[Finding]:
    yield from _check_cluster_reachable(facts)
    workers = facts.cluster.get("workers", [])
    if denying_workers := [worker for worker in workers if worker["refusal"] and not worker["error"]]:
        fix = "Set node_config_grant_shutdown, then run ebbtide.trino.configure and ebbtide.trino.rolling_restart."
        yield create_failure(
            denying_workers[0]["refusal"], fix, *(_get_worker_name(worker) for worker in denying_workers)
        )
    if unreachable_workers := [worker for worker in workers if worker["error"]]:
        fix = "Allow connections from the coordinator's host to each worker's port."
        yield create_warning(
            unreachable_workers[0]["error"], fix, *(_get_worker_name(worker) for worker in unreachable_workers)
        )


def _check_query_visibility(facts: PreflightFacts) -> Iterator[Finding]:
    yield from _check_cluster_reachable(facts)
    if hidden_reason := facts.cluster.get("hidden_queries_reason"):
        cause = f"Drains must wait for the engine's grace periods, because {hidden_reason}"
        yield create_failure(
            cause, "Allow that user to view all queries and read system information on the coordinator."
        )
    elif facts.cluster.get("sees_other_users") is False:
        yield create_warning(
            "The query history has no query of another user", "Run preflight again after another user's query."
        )


def _check_supervisor(facts: PreflightFacts) -> Iterator[Finding]:
    yield from _check_workers_reachable(facts)
    for name, host in facts.workers.items():
        # On versions with the DRAINING state, a drained worker does not exit.
        if host["restarts_clean_exit"] and not EngineVersion.from_string(host["version"] or "").can_reactivate:
            cause = f"{host['service']} restarts a drained worker, which then accepts tasks again"
            yield create_failure(cause, "Run ebbtide.trino.configure, with node_config_stay_down enabled.", name)


def _check_engine_version(facts: PreflightFacts) -> Iterator[Finding]:
    yield from _check_cluster_reachable(facts)
    version = facts.cluster.get("version", "")
    if EngineVersion.from_string(version).exits_with_tasks_running:
        cause = f"On Trino {version}, a graceful shutdown stops the worker while its tasks are running"
        yield create_failure(cause, "Upgrade to 476 or later. Until then, stop workers only with this collection.")
    for worker in facts.cluster.get("workers", []):
        if worker["version"] not in ("", version):
            cause = f"Version {worker['version']} differs from the coordinator's {version}, so it receives no tasks"
            yield create_failure(cause, "Install the same version on all nodes.", _get_worker_name(worker))


def _check_grace_period(facts: PreflightFacts) -> Iterator[Finding]:
    min_grace_seconds = SCHEDULER_VIEW_LAG_SECONDS + NODE_LIST_CACHE_SECONDS
    for name, host in facts.workers.items():
        text = host["settings"].get("shutdown.grace-period", _DEFAULT_GRACE_PERIOD)
        grace_seconds, notice_seconds = try_parse_duration(text), _NOTICE_SECONDS.get(host["platform"])
        if grace_seconds is None:
            yield create_warning(
                f"Cannot parse shutdown.grace-period={text}", "Check the effective value manually.", name
            )
        elif grace_seconds < min_grace_seconds:
            cause = f"With shutdown.grace-period={text}, a worker can exit while the coordinator still sends it tasks"
            yield create_failure(cause, f"Set it to at least {min_grace_seconds:g}s.", name)
        elif (
            notice_seconds
            and 2 * grace_seconds > notice_seconds
            and not _is_agent_active(host["agents"]["watch-notices"])
        ):
            cause = (
                f"A shutdown takes twice shutdown.grace-period={text}, which exceeds the {notice_seconds}s notice, "
                "so the instance would terminate during the shutdown and queries would hang"
            )
            yield create_failure(
                cause, f"The watch-notices agent stops the engine in time. {_INSTALL_AGENTS_HINT}", name
            )


def _is_agent_active(agent: AgentFacts | None) -> bool:
    return bool(agent and agent["running"] and not (agent["health"] or {}).get("dry_run"))


def _check_retry_policy(facts: PreflightFacts) -> Iterator[Finding]:
    for name, host in facts.coordinators.items():
        policy = host["settings"].get("retry-policy", "NONE").upper()
        has_retries = host["settings"].get("per-query-retry-limit", "0") != "0" or policy != "NONE"
        if not has_retries:
            fix = "Set retries or retry_policy in node_config_node_failure."
            yield create_failure("Queries are not retried, so a lost worker fails all queries that used it", fix, name)
        if policy == "QUERY" and not _has_exchange_manager(host):
            limit = host["settings"].get("exchange.deduplication-buffer-size", "32MB")
            cause = f"With retry-policy=QUERY and no exchange manager, a query whose result is over {limit} fails"
            yield create_failure(
                cause, "Set retry_policy in node_config_node_failure, and run ebbtide.trino.configure.", name
            )
        hosts_without_manager = [name for name, host in facts.hosts.items() if not _has_exchange_manager(host)]
        if policy == "TASK" and hosts_without_manager:
            yield create_failure(
                "retry-policy=TASK needs an exchange manager",
                "Set node_config_exchange_manager.",
                *hosts_without_manager,
            )
    if not facts.coordinators:
        yield from _check_cluster_reachable(facts)


def _has_exchange_manager(host: HostFacts) -> bool:
    return "exchange-manager.properties" in host["etc_files"] or "exchange-manager.config-file" in host["settings"]


def _check_fencing(facts: PreflightFacts) -> Iterator[Finding]:
    for name, host in facts.coordinators.items():
        agent = host["agents"]["quick-terminate"]
        health = (agent["health"] if agent else None) or {}
        if not _is_agent_active(agent):
            yield create_failure(
                "No quick-terminate agent is active, so queries on a lost worker hang", _INSTALL_AGENTS_HINT, name
            )
        elif "method" not in health:
            yield create_warning("The agent's /health does not report its method", "Set its metrics_port.", name)
        elif health["method"] != "fence":
            yield create_failure(health["method_reason"], "Only fencing lets queries retry immediately.", name)
    if not facts.coordinators:
        yield from _check_cluster_reachable(facts)


def _check_cloud_permissions(facts: PreflightFacts) -> Iterator[Finding]:
    pool = facts.pool
    if pool is None:
        yield Finding(PASS, "ebbtide_pool has no cloud provider, so no permissions are required")
    elif "error" in pool:
        yield create_failure(f"Cannot read the pool: {pool['error']}", "Check ebbtide_pool.")
    elif "permission_check_error" in pool:
        yield create_warning(
            f"Cannot check the write permissions on {pool['name']}: {pool['permission_check_error']}", ""
        )
    elif pool["missing_permissions"]:
        yield create_failure(
            f"The credentials cannot modify {pool['name']}", f"Allow {', '.join(pool['missing_permissions'])}."
        )


def _check_competing_autoscaler(facts: PreflightFacts) -> Iterator[Finding]:
    pool = facts.pool
    if pool is None:
        yield Finding(PASS, "ebbtide_pool has no cloud provider")
    elif "error" in pool:
        yield create_warning("Cannot read the pool", "See cloud_rights.")
    elif pool["conflicting_autoscaler"]:
        yield create_failure(
            f"{pool['name']} is also resized by {pool['conflicting_autoscaler']}, which removes busy workers",
            "Detach that policy.",
        )


def _check_configuration_drift(facts: PreflightFacts) -> Iterator[Finding]:
    workers = facts.workers
    keys = {key for host in workers.values() for key in host["settings"] if not _HOST_SPECIFIC_KEY_PATTERN.search(key)}
    for key in sorted(keys):
        texts = {name: host["settings"].get(key, "unset") for name, host in workers.items()}
        normalized_values = {name: _normalize_value(text) for name, text in texts.items()}
        ((majority_value, _),) = Counter(normalized_values.values()).most_common(1)
        majority_text = next(texts[name] for name in texts if normalized_values[name] == majority_value)
        for name in (name for name in texts if normalized_values[name] != majority_value):
            cause = f"{key} is {texts[name]} here, and {majority_text} on other workers"
            yield create_failure(cause, "Run ebbtide.trino.configure, and add the boot bundle to new nodes.", name)
    for name, host in facts.hosts.items():
        if errors := host.get("startup_errors"):
            cause = f"The engine would fail to start with its current files: {' '.join(errors)}"
            yield create_failure(cause, "Correct the files before the next restart.", name)
        elif host["restart_needed"]:
            yield create_failure(
                "The configuration changed after the engine started", "Run ebbtide.trino.rolling_restart.", name
            )


def _normalize_value(text: str) -> tuple[Any, ...]:
    quantity = (try_parse_duration(text), try_parse_data_size(text))
    return (text.lower() if text.lower() in ("true", "false") else text,) if quantity == (None, None) else quantity


def _check_agents(facts: PreflightFacts) -> Iterator[Finding]:
    yield from _check_workers_reachable(facts)
    for name, host in facts.hosts.items():
        for agent, agent_facts in host["agents"].items():
            log_hint = f"See journalctl -u ebbtide-{agent}."
            if agent_facts is None:
                if agent != "autoscale":
                    yield create_failure(f"{agent} is not installed", _INSTALL_AGENTS_HINT, name)
            elif not agent_facts["running"]:
                yield create_failure(f"{agent} is installed but not running", log_hint, name)
            elif not _is_agent_active(agent_facts):
                yield create_failure(
                    f"{agent} has dry_run enabled, so it takes no action", "Install it without dry_run.", name
                )
            else:
                problems = (agent_facts["health"] or {}).get("problems", {}).values()
                yield from (create_failure(f"{agent}: {problem}", log_hint, name) for problem in problems)


CHECKS = (
    PreflightCheck("shutdown_right", _check_shutdown_permission, "Every worker permits a drain"),
    PreflightCheck("query_visibility", _check_query_visibility, "The user can see all queries, so drains take seconds"),
    PreflightCheck("supervisor", _check_supervisor, "No systemd unit would restart a drained worker"),
    PreflightCheck("release", _check_engine_version, "All nodes run the same version, which has no known shutdown bug"),
    PreflightCheck(
        "grace_period",
        _check_grace_period,
        "Workers exit after the coordinator stops scheduling on them, and before a notice expires",
    ),
    PreflightCheck("retry_policy", _check_retry_policy, "Queries are retried after a worker is lost"),
    PreflightCheck("fencing", _check_fencing, "Lost workers are fenced"),
    PreflightCheck("cloud_rights", _check_cloud_permissions, "The credentials can read and modify the pool"),
    PreflightCheck("competing_autoscaler", _check_competing_autoscaler, "No cloud autoscaler resizes the pool"),
    PreflightCheck(
        "same_configuration",
        _check_configuration_drift,
        "All workers have the same configuration, and no node needs a restart",
    ),
    PreflightCheck("agents", _check_agents, "All agents are running and healthy"),
)


def run_checks(facts: PreflightFacts, ignore: Collection[str] = ()) -> dict[str, Any]:
    """Return the result of `trino_preflight`. `faults` lists the failed checks that are not in `ignore`."""
    checks: dict[str, dict[str, Any]] = {}
    for check in CHECKS:
        findings = merge_findings(check.evaluate(facts)) or [Finding(PASS, check.pass_message)]
        checks[check.name] = {
            "status": max((finding.status for finding in findings), key=(PASS, UNKNOWN, FAIL).index),
            "findings": [finding.to_dict() for finding in findings],
        }
    return {
        "checks": checks,
        "faults": [name for name, check in checks.items() if check["status"] == FAIL and name not in ignore],
        "report": [
            f"{finding['status'].upper()} {name}: {finding['text']}"
            for name, check in checks.items()
            for finding in check["findings"]
        ],
    }
