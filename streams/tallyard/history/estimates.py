"""When waiting claims will start: the engine runs forward on a copy of the ledger.

No new claim comes, and each placed one is released at its expected end.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Any, NamedTuple

from tallyard.allocation.fairness.shares import Shares
from tallyard.engine import Engine
from tallyard.formats.human import human_duration
from tallyard.history import views
from tallyard.history.describe import end_of
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.claim_changes import cancel_timer
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load
from tallyard.model.commands import Bind, Grant, Revoke
from tallyard.model.events import Ack, JournalEvent, Release, SetPool, Unsubscribe
from tallyard.model.jobs import Outcome
from tallyard.model.values import MAX_TIME_MS

MOST_STEPS = 10_000
"""Rounds and releases, after which a forecast gives up."""
_COARSENESS = 100
"""Ends share a round if they differ by less than this part of the way to them."""

_ENDS = {
    "limit": "at a time limit",
    "history": "after a run time predicted from claims that have ended",
    "revoked": "at the deadline of a revoke",
}


def estimate_start(ledger: Ledger, name: str, now: int = 0) -> views.Estimate:
    """Of a waiting claim. The ledger is not changed. For several, use `estimate_starts`."""
    return estimate_starts(ledger, [name], now)[name]


def estimate_starts(
    ledger: Ledger, names: Collection[str] | None = None, now: int = 0
) -> dict[str, views.Estimate]:
    """Of these waiting claims, or of all, in one forecast."""
    return estimates_from(load(dump(ledger)), names, now)


def estimates_from(
    copy: Ledger,
    names: Collection[str] | None,
    now: int,
    should_stop: Callable[[], bool] = lambda: False,
) -> dict[str, views.Estimate]:
    """As `estimate_starts`, but it uses the ledger up."""
    claims = [copy.waiting[name] for name in (copy.waiting if names is None else names)]
    line = _Line(copy)
    places = [line.place_of(claim) for claim in claims]
    plans = [_planned_start(copy, claim) for claim in claims]
    forecast = _Forecast(copy, max(now, copy.time), claims, should_stop)
    return {
        claim.name: views.Estimate(**place, **forecast.of(claim, planned))
        for claim, place, planned in zip(claims, places, plans, strict=True)
    }


def _planned_start(ledger: Ledger, claim: ClaimState) -> int | None:
    members = ledger.gang_of(claim) if ledger.planned else ()
    return next((member.plan.start for member in members if member.plan), None)


def _unit(claim: ClaimState) -> tuple[bool, str]:
    return (True, claim.spec.gang.name) if claim.spec.gang else (False, claim.name)


class _Line:
    """The present order: roles by their shares, and a role's claims by priority and arrival."""

    def __init__(self, ledger: Ledger) -> None:
        self._within: dict[str, dict[tuple[bool, str], int]] = defaultdict(dict)
        for claim in sorted(ledger.waiting.values(), key=lambda c: (-c.spec.priority, c.arrival)):
            own = self._within[claim.spec.role]
            own.setdefault(_unit(claim), len(own) + 1)
        shares = Shares(ledger)
        shares.sync()
        order = shares.new_order()
        for name in self._within:
            order.add(ledger.roles[name])
        self._roles = {role.name: place for place, role in enumerate(order, 1)}

    def place_of(self, claim: ClaimState) -> dict[str, Any]:
        own = self._within[claim.spec.role]
        return {
            "place": own[_unit(claim)],
            "in_line": len(own),
            "role_place": self._roles[claim.spec.role],
            "roles_in_line": len(self._roles),
        }


class _Start(NamedTuple):
    bind: Bind
    ends: dict[str, int]
    """How many claims had ended by then, by what their end rested on."""


