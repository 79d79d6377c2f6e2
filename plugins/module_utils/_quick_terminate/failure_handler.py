"""Handles failed workers: fences them where that is possible, and kills their queries otherwise."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, Protocol

from .._agent.daemon import AgentRuntime
from .._common.errors import EbbtideError
from .._engine.client import EngineClient
from .fencing.certificates import CertificateProvider, StaticCertificateProvider
from .fencing.fence import Fence
from .fencing.firewall import FirewallError
from .monitored_worker import WorkerFailure
from .query_killer import QueryKiller
from .retry_predictor import RetryPredictor
from .settings import InternalTlsSettings, QuickTerminateSettings
from .worker_registry import WorkerRegistry


class TerminationMethod(NamedTuple):
    name: str
    reason: str


class FailureHandlerProtocol(Protocol):
    def start(self) -> None: ...

    def refresh_configuration(self) -> None:
        """Called from a background thread after each refresh of the worker registry. May block."""

    def get_method(self) -> TerminationMethod: ...

    def handle_failures(self, failures: Collection[WorkerFailure]) -> None:
        """Called in every cycle with all current failures. Must not block."""

    def describe_action(self, failure: WorkerFailure) -> str:
        """Return a log message that states what `handle_failures` did about `failure`."""

    def stop(self) -> None: ...


class DryRunFailureHandler:
    """Changes neither the firewall nor any query."""

    def start(self) -> None:
        pass

    def refresh_configuration(self) -> None:
        pass

    def get_method(self) -> TerminationMethod:
        return TerminationMethod("dry-run", "Dry run: lost workers are only logged.")

    def handle_failures(self, failures: Collection[WorkerFailure]) -> None:
        pass

    def describe_action(self, failure: WorkerFailure) -> str:
        return "Would fence it, or kill its queries."

    def stop(self) -> None:
        pass


class FailureHandler:
    def __init__(
        self, settings: QuickTerminateSettings, engine: EngineClient, registry: WorkerRegistry, runtime: AgentRuntime
    ) -> None:
        self._requested_method, self._registry, self._runtime = settings["method"], registry, runtime
        self._certificate_provider = _build_certificate_provider(settings["internal_tls"])
        self._retry_predictor = RetryPredictor(engine, settings.get("engine_config"))
        self._query_killer = QueryKiller(engine, self._retry_predictor, runtime)
        self._fence: Fence | None = None
        self._fence_unavailable_reason = "method=kill is set"
        self._uses_tls = self._is_certificate_rejected = False

    def start(self) -> None:
        self._query_killer.background_task.start(self._runtime)
        if self._requested_method == "kill":
            return
        try:
            self._fence = Fence(self._certificate_provider, self._retry_predictor, self._runtime)
        except FirewallError as error:
            self._fence_unavailable_reason = str(error)
            if self._requested_method == "fence":
                raise EbbtideError(f"Cannot start with method=fence: {self._fence_unavailable_reason}.") from None

    def refresh_configuration(self) -> None:
        if self._registry.coordinator:
            self._retry_predictor.read_defaults(self._registry.coordinator)
        tls_workers = [worker for worker in self._registry.workers.values() if worker.uses_tls]
        self._uses_tls = bool(tls_workers)
        reachable_worker = next(
            (worker for worker in tls_workers if worker.unlisted_since is None and not worker.unreachable_since), None
        )
        if self._fence and self._certificate_provider and not self._certificate_provider.is_ready and reachable_worker:
            self._certificate_provider.initialize_from_worker(reachable_worker.endpoint)

    def get_method(self) -> TerminationMethod:
        hint = ""
        if self._retry_predictor.is_default_limit_unknown:
            hint = (
                " Presto's default retry limit is unknown, so queries without query_retry_limit use the longer timeout."
                " Set engine_config to its config.properties, readable and unchanged since Presto started."
            )
        if blocked_reason := self._get_fence_blocked_reason():
            return TerminationMethod(
                "kill",
                f"Fencing is unavailable, so non-retryable queries on lost workers are killed: {blocked_reason}.{hint}",
            )
        return TerminationMethod("fence", f"Lost workers are fenced with nftables.{hint}")

    def _get_fence_blocked_reason(self) -> str | None:
        if self._fence is None:
            return self._fence_unavailable_reason
        if not self._registry.is_coordinator_local:
            return "the coordinator's address is not local, and fencing works only on the coordinator's host"
        if self._uses_tls and not self._fence.supports_tls:
            return "workers use TLS, and internal_tls provides no usable certificate"
        if self._is_certificate_rejected:
            return (
                "the coordinator rejected the certificate of internal_tls, which must be trusted and name each worker"
            )
        return None

    def handle_failures(self, failures: Collection[WorkerFailure]) -> None:
        if self._fence:
            self._fence.set_fenced_workers(failures if self._registry.is_coordinator_local else ())
            self._is_certificate_rejected = (
                self._fence.is_certificate_rejected if failures else self._is_certificate_rejected
            )
        self._query_killer.background_task.set_items(
            [failure for failure in failures if not self._is_fenced(failure) and not failure.diagnosis.provisional]
        )

    def describe_action(self, failure: WorkerFailure) -> str:
        if self._is_fenced(failure):
            return "Fenced it."
        return "It cannot be fenced." if failure.diagnosis.provisional else "Killing its non-retryable queries."

    def _is_fenced(self, failure: WorkerFailure) -> bool:
        return self._fence is not None and self._fence.is_fenced(failure)

    def stop(self) -> None:
        if self._fence:
            self._fence.close()


def _build_certificate_provider(settings: InternalTlsSettings) -> CertificateProvider | None:
    if "shared_secret" in settings:
        # Imported late, because only this provider needs the package cryptography.
        from .fencing.automatic_tls import SharedSecretCertificateProvider

        return SharedSecretCertificateProvider(settings["shared_secret"])
    if "certificate" in settings:
        return StaticCertificateProvider(settings["certificate"], settings.get("key"), settings.get("key_password"))
    return None
