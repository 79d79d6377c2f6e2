"""Validate the rules that involve several keys of config.properties, or other files."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ..._common.parsing import try_parse_data_size, try_parse_duration
from ..._common.problems import Problem, Severity
from ..declaration import PropertyDeclaration
from .exchange_manager import BASE_DIRECTORIES_KEY, DEFAULT_EXCHANGE_SETTINGS, EXCHANGE_MANAGER_FILE_NAME
from .server_config import ServerConfig
from .value_validation import STARTUP_FAILURE_CLAUSE, validate_value

_USER_MEMORY_KEY = "query.max-memory-per-node"
_TOTAL_MEMORY_KEY = "query.max-total-memory-per-node"
_HEADROOM_KEY = "memory.heap-headroom-per-node"
_MB = 1024 * 1024
# The JVM rounds its heap up to whole regions.
_HEAP_ROUNDING_BYTES = 32 * _MB
_SAFE_GRACE_SECONDS = 10


def validate_cross_key_rules(config: ServerConfig, assigned_keys: Collection[str]) -> Iterator[Problem]:
    """`assigned_keys` are the keys that the request sets, as opposed to those already in the file."""
    for rule in (_check_requirements, _check_keystore, _check_retry_delays, _check_memory_limits, _check_grace_period):
        yield from rule(config)
    yield from _check_exchange_manager(config, is_requested="retry-policy" in assigned_keys)
    for key in assigned_keys:
        value, source = config.sibling_files.overrides.get(key, (None, None))
        if value is not None and value != config.raw_values.get(key):
            yield config.create_problem(key, f"overridden by {source}", f"Remove it from {source}.")


def _check_requirements(config: ServerConfig) -> Iterator[Problem]:
    for rule in filter(config.target.matches_rule, config.rules["requirements"]):
        key = rule["key"]
        if (
            config.matches_pattern(key, rule["value"])
            and not config.is_resolved_at_startup(key)
            and not config.meets_any_condition(rule["needs"])
        ):
            # Content without a path is a fragment, and the file that it is merged into may set the other keys.
            is_fragment = config.sibling_files.directory is None and rule["needs"].keys() - {key}
            severity: Severity = "warning" if is_fragment else rule.get("severity", "error")
            yield config.create_problem(key, rule["cause"], rule["fix"], severity)


def _check_exchange_manager(config: ServerConfig, is_requested: bool) -> Iterator[Problem]:
    policy = config.get_value("retry-policy").upper()
    if policy not in ("TASK", "QUERY") or config.target.engine not in ("trino", None):
        return
    fix = f"Write {EXCHANGE_MANAGER_FILE_NAME} on every node, with exchange-manager.name and {BASE_DIRECTORIES_KEY}."
    directories = (config.sibling_files.read_settings(EXCHANGE_MANAGER_FILE_NAME) or {}).get(BASE_DIRECTORIES_KEY)
    if policy == "TASK" and directories == DEFAULT_EXCHANGE_SETTINGS[BASE_DIRECTORIES_KEY]:
        cause = "the exchange manager's directory is local to this node, so every query would fail"
        yield config.create_problem(
            "retry-policy", cause, f"Set {BASE_DIRECTORIES_KEY} to storage that all nodes share."
        )
    if config.has_exchange_manager:
        return
    is_certain = config.has_exchange_manager is not None
    if policy == "TASK":
        cause = "without an exchange manager, every query would fail"
        yield config.create_problem("retry-policy", cause, fix, "error" if is_certain else "warning")
    elif config.role != "worker":
        limit = config.get_value("exchange.deduplication-buffer-size") or "32MB"
        cause = f"without an exchange manager, a query whose result exceeds {limit} fails"
        fix = f"Write {EXCHANGE_MANAGER_FILE_NAME} on the coordinator, or use the role node_config, which writes it."
        # The engine starts with such a file, so an existing policy does not block other changes.
        yield config.create_problem("retry-policy", cause, fix, "error" if is_certain and is_requested else "warning")


def _check_keystore(config: ServerConfig) -> Iterator[Problem]:
    key = "http-server.https.keystore.path"
    is_https_enabled = config.matches_pattern("http-server.https.enabled", "true")
    if config.target.property_catalog and is_https_enabled and not config.is_resolved_at_startup(key):
        declaration = PropertyDeclaration(must_exist=True)
        if value_problem := validate_value(declaration, config.get_value(key), config.target.dialect):
            yield config.create_problem(key, *value_problem)


def _check_retry_delays(config: ServerConfig) -> Iterator[Problem]:
    initial_delay = try_parse_duration(config.get_value("retry-initial-delay") or "10s")
    max_delay = try_parse_duration(config.get_value("retry-max-delay") or "1m")
    if initial_delay is not None and max_delay is not None and initial_delay > max_delay:
        key = "retry-initial-delay" if config.get_value("retry-initial-delay") else "retry-max-delay"
        cause = "retry-initial-delay is longer than retry-max-delay, which caps it"
        yield config.create_problem(key, cause, "Set both.", "warning")


def _check_memory_limits(config: ServerConfig) -> Iterator[Problem]:
    user_bytes = try_parse_data_size(config.get_value(_USER_MEMORY_KEY))
    total_bytes = try_parse_data_size(config.get_value(_TOTAL_MEMORY_KEY))
    if user_bytes is not None and total_bytes is not None and user_bytes > total_bytes:
        cause = f"greater than {_TOTAL_MEMORY_KEY}, {STARTUP_FAILURE_CLAUSE}"
        yield config.create_problem(_USER_MEMORY_KEY, cause, f"Decrease it, or increase {_TOTAL_MEMORY_KEY}.")
    heap_bytes = config.sibling_files.heap_bytes
    if heap_bytes is None:
        return
    query_bytes = _get_query_memory_bytes(config, heap_bytes)
    headroom_bytes = _get_size_bytes(config, _HEADROOM_KEY, heap_bytes * 0.3)
    if query_bytes is None or headroom_bytes is None or query_bytes + headroom_bytes < heap_bytes:
        return
    key = next(filter(config.get_value, (_TOTAL_MEMORY_KEY, _USER_MEMORY_KEY)), _HEADROOM_KEY)
    cause = (
        f"queries may use {query_bytes / _MB:.0f}MB per node and {_HEADROOM_KEY} is {headroom_bytes / _MB:.0f}MB; "
        f"the server starts only if both fit in the heap, which jvm.config sets to {heap_bytes / _MB:.0f}MB"
    )
    is_certain = query_bytes + headroom_bytes > heap_bytes + _HEAP_ROUNDING_BYTES
    yield config.create_problem(key, cause, "Decrease it, or increase -Xmx.", "error" if is_certain else "warning")


def _get_query_memory_bytes(config: ServerConfig, heap_bytes: int) -> float | None:
    """Return the node's query memory limit; None for older versions whose default is unknown."""
    target = config.target
    if config.get_value(_TOTAL_MEMORY_KEY):
        return _get_size_bytes(config, _TOTAL_MEMORY_KEY, 0)
    if target.engine == "presto" and target.is_version_at_least(284):
        user_bytes = _get_size_bytes(config, _USER_MEMORY_KEY, heap_bytes * 0.1)
        return None if user_bytes is None else 2 * user_bytes
    if target.engine == "trino" and target.is_version_at_least(369):
        return _get_size_bytes(config, _USER_MEMORY_KEY, heap_bytes * 0.3)
    return None


def _get_size_bytes(config: ServerConfig, key: str, default: float) -> float | None:
    size = try_parse_data_size(config.get_value(key)) if config.get_value(key) else default
    return None if size is None else float(size)


def _check_grace_period(config: ServerConfig) -> Iterator[Problem]:
    seconds = try_parse_duration(config.get_value("shutdown.grace-period"))
    if seconds is not None and seconds < _SAFE_GRACE_SECONDS:
        cause = "the coordinator can take 10s to detect a shutdown, and tasks that it schedules until then fail"
        yield config.create_problem("shutdown.grace-period", cause, "Set at least 15s.", "warning")
