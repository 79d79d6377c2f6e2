"""Timing and Markdown tables for the benchmarks."""

import statistics
import time
from itertools import chain


def measure_seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_median_seconds(action, repeats=5):
    return statistics.median(measure_seconds(action) for _ in range(repeats))


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)
    print()
