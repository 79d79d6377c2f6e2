"""The reconciler of `emr_configuration`, with real boto3, a fake EMR server and a fake clock."""

import re

import pytest

import ebbtide
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.aws_client import AwsClient
from ansible_collections.ebbtide.trino.plugins.module_utils._cloud.errors import CloudAccessDeniedError
from ansible_collections.ebbtide.trino.plugins.plugin_utils._emr_reconfiguration.options import ReconfigurationOptions
from ansible_collections.ebbtide.trino.plugins.plugin_utils._emr_reconfiguration.reconciler import (
    ClusterBusyError,
    ConfigurationReconciler,
    ReconfigurationFailedError,
    ReconfigurationTimeoutError,
)
from tests.fakes.clock import FakeClock
from tests.fakes.emr_reconfiguration import ReconfiguringAws
from tests.fakes.engine import SimulatedCluster

MODIFY_OPERATION = "ModifyInstanceGroups"
ERROR_DURATION_KEY = "query.remote-task.max-error-duration"
QUICK_TERMINATE_KEY = "query.remote-task.quick-terminate-node-failure"
ERROR_DURATION_OPTIONS = {"trino_properties": {ERROR_DURATION_KEY: "1m"}}
UNRELATED_CLASSIFICATIONS = {"hadoop-env": {"export": {"TZ": "UTC"}}, "trino-config": {"query.max-memory": "9GB"}}


def build_configuration_list(classifications):
    return [
        {
            "Classification": name,
            "Properties": {key: value for key, value in entries.items() if isinstance(value, str)},
            "Configurations": build_configuration_list(
                {key: value for key, value in entries.items() if isinstance(value, dict)}
            ),
        }
        for name, entries in classifications.items()
    ]


def get_group_configurations(group):
    return ebbtide.from_emr_configurations(group.fields.get("Configurations", []))


@pytest.fixture
def emr():
    with ReconfiguringAws(clock=FakeClock(), duration=60) as emr:
        yield emr


@pytest.fixture
def groups(emr):
    groups = emr.add_emr_group("main", 1, role="MASTER"), emr.add_emr_group("task", 2)
    groups[1].fields["Configurations"] = build_configuration_list(UNRELATED_CLASSIFICATIONS)
    return groups


@pytest.fixture
def trino(emr):
    return SimulatedCluster(emr.clock)


@pytest.fixture
def run_reconciler(emr, trino):
    aws = AwsClient({"endpoint_url": emr.url}, attempts=1)

    def run_reconciler(settings, dry_run=False, has_coordinator_url=True, **options):
        """Return the module's result, with the raised exception or None as `error`."""
        options = ReconfigurationOptions(cluster_id=emr.cluster_id, **{"timeout": 3600} | settings | options)
        engine = trino.create_client() if has_coordinator_url else None
        reconciler = ConfigurationReconciler(aws, engine, options, dry_run=dry_run, clock=emr.clock)
        try:
            reconciler.reconcile_groups()
        except ebbtide.EbbtideError as error:
            return reconciler.build_result() | {"error": error}
        return reconciler.build_result() | {"error": None}

    return run_reconciler


def list_outcomes(result):
    return [group["outcome"] for group in result["groups"]]


def get_error_message(result, expected_type):
    assert isinstance(result["error"], expected_type)
    return str(result["error"])


def get_error_problem(result):
    assert isinstance(result["error"], ebbtide.InvalidSettings)
    (problem,) = (problem for problem in result["error"].problems if problem.is_error)
    return problem


def test_changes_are_merged_in_one_call_and_second_run_is_idempotent(emr, groups, run_reconciler):
    start_time = emr.clock.time()
    result = run_reconciler(ERROR_DURATION_OPTIONS | {"emrfs_site": {"region": {"retry_count": 3}}})
    assert (result["error"], result["changed"], list_outcomes(result)) == (None, True, ["applied"] * 2)
    assert emr.clock.time() - start_time >= 80
    assert result["restarts"][:2] == ["trino-server", "HDFS"]
    assert get_group_configurations(groups[1]) == {
        "hadoop-env": UNRELATED_CLASSIFICATIONS["hadoop-env"],
        "trino-config": {"query.max-memory": "9GB", ERROR_DURATION_KEY: "1m"},
        "emrfs-site": {"fs.s3.region.retryCount": "3"},
    }
    second_result = run_reconciler(
        {"trino_properties": {ERROR_DURATION_KEY: "60s"}, "emrfs_site": {"fs.s3.region.retryCount": "03"}}
    )
    assert (second_result["changed"], second_result["restarts"], list_outcomes(second_result)) == (
        False,
        [],
        ["unchanged"] * 2,
    )
    assert len(emr.get_calls(MODIFY_OPERATION)) == 1


