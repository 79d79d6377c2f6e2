"""The failures of worker_pool that a caller can distinguish."""

from ...module_utils._cloud.errors import PoolChangeRefusedError
from ...module_utils._common.errors import EbbtideError


class WorkerNotInPoolError(PoolChangeRefusedError):
    """A named worker runs on no instance of the pool."""


class CoordinatorRemovalError(PoolChangeRefusedError):
    """A selected instance runs the coordinator."""


class UnverifiableInstanceError(PoolChangeRefusedError):
    """A selected instance has no responsive worker, so no drain can verify that it is idle."""


class DrainTimeoutError(EbbtideError):
    """The drains did not start or finish within `timeout`. No instance was removed."""


class CloudTimeoutError(EbbtideError):
    """The cloud accepted a change, but did not complete it within `cloud_timeout`."""
