from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock


class FakeClock(Clock):
    """A clock that advances only in `sleep`. `monotonic` counts from `boot_timestamp`, as on Linux."""

    def __init__(self, now=1_800_000_000.0):
        self.now, self.boot_timestamp = now, now - 100_000

    def monotonic(self):
        return self.now - self.boot_timestamp

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def add_jitter(self, seconds):
        return seconds


class SkewedClock(Clock):
    """A clock whose wall-clock time differs from that of `reference` by `skew_seconds`."""

    def __init__(self, reference):
        self.skew_seconds = 0.0
        self._reference_clock = reference
        self.monotonic, self.sleep = reference.monotonic, reference.sleep

    def time(self):
        return self._reference_clock.time() + self.skew_seconds