class _Forecast:
    def __init__(
        self,
        ledger: Ledger,
        now: int,
        wanted: Iterable[ClaimState],
        should_stop: Callable[[], bool],
    ) -> None:
        self._ledger, self._engine, self._now = ledger, Engine.of(ledger), now
        self._wanted = set(wanted)
        self._starts: dict[ClaimState, _Start] = {}
        self._ended: Counter[str] = Counter()
        self._agenda: list[tuple[int, int, ClaimState, str]] = []
        self._order = count()
        self._gave_up_at: int | None = None
        self._run(should_stop)

    def of(self, claim: ClaimState, planned: int | None) -> dict[str, Any]:
        if start := self._starts.get(claim):
            return {
                "start": start.bind.time,
                "node": start.bind.node,
                "basis": "forecast",
                "rests_on": _rests_on(start.ends),
            }
        if planned is not None:
            why = "That is the start of the room that is planned for it."
            return {"start": max(planned, self._now), "basis": "plan", "rests_on": why}
        if self._gave_up_at is not None:
            ahead = human_duration(self._gave_up_at - self._now)
            return {"rests_on": f"It had not started when the forecast stopped, {ahead} ahead."}
        why = "No expected end lets it start. A claim is taken never to end if it has no time limit"
        return {"rests_on": f"{why} and none like it has ended."}

    def _run(self, should_stop: Callable[[], bool]) -> None:
        ledger, pool = self._ledger, self._ledger.pool
        # Nobody answers offers here, and no node reports.
        events: list[JournalEvent] = [SetPool(pool=pool, node_timeout_ms=0)]
        events += (Unsubscribe(pool=pool, framework=name) for name in ledger.frameworks)
        time, steps = self._now, 0
        for claim in ledger.claims.values():
            events += self._follow(claim, time)
            if claim.stuck:  # Or its revoke would be sent again until the forecast gave up.
                cancel_timer(ledger, claim)
        while True:
            steps += 1 + len(events)
            events = list(self._round(time, events))
            if not self._wanted:
                return
            if steps > MOST_STEPS or should_stop():
                self._gave_up_at = time
                return
            if not events:
                due = (ledger.timers.first(), self._agenda[0][0] if self._agenda else None)
                if (soonest := min(filter(None, due), default=None)) is None:
                    return
                time, events = self._releases(max(soonest, time))

    def _round(self, time: int, events: list[JournalEvent]) -> Iterator[Ack]:
        """Yields the answers that are due at once."""
        for command in self._engine.round(time, events).commands:
            if isinstance(command, Grant | Revoke) and command.claim in self._ledger.claims:
                claim = self._ledger.claims[command.claim]
                if type(command) is Bind and claim in self._wanted:
                    self._wanted.remove(claim)
                    self._starts[claim] = _Start(command, dict(self._ended))
                yield from self._follow(claim, time)

    def _follow(self, claim: ClaimState, time: int) -> Iterator[Ack]:
        if claim.in_prebind and not claim.acked:
            pool, attempt = self._ledger.pool, claim.attempt
            yield Ack(pool=pool, claim=claim.name, attempt=attempt, step="prebind", ok=True)
        elif claim.bound and (end := end_of(self._ledger, claim, time)):
            heappush(
                self._agenda, (min(end.time, MAX_TIME_MS), next(self._order), claim, end.basis)
            )

    def _releases(self, soonest: int) -> tuple[int, list[JournalEvent]]:
        time, latest = soonest, soonest + (soonest - self._now) // _COARSENESS
        ending: dict[str, str] = {}
        while self._agenda and self._agenda[0][0] <= latest:
            due, _, claim, basis = heappop(self._agenda)
            if self._ledger.claims.get(claim.name) is claim and claim.grant:
                time, ending[claim.name] = max(time, due), ending.get(claim.name, basis)
        self._ended.update(ending.values())
        return time, [self._release(name, basis) for name, basis in ending.items()]

    def _release(self, name: str, basis: str) -> Release:
        """A job is taken to succeed, unless it is revoked."""
        outcome = Outcome(status=0, finished=basis != "revoked")
        return Release(pool=self._ledger.pool, claim=name, outcome=outcome)


def _rests_on(ends: dict[str, int]) -> str:
    parts = [f"{ends[basis]:,} {words}" for basis, words in _ENDS.items() if basis in ends]
    ending = f", and that claims end before it as expected: {'; '.join(parts)}" * bool(parts)
    return f"This supposes that no new claim goes first{ending}."
