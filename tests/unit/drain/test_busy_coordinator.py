"""A drain ends at any query rate, and a query that is hidden from the user still blocks it."""

import pytest

from tests.unit.drain.harness import DrainHarness


@pytest.mark.parametrize("rate", [60, 1000])
@pytest.mark.parametrize("version", ["434", "472", "481", "0.284"])
def test_drain_duration_is_independent_of_query_rate(version, rate):
    harness = DrainHarness(version)
    harness.cluster.start_query_stream(rate, seconds=0.2 if rate == 60 else 0.03, response_delay=0.02)
    harness.cluster.submit_query(5000, is_held_in_queue=True)
    harness.start_drains()
    progress = harness.wait_until_drained(30)
    harness.worker.kill()
    assert progress.is_drained
    assert progress.elapsed_seconds <= 20
    assert harness.cluster.failed_queries == []


@pytest.mark.parametrize("version", ["434", "472", "481"])
def test_drain_ends_on_busy_coordinator_after_its_restart(version):
    harness = DrainHarness(version)
    harness.cluster.start_query_stream()
    harness.start_drains()
    harness.wait_until_drained(5)
    harness.cluster.coordinator.restart()
    assert harness.wait_until_drained(25).is_drained


@pytest.mark.parametrize(
    ("version", "denied_sql"), [("434", ()), ("0.284", ()), ("481", ("transactions",)), ("434", ("SELECT",))]
)
def test_one_hidden_query_among_many_visible_ones_blocks_drain(version, denied_sql):
    harness = DrainHarness(version, grace_period=30)
    harness.cluster.visible_users, harness.cluster.denied_sql = {"alice"}, denied_sql
    harness.cluster.start_query_stream()
    hidden_query = harness.cluster.submit_query(90, user="bob")
    harness.start_drains()
    assert harness.wait_until_drained(25).phase == "hidden"
    assert harness.wait_until_drained(150).is_drained
    assert hidden_query.state == "FINISHED"


def test_hidden_query_does_not_cause_sql_on_every_poll():
    harness = DrainHarness()
    harness.cluster.visible_users = {"alice"}
    harness.cluster.start_query_stream(response_delay=0.02)
    harness.cluster.submit_query(500, user="bob")
    harness.start_drains()
    progress = harness.wait_until_drained(40)
    assert progress.phase == "hidden"
    assert harness.cluster.transport.statement_count <= 1 + 2 * progress.elapsed_seconds / 5


def test_empty_transactions_table_is_not_trusted():
    harness = DrainHarness()
    harness.cluster.visible_users = {"alice"}
    harness.cluster.start_query_stream()
    harness.cluster.submit_query(500, user="bob")
    run_sql = harness.manager.engine.run_sql
    harness.manager.engine.run_sql = lambda sql: [] if "transactions" in sql else run_sql(sql)
    harness.start_drains()
    assert harness.wait_until_drained(30).phase == "hidden"


def test_drained_state_is_trusted_again_after_coordinator_restart_without_sql():
    harness = DrainHarness("481", grace_period=20)
    harness.cluster.queue_is_full, harness.cluster.visible_users = True, {"alice"}
    harness.cluster.start_query_stream()
    harness.start_drains()
    assert harness.wait_until_drained(60).is_drained
    harness.cluster.coordinator.restart()
    harness.clock.sleep(5)
    hidden_query = harness.cluster.submit_query(100, user="bob", workers=[harness.worker])
    assert harness.worker.state == "DRAINED"
    assert harness.wait_until_drained(150).reason.endswith("DRAINED")
    assert hidden_query.state == "FINISHED"


@pytest.mark.slow
def test_worker_marked_for_removal_is_never_reactivated_to_restart_its_drain():
    harness = DrainHarness("481", grace_period=10)
    harness.start_drains()
    harness.wait_until_drained(30)
    assert harness.manager.mark_for_removal([harness.worker.url])[0].is_marked_for_removal
    harness.cluster.coordinator.restart()
    harness.cluster.visible_users = set()
    harness.cluster.submit_query(500, workers=harness.cluster.workers[1:])
    assert harness.wait_until_drained(100).phase == "hidden"
    assert b'"ACTIVE"' not in [request.body for request in harness.cluster.transport.requests]
