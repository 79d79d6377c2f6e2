"""The base exception, which entry points report as a message without a traceback."""

from __future__ import annotations


class EbbtideError(Exception):
    """An error that the operator can act on. Its message names the cause and the fix, and contains no secret."""
