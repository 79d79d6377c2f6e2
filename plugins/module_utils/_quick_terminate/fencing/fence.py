"""Fences failed workers: nftables redirects the coordinator's requests to the stub server, which fails them."""

from __future__ import annotations

import math
import ssl
from collections.abc import Collection

from ..._agent.daemon import AgentRuntime
from ..monitored_worker import WorkerFailure
from ..retry_predictor import RetryPredictor
from ..topics import QuickTerminateTopic
from . import firewall
from .certificates import CertificateProvider
from .connections import close_connections
from .stub_server import StubServer
from .worker_stub import WorkerStub

_RENEWAL_INTERVAL_SECONDS = firewall.FENCE_TTL_SECONDS / 4


class Fence:
    """The constructor creates the empty nftables table, and raises `FirewallError` if this host cannot fence."""

    def __init__(
        self, certificate_provider: CertificateProvider | None, retry_predictor: RetryPredictor, runtime: AgentRuntime
    ) -> None:
        self._certificate_provider, self._retry_predictor, self._runtime = (
            certificate_provider,
            retry_predictor,
            runtime,
        )
        self._stubs: dict[WorkerFailure, WorkerStub] = {}
        self._fenced_failures: Collection[WorkerFailure] = ()
        self._renew_at = 0.0
        self._table_lock = firewall.acquire_table_lock()
        self._stub_server = StubServer()
        try:
            firewall.set_fences((), self._stub_server.port)
        except firewall.FirewallError:
            self._release_resources()
            raise

    @property
    def supports_tls(self) -> bool:
        return self._certificate_provider is not None and self._certificate_provider.is_ready

    @property
    def is_certificate_rejected(self) -> bool:
        return any(stub.is_certificate_rejected for stub in self._stubs.values())

    def is_fenced(self, failure: WorkerFailure) -> bool:
        return failure in self._fenced_failures and not self._stubs[failure].is_certificate_rejected

    def set_fenced_workers(self, failures: Collection[WorkerFailure]) -> None:
        """Fence exactly `failures`, except TLS workers without a certificate. Call it every cycle, or fences expire."""
        tls_context = self._create_tls_context(
            [failure for failure in failures if failure.worker.uses_tls and failure not in self._stubs]
        )
        fenceable = [
            failure for failure in failures if tls_context or not failure.worker.uses_tls or failure in self._stubs
        ]
        now = self._runtime.clock.monotonic()
        if self._stubs.keys() == set(fenceable) and now < self._renew_at:
            return
        self._update_stubs(fenceable, tls_context)
        new_endpoints = [failure.worker.endpoint for failure in fenceable if failure not in self._fenced_failures]
        self._fenced_failures, self._renew_at = (), now + _RENEWAL_INTERVAL_SECONDS
        with self._runtime.catch_errors(QuickTerminateTopic.FENCE):
            firewall.set_fences([failure.worker.endpoint for failure in fenceable], self._stub_server.port)
            self._fenced_failures = set(fenceable)
            if not fenceable:
                self._renew_at = math.inf
            self._runtime.log.debug(f"Wrote the nftables table: fenced={len(fenceable)}, new={len(new_endpoints)}.")
            close_connections(new_endpoints)

    def close(self) -> None:
        with self._runtime.catch_errors(QuickTerminateTopic.FENCE):
            firewall.remove_table()
        self._release_resources()

    def _release_resources(self) -> None:
        self._stub_server.close()
        self._table_lock.close()

    def _update_stubs(self, failures: Collection[WorkerFailure], tls_context: ssl.SSLContext | None) -> None:
        for failure in self._stubs.keys() - set(failures):
            self._stubs[failure].deactivate_stub(tasks_may_be_running=failure.diagnosis.cause != "refused")
        self._stubs = {
            failure: self._stubs.get(failure)
            or WorkerStub(
                failure, tls_context if failure.worker.uses_tls else None, self._retry_predictor, self._runtime.clock
            )
            for failure in failures
        }
        self._stub_server.set_stubs({failure.worker.endpoint: stub for failure, stub in self._stubs.items()})

    def _create_tls_context(self, failures: Collection[WorkerFailure]) -> ssl.SSLContext | None:
        if failures and self._certificate_provider:
            with self._runtime.catch_errors(QuickTerminateTopic.STUB_CERTIFICATE):
                return self._certificate_provider.get_tls_context([failure.worker.endpoint for failure in failures])
        return None
