"""The problem identifiers of `ebbtide quick-terminate`. docs/quick-terminate.md describes each."""

from __future__ import annotations

from .._agent.observability import Topic


class QuickTerminateTopic(Topic):
    WORKER_DISCOVERY = "worker_discovery"
    WORKER_STATE = "worker_state"
    PROBE = "probe"
    EXIT_CLASSIFICATION = "exit_classification"
    FENCE = "fence"
    INTERNAL_TLS = "internal_tls"
    STUB_CERTIFICATE = "stub_certificate"
    QUERY_KILL = "query_kill"

    # For each instance status source: its poll, and the access check of those that need a permission.
    YARN_STATUS = "yarn_status"
    EC2_STATUS = "ec2_status"
    EC2_ACCESS = "ec2_access"
    EMR_STATUS = "emr_status"
    EMR_ACCESS = "emr_access"
    COMPUTE_STATUS = "compute_status"
    COMPUTE_ACCESS = "compute_access"
