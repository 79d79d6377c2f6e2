"""The controller side of `agent_service`: validate the settings, and transfer code only to a node that lacks it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._ansible.agent_module import OPTIONS, InstallRequest
from ..module_utils._common.errors import EbbtideError
from ..module_utils._install.deployment import AgentDeployment, plan_deployment
from ..module_utils._install.release import TargetPlatform
from ..plugin_utils._packaging.artifact import collect_agent_files, compute_revision, write_artifact
from ..plugin_utils._packaging.wheels import fetch_wheels, list_wheel_identifiers
from ..plugin_utils._schemas import find_violations_with_jsonschema


class ActionModule(ActionBase):
    _supports_check_mode = True
    _supports_async = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(OPTIONS, required_if=[("state", "present", ["node"])])

        def execute_on_node(request: InstallRequest | None) -> dict[str, Any]:
            arguments = {"name": options["name"], "state": options["state"], "compiled": request or {}}
            return {**result, **self._execute_module("ebbtide.trino.agent_service", arguments, task_vars=task_vars)}

        try:
            if options["state"] == "absent":
                return execute_on_node(None)
            deployment = plan_deployment(
                options["name"],
                options["node"],
                options["settings"],
                options["connection"],
                find_violations_with_jsonschema,
            )
            wheelhouse = _resolve_wheelhouse(options) if deployment["requirements"] else None
            files = collect_agent_files()
            revision = compute_revision(files, list_wheel_identifiers(deployment["requirements"], wheelhouse))
            request = InstallRequest(deployment=deployment, revision=revision, artifact=None)
            module_result = execute_on_node(request)
            if "target" in module_result:
                target = TargetPlatform(*module_result["target"])
                request["artifact"] = self._transfer_artifact(files, deployment, target, wheelhouse)
                module_result = execute_on_node(request)
        except EbbtideError as error:
            return {**result, "failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        return module_result

    def _transfer_artifact(
        self, files: dict[str, bytes], deployment: AgentDeployment, target: TargetPlatform, wheelhouse: Path | None
    ) -> str:
        with tempfile.TemporaryDirectory() as directory:
            artifact = Path(directory, "agent.zip")
            write_artifact(
                artifact, files, fetch_wheels(deployment["requirements"], target, Path(directory), wheelhouse)
            )
            remote_directory = self._connection._shell.tmpdir or self._make_tmp_path()
            remote_path: str = self._connection._shell.join_path(remote_directory, artifact.name)
            self._transfer_file(str(artifact), remote_path)
        return remote_path


def _resolve_wheelhouse(options: Mapping[str, Any]) -> Path | None:
    if not options["wheelhouse"]:
        return None
    directory = Path(options["wheelhouse"]).absolute()
    if not directory.is_dir():
        raise EbbtideError(f"wheelhouse={directory} is not a directory on the controller.")
    return directory
