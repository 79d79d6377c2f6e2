"""The settings of `ebbtide quick-terminate`, after validation against schemas/quick-terminate.json.

Durations are in seconds. Python 3.9 has no `NotRequired`, so the keys that can be absent are in a base class.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypedDict


class InternalTlsSettings(TypedDict, total=False):
    shared_secret: str
    certificate: str
    key: str
    key_password: str


class YarnSettings(TypedDict):
    url: str


class AwsSettings(TypedDict, total=False):
    region: str
    profile: str
    access_key: str
    secret_key: str
    session_token: str
    endpoint_url: str
    aws_ca_bundle: str


class EmrSettings(AwsSettings):
    cluster_id: str


class ComputeEngineSettings(TypedDict, total=False):
    zone: str
    dataproc_cluster: str
    project: str
    auth_kind: str
    service_account_file: str
    service_account_contents: str | Mapping[str, object]
    service_account_email: str
    access_token: str


class StatusSourceSettings(TypedDict, total=False):
    yarn: YarnSettings
    emr: EmrSettings
    ec2: AwsSettings
    compute: ComputeEngineSettings


class _OptionalSettings(TypedDict, total=False):
    give_up_after: float
    engine_config: str


class QuickTerminateSettings(_OptionalSettings):
    coordinator_url: str
    connection: Mapping[str, object]
    dry_run: bool
    terminate_on_connect_exception: bool
    second_port: int
    method: Literal["auto", "fence", "kill"]
    internal_tls: InternalTlsSettings
    witnesses: StatusSourceSettings
