import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cli.dispatch import dispatch_command


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"give_up_after": "1s"}, "give_up_after must be at least 3s"),
        ({"witnesses": {"yran": {}}}, "witnesses.yran"),
        ({"witnesses": {"emr": {"region": "us-east-1"}}}, "witnesses.emr.cluster_id"),
        ({"internal_tls": {"certificate": "/no/such.pem"}}, "internal_tls.certificate=/no/such.pem"),
        ({"internal_tls": {"certificate": "a.pem", "shared_secret": "sample-secret"}}, "shared_secret or certificate"),
    ],
)
def test_invalid_setting_is_rejected_by_name(tmp_path, capsys, settings, expected_text):
    path = tmp_path / "settings.json"
    path.write_text(json.dumps({"coordinator_url": "http://127.0.0.1:9", **settings}))
    assert dispatch_command(argv=["quick-terminate", "--config", str(path), "--check"]) == 1
    stderr = capsys.readouterr().err
    assert expected_text in stderr
    assert "sample-secret" not in stderr


def test_coordinator_url_is_the_only_required_setting():
    assert dispatch_command(argv=["quick-terminate", "--coordinator-url", "http://127.0.0.1:9", "--check"]) == 0
