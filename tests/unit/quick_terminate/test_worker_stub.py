import asyncio
from types import SimpleNamespace

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.endpoint import Endpoint
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.failure_detector import FailureDiagnosis
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.fencing.worker_stub import (
    NODE_POLL_INTERVAL_SECONDS,
    WorkerStub,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.monitored_worker import (
    MonitoredWorker,
    WorkerFailure,
)
from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.retry_predictor import NO_RETRY
from tests.fakes.clock import FakeClock


def build_failure(provisional=False):
    worker = MonitoredWorker(Endpoint("10.0.0.7", 8080), "http://10.0.0.7:8080", "worker-1", 0)
    return WorkerFailure(worker, FailureDiagnosis("silent", "unreachable for 15s", provisional), 0)


def build_worker_stub(retry_delay, clock):
    return WorkerStub(build_failure(), None, SimpleNamespace(get_retry_delay_by_id=retry_delay), clock)


def measure_response_delay(retry_delay, poll_at):
    """Return the seconds from the fence to a task's response, if the node's state is polled at `poll_at`."""
    clock = FakeClock(0)
    stub = build_worker_stub({"20270101_000000_00001_abcde": retry_delay}.__getitem__, clock)

    async def run_requests():
        response = asyncio.create_task(stub.handle_request("/v1/task/20270101_000000_00001_abcde.1.0.0/status", {}))
        for clock.now in (
            0,
            1,
            2,
            5,
            NODE_POLL_INTERVAL_SECONDS,
            2 + NODE_POLL_INTERVAL_SECONDS,
            2 * NODE_POLL_INTERVAL_SECONDS,
        ):
            if clock.now == poll_at:
                await stub.handle_request("/v1/info/state", {})
            if (await asyncio.wait([response], timeout=0.15))[0]:
                break
        assert response.result().status == 410
        return clock.now

    return asyncio.run(run_requests())


@pytest.mark.parametrize(
    ("retry_delay", "poll_at", "seconds"),
    [(NO_RETRY, 2, 0), (10, 2, 1), (0, 2, 2 + NODE_POLL_INTERVAL_SECONDS), (0, None, NODE_POLL_INTERVAL_SECONDS)],
    ids=["no retry", "a long delay", "an instant retry", "already removed from the scheduler"],
)
def test_task_response_is_delayed_until_retry_avoids_worker(retry_delay, poll_at, seconds):
    assert measure_response_delay(retry_delay, poll_at) == seconds


def test_task_status_fails_before_results_request():
    stub = build_worker_stub(lambda _: NO_RETRY, FakeClock())

    async def run_requests():
        results_request = asyncio.create_task(stub.handle_request("/v1/task/async/q.0.0.0.0/results/0/0", {}))
        await asyncio.sleep(0)
        assert (await stub.handle_request("/v1/task/q.0.0.0.0/status", {})).status == 410
        assert not results_request.done()
        assert (await results_request).status == 410

    asyncio.run(run_requests())


@pytest.mark.parametrize(
    ("path", "headers"),
    [("/v1/status", {}), ("/v1/memory", {}), ("/v1/task", {}), ("", {}), ("/v1/info/state", {"user-agent": "ebbtide"})],
)
def test_heartbeats_and_ebbtide_requests_are_dropped(path, headers):
    assert asyncio.run(build_worker_stub(None, FakeClock()).handle_request(path, headers)) is None


@pytest.mark.parametrize(
    ("tasks_may_be_running", "status"), [(True, None), (False, 410)], ids=["link restored", "restarted"]
)
def test_deactivation_completes_delayed_responses_and_drops_new_requests(tasks_may_be_running, status):
    stub = build_worker_stub(lambda _: 0, FakeClock())

    async def run_requests():
        delayed_response = asyncio.create_task(stub.handle_request("/v1/task/q.0.0", {}))
        await asyncio.sleep(0)
        stub.deactivate_stub(tasks_may_be_running)
        return await delayed_response, await stub.handle_request("/v1/task/q.1.0", {})

    delayed_response, later_response = asyncio.run(run_requests())
    assert (delayed_response and delayed_response.status, later_response) == (status, None)


def test_provisional_diagnosis_fails_only_tasks_of_retryable_queries():
    predictions, failure = (
        {"retrying": True, "plain": False, "hidden": None, "late": None},
        build_failure(provisional=True),
    )
    predictor = SimpleNamespace(
        get_retry_delay_by_id=lambda _: NO_RETRY, predict_retry=lambda query_id, _: predictions[query_id]
    )
    stub = WorkerStub(failure, None, predictor, FakeClock())

    async def list_failed_queries():
        responses = await asyncio.gather(
            *(stub.handle_request(f"/v1/task/{name}.0.0/status", {}) for name in predictions)
        )
        return {name: response.body.decode() for name, response in zip(predictions, responses, strict=True) if response}

    async def run_requests():
        assert list(await list_failed_queries()) == ["retrying"]
        predictions["late"] = True
        assert list(await list_failed_queries()) == ["retrying", "late"]
        failure.diagnosis = FailureDiagnosis("silent", "unreachable for 60s")
        assert await list_failed_queries() == dict.fromkeys(predictions, failure.message)

    asyncio.run(run_requests())


@pytest.mark.parametrize(("token", "status"), [(0, 410), (10, None)])
def test_results_token_above_zero_counts_as_output(token, status):
    predictor = SimpleNamespace(
        get_retry_delay_by_id=lambda _: NO_RETRY, predict_retry=lambda _, has_output: not has_output
    )
    stub = WorkerStub(build_failure(provisional=True), None, predictor, FakeClock())
    response = asyncio.run(stub.handle_request(f"/v1/task/async/q.0.0.0.0/results/1/{token}", {}))
    assert (response and response.status) == status
