# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Run the module repeatedly with `return_after`, because a module cannot print progress while it waits.

Each run resumes from the drain records.
"""

import time
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._ansible.cluster_module import parse_duration_option
from ..module_utils._common.errors import EbbtideError
from ..modules.trino_worker import OPTIONS

# The first progress line is printed early, and the second only if the drain takes longer than usual.
_FIRST_PROGRESS_INTERVAL, _PROGRESS_INTERVAL = 3.0, 25.0


class ActionModule(ActionBase):
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        result: dict[str, Any] = super().run(tmp, task_vars)
        try:
            if self._task.async_val or self._task.check_mode or self._task.args.get("return_after") is not None:
                return result | self._run_module(task_vars)
            return result | self._run_with_progress(task_vars)
        except EbbtideError as error:
            return result | {"failed": True, "msg": str(error)}
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)

    def _run_module(self, task_vars: dict[str, Any] | None, **overrides: object) -> dict[str, Any]:
        arguments = {**self._task.args, **overrides}
        is_async = bool(self._task.async_val)
        return dict(self._execute_module(module_args=arguments, task_vars=task_vars, wrap_async=is_async))

    def _run_with_progress(self, task_vars: dict[str, Any] | None) -> dict[str, Any]:
        requested_timeout = self._task.args.get("timeout")
        timeout = parse_duration_option(
            "timeout", OPTIONS["timeout"]["default"] if requested_timeout is None else requested_timeout
        )
        start_time = time.monotonic()
        result = self._run_module(task_vars, timeout=f"{timeout:.3f}", return_after=_FIRST_PROGRESS_INTERVAL)
        changed, is_pending = result.get("changed", False), result.get("done") is False and not result.get("failed")
        while is_pending:
            elapsed = time.monotonic() - start_time
            if not self._task.no_log:
                Display().display(f"  {elapsed:4.0f} s  {result['msg']}")
            remaining = max(timeout - elapsed, 0.0)
            result = self._run_module(task_vars, timeout=f"{remaining:.3f}", return_after=_PROGRESS_INTERVAL)
            changed = changed or result.get("changed", False)
            is_pending = result.get("done") is False and not result.get("failed")
            if result.get("may_pass") and remaining:
                # The coordinator was restarting when this run started.
                time.sleep(min(_FIRST_PROGRESS_INTERVAL, remaining))
                is_pending = True
        return result | {"changed": changed}
