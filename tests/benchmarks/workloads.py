"""Synthetic 24-hour workloads, with Poisson arrivals and log-normal (long-tailed) CPU time per query."""

import math
import random

from ebbtide._simulator.workload import SimulatedQuery, Workload, estimate_duration

HOUR = 3600
DAY = 24 * HOUR


def generate_arrivals(rng, start, end, queries_per_hour, cpu_scale=1.0, get_load_factor=lambda _: 1.0):
    """Yield queries from `start` to `end`. `get_load_factor(time)` is the fraction of `queries_per_hour` to keep."""
    while (start := start + rng.expovariate(queries_per_hour / HOUR)) < min(end, DAY):
        if rng.random() < get_load_factor(start):
            cpu = 10 * cpu_scale * rng.lognormvariate(0, 1.2)
            yield SimulatedQuery(start, cpu, estimate_duration(cpu))


def get_diurnal_load_factor(time):
    hour = time / HOUR
    return 0.1 + 0.8 * math.exp(-(((hour - 10.5) / 2.2) ** 2)) + 0.85 * math.exp(-(((hour - 15.5) / 2.8) ** 2))


def generate_daily_queries(rng):
    """Low load at night, with peaks at 10:30 and 15:30."""
    yield from generate_arrivals(rng, 0, DAY, 1500, get_load_factor=get_diurnal_load_factor)


def generate_bursty_queries(rng):
    """A constant base load, and 24 bursts at random times that add 2 to 8 times that load for 3 to 20 minutes."""
    yield from generate_arrivals(rng, 0, DAY, 320)
    for _ in range(24):
        start = rng.uniform(0, DAY)
        yield from generate_arrivals(rng, start, start + rng.uniform(180, 1200), 320 * rng.uniform(2, 8))


def generate_batch_spike_queries(rng):
    """A diurnal load, and every 4 hours a batch of queries with 20 times the CPU, submitted over 10 to 30 minutes."""
    yield from generate_arrivals(rng, 0, DAY, 1200, get_load_factor=get_diurnal_load_factor)
    for hour in range(2, 24, 4):
        yield from generate_arrivals(rng, hour * HOUR, hour * HOUR + rng.uniform(600, 1800), 240, cpu_scale=20)


def generate_mostly_idle_queries(rng):
    """One query every 30 minutes on average, and 8 sessions of 5 to 40 minutes."""
    yield from generate_arrivals(rng, 0, DAY, 2)
    for _ in range(8):
        start = rng.uniform(6 * HOUR, 20 * HOUR)
        yield from generate_arrivals(rng, start, start + rng.uniform(300, 2400), rng.uniform(200, 600))


GENERATORS = {
    "daily": generate_daily_queries,
    "bursty": generate_bursty_queries,
    "batch-spike": generate_batch_spike_queries,
    "mostly-idle": generate_mostly_idle_queries,
}


def generate_workload(name, seed):
    return Workload.from_queries(GENERATORS[name](random.Random(f"{name} {seed}")))


def scale_workload(workload, workers, cores=8):
    """Scale `workload` so that its busiest 15 minutes saturate `workers` workers of `cores` cores."""
    for _ in range(3):  # Iterate, because larger queries last longer, which lowers the peak slightly.
        workload = workload.scale_cpu(0.995 * workers * cores / workload.compute_peak_cores())
    return workload
