"""Retry prediction, the killing of non-retryable queries, and the classification of a draining worker's exit."""

import json
import os
from dataclasses import replace

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainRecord
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.exit_classifier import ExitClassifier
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.failure_detector import FailureDiagnosis
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.monitored_worker import (
    MonitoredWorker,
    WorkerFailure,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.query_killer import QueryKiller
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.retry_predictor import (
    NO_RETRY,
    RetryPredictor,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.worker_registry import WorkerRegistry
from tests.fakes.clock import FakeClock
from tests.fakes.drain_store import InMemoryDrainStore
from tests.fakes.engine import SimulatedCluster


def build_failure(node, **worker_fields):
    worker = MonitoredWorker(
        Endpoint(node.address, 8080), node.url, node.node_id, node.start_time, was_reached=True, **worker_fields
    )
    return WorkerFailure(
        worker,
        FailureDiagnosis("refused", "its port refuses connections"),
        node.cluster.clock.monotonic(),
        worker.is_exit_expected,
    )


def build_retry_predictor(cluster, config_directory, config, edited_later=False):
    path = config_directory / "config.properties"
    if config is not None:
        path.write_text(config)
        os.utime(path, (0, cluster.coordinator.start_time + (300 if edited_later else -300)))
    predictor = RetryPredictor(cluster.create_client(), str(path))
    predictor.read_defaults(cluster.create_client().get_coordinator())
    return predictor


@pytest.mark.parametrize(
    ("version", "config", "query", "delay"),
    [
        ("434", None, {}, NO_RETRY),
        ("351", None, {}, NO_RETRY),
        ("434", None, {"retry_policy": "TASK"}, 10),
        ("480", "retry-initial-delay = 2s", {"retry_policy": "QUERY"}, 2),
        ("434", "retry-initial-delay=2s", {"retry_policy": "QUERY", "session": {"retry_initial_delay": "3s"}}, 3),
        ("0.284", "", {}, NO_RETRY),
        ("0.284", "", {"session": {"query_retry_limit": "2"}}, 0),
        ("0.284", "per-query-retry-limit=1", {}, 0),
        ("0.284", "per-query-retry-limit=1", {"session": {"query_retry_limit": "0"}}, NO_RETRY),
        pytest.param("0.284", "per-query-retry-limit=${ENV:LIMIT}", {}, 0, id="a limit from the environment"),
        pytest.param("0.284", None, {}, 0, id="no configuration to read"),
    ],
)
def test_retry_delay(tmp_path, version, config, query, delay):
    cluster = SimulatedCluster(FakeClock(), version)
    query_id = cluster.submit_query(60, **query).query_id
    assert build_retry_predictor(cluster, tmp_path, config).get_retry_delay_by_id(query_id) == delay


@pytest.mark.parametrize(
    ("version", "config", "query", "visible_users", "expected"),
    [
        ("434", None, {}, None, False),
        ("434", None, {"retry_policy": "QUERY"}, None, True),
        ("434", "retry-policy=TASK", {"retry_policy": "TASK"}, {"bob"}, None),
        ("0.284", "", {}, None, False),
        ("0.284", None, {}, None, None),
    ],
)
def test_retry_prediction_is_none_if_settings_are_unknown(tmp_path, version, config, query, visible_users, expected):
    cluster = SimulatedCluster(FakeClock(), version)
    query_id = cluster.submit_query(60, **query).query_id
    predictor = build_retry_predictor(cluster, tmp_path, config)
    if visible_users:
        cluster.visible_users = visible_users
    assert predictor.predict_retry(query_id) is expected


@pytest.mark.parametrize(
    ("sql", "execution_time", "row_count", "expected"),
    [
        ("SELECT 1", "4.90m", 0, True),
        ("SELECT 1", "5.10m", 0, False),
        ("SELECT 1", "1.00s", 1, False),
        ("-- retry query 20270101_000000_00001_abcde; attempt: 1\nSELECT 1", "1.00s", 0, True),
        ("-- retry query 20270101_000000_00001_abcde; attempt: 2\nSELECT 1", "1.00s", 0, False),
        ('SELECT \'"queryStats": {"executionTime": "9.00h", "outputPositions": 7}\'', "1.00s", 0, True),
    ],
)
def test_presto_retry_requires_remaining_time_and_attempts_and_no_output(
    tmp_path, monkeypatch, sql, execution_time, row_count, expected
):
    cluster = SimulatedCluster(FakeClock(), "0.284")
    query_id = cluster.submit_query(60).query_id
    predictor = build_retry_predictor(cluster, tmp_path, "per-query-retry-limit=2")
    statistics = {"executionTime": execution_time, "outputPositions": row_count}
    description = {"query": sql, "queryStats": statistics, "outputStage": {"outputPositions": 99}}
    monkeypatch.setattr(predictor, "_read_description", lambda _: json.dumps(description).encode())
    assert predictor.predict_retry(query_id) is expected
    assert predictor.predict_retry(query_id, has_output=True) is False


def test_hidden_query_and_edited_config_give_zero_retry_delay(tmp_path):
    cluster = SimulatedCluster(FakeClock(), "0.284")
    query_id = cluster.submit_query(60).query_id
    edited_predictor = build_retry_predictor(cluster, tmp_path, "", edited_later=True)
    assert (edited_predictor.is_default_limit_unknown, edited_predictor.get_retry_delay_by_id(query_id)) == (True, 0)
    cluster.visible_users = {"bob"}
    assert build_retry_predictor(cluster, tmp_path, "").get_retry_delay_by_id(query_id) == 0


@pytest.mark.parametrize("version", ["434", "480", "0.284"])
def test_only_non_retryable_queries_with_unfinished_tasks_are_killed(tmp_path, version):
    cluster = SimulatedCluster(FakeClock(), version)
    failed_worker, other_worker = cluster.workers
    other_worker.node_id = failed_worker.node_id  # A replacement at another address, with the same node id.
    affected_query = cluster.submit_query(60)
    cluster.submit_query(60, workers=[other_worker])
    cluster.submit_query(60, task_seconds_by_worker={failed_worker: 1})
    cluster.submit_query(60, retry_policy="QUERY", session={"query_retry_limit": "1"})
    cluster.clock.sleep(2)
    killer = QueryKiller(
        cluster.create_client(), build_retry_predictor(cluster, tmp_path, ""), AgentRuntime(tmp_path, cluster.clock)
    )
    failures = [build_failure(failed_worker)]
    killer.kill_affected_queries(failures)
    assert not cluster.failed_queries, "the failure was cleared while the queries were being read"
    killer.background_task.set_items(failures)
    killer.kill_affected_queries(failures)
    later_query = cluster.submit_query(60)
    killer.kill_affected_queries(failures)
    assert cluster.failed_queries == [affected_query, later_query]


class ExitClassifierHarness:
    def __init__(self):
        self.cluster = SimulatedCluster(FakeClock())
        self.worker, self.other_worker = self.cluster.workers
        self.drain_store = InMemoryDrainStore(self.cluster.clock)
        self.exit_classifier = ExitClassifier(self.cluster.create_client(), self.drain_store)
        self.failure = build_failure(self.worker, draining_since=self.cluster.clock.monotonic())

    def classify_exit_after(self, seconds):
        """Classify an exit that happens `seconds` after the start of the drain."""
        self.cluster.clock.sleep(seconds)
        self.failure = replace(self.failure, detected_at=self.cluster.clock.monotonic())
        self.exit_classifier.classify_exits([self.failure])
        return self.exit_classifier.is_planned_exit(self.failure)

    def record_verification(self, verified_at):
        with self.drain_store.edit_state() as state:
            state.records[self.worker.url] = DrainRecord(
                self.worker.url, "", "", "", verified_at, verification="idle", verified_at=verified_at
            )


@pytest.fixture
def harness():
    return ExitClassifierHarness()


def test_idle_exit_is_planned_after_scheduler_removal(harness):
    harness.cluster.submit_query(600, workers=[harness.other_worker])
    assert harness.classify_exit_after(2) is None
    assert harness.classify_exit_after(10) is True


def test_exit_with_unfinished_tasks_is_unplanned(harness):
    harness.cluster.submit_query(600)
    assert harness.classify_exit_after(30) is False


def test_exit_is_unplanned_if_pending_stage_may_use_worker(harness):
    harness.cluster.submit_query(600, workers=[harness.other_worker, harness.worker], last_stage_after=100)
    harness.failure.worker.draining_since += 1
    assert harness.classify_exit_after(30) is False


@pytest.mark.parametrize(
    ("verification_age", "expected"), [(0, True), (3600, False)], ids=["this process", "an earlier one"]
)
def test_hidden_queries_require_verified_drain_of_same_process(harness, verification_age, expected):
    harness.cluster.submit_query(600, workers=[harness.other_worker])
    harness.cluster.visible_users = {"bob"}
    harness.record_verification(harness.cluster.clock.now - verification_age)
    assert harness.classify_exit_after(30) is expected


def test_unclassified_exit_is_unplanned_after_timeout(harness):
    assert harness.exit_classifier.is_planned_exit(harness.failure) is None
    harness.cluster.clock.sleep(16)
    assert harness.exit_classifier.is_planned_exit(harness.failure) is False


@pytest.mark.parametrize("recorded_last", [True, False])
def test_later_of_drain_record_and_polled_state_determines_draining(harness, recorded_last):
    clock, engine = harness.cluster.clock, harness.cluster.create_client()
    worker = build_failure(harness.worker, serving=True).worker
    registry = WorkerRegistry(engine, engine)
    registry.workers = {worker.endpoint: worker}

    def write_drain_record():
        drain_record = DrainRecord(
            worker.url, "", "", "", clock.time(), state="draining", verification_started_at=clock.monotonic()
        )
        with harness.drain_store.edit_state() as state:
            state.records[worker.url] = drain_record

    for step in (
        (registry.poll_worker_states, write_drain_record)
        if recorded_last
        else (write_drain_record, registry.poll_worker_states)
    ):
        clock.sleep(1)
        step()
    harness.exit_classifier.apply_drain_records([worker])
    assert worker.is_exit_expected == recorded_last
