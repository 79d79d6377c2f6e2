"""Injects one fault at a time into a healthy cluster, built from real files, a simulated engine and fake clouds."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.factory import open_pool
from ansible_collections.ebbtide.trino.plugins.module_utils._host.local_node import find_node
from ansible_collections.ebbtide.trino.plugins.module_utils._preflight.checks import run_checks
from ansible_collections.ebbtide.trino.plugins.module_utils._preflight.facts import (
    gather_cluster_facts,
    gather_host_facts,
    gather_pool_facts,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._preflight.findings import PreflightFacts
from tests.fakes.clock import FakeClock
from tests.fakes.engine import SimulatedCluster
from tests.fakes.permissions import AwsWithPermissions, GoogleWithPermissions
from tests.lab.node import format_properties


class PreflightHarness:
    """`overrides` replace the facts that come from systemd, which the integration tests cover."""

    def __init__(self, directory, version="434"):
        self.directory, self.cluster = directory, SimulatedCluster(FakeClock(), version, workers=3)
        self.cluster.submit_query(1, user="analyst")
        self.cluster.clock.sleep(10)
        retries = {"per-query-retry-limit": 2} if self.cluster.is_presto else {"retry-policy": "QUERY"}
        self.settings = {"coordinator": retries}
        (directory / "coordinator").mkdir()
        self.exchange_manager_path = directory / "coordinator/exchange-manager.properties"
        self.exchange_manager_path.write_text("exchange-manager.name=filesystem\nexchange.base-directories=spool\n")
        self.overrides = {
            "coordinator": {"agents": {"quick-terminate": build_agent_status(method="fence"), "autoscale": None}}
        }
        for index, worker in enumerate(self.cluster.workers):
            host_settings = {"node.id": worker.node_id, "query.max-memory-per-node": f"{index + 1}GB"}
            shared_settings = {"coordinator": "false", "shutdown.grace-period": "2m" if index else "120s"}
            self.settings[worker.node_id] = host_settings | shared_settings
            self.overrides[worker.node_id] = {"agents": {"watch-notices": build_agent_status()}}

    def run_checks(self, pool=None, ignore=()):
        hosts = {}
        for name, settings in self.settings.items():
            (self.directory / name).mkdir(exist_ok=True)
            (self.directory / name / "config.properties").write_text(format_properties(settings))
            node = find_node(config_path=str(self.directory / name / "config.properties"))
            hosts[name] = gather_host_facts(node, "emr") | {"version": self.cluster.version} | self.overrides[name]
            if node.is_coordinator:
                hosts[name]["cluster"] = gather_cluster_facts(self.cluster.create_client(), node)
        return run_checks(PreflightFacts(hosts, gather_pool_facts(pool or {})), ignore)


def build_agent_status(running=True, **health):
    return {"running": running, "health": {"problems": {}, "dry_run": False, **health}}


def get_non_passing_statuses(result):
    return {name: check["status"] for name, check in result["checks"].items() if check["status"] != "pass"}


@pytest.fixture
def harness(tmp_path):
    return PreflightHarness(tmp_path)


@pytest.mark.parametrize("version", ["351", "434", "480", "0.284"])
def test_healthy_cluster_passes_all_checks_and_is_unchanged(tmp_path, version):
    harness = PreflightHarness(tmp_path, version)
    assert get_non_passing_statuses(harness.run_checks()) == {}
    assert {worker.state for worker in harness.cluster.workers} == {"ACTIVE"}


def hide_queries(harness, running):
    harness.cluster.visible_users = {"ebbtide"}
    if running:
        harness.cluster.submit_query(600, user="analyst")


def set_on_workers(harness, key, value):
    for worker in harness.cluster.workers:
        harness.settings[worker.node_id][key] = value


def set_agent(harness, host, name, agent_status):
    harness.overrides[host]["agents"][name] = agent_status


INJECTED_FAULTS = [
    ("shutdown_right", "worker-2", lambda harness: setattr(harness.cluster.workers[1], "may_change_state", False)),
    ("query_visibility", "1 unfinished", lambda harness: hide_queries(harness, running=True)),
    ("query_visibility", "at least 1 queries", lambda harness: hide_queries(harness, running=False)),
    ("supervisor", "worker-1", lambda harness: harness.overrides["worker-1"].update(restarts_clean_exit=True)),
    ("grace_period", "15s", lambda harness: set_on_workers(harness, "shutdown.grace-period", "5s")),
    ("retry_policy", "retries or retry_policy", lambda harness: harness.settings["coordinator"].clear()),
    ("retry_policy", "32MB", lambda harness: harness.exchange_manager_path.unlink()),
    (
        "retry_policy",
        "node_config_exchange_manager",
        lambda harness: harness.settings["coordinator"].update({"retry-policy": "task"}),
    ),
    (
        "fencing",
        "no nftables",
        lambda harness: set_agent(
            harness, "coordinator", "quick-terminate", build_agent_status(method="kill", method_reason="no nftables")
        ),
    ),
    ("same_configuration", "worker-3: a is b", lambda harness: harness.settings["worker-3"].update(a="b")),
    (
        "same_configuration",
        "rolling_restart",
        lambda harness: harness.overrides["worker-1"].update(restart_needed=True),
    ),
    (
        "agents",
        "not running",
        lambda harness: set_agent(harness, "coordinator", "autoscale", build_agent_status(running=False)),
    ),
    (
        "agents",
        "no IMDS",
        lambda harness: set_agent(harness, "worker-1", "watch-notices", build_agent_status(problems={"a": "no IMDS"})),
    ),
]


@pytest.mark.parametrize(("check", "expected_text", "inject_fault"), INJECTED_FAULTS)
@pytest.mark.slow
def test_injected_fault_fails_only_its_check(harness, check, expected_text, inject_fault):
    inject_fault(harness)
    result = harness.run_checks()
    assert get_non_passing_statuses(result) == {check: "fail"}
    (finding,) = result["checks"][check]["findings"]
    assert expected_text in finding["text"]
    assert finding["fix"]
    assert list(finding) == ["status", "cause", "fix", "nodes", "text"]
    assert (result["faults"], harness.run_checks(ignore=[check])["faults"]) == ([check], [])


@pytest.mark.parametrize("agent_status", [None, build_agent_status(dry_run=True)])
def test_worker_without_active_agent_fails_grace_period_check(harness, agent_status):
    set_agent(harness, "worker-2", "watch-notices", agent_status)
    result = harness.run_checks()
    assert get_non_passing_statuses(result) == {"agents": "fail", "grace_period": "fail"}
    assert result["checks"]["agents"]["findings"][0]["nodes"] == ("worker-2",)


def test_version_with_shutdown_bug_fails(tmp_path):
    assert get_non_passing_statuses(PreflightHarness(tmp_path, "474").run_checks()) == {"release": "fail"}


def test_unreachable_workers_give_unknown_status(harness):
    del harness.settings["worker-3"]
    harness.cluster.workers[0].unresponsive = True
    assert get_non_passing_statuses(harness.run_checks()) == {
        "shutdown_right": "unknown",
        "supervisor": "unknown",
        "agents": "unknown",
    }


def test_unreachable_coordinator_fails_cluster_checks(harness):
    harness.cluster.coordinator.kill()
    assert {"shutdown_right", "query_visibility", "release"} <= set(harness.run_checks()["faults"])


def test_secrets_are_masked_in_result(harness):
    harness.settings["worker-1"]["internal-communication.shared-secret"] = "hunter2"
    result = harness.run_checks()
    assert result["faults"] == ["same_configuration"]
    assert "hunter2" not in str(result)


@pytest.mark.parametrize(
    ("provider", "permission"),
    [("emr", "elasticmapreduce:ModifyInstanceGroups"), ("auto_scaling_group", "autoscaling:SetDesiredCapacity")],
)
@pytest.mark.slow
def test_aws_permissions_and_conflicting_autoscaler(harness, provider, permission):
    with AwsWithPermissions() as aws:
        task, workers = aws.add_emr_group("task", 1), aws.add_auto_scaling_group("task", 1)
        pool = {"provider": provider, "cluster": aws.cluster_id, "group": "task", "endpoint_url": aws.url}
        simulation_permissions = {"sts:GetCallerIdentity", "iam:SimulatePrincipalPolicy"}
        aws.permissions = {*open_pool(pool).required_permissions, *simulation_permissions}
        assert get_non_passing_statuses(harness.run_checks(pool)) == {}
        aws.permissions.remove(permission)
        assert f"Allow {permission}." in harness.run_checks(pool)["checks"]["cloud_rights"]["findings"][0]["text"]
        aws.permissions -= simulation_permissions
        assert get_non_passing_statuses(harness.run_checks(pool)) == {"cloud_rights": "unknown"}
        aws.permissions = set()
        assert harness.run_checks(pool)["faults"] == ["cloud_rights"]
        aws.permissions = None
        task.fields["AutoScalingPolicy"] = {"Status": {"State": "ATTACHED"}}
        workers.policies.append({"PolicyName": "cpu", "Enabled": True})
        assert get_non_passing_statuses(harness.run_checks(pool)) == {"competing_autoscaler": "fail"}
        assert not [name for name, _ in aws.calls if not name.startswith(("Describe", "List", "Get", "Simulate"))]


def test_google_permissions_and_conflicting_autoscaler(harness, monkeypatch):
    with GoogleWithPermissions() as google:
        for name, value in google.environment.items():
            monkeypatch.setenv(name, value)
        assert get_non_passing_statuses(harness.run_checks(google.pool_options)) == {}
        google.permissions = set(open_pool(google.pool_options).required_permissions) - {"dataproc.clusters.update"}
        google.autoscaling_policy = "projects/p/regions/r/autoscalingPolicies/yarn"
        assert harness.run_checks(google.pool_options)["faults"] == ["cloud_rights", "competing_autoscaler"]


def test_exchange_manager_config_file_property_is_accepted(harness):
    for settings in harness.settings.values():
        settings.update({"retry-policy": "TASK", "exchange-manager.config-file": "/srv/exchange.properties"})
    assert get_non_passing_statuses(harness.run_checks()) == {}
