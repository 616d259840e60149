"""Caps CPU where no cgroup can: by saying when a run must be stopped and when continued."""

from tallyard.model.quantities import UNIT

BURST_S = 0.2
"""How much of its unused allowance a run may save up."""


class Pacer:
    def __init__(self, cpu: int, now: float, cpu_seconds: float) -> None:
        self._cores = cpu / UNIT
        self._at, self._used = now, cpu_seconds
        self._credit = 0.0

    def may_run(self, now: float, cpu_seconds: float) -> bool:
        earned, spent = (now - self._at) * self._cores, max(0.0, cpu_seconds - self._used)
        self._credit = min(self._credit + earned - spent, BURST_S * self._cores)
        self._at, self._used = now, cpu_seconds
        return self._credit >= 0
