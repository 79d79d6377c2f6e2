"""The entry point and option parsing of the modules that connect to a cluster."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Callable

from ansible.module_utils.basic import AnsibleModule

from .._common.errors import EbbtideError
from .._common.http import HttpError, TlsError
from .._common.parsing import try_parse_duration
from .._drain.manager import DrainManager
from .._drain.store import DrainStore
from .._engine.client import EngineClient
from .._engine.connection import ConnectionConfig, build_argument_spec

ClusterModuleHandler = Callable[[AnsibleModule, DrainManager], Mapping[str, Any]]


def run_cluster_module(options: Mapping[str, Any], handler: ClusterModuleHandler) -> None:
    """Run `handler` with the connection options and `options`, and exit with its result or its error."""
    module = AnsibleModule(
        {**build_argument_spec(), "state_dir": {"type": "path"}, **options}, supports_check_mode=True
    )
    manager = None
    try:
        engine = EngineClient(ConnectionConfig.from_mapping(module.params))
        manager = DrainManager(engine, DrainStore(module.params["state_dir"]), module.params.get("owner") or "ansible")
        result = handler(module, manager)
    except EbbtideError as error:
        is_transient = isinstance(error, HttpError) and not isinstance(error, TlsError)
        module.fail_json(str(error), changed=bool(manager and manager.changed_urls), may_pass=is_transient)
    else:
        (module.fail_json if result.get("failed") else module.exit_json)(**result)


def parse_duration_option(name: str, value: object) -> float:
    """Return the seconds of option `name`, whose `value` is a number or a duration such as 90s."""
    text = str(value).strip()
    seconds = try_parse_duration(text) if text[-1:].isalpha() else try_parse_duration(text + "s")
    if seconds is None:
        raise EbbtideError(
            f"{name} is {text[:50]!r}. Expected a number of seconds, or a duration such as 90s, 30m or 2h."
        )
    return float(seconds)


def split_names(values: Iterable[str]) -> list[str]:
    """Split each value at commas and whitespace: an AWX survey passes a list as one string."""
    return [name for value in values for name in re.split(r"[\s,]+", value) if name]
