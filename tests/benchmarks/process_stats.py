"""Reads the CPU time and memory usage of a process from /proc."""

import os
import re
import time
from pathlib import Path


def read_cpu_seconds(pid):
    """Return the user and system CPU time of `pid`, excluding its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_cpu_percent(pid, seconds):
    """Sleep for `seconds`, and return the percentage of one core that `pid` used in that time."""
    initial_cpu_seconds = read_cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (read_cpu_seconds(pid) - initial_cpu_seconds) / seconds


def read_memory_mb(pid, field):
    """Return `field` of /proc/`pid`/status, such as RssAnon, in megabytes."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def read_peak_memory_mb(pid):
    return read_memory_mb(pid, "VmHWM")
