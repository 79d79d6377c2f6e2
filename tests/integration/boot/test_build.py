import base64
import re

import pytest

from tests.fakes.storage import FakeStorage
from tests.lab.boot import build_boot_bundle

NO_AGENTS = {"quick_terminate_state": "absent"}


def decode_payload(script):
    return base64.b64decode(re.search(r"END_OF_FILES'[^\n]*\n(.*)END_OF_FILES", script.read_text(), re.DOTALL)[1])


@pytest.mark.parametrize(
    ("kind", "url", "flags"),
    [
        ("emr", "s3://bucket/boot/", "--bootstrap-actions Name=ebbtide,Path=s3://bucket/boot/ebbtide-boot.sh"),
        ("dataproc", "gs://bucket/boot/ebbtide-boot.sh", "--initialization-actions=gs://bucket/boot/ebbtide-boot.sh"),
    ],
)
def test_bundle_is_reproducible_and_uploaded_once(tmp_path, kind, url, flags):
    with FakeStorage() as storage:
        options = {"env": storage.environment | {"GCP_PROJECT": "p", "GCP_ACCESS_TOKEN": "t"}, **NO_AGENTS}
        run, script = build_boot_bundle(tmp_path / "a", kind, ebbtide_boot_upload=url, **options)
        _, second_script = build_boot_bundle(tmp_path / "b", kind, ebbtide_boot_upload=url, **options)
    assert run.get_result("Build the script")["flags"] == flags
    assert storage.objects == {"bucket/boot/ebbtide-boot.sh": script.read_bytes()}
    assert second_script.read_bytes() == script.read_bytes()
    assert sum(request.method in ("PUT", "POST") for request in storage.requests) == 1


def test_invalid_values_and_secrets_are_reported_together(tmp_path):
    properties = {"internal-communication.shared-secret": "hunter2", "query.remote-task.max-error-duration": "soon"}
    settings = {"node_config_properties": properties, "node_config_node_failure": {}}
    run, script = build_boot_bundle(tmp_path, "emr", "-vvv", check=False, **settings)
    message = run.get_result("Build the script")["msg"]
    assert all(key in message for key in properties)
    assert "hunter2" not in run.output
    assert not script.exists()


def test_agent_that_needs_the_coordinator_password_is_omitted(tmp_path):
    connection = {"ebbtide_connection": {"password": "hunter2"}, "ebbtide_coordinator_url": "https://coordinator"}
    run, script = build_boot_bundle(tmp_path, "cloud_init", "-vvv", **connection)
    assert "quick-terminate needs a secret" in run.output
    assert "hunter2" not in run.output
    assert b"hunter2" not in decode_payload(script)
    assert b'"agents": {"watch-notices"' in decode_payload(script)


@pytest.mark.parametrize(("kind", "wheel"), [("cloud_init", b"wheels/boto3-"), ("dataproc", b"wheels/google_auth-")])
def test_bundle_holds_the_sdk_of_the_default_status_source(tmp_path, kind, wheel):
    _, script = build_boot_bundle(tmp_path, kind)
    is_included = wheel in decode_payload(script)
    assert is_included
