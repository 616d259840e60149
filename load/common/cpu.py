"""Other processes' CPU time, user and system, as /proc gives it."""

import time

import psutil

IDLE_CORES = 0.2
"""A worker at rest takes up to a tenth of a core."""


def cpu_seconds(processes):
    """With their ended children's, since those write a worker's snapshots."""
    return sum(sum(psutil.Process(process.pid).cpu_times()[:4]) for process in processes)


def wait_until_idle(processes, seconds=2):
    before = float("-inf")
    while (now := cpu_seconds(processes)) - before > IDLE_CORES * seconds:
        before = now
        time.sleep(seconds)
