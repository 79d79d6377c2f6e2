"""The autoscaler's problem identifiers. docs/autoscaler.md describes each one."""

from __future__ import annotations

from .._agent.observability import Topic


class AutoscalerTopic(Topic):
    # Inputs of a cycle.
    COORDINATOR = "coordinator"
    POOL_STATE = "pool_state"
    CLUSTER_INSTANCES = "cluster_instances"
    CLOUD_MONITORING = "cloud_monitoring"
    REQUIRED_WORKERS = "required_workers"
    SCALE_TO_ZERO = "scale_to_zero"
    IDLE_INSTANCES = "idle_instances"

    # Actuation steps.
    SCALE_UP = "scale_up"
    SCALE_UP_CANCELLATION = "scale_up_cancellation"
    DRAIN_START = "drain_start"
    DRAIN_ADOPTION = "drain_adoption"
    DRAIN_POLL = "drain_poll"
    DRAIN_RECORDS = "drain_records"
    LATE_WORKERS = "late_workers"
    REACTIVATION = "reactivation"
    REMOVAL = "removal"
    REMOVAL_CONFIRMATION = "removal_confirmation"

    # State files.
    JOURNAL = "journal"
    POLICY_STATE = "policy_state"
    DECISION_LOG = "decision_log"
    STATE_DIRECTORY = "state_directory"

    # Conditions that need an operator.
    LONG_DRAIN = "long_drain"
    FLEET = "fleet"
    POOL_UNUSABLE = "pool_unusable"
    CONFLICTING_AUTOSCALER = "conflicting_autoscaler"
    RESIZE_FAILURE = "resize_failure"
    INACTIVE_WORKERS = "inactive_workers"
    UNMATCHED_WORKERS = "unmatched_workers"
    DRAIN_PERMISSION = "drain_permission"
