"""Worker selection, ownership and the lease, and how a run resumes the drains of another."""

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._drain import selection
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.desired_state import (
    DesiredWorkerState,
    ReservingEngine,
    apply_worker_state,
    plan_worker_state,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.manager import DrainManager
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.preconditions import (
    DrainOwnershipError,
    IrreversibleDrainError,
    MarkedForRemovalError,
    MinWorkersError,
    NotAWorkerError,
    PreconditionError,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.selection import UnknownWorkerError
from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import LeaseUnavailableError
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.api import AccessDeniedError
from tests.unit.drain.harness import DrainHarness


def get_worker_states(harness):
    return [worker.state for worker in harness.cluster.workers]


def create_desired_state(*names, state="drained", timeout=600, **options):
    return DesiredWorkerState(names or ["worker-1"], state, timeout, **options)


@pytest.mark.parametrize(("version", "discovery"), [("434", None), ("477", None), ("477", "dns"), ("0.284", None)])
def test_select_workers_accepts_node_id_host_or_url(version, discovery):
    harness = DrainHarness(version, discovery=discovery)
    worker = harness.worker
    for name in (" worker-1 ", worker.address, f"{worker.address}:8080", worker.url.upper() + "/v1/status"):
        assert [node.url for node in harness.select_workers(name, "worker-1", "")] == [worker.url]


def test_select_workers_matches_short_and_resolved_host_names(monkeypatch):
    monkeypatch.setattr(selection, "resolve_host", lambda name, _: [{"w1.example.com": harness.worker.address}[name]])
    harness = DrainHarness()
    harness.cluster.add_worker("named", "sw-0.c.project.internal")
    assert [node.node_id for node in harness.select_workers("SW-0", "w1.example.com")] == ["named", "worker-1"]
    harness.cluster.add_worker("same-short-name", "sw-0.c.other.internal")
    with pytest.raises(UnknownWorkerError, match=r"sw-0\.c\.other\.internal"):
        harness.select_workers("sw-0")


def test_unknown_worker_error_suggests_closest_name():
    with pytest.raises(UnknownWorkerError, match=r"worker-2\?"):
        DrainHarness().select_workers("wroker-2")


@pytest.mark.parametrize("version", ["434", "477"])
def test_select_workers_rejects_coordinator_by_any_name(version):
    harness = DrainHarness(version)
    coordinator = harness.cluster.coordinator
    for name in (coordinator.node_id, coordinator.url, coordinator.address, f"https://{coordinator.address}:8443"):
        with pytest.raises(NotAWorkerError):
            harness.select_workers("worker-1", name)


def test_min_workers_excludes_draining_and_down_workers():
    harness = DrainHarness()
    first, second, third = harness.cluster.workers
    harness.start_drains(first)
    third.kill()
    with pytest.raises(MinWorkersError) as error:
        harness.create_manager("other").start_drains(harness.select_workers(second.url))
    assert (error.value.remaining_count, error.value.min_workers) == (0, 1)
    harness.start_drains(first, min_workers=5)
    assert second.state == "ACTIVE"


def test_missing_permission_on_one_worker_starts_no_drain():
    harness = DrainHarness()
    harness.cluster.workers[1].may_change_state = False
    with pytest.raises(AccessDeniedError, match="WriteSystemInformation"):
        harness.start_drains(*harness.cluster.workers[:2])
    assert get_worker_states(harness) == ["ACTIVE"] * 3
    assert harness.manager.get_records() == {}


def test_second_run_resumes_drain_from_record():
    harness = DrainHarness()
    harness.cluster.submit_query(100)
    first = apply_worker_state(harness.create_manager(), create_desired_state(return_after=30))
    late_query = harness.cluster.submit_query(5000, last_stage_after=4000)
    second = apply_worker_state(harness.create_manager(), create_desired_state())
    assert (first["changed"], first["done"], second["changed"], second["done"]) == (True, False, False, True)
    assert second["workers"][0]["seconds"] <= 102
    assert not late_query.is_done


class SimulatedCrashError(BaseException):
    pass


@pytest.mark.parametrize("version", ["434", "476"])
@pytest.mark.slow
def test_next_run_completes_drain_after_crash_at_any_request(version):
    for request_limit in range(30):
        harness = DrainHarness(version)
        harness.cluster.submit_query(25)
        crashing_manager = harness.create_manager()
        remaining_requests = iter(range(request_limit))

        def send_or_crash(request, remaining_requests=remaining_requests, harness=harness):
            response = harness.cluster.transport(request)
            if next(remaining_requests, None) is None:
                raise SimulatedCrashError
            return response

        crashing_manager.engine.api._transport = send_or_crash
        with pytest.raises(SimulatedCrashError):
            apply_worker_state(crashing_manager, create_desired_state())
        assert apply_worker_state(harness.create_manager(), create_desired_state())["done"]
        assert not harness.worker.has_active_tasks


def test_timeout_reports_blocking_queries_and_fails_unless_forced():
    harness = DrainHarness()
    query = harness.cluster.submit_query(5000)
    failed, forced = (
        apply_worker_state(harness.create_manager(), create_desired_state(timeout=60)),
        apply_worker_state(harness.create_manager(), create_desired_state(timeout=1, force=True)),
    )
    assert failed["failed"]
    assert query.query_id in failed["msg"]
    assert failed["workers"][0]["reversible"] is False
    assert (forced["done"], forced["forced"], forced.get("failed")) == (True, True, None)
    assert not query.is_done


@pytest.mark.parametrize("version", ["351", "434", "477"])
def test_unassigned_pinned_splits_block_drain_start(version):
    harness = DrainHarness(version)
    query = harness.cluster.submit_query(120, last_stage_after=100, connector="tpch")
    blocked = apply_worker_state(harness.create_manager(), create_desired_state(timeout=60))
    assert (blocked["failed"], blocked["changed"], blocked["workers"][0]["phase"]) == (True, False, "held")
    assert query.query_id in blocked["msg"]
    assert [blocking["query_id"] for blocking in blocked["workers"][0]["queries"]] == [query.query_id]
    assert (get_worker_states(harness), harness.manager.get_records()) == (["ACTIVE"] * 3, {})
    with pytest.raises(MinWorkersError):
        apply_worker_state(harness.create_manager(), create_desired_state(min_workers=3))
    assert apply_worker_state(harness.create_manager(), create_desired_state())["done"]
    assert query.state == "FINISHED"


@pytest.mark.parametrize(("version", "connector"), [("351", "hive"), ("434", "hive"), ("0.284", "tpch")])
def test_unscheduled_stage_without_pinned_splits_does_not_block_drain_start(version, connector):
    harness = DrainHarness(version)
    harness.cluster.submit_query(120, last_stage_after=100, connector=connector)
    assert apply_worker_state(harness.create_manager(), create_desired_state(return_after=0))["changed"]


def test_blocked_start_counts_towards_timeout():
    harness = DrainHarness()
    start_time = harness.clock.time()
    harness.cluster.submit_query(5000, last_stage_after=50, connector="tpch")
    assert (
        apply_worker_state(harness.create_manager(), create_desired_state(timeout=100))["workers"][0]["phase"]
        == "queries"
    )
    assert harness.clock.time() - start_time == pytest.approx(100, abs=1)


def test_force_does_not_wait_for_pinned_splits():
    harness = DrainHarness()
    query = harness.cluster.submit_query(120, last_stage_after=100, connector="tpch")
    assert apply_worker_state(harness.create_manager(), create_desired_state(force=True))["done"]
    assert query.error == "NO_NODES_AVAILABLE"


@pytest.mark.parametrize("restarts", [False, True])
def test_pinned_splits_do_not_block_worker_marked_for_removal(restarts):
    harness = DrainHarness()
    apply_worker_state(harness.create_manager(), create_desired_state(for_removal=True))
    if restarts:
        harness.worker.restart()
    harness.cluster.submit_query(5000, last_stage_after=4000, connector="tpch", workers=harness.cluster.workers[1:])
    assert (
        apply_worker_state(harness.create_manager(), create_desired_state(for_removal=True, return_after=0))["workers"][
            0
        ]["phase"]
        != "held"
    )
    assert harness.worker.state == "SHUTTING_DOWN"


def test_restarted_worker_marked_for_removal_is_drained_again_below_min_workers():
    harness = DrainHarness(workers=2)
    harness.worker.restart_after = 20
    assert apply_worker_state(harness.create_manager(), create_desired_state(for_removal=True))["workers"][0][
        "removing"
    ]
    harness.cluster.workers[1].kill()
    harness.clock.sleep(260)
    harness.cluster.submit_query(40)
    assert harness.worker.has_active_tasks
    second_result = apply_worker_state(harness.create_manager(), create_desired_state(for_removal=True))
    assert second_result["changed"]
    assert second_result["done"]
    assert not harness.worker.has_active_tasks


def test_restarted_worker_without_removal_mark_is_checked_again():
    harness = DrainHarness(workers=2)
    apply_worker_state(harness.create_manager(), create_desired_state())
    harness.worker.restart()
    harness.cluster.workers[1].kill()
    with pytest.raises(MinWorkersError):
        apply_worker_state(harness.create_manager(), create_desired_state())


def test_new_node_at_reused_url_is_reported_as_replaced():
    harness = DrainHarness()
    harness.start_drains()
    harness.wait_until_drained(30)
    harness.worker.restart("new-node")
    assert harness.poll_drain().phase == "replaced"
    with pytest.raises(PreconditionError, match="new-node"):
        harness.select_workers("worker-1")
    assert harness.worker.state == "ACTIVE"


def test_unlisted_worker_is_resolved_from_its_record():
    harness = DrainHarness()
    apply_worker_state(harness.create_manager(), create_desired_state())
    harness.clock.sleep(3600)
    second_result = apply_worker_state(harness.create_manager(), create_desired_state())
    assert (second_result["changed"], second_result["done"]) == (False, True)


def test_drain_request_is_retried_while_worker_starts():
    harness = DrainHarness()
    harness.worker.starting = True
    harness.start_drains()
    assert harness.wait_until_drained(30).phase == "requesting"
    harness.worker.starting = False
    assert harness.wait_until_drained(30).is_drained


def test_drain_of_another_owner_requires_take_over():
    harness = DrainHarness("476")
    autoscaler = harness.create_manager("autoscaler")
    autoscaler.start_drains(harness.select_workers("worker-1"))
    for desired_state in (create_desired_state(), create_desired_state(state="active")):
        with pytest.raises(DrainOwnershipError, match="autoscaler"):
            apply_worker_state(harness.create_manager(), desired_state)
    assert apply_worker_state(harness.create_manager(), create_desired_state(take_over=True))["done"]
    assert autoscaler.poll_drains() == []
    assert autoscaler.mark_for_removal([harness.worker.url])[0].phase == "released"
    autoscaler.delete_records([harness.worker.url])
    assert harness.worker.url in autoscaler.get_records()


def test_reactivation_waits_for_scheduler_and_requires_take_over_if_marked_for_removal():
    harness = DrainHarness("476")
    apply_worker_state(harness.create_manager(), create_desired_state(for_removal=True))
    with pytest.raises(MarkedForRemovalError):
        apply_worker_state(harness.create_manager(), create_desired_state(state="active"))
    assert apply_worker_state(harness.create_manager(), create_desired_state(state="active", take_over=True))["changed"]
    assert harness.worker in harness.cluster.submit_query(1).workers
    assert harness.poll_drain().phase == "released"
    assert not apply_worker_state(harness.create_manager(), create_desired_state(state="active"))["changed"]


@pytest.mark.parametrize("version", ["434", "0.284"])
@pytest.mark.parametrize("run_module", [plan_worker_state, apply_worker_state])
def test_shutting_down_worker_cannot_be_reactivated(version, run_module):
    harness = DrainHarness(version)
    harness.start_drains()
    with pytest.raises(IrreversibleDrainError, match="468"):
        run_module(harness.create_manager(), create_desired_state(state="active"))


def test_plan_worker_state_changes_nothing():
    harness = DrainHarness("476")
    result = plan_worker_state(harness.manager, create_desired_state())
    assert result["diff"] == {"before": {"worker-1": "active"}, "after": {"worker-1": "drained"}}
    assert get_worker_states(harness) == ["ACTIVE"] * 3
    assert harness.files == {}


@pytest.mark.parametrize("version", ["434", "476"])
def test_reserving_engine_records_drain_without_permission_or_state_change(version):
    harness = DrainHarness(version)
    harness.worker.may_change_state = False
    engine = ReservingEngine(harness.manager.engine.api.connection, harness.cluster.transport, harness.clock, threads=1)
    manager = DrainManager(engine, harness.manager.store, "ansible")
    result = apply_worker_state(manager, create_desired_state(reserve_only=True))
    assert (result["done"], result["changed"], result["workers"][0]["phase"]) == (True, True, "reserved")
    assert manager.get_records()[harness.worker.url].state == ""
    assert [request.url for request in harness.cluster.transport.requests if request.method == "PUT"] == []


def test_lease_excludes_other_runs_until_it_expires():
    harness = DrainHarness()
    stalled = harness.create_manager("stalled").store
    with stalled.acquire_lease("stalled"):
        with pytest.raises(LeaseUnavailableError, match="stalled"):
            harness.start_drains()
        assert apply_worker_state(harness.create_manager(), create_desired_state())["done"]
        with pytest.raises(LeaseUnavailableError, match="expired"), stalled.edit_state():
            pass


def test_coordinator_request_count_is_independent_of_drain_count():
    def count_coordinator_requests(count):
        harness = DrainHarness(workers=120)
        harness.cluster.submit_query(3)
        assert apply_worker_state(
            harness.manager, create_desired_state(*(worker.node_id for worker in harness.cluster.workers[:count]))
        )["done"]
        return sum(request.url.startswith(harness.cluster.url) for request in harness.cluster.transport.requests)

    assert count_coordinator_requests(100) == count_coordinator_requests(1)
