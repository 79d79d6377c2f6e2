"""Writes each task's result to a file, for tests/lab/ansible.py."""

import json
import os

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "record"

    def _record_result(self, result, **extra):
        task = {"host": result._host.name, "name": result._task.get_name(), "result": {**result._result, **extra}}
        with open(os.environ["LAB_TASK_RECORD"], "a") as record_file:
            print(json.dumps(task, default=lambda value: str(getattr(value, "event", value))), file=record_file)

    def v2_runner_on_ok(self, result):
        self._record_result(result, failed=False)

    def v2_runner_on_failed(self, result, ignore_errors=False):
        self._record_result(result, failed=True)
