"""The failures and delays that each kind of fault allows a query. Planned operations allow none."""

from tests.chaos.faults import AGENT_DOWN, OUTAGE, STALL, WORKER_FAILURE

RETRYABLE_DEADLINE_SECONDS, NON_RETRYABLE_DEADLINE_SECONDS = 17, 62
"""The default timeouts for an unreachable host, plus 2 s."""
SCHEDULER_LAG_SECONDS = 15
"""How long the coordinator's node list can be stale after a detected failure or an outage."""
MAX_QUERY_SECONDS = 40
"""The limit for a query that overlaps no fault, on two cores that also start JVMs."""


def _find_overlapping_faults(outcome, fault_windows, kind, margin_seconds):
    return [
        window
        for window in fault_windows
        if window.kind == kind
        and window.started_at < outcome.ended_at
        and outcome.started_at < window.ended_at + margin_seconds
    ]


def find_violation(outcome, fault_windows):
    """Return a description of the invariant that `outcome` violates, or an empty string."""
    if outcome.ended_at is None:
        return "the query did not complete"
    if outcome.result_mismatch:
        return f"incorrect result: {outcome.result_mismatch}"
    worker_failures = _find_overlapping_faults(
        outcome, fault_windows, WORKER_FAILURE, RETRYABLE_DEADLINE_SECONDS + SCHEDULER_LAG_SECONDS
    )
    outages = _find_overlapping_faults(outcome, fault_windows, OUTAGE, SCHEDULER_LAG_SECONDS)
    stalls = _find_overlapping_faults(outcome, fault_windows, STALL, 0)
    agent_downtimes = _find_overlapping_faults(outcome, fault_windows, AGENT_DOWN, 0)
    # A restarted agent starts its failure detection timeout again.
    timeout = RETRYABLE_DEADLINE_SECONDS if outcome.is_retryable else NON_RETRYABLE_DEADLINE_SECONDS
    deadline = timeout + sum(window.ended_at - window.started_at + timeout for window in agent_downtimes)
    if "NODE_DECOMMISSIONED" in outcome.error:
        if not worker_failures or outcome.is_retryable:
            return f"unexpected failure: {outcome.error}"
        detection_seconds = outcome.ended_at - max(outcome.started_at, worker_failures[0].ended_at)
        return (
            f"the query failed {detection_seconds:.1f} s after the worker; the deadline is {deadline:.0f} s"
            if detection_seconds > deadline
            else ""
        )
    if outcome.error and not outages and not (worker_failures and not outcome.is_retryable):
        return f"unexpected failure: {outcome.error}"
    max_seconds = (
        MAX_QUERY_SECONDS
        + sum(window.ended_at - window.started_at for window in (*stalls, *outages))
        + deadline * len(worker_failures)
    )
    elapsed_seconds = outcome.ended_at - outcome.started_at
    return (
        f"the query took {elapsed_seconds:.0f} s; the limit is {max_seconds:.0f} s"
        if elapsed_seconds > max_seconds
        else ""
    )
