import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudAccessDeniedError,
    CloudUnavailableError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from tests.fakes.google import GET_CLUSTER, LIST_INSTANCES

DATAPROC_OPTIONS = {"provider": "dataproc", "cluster": "trino", "region": "us-central1"}


def test_throttled_reads_are_retried(emr, dataproc):
    emr.cloud.inject_error("ListInstances", "ThrottlingException")
    dataproc.cloud.inject_error(GET_CLUSTER, "RESOURCE_EXHAUSTED", 429)
    assert emr.pool.get_state().target_size == dataproc.pool.get_state().target_size == 3


def test_non_idempotent_write_is_not_retried(emr):
    emr.cloud.inject_error("ModifyInstanceGroups", "InternalServerError", 500)
    with pytest.raises(CloudUnavailableError, match="elasticmapreduce:ModifyInstanceGroups"):
        emr.pool.increase_size(4)
    assert len(emr.cloud.get_calls("ModifyInstanceGroups")) == 1


def test_compute_403_rate_limit_raises_unavailable_error(dataproc):
    dataproc.cloud.inject_error(LIST_INSTANCES, "rateLimitExceeded", 403)
    with pytest.raises(CloudUnavailableError):
        dataproc.pool.get_state()


@pytest.mark.parametrize(
    "options", [{"provider": "emr", "cluster": "j-1"}, {**DATAPROC_OPTIONS, "project": "p", "access_token": "t"}]
)
def test_unreachable_endpoint_raises_unavailable_error(options):
    with pytest.raises(CloudUnavailableError):
        open_pool(options, attempts=1).get_state()


def test_awx_aws_credential_variables_are_used(emr, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "AKIAAWX", "SECURITY_TOKEN": "temporary", "REGION": "eu-west-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    open_pool({"provider": "emr", "cluster": emr.cloud.cluster_id}).get_state()
    headers = emr.cloud.requests[-1].headers
    assert "Credential=AKIAAWX/" in headers["Authorization"]
    assert "/eu-west-1/" in headers["Authorization"]
    assert headers["X-Amz-Security-Token"] == "temporary"


def test_awx_google_credential_variables_are_used(dataproc, monkeypatch, tmp_path):
    (tmp_path / "key").write_text(json.dumps(dataproc.cloud.create_service_account_key()))
    monkeypatch.setenv("GCP_SERVICE_ACCOUNT_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("GCP_AUTH_KIND", "serviceaccount")
    monkeypatch.setenv("GCP_PROJECT", dataproc.cloud.project)
    assert open_pool(DATAPROC_OPTIONS).get_state().target_size == 3


def test_credential_option_overrides_environment(dataproc, monkeypatch):
    monkeypatch.setenv("GCP_SERVICE_ACCOUNT_FILE", "/nonexistent")
    monkeypatch.setenv("GCP_AUTH_KIND", "serviceaccount")
    assert open_pool(dataproc.cloud.pool_options).get_state().target_size == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_key_file_provides_project_in_any_encoding(dataproc, tmp_path, encoding):
    (tmp_path / "key").write_text(
        json.dumps(dataproc.cloud.create_service_account_key(), indent=2), encoding, newline="\r\n"
    )
    assert open_pool(DATAPROC_OPTIONS | {"service_account_file": str(tmp_path / "key")}).get_state().target_size == 3


def test_application_default_credentials(dataproc, monkeypatch, tmp_path):
    (tmp_path / "key").write_text(json.dumps(dataproc.cloud.create_service_account_key()))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key"))
    assert open_pool(DATAPROC_OPTIONS).get_state().target_size == 3


@pytest.mark.parametrize("key", ["hunter2", '["hunter2"]', '{"private_key": "hunter2"}'])
def test_invalid_key_is_rejected_without_disclosure(key):
    with pytest.raises(CloudAccessDeniedError, match="service_account_contents") as raised:
        open_pool(DATAPROC_OPTIONS | {"service_account_contents": key})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"provider": "azure"}, "provider.*azure"),
        ({"provider": "emr"}, "option cluster"),
        ({"provider": "dataproc", "cluster": "c"}, "option region"),
        ({"provider": "auto_scaling_group"}, "option group"),
        ({"provider": "emr", "cluster": "j-1", "profile": "typo"}, "typo"),
        ({"provider": "emr", "cluster": "j-1", "profile": "p", "access_key": "k"}, "profile and access_key"),
        ({"provider": "emr", "cluster": "j-1", "access_key": "k"}, "secret"),
        ({"provider": "emr", "cluster": "j-1", "region": "us east"}, "us east"),
        ({**DATAPROC_OPTIONS, "access_token": "t"}, "GCP_PROJECT"),
        ({**DATAPROC_OPTIONS, "auth_kind": "accesstoken"}, "GCP_ACCESS_TOKEN"),
        ({**DATAPROC_OPTIONS, "service_account_file": "/nonexistent"}, "service_account_file /nonexistent"),
        (DATAPROC_OPTIONS, "Google credentials.*service_account_file"),
    ],
)
def test_invalid_options_error_names_option(options, expected_text):
    with pytest.raises(EbbtideError, match=expected_text):
        open_pool(options).get_state()
