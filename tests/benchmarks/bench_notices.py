"""Query failures when real workers under load get an EC2 or Compute Engine interruption notice. Requires root."""

import tempfile

from tests.benchmarks.report import print_table
from tests.lab.engines import ENGINES
from tests.lab.notice_cluster import NoticeClusterHarness

LONG_QUERY_SECONDS = 300
PREEMPTION_SCHEDULE = [(offset, seconds) for offset in range(-2, 30, 2) for seconds in (1, 10)]
SPOT_SCHEDULE = [
    (-2, LONG_QUERY_SECONDS),
    *((offset, 59) for offset in (*range(-2, 16, 2), *range(20, 70, 12))),
    *((offset, 5) for offset in range(-1, 121, 3)),
]
HEADER = (
    *("engine", "notice", "queries", "queries on the worker", "failed", "shutdown requested at (s)"),
    *("last query placed at (s)", "port closed at (s)", "a 300 s query"),
)


def build_row(engine, notice, result):
    short_attempts = [attempt for attempt in result.attempts if attempt.duration_seconds != LONG_QUERY_SECONDS]
    placement_times = [attempt.started_at for attempt in short_attempts if attempt.used_interrupted_worker]
    long_query_outcomes = [
        f"fails at {attempt.ended_at:.1f} s{' with NODE_DECOMMISSIONED' * ('NODE_DECOMMISSIONED' in attempt.error)}"
        if attempt.ended_at
        else "hangs"
        for attempt in result.attempts
        if attempt.duration_seconds == LONG_QUERY_SECONDS
    ]
    port_close_time = result.states.get("down", result.powered_off_at)
    return (
        *(
            engine,
            notice,
            len(short_attempts),
            len(placement_times),
            sum(bool(attempt.error) for attempt in short_attempts),
        ),
        *(
            result.states.get("shutting_down", "never"),
            max(placement_times, default="none"),
            port_close_time or "never",
            *(long_query_outcomes or "-"),
        ),
    )


def measure_engine(engine):
    with (
        tempfile.TemporaryDirectory() as directory,
        NoticeClusterHarness(engine, directory, ["gce", "ec2"], with_quick_terminate=True) as harness,
    ):
        harness.start()
        yield build_row(engine, "Compute Engine, 30 s", harness.simulate_preemption(PREEMPTION_SCHEDULE))
        yield build_row(engine, "EC2 Spot, 120 s", harness.simulate_spot_interruption(SPOT_SCHEDULE))


def main():
    print_table(HEADER, (row for engine in ENGINES for row in measure_engine(engine)))
