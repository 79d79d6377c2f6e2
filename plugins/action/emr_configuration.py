# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Implements `emr_configuration` on the controller, so it also supports EMR releases whose Python is too old."""

from collections.abc import Mapping
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._ansible.cluster_module import parse_duration_option
from ..module_utils._common.clock import Clock
from ..module_utils._common.errors import EbbtideError
from ..module_utils._engine.client import EngineClient
from ..module_utils._engine.connection import ConnectionConfig
from ..modules.emr_configuration import OPTIONS
from ..plugin_utils._emr_reconfiguration.options import ReconfigurationOptions
from ..plugin_utils._task_values import to_native_types

# These import boto3. If it is missing, the task must fail, not the loading of the playbook.
lazy from ..module_utils._cloud.aws_client import AwsClient
lazy from ..plugin_utils._emr_reconfiguration.reconciler import ConfigurationReconciler


class ActionModule(ActionBase):
    _supports_async = False
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        _, arguments = self.validate_argument_spec(OPTIONS, required_one_of=[("emrfs_site", "trino_properties")])
        reconciler = None
        try:
            arguments = to_native_types(arguments)
            options = _parse_options(arguments)
            engine = EngineClient(ConnectionConfig.from_mapping(arguments)) if arguments["coordinator_url"] else None
            dry_run = bool(self._task.check_mode)
            reconciler = ConfigurationReconciler(AwsClient(arguments), engine, options, dry_run=dry_run, clock=Clock())
            reconciler.reconcile_groups()
        except EbbtideError as error:
            result.update(failed=True, msg=str(error))
        if reconciler:
            result |= reconciler.build_result()
            for problem in reconciler.problems:
                if not problem.is_error and not self._task.no_log:
                    Display().warning(str(problem))
        if not self._task.diff:
            result.pop("diff", None)
        return result


def _parse_options(arguments: Mapping[str, Any]) -> ReconfigurationOptions:
    return ReconfigurationOptions(
        cluster_id=arguments["cluster"],
        timeout=parse_duration_option("timeout", arguments["timeout"]),
        idle_timeout=parse_duration_option("idle_timeout", arguments["idle_timeout"]),
        while_busy=bool(arguments["while_busy"]),
        groups=[name.strip() for name in arguments["groups"] or () if name.strip()],
        emrfs_site=arguments["emrfs_site"] or {},
        trino_properties=arguments["trino_properties"] or {},
        install_dir=arguments["install_dir"],
        assume_supported=arguments["assume_supported"] or (),
        overrule=arguments["overrule"] or (),
    )
