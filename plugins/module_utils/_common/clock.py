"""An injectable clock, which tests and the simulator replace."""

from __future__ import annotations

import random
import time


class Clock:
    def monotonic(self) -> float:
        """Return the time for deadlines and intervals. All processes of a host share it until a reboot."""
        return time.monotonic()

    def time(self) -> float:
        """Return seconds since the epoch. Use it only for timestamps that other hosts or users supply or read."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def add_jitter(self, seconds: float) -> float:
        """Shorten a retry delay by up to a quarter, so that clients that failed together do not retry together."""
        return seconds * random.uniform(0.75, 1.0)