@pytest.mark.parametrize("failure_mode", ["reverted", "abandoned", "suspended"])
def test_failure_is_detected_by_content_and_next_run_retries(emr, groups, run_reconciler, failure_mode):
    run_reconciler({"emrfs_site": {"fs.s3.maxRetries": 5}})
    emr.failure_modes[groups[1].id] = failure_mode
    result = run_reconciler(ERROR_DURATION_OPTIONS)
    assert (result["changed"], list_outcomes(result)) == (True, ["applied", "failed"])
    message = get_error_message(result, ReconfigurationFailedError)
    assert message.startswith("ig-TASK (task)")
    assert ("SUSPENDED" in message) == (failure_mode == "suspended")
    emr.failure_modes.clear()
    assert sorted(list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS))) == ["applied", "unchanged"]


@pytest.mark.parametrize("failure_mode", ["reverted", "suspended"])
def test_first_reconfiguration_failing_between_polls_is_detected(emr, groups, run_reconciler, failure_mode):
    emr.delay = emr.duration = 0
    emr.failure_modes[groups[1].id] = failure_mode
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS)) == ["applied", "failed"]
    assert "ig-TASK" in get_error_message(run_reconciler(ERROR_DURATION_OPTIONS), ebbtide.EbbtideError)
    emr.failure_modes.clear()
    assert list_outcomes(run_reconciler({"trino_properties": {ERROR_DURATION_KEY: "2m"}})) == ["applied"] * 2


@pytest.mark.parametrize(
    "secret",
    [
        {"hive-site": {"javax.jdo.option.ConnectionPassword": "hunter2"}},
        {"hue-ini": {"desktop": {"ldap": {"bind_password": "hunter2"}}}},
        {"core-site": {"EMR.secret@presto.s3.secret-key": "arn:aws:secretsmanager:us-east-1:1:secret:key"}},
    ],
)
def test_redacted_secret_is_never_resubmitted(emr, groups, run_reconciler, secret):
    groups[1].fields["Configurations"] = build_configuration_list(UNRELATED_CLASSIFICATIONS | secret)
    assert f"{next(iter(secret))} of ig-TASK" in get_error_problem(run_reconciler(ERROR_DURATION_OPTIONS)).cause
    assert not emr.get_calls(MODIFY_OPERATION)
    assert list_outcomes(run_reconciler({"trino_properties": {"query.max-memory": "9GB"}}, groups=["task"])) == [
        "unchanged"
    ]
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS, groups=["primary"])) == ["applied"]


@pytest.mark.parametrize(("failure_mode", "outcome"), [(None, "applied"), ("reverted", "failed")])
def test_outcome_is_detected_for_masked_password(emr, groups, run_reconciler, failure_mode, outcome):
    key = "http-server.https.keymanager.password"
    groups[1].fields["Configurations"] = build_configuration_list(
        {"trino-config": {key: "old", "http-server.https.enabled": "true"}}
    )
    emr.failure_modes[groups[1].id] = failure_mode
    assert list_outcomes(run_reconciler({"trino_properties": {key: "new"}}, groups=["task"])) == [outcome]


def test_busy_group_is_awaited_and_concurrent_change_is_preserved(emr, groups, run_reconciler):
    groups[1].state = "RESIZING"
    result = run_reconciler(ERROR_DURATION_OPTIONS, timeout=30)
    assert re.search(r"timeout=30s.*ig-TASK \(task\).*RESIZING", get_error_message(result, ReconfigurationTimeoutError))
    assert not result["changed"]
    assert not emr.get_calls(MODIFY_OPERATION)
    groups[1].state, emr.delay = None, 0
    emr.modify_group(groups[1], {"Configurations": build_configuration_list({"hive-site": {"concurrent": "1"}})})
    assert not run_reconciler(ERROR_DURATION_OPTIONS)["error"]
    assert get_group_configurations(groups[1]) == {
        "hive-site": {"concurrent": "1"},
        "trino-config": {ERROR_DURATION_KEY: "1m"},
    }


def test_run_after_timeout_does_not_resubmit(emr, groups, run_reconciler):
    first = run_reconciler(ERROR_DURATION_OPTIONS, timeout=25)
    assert (first["changed"], list_outcomes(first)) == (True, ["pending"] * 2)
    assert "timeout=25s" in get_error_message(first, ReconfigurationTimeoutError)
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS)) == ["unchanged"] * 2
    assert (len(emr.get_calls(MODIFY_OPERATION)), groups[1].state) == (1, None)


