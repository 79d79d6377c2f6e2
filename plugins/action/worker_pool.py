# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Runs the cloud calls on the controller, and the module on the task's host for each step that calls the engine."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._cloud.factory import open_pool
from ..module_utils._cloud.static import StaticPool
from ..module_utils._common.errors import EbbtideError
from ..module_utils._common.http import HttpError
from ..module_utils._engine import connection
from ..module_utils._scale_down.coordinator_steps import StepCall
from ..modules.worker_pool import OPTIONS
from ..plugin_utils._pool_resize.job import ResizeJob, ResizeRequest
from ..plugin_utils._pool_resize.resize import resize_pool

# Excludes the cloud credentials, which stay on the controller.
_FORWARDED_OPTIONS = {*connection.CONNECTION_OPTIONS, "provider", "state_dir", "owner"}


class ActionModule(ActionBase):
    _supports_async = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(OPTIONS, mutually_exclusive=[("size", "workers")])
        job = None
        try:
            request = ResizeRequest.from_options(options)
            pool = StaticPool(options["hosts"]) if options["provider"] == "static" else open_pool(options)
            job = ResizeJob(
                request,
                pool,
                partial(self._send_step, task_vars),
                self._create_progress_reporter(),
                bool(self._task.check_mode),
            )
            resize_pool(job)
        except EbbtideError as error:
            result.update(failed=True, msg=str(error))
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
        for warning in job.warnings if job else ():
            Display().warning(warning)
        return result | (job.build_result() if job else {})

    def _create_progress_reporter(self) -> Callable[[str], None]:
        start_time = time.monotonic()

        def report_progress(message: str) -> None:
            if not self._task.no_log:
                Display().display(f"  {time.monotonic() - start_time:4.0f} s  {message}")

        return report_progress

    def _send_step(self, task_vars: dict[str, Any] | None, call: StepCall) -> object:
        # Forward the raw task arguments, so that paths are expanded on the task's host.
        options = {key: value for key, value in self._task.args.items() if key in _FORWARDED_OPTIONS}
        options["step"] = call
        response = self._execute_module("ebbtide.trino.worker_pool", options, task_vars=task_vars)
        if response.get("failed"):
            details = response.get("module_stderr") or response.get("module_stdout") or ""
            raise (HttpError if response.get("may_pass") else EbbtideError)(f"{response['msg']} {details}".strip())
        return response["step_result"]
