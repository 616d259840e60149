"""What is remembered of each node's reports, and which reports are believed."""

from collections.abc import Iterator

from msgspec import Struct, field

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.usage.clock import ProducerClock
from tallyard.model.events import Usage
from tallyard.model.oversubscription import Oversubscription, limit_of
from tallyard.model.resources import NOTHING, Amounts, Measures

LEAST_CAP = 1
STEP = 20
"""A cap that cannot be lifted is raised only by at least this part of the limit."""
RELAPSE_CALMS = 20
"""A shortage within so many times `calm_ms` of the one before is a relapse."""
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

    def take(self, node: Node, report: Usage, time: int, uptime: int, stale_ms: int) -> bool:
        """False for a report that is repeated, out of order, stale or absurd.

        One that is only doubtful is taken, and leaves the account not `fresh`.
        """
        age = 0 if report.time is None else self.clock.age(report.time, time)
        if age is None or age >= stale_ms or self._is_repeat(report, time):
            return False
        total = _total_of(report)
        self.fresh = not _exceeds(total, node, CPU_SKEW_PERCENT)
        if not self.fresh and _exceeds(total, node, CPU_DOUBT_PERCENT):
            return False
        measured = max(self.measured, uptime - age)
        if measured - self.measured > stale_ms:
            self.readings, self.steady_since = {}, {}
        self.report, self.received, self.measured = report, time, measured
        self.total = total
        if self.departed:
            taken_at = time - age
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

    def owners(
        self, node: Node, resource: str, setting: Oversubscription
    ) -> Iterator[tuple[Reading, int, int]]:
        """What each claim whose idle part may be scavenged holds and uses.

        One that is not measured is taken to use all that it holds, and is left out.
        """
        for claim, reading in self.staying(node):
            grant = claim.placed
            if grant.tier != "scavenged" and (claim.spec.throttleable or setting.source == "all"):
                used = reading.used.amounts.get(resource)
                if used is not None:
                    yield reading, grant.resources.amounts.get(resource, 0), used

    def note_shortage(self, node: Node, setting: Oversubscription) -> None:
        """CPU is short while use is near the limit and would pass it but for the caps."""
        used = demand = self.system.get("cpu", 0)
        for claim, reading in self.staying(node):
            used += reading.used.amounts.get("cpu", 0)
            demand += cpu_demand(claim, reading)
        limit = limit_of(node.spec.resources.amounts.get("cpu", 0), setting.cpu_pressure)
        if demand > limit and used > limit - limit // STEP:
            if all(claim.cap is NOTHING for claim in node.claims.values()):
                is_soon = self.measured - self.short_at < RELAPSE_CALMS * setting.calm_ms
                self.shortages = self.shortages + 1 if is_soon else 1
            self.short_at = self.measured


def cpu_demand(claim: ClaimState, reading: Reading | None) -> int:
    """The CPU that the claim would probably use with no cap."""
    used = reading.used.amounts.get("cpu", 0) if reading else 0
    if claim.cap is NOTHING:
        return used
    asked, cap = claim.spec.resources.amounts.get("cpu", 0), claim.cap.amounts.get("cpu", 0)
    if reading is None:
        return asked
    if claim.placed.tier != "scavenged" and cap > LEAST_CAP and 10 * used < 9 * cap:
        # An owner may hold the whole node. Room kept for that would keep every cap on for ever.
        return used
    # One that stays well under its cap no longer wants the burst that it was capped for.
    held_back = 4 * used >= 3 * cap or cap == LEAST_CAP
    return max(used, reading.uncapped if held_back else min(reading.uncapped, asked))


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
