"""The settings of `ebbtide watch-notices`, after validation against schemas/watch-notices.json.

Durations are in seconds. Python 3.9 has no `NotRequired`, so the keys that can be absent are in a base class.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypedDict


class _OptionalSettings(TypedDict, total=False):
    engine_config: str
    coordinator_url: str
    metadata_url: str


class NoticeSettings(_OptionalSettings):
    platform: Literal["emr", "dataproc", "ec2", "gce", "none"]
    worker_url: str
    connection: Mapping[str, object]
    dry_run: bool
    drain_lead: float
    stop_margin: float
    shutdown_timeout: float
    preemption_notice: float
    poll_interval: float
