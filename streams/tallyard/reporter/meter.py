"""Measures what each run and the rest of the machine use."""

import os
import time
from collections.abc import Mapping

import psutil

from tallyard.model.quantities import UNIT
from tallyard.model.resources import UNMEASURED, Amounts, Measures
from tallyard.reporter.run import Run

_OUTSIDE = ""
"""No claim has this name."""


class Meter:
    def __init__(self, claims_only: bool) -> None:
        self._claims_only = claims_only
        self._cores = os.sched_getaffinity(0)
        self._at, self._busy = time.monotonic(), self._busy_seconds()
        self._before: dict[str, float] = {}

    def read(self, runs: list[Run], capacity: Amounts) -> tuple[dict[str, Measures], Measures]:
        """Use since the last call, by claim and outside any. A run's first call only sets its
        starting point, and its use counts as outside."""
        now, busy = time.monotonic(), self._busy_seconds()
        seconds = {run.record.id: run.cpu_seconds() for run in runs}
        elapsed = max(now - self._at, 0.001)
        cpu, memory = {}, {}
        for run in runs:
            if run.record.held and run.record.id in self._before:
                spent = max(0.0, seconds[run.record.id] - self._before[run.record.id])
                cpu[run.record.claim] = round(spent / elapsed * UNIT)
                memory[run.record.claim] = run.memory_bytes() * UNIT
        if not self._claims_only:
            machine = psutil.virtual_memory()
            idle_cpu = len(self._cores) - (busy - self._busy) / elapsed
            cpu[_OUTSIDE] = outside(
                cpu, round(idle_cpu * UNIT), len(self._cores) * UNIT, capacity.get("cpu", 0)
            )
            memory[_OUTSIDE] = outside(
                memory, machine.available * UNIT, machine.total * UNIT, capacity.get("memory", 0)
            )
        self._at, self._busy, self._before = now, busy, seconds
        cpu, memory = within(cpu, capacity.get("cpu", 0)), within(memory, capacity.get("memory", 0))
        used = {name: Measures.of({"cpu": cpu[name], "memory": memory[name]}) for name in cpu}
        system = used.pop(_OUTSIDE, UNMEASURED)
        return used, system

    def _busy_seconds(self) -> float:
        # psutil lists the cores that are online, in order, without their numbers.
        cores = psutil.cpu_times(percpu=True)
        if len(cores) > max(self._cores):
            cores = [cores[number] for number in self._cores]
        return sum(c.user + c.nice + c.system + c.irq + c.softirq + c.steal for c in cores)


def outside(claims: Mapping[str, int], unused: int, machine: int, declared: int) -> int:
    """What `--resources` withholds from the pool is the first to be used by everything else."""
    return max(0, min(machine, declared) - unused - sum(claims.values()))


def within(used: dict[str, int], declared: int) -> dict[str, int]:
    """Claims can burst beyond what is declared, but a report of that would not be believed."""
    total = sum(used.values())
    if not declared or total <= declared:
        return used
    return {name: amount * declared // total for name, amount in used.items()}
