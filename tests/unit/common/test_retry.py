import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock
from ansible_collections.ebbtide.trino.plugins.module_utils._common.retry import Backoff, call_with_retry
from tests.fakes.clock import FakeClock


def test_delay_grows_to_the_maximum_and_never_overflows():
    delays = [Backoff(2, 60).get_delay(FakeClock(), index) for index in (0, 1, 4, 5, 10**6)]
    assert delays == [2, 4, 32, 60, 60]


def test_real_clock_shortens_each_delay_by_a_different_amount():
    delays = {Backoff(8, 8).get_delay(Clock(), 0) for _ in range(100)}
    assert len(delays) > 90
    assert 6 <= min(delays) <= max(delays) <= 8


def test_last_attempt_is_made_at_the_timeout_and_its_error_propagates():
    clock, attempt_times = FakeClock(0), []

    def raise_error():
        attempt_times.append(clock.now)
        raise KeyError(len(attempt_times))

    with pytest.raises(KeyError) as raised:
        call_with_retry(raise_error, KeyError, clock, 10, Backoff(1, 60))
    assert (attempt_times, raised.value.args) == ([0, 1, 3, 7, 10], (5,))


def test_other_errors_are_not_retried():
    clock = FakeClock(0)
    with pytest.raises(ZeroDivisionError):
        call_with_retry(lambda: 1 / 0, KeyError, clock, 10, Backoff(1, 60))
    assert clock.now == 0
