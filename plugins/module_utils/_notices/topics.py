"""The problem identifiers of `ebbtide watch-notices`. docs/notices.md describes each."""

from __future__ import annotations

from .._agent.observability import Topic


class NoticeTopic(Topic):
    DRAIN_PERMISSION = "drain_permission"
    DRAIN = "drain"
    RESTART_BLOCK = "restart_block"
    COORDINATOR_RESTART = "coordinator_restart"

    # One for each notice source.
    SPOT_INTERRUPTION = "spot_interruption"
    LIFECYCLE_STATE = "lifecycle_state"
    REBALANCE_RECOMMENDATION = "rebalance_recommendation"
    SCHEDULED_EVENTS = "scheduled_events"
    PREEMPTION = "preemption"
    HOST_MAINTENANCE = "host_maintenance"
    OS_SHUTDOWN = "os_shutdown"
