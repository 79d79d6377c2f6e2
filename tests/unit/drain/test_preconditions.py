"""A drain is refused if it would leave too few usable workers, or lose the data of a memory table."""

import os

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.capacity import is_worker_usable
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.preconditions import (
    DrainBlockedError,
    MemoryDataError,
    MinWorkersError,
    RequiredWorkersError,
)
from tests.unit.drain.harness import DrainHarness

VERSIONS = ["351", "434", "481", "0.284"]
DEDICATED_COORDINATOR = "node-scheduler.include-coordinator=false\n"


def use_config(harness, directory, content=DEDICATED_COORDINATOR, catalogs=(), age=3600, **options):
    """Give `harness` the coordinator's files. With `content=None`, config.properties is unreadable, even for root."""
    path = directory / "config.properties"
    path.mkdir() if content is None else path.write_text(content)
    os.utime(path, (harness.clock.time() - age,) * 2)
    (directory / "catalog").mkdir()
    for name in catalogs:
        (directory / "catalog" / f"{name}.properties").write_text("connector.name = memory \n")
    harness.manager = harness.create_manager(engine_config=str(path), **options)


def assert_refused(harness, error_type, message_pattern, *workers, **options):
    with pytest.raises(error_type, match=message_pattern):
        harness.start_drains(*workers, **options)
    assert {worker.state for worker in harness.cluster.workers} == {"ACTIVE"}
    assert harness.manager.get_records() == {}


def create_harness_with_ignored_worker(version, attribute, value):
    harness = DrainHarness(version, workers=2)
    setattr(harness.cluster.workers[1], attribute, value)
    harness.clock.sleep(10)
    return harness


def create_harness_with_memory_table(version, row_count, name=("scratch", "default", "t")):
    harness = DrainHarness(version)
    harness.cluster.catalogs |= {name[0]: "memory", "memory": "tpch"}
    harness.cluster.table_row_counts = {("memory", "tiny", "region"): 5, ("hive", "s", "t"): 5, name: row_count}
    return harness


@pytest.mark.parametrize("queue_is_full", [False, True])
@pytest.mark.parametrize("difference", [("version", "433"), ("environment", "other")])
@pytest.mark.parametrize("version", ["434", "481"])
def test_min_workers_excludes_workers_that_coordinator_ignores(version, difference, queue_is_full):
    harness = create_harness_with_ignored_worker(version, *difference)
    harness.cluster.queue_is_full = queue_is_full
    engine = harness.manager.engine
    assert [is_worker_usable(engine.get_coordinator(), worker) for worker in engine.list_workers()] == [True, False]
    assert_refused(harness, MinWorkersError, r"\b0\b.*min_workers.*\b1\b")
    harness.start_drains(min_workers=0)
    assert harness.wait_until_drained(25).is_drained


def test_min_workers_excludes_worker_that_coordinator_cannot_reach():
    harness = create_harness_with_ignored_worker("434", "reachable_from_coordinator", False)
    assert_refused(harness, MinWorkersError, r"\b0\b")


def test_ignored_worker_drains_even_below_required_workers():
    harness = create_harness_with_ignored_worker("434", "version", "433")
    harness.worker, harness.cluster.required_workers = harness.cluster.workers[1], 4
    harness.start_drains(min_workers=2)
    assert harness.wait_until_drained(20).is_drained


@pytest.mark.parametrize("version", ["351", "434", "481"])
def test_required_workers_is_read_from_trino_without_config_file(version):
    harness = DrainHarness(version, workers=5)
    harness.cluster.required_workers = 4
    message_pattern = r"\b3\b.*query-manager\.required-workers.*\b4\b"
    assert_refused(harness, RequiredWorkersError, message_pattern, *harness.cluster.workers[:2])
    harness.start_drains()
    assert harness.wait_until_drained(20).is_drained
    assert harness.cluster.submit_query(1).state == "RUNNING"


@pytest.mark.parametrize(("content", "expected_count"), [(DEDICATED_COORDINATOR, 3), ("", 2)])
@pytest.mark.parametrize("version", ["434", "0.284"])
def test_required_workers_is_read_from_config_file_without_sql(version, content, expected_count, tmp_path):
    harness = DrainHarness(version)
    use_config(harness, tmp_path, content + "query-manager.required-workers=3\n")
    assert harness.manager.get_required_workers([]) == (expected_count, "query-manager.required-workers", "")
    assert harness.cluster.transport.statement_count == 0


def test_running_value_overrides_modified_config_file_until_restart(tmp_path):
    harness = DrainHarness()
    harness.cluster.required_workers = 3
    use_config(harness, tmp_path, age=60)
    assert [harness.manager.get_required_workers([]).worker_count for _ in range(2)] == [3, 3]
    assert harness.cluster.transport.statement_count == 1
    harness.cluster.coordinator.restart()
    assert harness.manager.get_required_workers([]).worker_count == 1