def test_throttled_calls_are_retried(emr, groups, run_reconciler):
    for operation in ("DescribeCluster", "ListInstanceGroups", MODIFY_OPERATION):
        emr.inject_error(operation, "ThrottlingException", times=3)
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS)) == ["applied"] * 2
    assert (len(emr.get_calls(MODIFY_OPERATION)), groups[1].fields["ConfigurationsVersion"]) == (4, 1)


def test_persistent_throttling_times_out_without_change(emr, groups, run_reconciler):
    emr.inject_error(MODIFY_OPERATION, "ThrottlingException", times=100)
    result = run_reconciler(ERROR_DURATION_OPTIONS)
    assert not result["changed"]
    assert "ThrottlingException" in get_error_message(result, ReconfigurationTimeoutError)


def test_lost_response_does_not_cause_duplicate_submission(emr, groups, run_reconciler):
    emr.drop_next_response(MODIFY_OPERATION)
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS)) == ["applied"] * 2
    assert len(emr.get_calls(MODIFY_OPERATION)) == 1


def test_access_denied_names_missing_permission(emr, groups, run_reconciler):
    emr.inject_error(MODIFY_OPERATION, "AccessDeniedException")
    result = run_reconciler(ERROR_DURATION_OPTIONS)
    assert not result["changed"]
    assert "elasticmapreduce:ModifyInstanceGroups" in get_error_message(result, CloudAccessDeniedError)


def test_busy_or_unverifiable_cluster_is_not_reconfigured(emr, groups, trino, run_reconciler):
    def get_busy_message(**options):
        return get_error_message(run_reconciler(ERROR_DURATION_OPTIONS, **options), ClusterBusyError)

    assert "coordinator_url" in get_busy_message(has_coordinator_url=False)
    emr.cluster["Status"]["State"] = "RUNNING"
    assert "RUNNING" in get_busy_message()
    emr.cluster["Status"]["State"] = "WAITING"
    trino.visible_users = []
    trino.submit_query(seconds=100)
    assert re.search(r"queries \(1\).*trino-server", get_busy_message())
    trino.coordinator.kill()
    assert re.search(r"coordinator failed \(.+\)", get_busy_message())
    assert not emr.get_calls(MODIFY_OPERATION)
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS, while_busy=True)) == ["applied"] * 2


def test_idle_timeout_waits_for_queries_to_finish(emr, groups, trino, run_reconciler):
    trino.submit_query(seconds=100)
    emr.before_call_hooks[MODIFY_OPERATION] = lambda _: unfinished_queries.extend(trino.list_unfinished_queries())
    unfinished_queries = []
    assert (list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS, idle_timeout=600)), unfinished_queries) == (
        ["applied"] * 2,
        [],
    )


def test_plain_text_secret_is_not_submitted(emr, groups, run_reconciler):
    result = run_reconciler({"emrfs_site": {"fs.s3.awsSecretAccessKey": "hunter2"}})
    assert (get_error_problem(result).key, emr.get_calls(MODIFY_OPERATION)) == ("fs.s3.awsSecretAccessKey", [])


def test_check_mode_returns_masked_diff_without_submitting(emr, groups, trino, run_reconciler):
    trino.submit_query(seconds=100)
    secret = {"emrfs_site": {"fs.s3.awsSecretAccessKey": "hunter2"}, "overrule": ["fs.s3.awsSecretAccessKey"]}
    result = run_reconciler(ERROR_DURATION_OPTIONS | secret, dry_run=True, groups=["task"])
    (diff,) = result["diff"]
    assert diff["after"].splitlines() == [
        "[emrfs-site]",
        "fs.s3.awsSecretAccessKey=********",
        "[trino-config]",
        "query.max-memory=9GB",
        f"{ERROR_DURATION_KEY}=1m",
    ]
    assert (result["changed"], emr.get_calls(MODIFY_OPERATION)) == (True, [])
    warning_keys = {problem["key"] for problem in result["problems"] if problem["severity"] == "warning"}
    assert {"cluster", "fs.s3.awsSecretAccessKey"} <= warning_keys
    assert "hunter2" not in str(result)


def test_cluster_level_property_is_effective_but_not_removable(emr, groups, run_reconciler):
    emr.cluster["Configurations"] = build_configuration_list({"trino-config": {ERROR_DURATION_KEY: "60s"}})
    assert not run_reconciler(ERROR_DURATION_OPTIONS)["changed"]
    assert get_error_problem(run_reconciler({"trino_properties": {ERROR_DURATION_KEY: None}})).key == ERROR_DURATION_KEY
    assert not run_reconciler({"trino_properties": {"query.max-memory": None}})["error"]
    assert get_group_configurations(groups[1]) == {"hadoop-env": UNRELATED_CLASSIFICATIONS["hadoop-env"]}


