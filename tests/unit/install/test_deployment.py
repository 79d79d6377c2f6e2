import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.schema import InvalidSettingsError
from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import plan_deployment

NODE = {
    "platform": "emr",
    "url": "http://127.0.0.1:8889",
    "coordinator_url": "https://primary.internal:8446",
    "config_path": "/etc/trino/conf/config.properties",
    "service": "trino-server.service",
}
YARN = {"yarn": {"url": "http://primary.internal:8088"}}
CONNECTION = {"user": "ops", "password": "first-secret", "worker_password": "second-secret"}


def test_worker_gets_no_coordinator_credentials():
    deployment = plan_deployment("watch-notices", NODE, {}, CONNECTION)
    assert deployment["secrets"] == {"connection": {"worker_password": "second-secret"}}
    assert "first-secret" not in json.dumps(deployment)
    assert deployment["requirements"] == []


def test_secrets_and_defaults_stay_out_of_the_public_file():
    requested = {"give_up_after": "", "dry_run": None, "internal_tls": {"shared_secret": "third-secret"}}
    deployment = plan_deployment("quick-terminate", NODE, requested, CONNECTION)
    assert "-secret" not in json.dumps(deployment["settings"])
    assert not {"give_up_after", "dry_run"} & deployment["settings"].keys()
    assert deployment["secrets"]["internal_tls"] == requested["internal_tls"]


@pytest.mark.parametrize(
    ("platform", "requested", "expected_sources", "expected_packages"),
    [
        ("emr", None, YARN | {"ec2": {}}, ["h2", "pyroute2", "boto3"]),
        ("dataproc", None, YARN | {"compute": {}}, ["h2", "pyroute2", "google-auth[requests]"]),
        ("none", None, None, ["h2", "pyroute2"]),
        ("emr", {}, {}, ["h2", "pyroute2"]),
        ("ec2", None, {"ec2": {}}, ["h2", "pyroute2", "boto3"]),
        ("emr", {"ec2": {}}, {"ec2": {}}, ["h2", "pyroute2", "boto3"]),
        ("gce", {"compute": {"zone": "a"}}, {"compute": {"zone": "a"}}, ["h2", "pyroute2", "google-auth[requests]"]),
    ],
)
def test_platform_selects_status_sources_and_their_wheels(platform, requested, expected_sources, expected_packages):
    deployment = plan_deployment("quick-terminate", NODE | {"platform": platform}, {"witnesses": requested}, {})
    assert deployment["settings"].get("witnesses") == expected_sources
    assert [requirement.partition(">")[0] for requirement in deployment["requirements"]] == expected_packages


@pytest.mark.parametrize("requested", [{}, {"format_version": 1}])
def test_installer_writes_format_version_2(requested):
    assert plan_deployment("watch-notices", NODE, requested, {})["settings"]["format_version"] == 2


def test_settings_reserved_for_the_installer_are_rejected():
    with pytest.raises(InvalidSettingsError, match="state_dir"):
        plan_deployment("watch-notices", NODE, {"state_dir": "/srv"}, {})


@pytest.mark.parametrize(("configured", "expected"), [("4 ", 4), ("${ENV:COUNT}", None), (None, None)])
def test_autoscaler_gets_required_workers_from_node_info(configured, expected):
    requested = {"pool": {"provider": "emr", "cluster": "j-1"}, "policy": {"max_workers": 9}}
    deployment = plan_deployment("autoscale", NODE | {"required_workers": configured}, requested, {})
    assert deployment["settings"].get("required_workers") == expected
