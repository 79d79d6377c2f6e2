"""Exponential backoff with jitter, and the loops that retry or poll until a timeout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from .clock import Clock

_Result = TypeVar("_Result")


class Backoff(NamedTuple):
    """Delays in seconds that grow by `multiplier` from `initial_delay` to `max_delay`."""

    initial_delay: float
    max_delay: float
    multiplier: float = 2.0

    def get_delay(self, clock: Clock, retry_index: int) -> float:
        """Return the delay before retry `retry_index`, counted from 0, with `clock`'s jitter."""
        # The exponent is capped, because a float overflows after about 1,000 doublings.
        return clock.add_jitter(min(self.initial_delay * self.multiplier ** min(retry_index, 100), self.max_delay))

    def generate_delays(self, clock: Clock, deadline: float) -> Iterator[float]:
        """Yield each delay, shortened so that it ends by the monotonic `deadline`, and finally 0."""
        retry_index = 0
        while (remaining := deadline - clock.monotonic()) > 0:
            yield min(self.get_delay(clock, retry_index), remaining)
            retry_index += 1
        yield 0.0


def call_with_retry(
    action: Callable[[], _Result],
    retryable: type[Exception] | tuple[type[Exception], ...],
    clock: Clock,
    timeout: float,
    backoff: Backoff,
    on_retry: Callable[[Exception], None] = lambda error: None,
) -> _Result:
    """Call `action` until it raises no `retryable` error. After `timeout` seconds, the last error propagates."""
    for delay in filter(None, backoff.generate_delays(clock, clock.monotonic() + timeout)):
        try:
            return action()
        except retryable as error:
            on_retry(error)
            clock.sleep(delay)
    return action()


def poll_until_timeout(clock: Clock, timeout: float) -> Iterator[None]:
    """Yield immediately, every 0.5 s for 30 s, then every 2 s until `timeout`."""
    start_time = clock.monotonic()
    yield
    while (elapsed := clock.monotonic() - start_time) < timeout:
        clock.sleep(min(0.5 if elapsed < 30 else 2.0, timeout - elapsed))
        yield