@pytest.mark.parametrize("content", [None, "query-manager.required-workers=${ENV:COUNT}"])
def test_unknown_required_workers_refuses_drain_on_presto(content, tmp_path):
    harness = DrainHarness("0.284")
    use_config(harness, tmp_path, content)
    assert_refused(harness, RequiredWorkersError, "required-workers.*config.properties")


def test_fallback_count_replaces_unreadable_config_file(tmp_path):
    harness = DrainHarness("0.284")
    use_config(harness, tmp_path, None, required_workers=2)
    assert_refused(harness, RequiredWorkersError, r"required-workers.*\b2\b", *harness.cluster.workers[:2])
    harness.start_drains()
    assert harness.worker.state == "SHUTTING_DOWN"


@pytest.mark.parametrize("held", [False, True])
def test_required_workers_count_of_unfinished_query_refuses_drain(held):
    harness = DrainHarness()
    query = harness.cluster.submit_query(60, is_held_in_queue=held, session={"required_workers_count": "3"})
    assert_refused(harness, RequiredWorkersError, rf"required_workers_count.*{query.query_id}.*\b3\b")


@pytest.mark.parametrize("version", ["434", "481"])
def test_required_workers_count_of_hidden_waiting_query_refuses_drain(version):
    harness = DrainHarness(version)
    harness.cluster.visible_users = set()
    harness.cluster.submit_query(60, session={"required_workers_count": "5"})
    assert_refused(harness, RequiredWorkersError, r"required_workers_count.*\b5\b")


def test_min_workers_zero_allows_empty_cluster_but_no_count_below_required_workers():
    harness = DrainHarness()
    harness.cluster.required_workers = 3
    assert_refused(harness, RequiredWorkersError, r"required-workers.*\b3\b", min_workers=0)
    harness.start_drains(*harness.cluster.workers, min_workers=0)
    assert len(harness.manager.get_records()) == 3


@pytest.mark.parametrize("version", VERSIONS)
def test_memory_table_with_rows_refuses_drain(version):
    harness = create_harness_with_memory_table(version, 1, ("scratch", "default", 'a"; DROP'))
    assert_refused(harness, MemoryDataError, '"scratch"."default"."a""; DROP"')
    with pytest.raises(MemoryDataError):
        harness.manager.check_preconditions(harness.select_workers("worker-1"))


@pytest.mark.parametrize("version", VERSIONS)
def test_empty_memory_table_and_other_connectors_allow_drain(version):
    harness = create_harness_with_memory_table(version, 0)
    harness.cluster.submit_query(5, output_catalog="hive")
    harness.start_drains()
    assert harness.wait_until_drained(20).is_drained


@pytest.mark.parametrize("version", ["434", "0.284"])
def test_running_insert_into_memory_table_refuses_drain(version):
    harness = create_harness_with_memory_table(version, 0)
    query = harness.cluster.submit_query(60, output_catalog="scratch")
    assert_refused(harness, MemoryDataError, f"{query.query_id}.*scratch")


@pytest.mark.parametrize("denied_sql", [("scratch",), ("SELECT",)])
def test_inaccessible_memory_catalog_refuses_drain(denied_sql, tmp_path):
    harness = create_harness_with_memory_table("434", 1)
    use_config(harness, tmp_path, catalogs=["scratch"])
    harness.cluster.denied_sql = denied_sql
    assert_refused(harness, MemoryDataError, "scratch.*Access Denied")


def test_drain_is_refused_if_neither_files_nor_sql_list_catalogs(tmp_path):
    harness = DrainHarness()
    use_config(harness, tmp_path, None)
    harness.cluster.denied_sql = ("catalogs",)
    assert_refused(harness, MemoryDataError, "config.properties.*Access Denied")


def test_catalog_file_that_is_not_loaded_allows_drain(tmp_path):
    harness = DrainHarness()
    use_config(harness, tmp_path, catalogs=["scratch"])
    harness.start_drains()
    assert harness.worker.state == "SHUTTING_DOWN"


@pytest.mark.parametrize("version", VERSIONS)
def test_running_stage_with_unassigned_pinned_splits_blocks_drain_start(version):
    harness = DrainHarness(version)
    query = harness.cluster.submit_query(90, assigns_splits_for=60, connector="tpch")
    harness.cluster.submit_query(90, assigns_splits_for=90, connector="hive")
    harness.clock.sleep(5)
    assert_refused(harness, DrainBlockedError, f"[^,] {query.query_id}$")
    harness.clock.sleep(55)
    harness.start_drains()
    assert harness.wait_until_drained(60).is_drained
    assert harness.cluster.failed_queries == []


def test_force_skips_required_workers_and_memory_tables_but_not_min_workers():
    harness = create_harness_with_memory_table("434", 1)
    harness.cluster.required_workers = 3
    assert_refused(harness, MinWorkersError, r"min_workers.*\b3\b", min_workers=3, force=True)
    harness.manager.check_preconditions(harness.select_workers("worker-1"), force=True)
    harness.start_drains(force=True)
    harness.start_drains()
    assert harness.wait_until_drained(20).is_drained
