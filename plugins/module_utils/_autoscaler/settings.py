"""The autoscaler's settings, after validation against schemas/autoscale.json. Durations are in seconds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from .._cloud.options import CloudOptions
from .._common.errors import EbbtideError
from .._common.files import read_file
from .._common.parsing import parse_duration
from .._common.properties_file import parse_properties
from .._engine.connection import ConnectionOptions

_QUERY_WAIT_PROPERTY, _DEFAULT_QUERY_WAIT = "query-manager.required-workers-max-wait", "5m"


class _OptionalSettings(TypedDict, total=False):
    engine_config: str
    query_patience: float
    required_workers: int


class AutoscalerSettings(_OptionalSettings):
    coordinator_url: str
    connection: ConnectionOptions
    pool: CloudOptions
    policy: Mapping[str, Any]
    """The input of `build_policy`."""
    cpu_source: Literal["engine", "cloud_monitoring"]
    interval: float
    join_timeout: float
    allow_fleet: bool
    paused: bool
    dry_run: bool


def check_settings(settings: AutoscalerSettings) -> None:
    """Check the cross-setting rule that the schema does not express."""
    if settings["cpu_source"] == "cloud_monitoring" and (
        settings["pool"]["provider"] != "dataproc" or settings["policy"]["name"] != "cpu_threshold"
    ):
        raise EbbtideError("cpu_source cloud_monitoring requires pool.provider dataproc and policy.name cpu_threshold")


def read_query_wait_timeout(settings: AutoscalerSettings) -> float | None:
    """Return the seconds for which a query waits for workers: `query_patience`, else the value in `engine_config`."""
    if "query_patience" in settings or "engine_config" not in settings:
        return settings.get("query_patience")
    try:
        content = read_file(settings["engine_config"])
        if content is None:
            raise EbbtideError(f"{settings['engine_config']} does not exist.")
        return parse_duration(parse_properties(content).get(_QUERY_WAIT_PROPERTY, _DEFAULT_QUERY_WAIT))
    except EbbtideError as error:
        raise EbbtideError(
            f"Scale to zero is disabled until query_patience is set to the value of {_QUERY_WAIT_PROPERTY}. {error}"
        ) from None
