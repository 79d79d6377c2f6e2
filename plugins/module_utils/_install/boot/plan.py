"""The format of plan.json, which the controller writes into a boot bundle and the stages read on the node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict, cast

from ..._common.state_file import check_format_version
from ..._config.node_config import NodeConfigRequest

PLAN_FILE_NAME = "plan.json"
FORMAT_VERSION = 2


class RolePlan(TypedDict):
    """The options for a coordinator or a worker. The node detects those that are None."""

    platform: str | None
    install_dir: str | None
    config_path: str | None
    service: str | None
    connection: dict[str, Any]
    settings: NodeConfigRequest


class AgentPlan(TypedDict):
    """The arguments of `plan_deployment` and `install_agent`. `artifact` is a file name in the bundle."""

    settings: dict[str, Any]
    connection: dict[str, Any]
    artifact: str
    revision: str


class BootPlan(TypedDict):
    format_version: int
    roles: dict[str, RolePlan]
    agents: dict[str, AgentPlan]


def migrate_plan(stored: Mapping[str, Any]) -> BootPlan:
    """Return `stored` in the current format. Version 1 had one set of options for both roles, at the top level."""
    check_format_version(PLAN_FILE_NAME, stored["format_version"], FORMAT_VERSION)
    if stored["format_version"] == FORMAT_VERSION:
        return cast(BootPlan, stored)
    role_plan = cast(RolePlan, {key: stored[key] for key in RolePlan.__annotations__})
    roles = {"coordinator": role_plan, "worker": role_plan}
    return BootPlan(format_version=FORMAT_VERSION, roles=roles, agents=stored["agents"])
