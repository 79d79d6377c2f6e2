"""The options of `agent_service`, which its action plugin shares, and the part that runs on the node."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict

from .._common.errors import EbbtideError
from .._install.deployment import AGENT_NAMES, AgentDeployment
from .._install.installer import ArtifactRequiredError, InstallResult, install_agent, remove_agent
from .._install.release import TargetPlatform
from .file_module import NoLogModule

OPTIONS: dict[str, Any] = {
    "name": {"type": "str", "required": True, "choices": list(AGENT_NAMES)},
    "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
    "node": {"type": "dict"},
    "settings": {"type": "dict", "default": {}},
    "connection": {"type": "dict", "default": {}},
    "wheelhouse": {"type": "path"},
    "install_nftables": {"type": "bool"},
}


class InstallRequest(TypedDict):
    """The option `compiled`, which the action plugin passes to the module."""

    deployment: AgentDeployment
    revision: str
    artifact: str | None
    """The path of the artifact on the node. It is None until the module has replied that it needs one."""


def run_agent_module() -> None:
    module = NoLogModule({**OPTIONS, "compiled": {"type": "dict"}}, supports_check_mode=True)
    if module.params["compiled"] is None:
        module.fail_json("This module requires its action plugin. Call it as ebbtide.trino.agent_service.")
    try:
        result = _apply_state(module.params, module.check_mode)
    except ArtifactRequiredError:
        module.exit_json(target=list(TargetPlatform.detect_local()))
    except EbbtideError as error:
        module.fail_json(str(error))
    else:
        for problem in (result.health or {}).get("problems", {}).values():
            module.warn(f"{module.params['name']}: {problem}")
        diff = {"diff": result.diffs} if module._diff else {}
        module.exit_json(changed=bool(result.changes), changes=result.changes, health=result.health, **diff)


def _apply_state(params: dict[str, Any], dry_run: bool) -> InstallResult:
    if params["state"] == "absent":
        return remove_agent(params["name"], dry_run)
    request: InstallRequest = params["compiled"]
    return install_agent(
        request["deployment"],
        request["revision"],
        Path(request["artifact"]) if request["artifact"] else None,
        dry_run=dry_run,
    )
