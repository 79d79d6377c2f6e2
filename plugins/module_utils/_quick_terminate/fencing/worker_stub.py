"""The responses that the stub server sends in place of a failed worker, and their timing.

Both engines retry a broken connection for minutes, but fail a task immediately, with a retryable error, on an
unexpected HTTP status.
"""

from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import Mapping
from http import HTTPStatus

from ..._common.clock import Clock
from ..monitored_worker import WorkerFailure
from ..retry_predictor import RetryPredictor
from .http_protocol import StubResponse

NODE_POLL_INTERVAL_SECONDS = 5.5
"""Every 5 s the coordinator polls each node's state, and rebuilds its node list from the previous poll."""
RESULTS_DELAY_SECONDS = 1.0
"""Twice the coordinator's maximum retry delay."""
DROP_DELAY_SECONDS = 1.0
"""Limits the rate at which the coordinator repeats, and logs, a dropped request."""

_HANDSHAKE_FAILURE_THRESHOLD = 3
_TASK_PATH_PATTERN = re.compile(r"/v1/task/(?:async/)?(?P<query>\w+)\.")
_LATER_RESULTS_PATH = re.compile(r"/results/\w+/[1-9]")
"""A token above 0 shows that the coordinator has received pages from the task."""
_SHUTTING_DOWN_RESPONSE = StubResponse(HTTPStatus.OK, "application/json", b'"SHUTTING_DOWN"')


class WorkerStub:
    """Handles the requests to the worker of `failure`.

    While the diagnosis is provisional, only tasks of retryable queries fail. Other requests are dropped, so the engine
    retries them as in any outage, and they succeed once the fence is removed.
    """

    def __init__(
        self, failure: WorkerFailure, tls_context: ssl.SSLContext | None, retry_predictor: RetryPredictor, clock: Clock
    ) -> None:
        self.tls_context = tls_context
        self.failed_handshake_count = 0
        self._request_count = 0
        self._is_deactivated = self._tasks_may_be_running = False
        self._failure = failure
        self._retry_predictor = retry_predictor
        self._clock = clock
        self._fenced_at = clock.monotonic()
        self._polled_at: float | None = None
        self._retry_delays: dict[str, asyncio.Future[float]] = {}
        self._retry_predictions: dict[str, asyncio.Future[bool | None]] = {}
        self._queries_with_output: set[str] = set()

    @property
    def is_certificate_rejected(self) -> bool:
        """True if the coordinator has failed several TLS handshakes and sent no request."""
        return self.failed_handshake_count >= _HANDSHAKE_FAILURE_THRESHOLD and not self._request_count

    def deactivate_stub(self, tasks_may_be_running: bool) -> None:
        """Stop delaying responses, and drop new requests.

        Unless `tasks_may_be_running`, the delayed 410 responses are still sent, because Presto does not retry a query
        whose task is unknown to a restarted worker.
        """
        self._tasks_may_be_running, self._is_deactivated = tasks_may_be_running, True

    async def handle_request(self, path: str, headers: Mapping[str, str]) -> StubResponse | None:
        # Drains and the autoscaler on this host must not mistake the stub for the worker.
        if self._is_deactivated or headers.get("user-agent") == "ebbtide":
            return None
        self._request_count += 1
        if task := _TASK_PATH_PATTERN.match(path):
            if _LATER_RESULTS_PATH.search(path):
                self._queries_with_output.add(task["query"])
            await self._wait_for_scheduler_removal(task["query"])
            if self._failure.diagnosis.provisional and not await self._will_retry_query(task["query"]):
                await asyncio.sleep(DROP_DELAY_SECONDS)
                return None
            if "/results/" in path and not self._is_deactivated:
                # Presto omits the body of a failed results request from its error, so the status request must fail
                # first.
                await asyncio.sleep(RESULTS_DELAY_SECONDS)
            response = StubResponse(HTTPStatus.GONE, "text/plain; charset=utf-8", self._failure.message.encode())
            return None if self._tasks_may_be_running else response
        if path.startswith("/v1/info") and self._polled_at is None:
            self._polled_at = self._clock.monotonic()
        if path == "/v1/info/state":
            return _SHUTTING_DOWN_RESPONSE
        # Any response to a heartbeat would keep the worker schedulable.
        return None

    async def _will_retry_query(self, query_id: str) -> bool:
        """Return False if unknown. That result is not cached, so the next request repeats the lookup."""
        if query_id not in self._retry_predictions:
            self._retry_predictions[query_id] = asyncio.get_running_loop().run_in_executor(
                None, self._retry_predictor.predict_retry, query_id, query_id in self._queries_with_output
            )
        # Requests share the lookup, so the cancellation of one must not cancel it.
        prediction = await asyncio.shield(self._retry_predictions[query_id])
        if prediction is None:
            self._retry_predictions.pop(query_id, None)
        return bool(prediction)

    async def _wait_for_scheduler_removal(self, query_id: str) -> None:
        if self._get_seconds_until_scheduler_removal() <= 0:
            return
        if query_id not in self._retry_delays:
            self._retry_delays[query_id] = asyncio.get_running_loop().run_in_executor(
                None, self._retry_predictor.get_retry_delay_by_id, query_id
            )
        lookup = self._retry_delays[query_id]
        while not self._is_deactivated and self._get_seconds_until_scheduler_removal() > (
            lookup.result() if lookup.done() else 0
        ):
            await asyncio.sleep(0.05)

    def _get_seconds_until_scheduler_removal(self) -> float:
        """Return an upper bound. A worker that is not polled within one interval has been removed already."""
        now = self._clock.monotonic()
        if self._polled_at is not None and self._polled_at < self._fenced_at + NODE_POLL_INTERVAL_SECONDS:
            return self._polled_at + NODE_POLL_INTERVAL_SECONDS - now
        return (
            self._fenced_at + 2 * NODE_POLL_INTERVAL_SECONDS - now
            if now < self._fenced_at + NODE_POLL_INTERVAL_SECONDS
            else 0
        )
