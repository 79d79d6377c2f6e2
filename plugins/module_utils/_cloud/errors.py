"""Cloud errors, classified by how the caller should handle them."""

from __future__ import annotations

from .._common.errors import EbbtideError


class CloudError(EbbtideError):
    """A cloud request failed; not retryable unless a subclass says so. `code` is the cloud's error code."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class CloudAccessDeniedError(CloudError):
    """The credentials are missing or invalid, or lack a permission."""


class CloudNotFoundError(CloudError):
    """The requested resource does not exist."""


class CloudUnavailableError(CloudError):
    """Throttling, a server error or a connection failure.

    A write may have been applied anyway, so read the pool state before retrying.
    """


class PoolBusyError(CloudUnavailableError):
    """The pool rejects changes until an earlier operation completes."""


class PoolChangeRefusedError(EbbtideError):
    """The change was not sent: the pool does not support it, or the cloud would select the instances to remove."""


class InstanceRecreatedError(EbbtideError):
    """The cloud replaced a removed instance, so further removals would not reduce the pool."""
