"""Decides which workers have failed, as a pure function of probe results and termination reports."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from .endpoint import Endpoint

RETRYABLE_TIMEOUT_SECONDS, NON_RETRYABLE_TIMEOUT_SECONDS = 15.0, 60.0
"""Default unreachable time before a query's tasks are failed. A retry is cheap; a failed query is not."""
PARTITION_GRACE_PERIOD_SECONDS = 5.0
"""After a partition, hosts become reachable one by one. Timeouts stay suppressed for this long."""


class ProbeResult(NamedTuple):
    """With no field set, the host responds but the engine is slow, or the probe is pending."""

    serving: bool = False
    connection_refused: bool = False
    unreachable_seconds: float = 0.0


SERVING_RESULT = ProbeResult(serving=True)


class DetectionSettings(NamedTuple):
    retryable_timeout: float
    non_retryable_timeout: float
    terminate_on_connect_exception: bool


FailureCause = Literal["refused", "witnessed", "silent"]
"""The values of the metric label `cause`: a refused connection, a termination report, or a timeout."""


class FailureDiagnosis(NamedTuple):
    cause: FailureCause
    description: str
    provisional: bool = False
    """True if it applies only to queries that will be retried. Others wait until `non_retryable_timeout`."""


class DetectionResult(NamedTuple):
    failed_workers: Mapping[Endpoint, FailureDiagnosis]
    unreachable_workers: Collection[Endpoint]
    """Workers without a final diagnosis, which the instance status sources should be polled for."""
    suppressed_until: float
    """Timeouts are ignored until this monotonic time, because this host may be partitioned."""


def detect_failures(
    probe_results: Mapping[Endpoint, ProbeResult],
    termination_reports: Mapping[Endpoint, str],
    expected_exits: Collection[Endpoint],
    settings: DetectionSettings,
    now: float,
    suppressed_until: float,
    provisional_failures: Collection[Endpoint] = (),
) -> DetectionResult:
    """Diagnose each worker in `probe_results`, which must exclude the workers that have a final diagnosis.

    If several workers, and more than half, are unreachable, timeouts are suppressed. Workers in `termination_reports`,
    `expected_exits` or `provisional_failures` do not count toward that majority.
    """
    unreachable = {
        endpoint: result
        for endpoint, result in probe_results.items()
        if result.unreachable_seconds or result.connection_refused
    }
    if not unreachable:
        return DetectionResult({}, (), suppressed_until)
    explained = {endpoint for endpoint in unreachable if endpoint in termination_reports or endpoint in expected_exits}
    explained.update(provisional_failures)
    unexplained_count = sum(
        1 for endpoint, result in unreachable.items() if result.unreachable_seconds and endpoint not in explained
    )
    if unexplained_count > 1 and unexplained_count * 2 > len(probe_results) - len(explained):
        suppressed_until = now + PARTITION_GRACE_PERIOD_SECONDS
    if not any(result.serving for result in probe_results.values()):
        # A retry would find no worker, and could exhaust its attempts before the host recovers.
        settings = settings._replace(retryable_timeout=settings.non_retryable_timeout)
    diagnoses = {
        endpoint: diagnosis
        for endpoint, result in unreachable.items()
        if (
            diagnosis := _diagnose_worker(
                result, termination_reports.get(endpoint), settings, is_suppressed=now < suppressed_until
            )
        )
    }
    confirmed = {endpoint for endpoint, diagnosis in diagnoses.items() if not diagnosis.provisional}
    return DetectionResult(diagnoses, unreachable.keys() - confirmed, suppressed_until)


def _diagnose_worker(
    result: ProbeResult, termination_report: str | None, settings: DetectionSettings, is_suppressed: bool
) -> FailureDiagnosis | None:
    if result.connection_refused and settings.terminate_on_connect_exception:
        return FailureDiagnosis("refused", "its port refuses connections")
    if termination_report:
        return FailureDiagnosis("witnessed", f"it is unreachable, and {termination_report}")
    if result.unreachable_seconds >= settings.retryable_timeout and not is_suppressed:
        description = f"its host has been unreachable for {result.unreachable_seconds:.0f}s"
        return FailureDiagnosis("silent", description, result.unreachable_seconds < settings.non_retryable_timeout)
    return None
