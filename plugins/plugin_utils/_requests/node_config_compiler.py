"""Compile the variables of the role node_config into the request that `apply_node_config` applies on a node."""

from collections.abc import Mapping
from typing import Any

from ...module_utils._config.node_config import NodeConfigRequest
from ...module_utils._config.node_info import DEFAULT_EMRFS_SITE_PATH
from ...module_utils._config.trino.exchange_manager import DEFAULT_EXCHANGE_SETTINGS, EXCHANGE_MANAGER_FILE_NAME
from ...module_utils._config.trino.request import PropertiesRequest
from . import emrfs_compiler, properties_compiler

NODE_ROLES = ("coordinator", "worker")


def compile_node_config(settings: Mapping[str, Any]) -> NodeConfigRequest:
    """`settings` are the role's unvalidated variables, without the prefix `node_config_`."""
    overrule = {"overrule": settings.get("overrule")}
    coordinator_request = _compile_config_request(settings, "coordinator")
    exchange_request = None
    if exchange_manager := settings.get("exchange_manager"):
        exchange_request = properties_compiler.compile_request({"properties": exchange_manager, **overrule})
    elif _needs_result_spooling(coordinator_request):
        # Only the node can determine whether it has an exchange manager already.
        coordinator_request["gets_default_exchange_manager"] = True
        exchange_request = properties_compiler.compile_request(
            {"properties": DEFAULT_EXCHANGE_SETTINGS, "engine": settings.get("engine"), **overrule}
        )
        exchange_request["is_default_exchange_manager"] = True
    emrfs = settings.get("emrfs")
    return {
        "coordinator": coordinator_request,
        "worker": _compile_config_request(settings, "worker"),
        "exchange_manager": exchange_request,
        "emrfs": emrfs_compiler.compile_request({**emrfs, **overrule}) if emrfs else None,
        "emrfs_path": settings.get("emrfs_path") or DEFAULT_EMRFS_SITE_PATH,
        "shutdown_user": settings.get("shutdown_user"),
        "stay_down": settings.get("stay_down") is not False,
    }


def _compile_config_request(settings: Mapping[str, Any], role: str) -> PropertiesRequest:
    exchange_manager = settings.get("exchange_manager")
    return properties_compiler.compile_request(
        {
            **{name: settings.get(name) for name in ("node_failure", "engine", "version", "distribution", "overrule")},
            "properties": {**(settings.get("properties") or {}), **(settings.get(f"{role}_properties") or {})},
            "siblings": {EXCHANGE_MANAGER_FILE_NAME: exchange_manager} if exchange_manager else {},
            "coordinator": role == "coordinator",
        }
    )


def _needs_result_spooling(request: PropertiesRequest) -> bool:
    """Return whether `request` enables query retries, which need an exchange manager for results over 32MB."""
    node_failure, properties = request["node_failure"], request["properties"]
    implied_policy = "query" if node_failure.get("retries") else ""
    policy = properties.get("retry-policy") or node_failure.get("retry_policy") or implied_policy
    return policy.strip().lower() == "query" and not properties.get("exchange-manager.config-file")
