"""Plays the consumers too: acks prebinds, and releases claims that end or are revoked."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from tallyard.engine import Engine
from tallyard.formats.events import Round
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.windows import start_of
from tallyard.model.commands import Bind, Grant, Prebind, Revoke
from tallyard.model.events import Ack, JournalEvent, Release
from tallyard.model.record import Record
from tallyard.model.values import MAX_TIME_MS
from tallyard.simulation.pools import Pools


class ClosedLoop(Pools):
    """A claim with `run_ms` is released so long after its bind; one without runs on.

    A revoked claim is released after `release_after_ms`, or at its deadline if that is sooner or
    this is None. With `resubmit`, it then asks again, for its whole run time, unless it was
    revoked at its time limit.
    """

    def __init__(self, resubmit: bool = False, release_after_ms: int | None = 0) -> None:
        super().__init__()
        self._manner = resubmit, release_after_ms
        self._consumers: dict[str, _Consumers] = {}

    def run(self, rounds: Iterable[Round], until: int = MAX_TIME_MS) -> Iterator[Record]:
        """Runs these rounds and those that follow from them, to the last or to `until`."""
        for pool, time, events in rounds:
            if time <= until:
                yield from self.step(pool, time, events)
        for consumers in self._consumers.values():
            while (
                consumers.are_busy() and (due := consumers.next_due()) is not None and due <= until
            ):
                yield consumers.act(due)

    def step(self, pool: str, time: int, events: Sequence[JournalEvent]) -> Iterator[Record]:
        """Runs what is due up to `time`, then these events, then what follows from them at once."""
        if pool not in self._consumers:
            self._consumers[pool] = _Consumers(self.engine(pool), *self._manner)
        consumers = self._consumers[pool]
        time = max(time, consumers.engine.ledger.time)
        yield from consumers.catch_up(time)
        yield consumers.round(time, events)
        yield from consumers.catch_up(time)


@dataclass(slots=True)
class _Work:
    claim: ClaimState
    grant: Grant
    revoked: bool = False
    lost: bool = False
    """Its node went down, so that the pool has forgotten it."""


class _Consumers:
    """Those of one pool."""

    def __init__(self, engine: Engine, resubmit: bool, release_after_ms: int | None) -> None:
        self.engine, self._resubmit, self._release_after_ms = engine, resubmit, release_after_ms
        self._work: dict[str, _Work] = {}
        self._agenda: list[tuple[int, int, _Work, bool]] = []
        """When, a tie-break, whose, and whether it is stopped before its end."""
        self._order = count()

    def are_busy(self) -> bool:
        """Offers time out and return for ever, so the engine's timers alone do not count."""
        ledger = self.engine.ledger
        return (
            self._next_action() is not None
            or any(claim.retry_at is not None for claim in ledger.waiting.values())
            or any(claim.bound and claim.limit_ms for claim in ledger.claims.values())
            or any(w.until or start_of(w) > ledger.time for w in ledger.windows.values())
        )

    def next_due(self) -> int | None:
        times = (self._next_action(), self.engine.next_due())
        return min((time for time in times if time is not None), default=None)

    def catch_up(self, time: int) -> Iterator[Record]:
        while (due := self.next_due()) is not None and due <= time:
            yield self.act(due)

    def act(self, time: int) -> Record:
        events: list[JournalEvent] = []
        while (due := self._next_action()) is not None and due <= time:
            _, _, work, stopped = heappop(self._agenda)
            events += self._events_for(work, stopped, time)
        return self.round(time, events)

    def round(self, time: int, events: Sequence[JournalEvent]) -> Record:
        record = self.engine.round(time, tuple(events))
        for event in events:
            if type(event) is Release and (work := self._work.get(event.claim)):
                work.lost = False
                if not self._is_live(work):
                    del self._work[event.claim]
        for command in record.commands:
            if isinstance(command, Grant):
                self._on_grant(command)
            elif type(command) is Revoke:
                self._on_revoke(command)
        return record

    def _on_grant(self, grant: Grant) -> None:
        if (claim := self.engine.ledger.claims.get(grant.claim)) is None:
            return
        work = self._work[grant.claim] = _Work(claim, grant)
        run_ms = claim.spec.run_ms if type(grant) is Bind else 0
        if run_ms is not None:
            self._plan(grant.time + run_ms, work, stopped=False)

    def _on_revoke(self, revoke: Revoke) -> None:
        work = self._work.get(revoke.claim)
        if work is None:
            return
        if revoke.reason == "node_lost":
            work.lost = True
            self._plan(revoke.time, work, stopped=True)
        elif not work.revoked:
            delay = MAX_TIME_MS if self._release_after_ms is None else self._release_after_ms
            self._plan(min(revoke.time + delay, revoke.deadline), work, stopped=True)
        work.revoked = True

    def _plan(self, time: int, work: _Work, stopped: bool) -> None:
        heappush(self._agenda, (min(time, MAX_TIME_MS), next(self._order), work, stopped))

    def _next_action(self) -> int | None:
        while self._agenda and not self._is_live(self._agenda[0][2]):
            heappop(self._agenda)
        return self._agenda[0][0] if self._agenda else None

    def _is_live(self, work: _Work) -> bool:
        """The input may have released the claim meanwhile, and even have used its name again."""
        claim = self.engine.ledger.claims.get(work.grant.claim)
        if self._work.get(work.grant.claim) is not work:
            return False
        return claim is None if work.lost else claim is work.claim and claim.grant is work.grant

    def _events_for(self, work: _Work, stopped: bool, time: int) -> list[JournalEvent]:
        grant, pool = work.grant, work.grant.pool
        del self._work[grant.claim]
        if type(grant) is Prebind:
            ack = Ack(claim=grant.claim, attempt=grant.attempt, step="prebind", ok=True)
            return [replace(ack, pool=pool, time=time)]
        release = Release(pool=pool, time=time, claim=grant.claim)
        revoke = work.claim.revoked
        if stopped and self._resubmit and not (revoke and revoke.reason == "time_limit"):
            return [release, replace(work.claim.spec, pool=pool, time=time, id=None, adopt=None)]
        return [release]