@pytest.mark.parametrize(
    ("release", "application", "version", "classification"),
    [
        ("emr-5.36.0", "Presto", "0.267", "presto-config"),
        ("emr-6.2.0", "PrestoSQL", "343", "prestosql-config"),
        ("emr-6.15.0", "Trino", "426", "trino-config"),
    ],
)
def test_classification_matches_cluster_engine(
    emr, groups, run_reconciler, release, application, version, classification
):
    emr.cluster |= {"ReleaseLabel": release, "Applications": [{"Name": application, "Version": version}]}
    run_reconciler({"trino_properties": {"node_failure": {"shutdown_grace_period": "1m", "quick_terminate": True}}})
    assert get_group_configurations(groups[0]) == {classification: {"shutdown.grace-period": "1m"}}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"trino_properties": {QUICK_TERMINATE_KEY: True}}, QUICK_TERMINATE_KEY),
        ({"trino_properties": {"some.new-key": 1}}, "some.new-key"),
        ({"emrfs_site": {"fs.s3.somethingNew": 1}}, "fs.s3.somethingNew"),
        ({"emrfs_site": {"fs.s3.aimd.enabled": True}}, "fs.s3.aimd.enabled"),
    ],
)
def test_unverified_key_requires_assume_supported(emr, groups, run_reconciler, settings, key):
    emr.cluster |= {"ReleaseLabel": "emr-6.3.0", "Applications": [{"Name": "Presto", "Version": "0.245"}]}
    problem = get_error_problem(run_reconciler(settings))
    assert (problem.key, "emr-6.3.0" in problem.cause, "assume_supported" in problem.fix) == (key, True, True)
    assert not emr.get_calls(MODIFY_OPERATION)
    assert list_outcomes(run_reconciler(settings, assume_supported=[key])) == ["applied"] * 2


def test_key_is_validated_for_each_group_role(emr, groups, run_reconciler):
    settings = {"trino_properties": {"failure-detector.threshold": 0.2}}
    problem = get_error_problem(run_reconciler(settings))
    assert (problem.key, "coordinator" in problem.cause) == ("failure-detector.threshold", True)
    assert list_outcomes(run_reconciler(settings, groups=["MASTER"])) == ["applied"]


@pytest.mark.parametrize(
    ("cluster", "options", "expected_text"),
    [
        ({"ReleaseLabel": "emr-5.20.0"}, {}, "emr-5.21.0"),
        ({"Applications": [{"Name": "Spark"}]}, {}, "trino_properties"),
        ({"Status": {"State": "TERMINATED"}}, {}, "TERMINATED"),
        ({}, {"groups": ["core"]}, "ig-MAIN (primary), ig-TASK (task)"),
    ],
)
def test_unsupported_cluster_or_unknown_group_is_rejected(emr, groups, run_reconciler, cluster, options, expected_text):
    emr.cluster |= cluster
    assert expected_text in get_error_message(run_reconciler(ERROR_DURATION_OPTIONS, **options), ebbtide.EbbtideError)


@pytest.mark.parametrize(("failure_mode", "outcome"), [(None, "applied"), ("reverted", "failed")])
def test_fleet_reconfiguration_preserves_instance_type_settings(emr, run_reconciler, failure_mode, outcome):
    emr.add_emr_fleet("main", 1, role="MASTER")
    fleet = emr.add_emr_fleet("task", 2)
    volumes = [{"VolumeSpecification": {"VolumeType": "gp3", "SizeInGB": 64}}] * 2
    instance_types = [
        {"InstanceType": "m5.xlarge", "WeightedCapacity": 1, "BidPrice": "0.1", "EbsBlockDevices": volumes},
        {"InstanceType": "r5.2xlarge", "WeightedCapacity": 2, "CustomAmiId": "ami-1", "Priority": 1.0},
    ]
    fleet.fields["InstanceTypeSpecifications"] = [
        instance_types[0] | {"Configurations": build_configuration_list(UNRELATED_CLASSIFICATIONS)},
        dict(instance_types[1]),
    ]
    emr.failure_modes[fleet.id] = failure_mode
    assert list_outcomes(run_reconciler(ERROR_DURATION_OPTIONS)) == ["applied", outcome]
    assert run_reconciler(ERROR_DURATION_OPTIONS, dry_run=True)["changed"] == bool(failure_mode)
    specifications = fleet.fields["InstanceTypeSpecifications"]
    first, _ = (
        ebbtide.from_emr_configurations(specification.pop("Configurations", [])) for specification in specifications
    )
    assert (specifications, first["hadoop-env"], fleet.target_size) == (
        instance_types,
        UNRELATED_CLASSIFICATIONS["hadoop-env"],
        2,
    )
