"""What is remembered of each node's reports, and which reports are believed."""

from collections.abc import Iterator

from msgspec import Struct, field

from tallyard.allocation.usage.clock import ProducerClock
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.events import Usage
from tallyard.model.resources import Amounts, Measures

LEAST_CAP = 1
DEPARTURES_KEPT = 64
CPU_SKEW_PERCENT = 5
"""Processes are not all measured at one instant, so a busy machine may add up to a little more."""
CPU_DOUBT_PERCENT = 100
"""Up to so much more, a report is too doubtful for supply or revocation, but still throttles."""


class Reading(Struct, array_like=True, gc=False):
    """One claim in the last believed report."""

    grant: int
    """The `seq` of its bind, since a later claim may have the same name."""
    used: Measures
    since: int
    """From when it has been in every report."""
    uncapped: int
    """The CPU that it last used with no cap."""
    starved_since: int | None


class Account(Struct, array_like=True, gc=False):
    """One node's reports. Times are on the ledger's `uptime` clock unless they say otherwise."""

    clock: ProducerClock = field(default_factory=ProducerClock)
    report: Usage | None = None
    received: int = 0
    """The time of the round that took the report."""
    measured: int = 0
    fresh: bool = False
    """False once the report is stale, if it is doubtful, or if an absurd one has followed it."""
    readings: dict[str, Reading] = field(default_factory=dict)
    total: Amounts = field(default_factory=dict)
    """All that the report shows."""
    system: Amounts = field(default_factory=dict)
    """With the use of claims that are not bound there."""
    departed: dict[str, int] = field(default_factory=dict)
    """When, in the pool's time, revoked claims were released that a report may still name."""
    steady_since: dict[str, int] = field(default_factory=dict)
    headroom: Amounts = field(default_factory=dict)
    """How far the predicted peak is above the use."""
    sampled: dict[str, dict[str, int]] = field(default_factory=dict)
    """The use that the estimator was last told of, by resource and grant (text, as in JSON)."""
    short_at: int = 0
    """When a report last showed CPU to be short."""
    shortages: int = 0
    """How many began with no cap in place, each soon after the one before."""

    def reading_of(self, claim: ClaimState) -> Reading | None:
        reading = self.readings.get(claim.name)
        return reading if reading and reading.grant == claim.placed.seq else None

    def note_departure(self, claim: str, time: int) -> None:
        self.departed[claim] = time
        if len(self.departed) > DEPARTURES_KEPT:
            del self.departed[min(self.departed, key=lambda name: (self.departed[name], name))]

    def take(self, ledger: Ledger, node: Node, report: Usage) -> bool:
        """False for a report that is repeated, out of order, stale or absurd.

        One that is only doubtful is taken, and leaves the account not `fresh`.
        """
        age = 0 if report.time is None else self.clock.age(report.time, ledger.time)
        stale_ms = ledger.settings.usage_stale_ms
        if age is None or age >= stale_ms or self._is_repeat(report, ledger.time):
            return False
        total = _total_of(report)
        self.fresh = not _exceeds(total, node, CPU_SKEW_PERCENT)
        if not self.fresh and _exceeds(total, node, CPU_DOUBT_PERCENT):
            return False
        measured = max(self.measured, ledger.uptime - age)
        if measured - self.measured > stale_ms:
            self.readings, self.steady_since = {}, {}
        self.report, self.received, self.measured = report, ledger.time, measured
        self.total = total
        if self.departed:
            taken_at = ledger.time - age
            self.departed = {name: at for name, at in self.departed.items() if at >= taken_at}
        self._read(node, report)
        return True

    def _is_repeat(self, report: Usage, now: int) -> bool:
        last = self.report
        if last is None or last.time != report.time:
            return False
        same_moment = report.time is not None or self.received == now
        return same_moment and last.system is report.system and last.claims == report.claims

    def _read(self, node: Node, report: Usage) -> None:
        readings, system = {}, dict(report.system.amounts)
        for name, used in report.claims.items():
            claim = node.claims.get(name)
            if claim is not None and claim.bound:
                readings[name] = self._follow(claim, used)
            elif name not in self.departed:
                for resource, amount in used.items:
                    system[resource] = system.get(resource, 0) + amount
        self.readings, self.system = readings, system

    def _follow(self, claim: ClaimState, used: Measures) -> Reading:
        now, cap = self.measured, claim.cap.amounts.get("cpu")
        reading = self.reading_of(claim)
        if reading is None:
            asked = claim.spec.resources.amounts.get("cpu", 0)
            reading = Reading(claim.placed.seq, used, now, asked, None)
        reading.used = used
        if cap is None:
            reading.uncapped = used.amounts.get("cpu", 0)
        if cap != LEAST_CAP:
            reading.starved_since = None
        elif reading.starved_since is None:
            reading.starved_since = now
        return reading

    def staying(self, node: Node) -> Iterator[tuple[ClaimState, Reading]]:
        """The reported claims that are still bound and not revoked."""
        for name, reading in self.readings.items():
            claim = node.claims.get(name)
            if claim is not None and not claim.revoked and claim.placed.seq == reading.grant:
                yield claim, reading


def _total_of(report: Usage) -> Amounts:
    total = dict(report.system.amounts)
    for used in report.claims.values():
        for name, amount in used.items:
            total[name] = total.get(name, 0) + amount
    return total


def _exceeds(total: Amounts, node: Node, cpu_percent: int) -> bool:
    """Whether there is more use of anything than the node has."""
    capacity = node.spec.resources.amounts
    for name, amount in total.items():
        has = capacity.get(name)
        if has and amount > (has + has * cpu_percent // 100 if name == "cpu" else has):
            return True
    return False
