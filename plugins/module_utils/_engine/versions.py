"""Capabilities by engine version, for those that cannot be probed without a side effect."""

from __future__ import annotations

import re
from typing import NamedTuple


class EngineVersion(NamedTuple):
    engine: str
    number: int
    """434 for Trino's `434-amzn-0`, 284 for Presto's `0.284`; 0 for a build without a version number."""

    @classmethod
    def from_string(cls, version: str) -> EngineVersion:
        match = re.match(r"(0\.)?(\d{3,4})(?!\d)", version)
        return cls("presto" if match and match[1] else "trino", int(match[2]) if match else 0)

    def _is_trino_in_range(self, first: int, last: int = 9999) -> bool:
        return self.engine == "trino" and first <= self.number <= last

    @property
    def header_prefix(self) -> str:
        return f"X-{self.engine.title()}"

    @property
    def is_supported(self) -> bool:
        return not self._is_trino_in_range(1, 350)

    @property
    def can_reactivate(self) -> bool:
        """Whether a drain is reversible. Only for reporting: a drain tries DRAINING and checks the response."""
        return self._is_trino_in_range(468)

    @property
    def guarantees_draining_state(self) -> bool:
        """Whether DRAINING always exists, so that an error must not cause a fallback to SHUTTING_DOWN."""
        return self._is_trino_in_range(473)

    @property
    def exits_with_tasks_running(self) -> bool:
        """Whether the worker exits one grace period after SHUTTING_DOWN, even if tasks are running."""
        return self._is_trino_in_range(473, 475)

    @property
    def reports_drained_early(self) -> bool:
        """Whether the timer of a canceled drain can set DRAINED during the next drain."""
        return self._is_trino_in_range(0, 472)

    @property
    def has_jmx_endpoint(self) -> bool:
        return not self._is_trino_in_range(480)

    @property
    def derives_token_key(self) -> bool:
        return self._is_trino_in_range(480)
