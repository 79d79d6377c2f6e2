import contextlib
import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.settings import split_secrets
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import (
    CloudAccessDeniedError,
    CloudUnavailableError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from ansible_collections.ebbtide.trino.plugins.module_utils._common import schema
from ansible_collections.ebbtide.trino.plugins.module_utils._common.errors import EbbtideError
from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import HttpError, Request, send_request
from tests.fakes.aws import FakeAws
from tests.fakes.engine_server import SimulatedHttpCluster
from tests.fakes.google import FakeGoogle
from tests.lab.autoscaler import AutoscalerProcess
from tests.lab.network import find_free_port
from tests.lab.waiting import wait_until

SECRET = "hunter2-hunter2"
AWS_CREDENTIALS = {"access_key": "AKIAEXAMPLE", "secret_key": "secret-key", "session_token": SECRET}


@pytest.fixture
def aws():
    with FakeAws() as aws:
        aws.add_emr_group(size=1)
        yield aws


def read_emr_pool(aws, **options):
    return open_pool(
        {"provider": "emr", "cluster": aws.cluster_id, "endpoint_url": aws.url, **options}, attempts=1
    ).get_state()


@pytest.mark.parametrize("suffix", ["\n", "\r\n", " \n\n"])
def test_aws_credentials_with_trailing_newline_are_accepted(aws, suffix):
    assert read_emr_pool(aws, **{name: value + suffix for name, value in AWS_CREDENTIALS.items()}).target_size == 1
    assert aws.requests[-1].headers["X-Amz-Security-Token"] == SECRET


def test_google_token_with_trailing_newline_is_accepted(monkeypatch):
    with FakeGoogle() as google:
        for name, value in google.environment.items():
            monkeypatch.setenv(name, value)
        token = google.token
        open_pool({**google.pool_options, "access_token": token + "\n"}).get_state()
        assert google.requests[-1].headers["Authorization"] == f"Bearer {token}"


@pytest.mark.parametrize("name", AWS_CREDENTIALS)
def test_multiline_credential_is_rejected_without_its_value(aws, name):
    with pytest.raises(CloudAccessDeniedError, match=f"^{name} holds a line break") as raised:
        read_emr_pool(aws, **AWS_CREDENTIALS | {name: f"{SECRET}\n{SECRET}"})
    assert SECRET not in str(raised.value)


def test_session_token_from_environment_is_masked_in_error(aws, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET + "\n")
    with pytest.raises(CloudUnavailableError, match="header") as raised:
        read_emr_pool(aws)
    assert SECRET not in str(raised.value)


def test_token_in_endpoint_url_is_masked_and_stored_as_secret(aws):
    url = f"http://{SECRET}@127.0.0.1:9"
    with pytest.raises(CloudUnavailableError) as raised:
        read_emr_pool(aws, endpoint_url=url)
    assert SECRET not in str(raised.value)
    assert split_secrets(schema.load_schema("pool"), {"endpoint_url": url}) == ({}, {"endpoint_url": url})


def test_invalid_setting_is_reported_without_its_password():
    with pytest.raises(EbbtideError, match="port must be an integer") as raised:
        schema.validate_settings({"properties": {"port": {"type": "integer"}}}, {"port": f"http://a {SECRET}@host"})
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("secret", [f"{SECRET}\n", f" {SECRET}\r\n", f"{SECRET}\n{SECRET}!", f"é\\'\"{SECRET}"])
@pytest.mark.parametrize("encode", [str, str.strip, repr, json.dumps, lambda text: repr(text.encode())])
@pytest.mark.parametrize("variable", [None, "AWS_SESSION_TOKEN", "EBBTIDE_JWT"])
def test_log_masks_every_encoding_of_a_credential(monkeypatch, secret, encode, variable):
    if variable:
        monkeypatch.setenv(variable, secret)
    lines = []
    log = AgentLogger(lambda _, line: lines.append(line), secrets=[] if variable else [secret])
    log.report_problem("the cloud", f"Refused {encode(secret)}.")
    log.record_decision(f"Sent {encode(secret)}.")
    assert len(lines) == 2
    assert SECRET not in str([lines, log.problems, log.last_decision])


@pytest.mark.parametrize("token", [f"{SECRET}\n", f"{SECRET}\n{SECRET}"])
def test_agent_masks_token_in_log_and_health_response(tmp_path, capfd, aws, token):
    pool = {"provider": "emr", "cluster": aws.cluster_id, **AWS_CREDENTIALS, "session_token": token}
    port = find_free_port()
    aws.inject_error("DescribeCluster", "AccessDeniedException", 403, times=1000)
    with (
        SimulatedHttpCluster(workers=1) as cluster,
        AutoscalerProcess(
            tmp_path, aws, coordinator_url=cluster.url, pool=pool, policy={"max_workers": 2}, metrics_port=port
        ) as autoscaler,
    ):

        def get_problems():
            with contextlib.suppress(HttpError):
                return send_request(Request("GET", f"http://127.0.0.1:{port}/health")).json()["problems"]

        problems = wait_until(lambda: get_problems() or autoscaler.process.poll(), "a problem or an exit")
    output = capfd.readouterr().err + str(problems)
    assert "AccessDenied" in output or "session_token holds a line break" in output
    assert SECRET not in output
