"""Translate the engine-neutral `node_failure` options to the properties of one engine and node role."""

from __future__ import annotations

from ..._common.problems import Problem
from .request import NodeFailureOptions
from .server_config import ServerConfig

PROPERTY_KEYS_BY_OPTION = {
    "max_error_duration": (
        "query.remote-task.max-error-duration",
        "exchange.max-error-duration",
        "query.remote-task.max-backoff-duration",
    ),
    "quick_terminate": ("query.remote-task.quick-terminate-node-failure",),
    "terminate_on_connect_exception": ("query.remote-task.terminate-on-connect-exception",),
    "shutdown_grace_period": ("shutdown.grace-period",),
    "graceful_shutdown_timeout": ("graceful-shutdown-timeout",),
    "retry_initial_delay": ("retry-initial-delay",),
    "retry_max_delay": ("retry-max-delay",),
}
_TRINO_ATTEMPTS_KEYS = {"query": "query-retry-attempts", "task": "task-retry-attempts-per-task"}
_PRESTO_ATTEMPTS_KEY = "per-query-retry-limit"
_TRINO_DEFAULT_ATTEMPTS = 4


class NodeFailureTranslation:
    """The `settings` for `options`. `notes` names an alternative to each option that the engine has no property for."""

    def __init__(self, options: NodeFailureOptions, config: ServerConfig) -> None:
        self._config, self._target = config, config.target
        self.settings: dict[str, str] = {}
        self.notes: list[str] = []
        self.problems: list[Problem] = []
        for option in filter(options.__contains__, PROPERTY_KEYS_BY_OPTION):
            self._translate_option(option, options.get(option))
        if "retries" in options or "retry_policy" in options:
            self._translate_retries(options.get("retries"), options.get("retry_policy"))

    def _translate_option(self, option: str, value: object) -> None:
        keys = list(filter(self._target.supports_property, PROPERTY_KEYS_BY_OPTION[option]))
        for key in keys:
            self._set_property(key, str(value).lower())
        entry = self._target.schema[PROPERTY_KEYS_BY_OPTION[option][0]]
        if not keys and value is not False:
            predicate = "has no" if self._target.property_catalog else "is not known to have a"
            alternative = f"Use {entry['use_instead']}" if entry["use_instead"] else "Only Trino waits between retries"
            self.notes.append(
                f"{option}: skipped, because {self._target.display_name} {predicate} property for it. {alternative}."
            )

    def _translate_retries(self, retry_count: int | None, policy: str | None) -> None:
        if retry_count is not None and policy is not None and (retry_count == 0) != (policy == "none"):
            self._reject_option(
                "retries", retry_count, f"it contradicts retry_policy {policy}", "Set only one of them."
            )
        elif self._target.supports_property("retry-policy"):
            self._translate_trino_retries(retry_count, policy)
        elif self._target.supports_property(_PRESTO_ATTEMPTS_KEY):
            self._translate_presto_retries(retry_count, policy)
        elif retry_count or policy in _TRINO_ATTEMPTS_KEYS:
            option, value = ("retries", retry_count) if retry_count else ("retry_policy", policy)
            if self._target.engine is None:
                cause, fix = "its properties depend on the engine, and no engine was found", "Set engine."
            else:
                cause, fix = f"{self._target.display_name} does not support retries", "Remove it, or upgrade."
            self._reject_option(option, value, cause, fix)

    def _translate_trino_retries(self, retry_count: int | None, policy: str | None) -> None:
        current_policy = self._config.get_value("retry-policy").lower()
        policy = policy or (
            "none" if retry_count == 0 else current_policy if current_policy in _TRINO_ATTEMPTS_KEYS else None
        )
        if policy is None and not self._config.has_exchange_manager:
            cause = "without an exchange manager, retries would fail every query whose result exceeds 32MB"
            fix = "Write exchange-manager.properties first, or use the role node_config, which writes it."
            self._reject_option("retries", retry_count, cause, fix)
            return
        policy = policy or "query"
        self._set_property("retry-policy", policy.upper())
        if retry_count:
            self._set_property(_TRINO_ATTEMPTS_KEYS[policy], str(retry_count))

    def _translate_presto_retries(self, retry_count: int | None, policy: str | None) -> None:
        if policy == "task":
            self._reject_option(
                "retry_policy", policy, f"{self._target.display_name} retries whole queries only", "Use query."
            )
        elif retry_count is not None or policy == "none":
            self._set_property(_PRESTO_ATTEMPTS_KEY, str(retry_count or 0))
        elif self._config.get_value(_PRESTO_ATTEMPTS_KEY) in ("", "0"):
            self._set_property(_PRESTO_ATTEMPTS_KEY, str(_TRINO_DEFAULT_ATTEMPTS))

    def _set_property(self, key: str, value: str) -> None:
        if self._target.schema[key]["nodes"] == "all" or self._config.role in (None, "coordinator"):
            self.settings[key] = value

    def _reject_option(self, option: str, value: object, cause: str, fix: str) -> None:
        self.problems.append(Problem(f"node_failure.{option}", str(value), cause, fix))
