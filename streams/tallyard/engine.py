"""One pool's engine: a time and a batch of events go in, and a journal record comes out.

It is a pure function of the ledger and the round: no I/O, clock or randomness. Kafka, the
simulator, the auditor and the tests all drive this one class.
"""

from collections.abc import Sequence
from typing import Self

from msgspec.structs import force_setattr

from tallyard.allocation.round import Round
from tallyard.allocation.scheduler import Scheduler
from tallyard.allocation.usage import Oversubscriber
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Reject
from tallyard.model.event import Event
from tallyard.model.events import Accept, Claim, Invalid, JournalEvent, Resume, SetPool
from tallyard.model.record import ENGINE_VERSION, FORMAT_VERSION, Record, Source, chain_hash
from tallyard.model.values import excerpt


class Engine:
    def __init__(self, pool: str, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger(pool)
        self._round = Round(self.ledger)
        self._usage = Oversubscriber(self.ledger)
        self._scheduler: Scheduler | None = None

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        return cls(ledger.pool, ledger)

    @property
    def scheduler(self) -> Scheduler:
        """Made on first use, so that replaying a journal pays nothing for its caches."""
        if self._scheduler is None:
            self._scheduler = Scheduler(self._round)
        return self._scheduler

    def round(
        self, time: int, events: Sequence[JournalEvent], sources: Sequence[Source | None] = ()
    ) -> Record:
        ledger = self.ledger
        if events and type(events[0]) is Resume:
            # A new owner starts with no caches, and so must an auditor who follows it.
            self._scheduler = None
        scheduler = self.scheduler
        ledger.begin_round(time)
        new_claims = self._take_events(events, sources)
        overdue = ledger.expire()

        scheduler.life_cycle.settle(overdue)
        scheduler.offerer.rescind_void(overdue)
        scheduler.begin()
        scheduler.adopt_and_accept()
        self._usage.decide(self._round, scheduler.life_cycle)
        scheduler.serve()
        self._usage.recheck(self._round)
        scheduler.announce_waiting(new_claims)
        scheduler.offer()
        ledger.changes.clear_round()

        commands, notes = self._round.take()
        record = Record(
            format=FORMAT_VERSION,
            engine=ENGINE_VERSION,
            pool=ledger.pool,
            seq=ledger.round_seq,
            time=ledger.time,
            events=tuple(events),
            commands=commands,
            notes=notes,
            sources=tuple(sources),
            hash="",
        )
        ledger.hash = chain_hash(ledger.hash, record)
        force_setattr(record, "hash", ledger.hash)
        return record

    def replay(self, record: Record) -> None:
        """Applies a recorded round, and decides nothing."""
        self._scheduler = None
        for step in self.ledger.replay_steps(record):
            if isinstance(step, Event):
                self._usage.observe(step)
        self._usage.replayed(record)

    def next_due(self) -> int | None:
        """When a round with no events would next have something to do."""
        ledger = self.ledger
        on_uptime = [ledger.uptime_timers.first(), self._usage.next_due()]
        times = [due + ledger.unowned_ms for due in on_uptime if due is not None]
        times += filter(None, (ledger.timers.first(), self.scheduler.guard.timers.first()))
        return min(times, default=None)

    def _take_events(
        self, events: Sequence[JournalEvent], sources: Sequence[Source | None]
    ) -> list[ClaimState]:
        """Applies the valid events and rejects the others. Returns the claims that are new."""
        ledger = self.ledger
        arrivals, problems = ledger.arrivals, {}
        for position, event in enumerate(events):
            if event.id is not None and ledger.is_repeat(event):
                continue
            if (problem := self._problem(event)) is not None:
                problems[position] = problem
                ledger.apply_rejected(event)
            else:
                self._usage.observe(event)
                ledger.apply_event(event)
        for position, problem in problems.items():
            self._reject(
                position, events[position], problem, sources[position] if sources else None
            )
        return [claim for claim in ledger.changes.queue if claim.arrival > arrivals]

    def _problem(self, event: JournalEvent) -> str | None:
        if type(event) is Invalid:
            return event.reason
        if event.pool != self.ledger.pool:
            return f"pool: this round is of {excerpt(self.ledger.pool)}, not {excerpt(event.pool)}"
        if type(event) is Claim:
            return self.scheduler.admission.claim_problem(event)
        if type(event) is Accept:
            return self.scheduler.accepts.problem(event)
        if type(event) is SetPool:
            return self.scheduler.admission.pool_problem(event) or self._usage.problem(event)
        return None

    def _reject(
        self, position: int, event: JournalEvent, reason: str, source: Source | None
    ) -> None:
        accept = event.declines if isinstance(event, Invalid) else event
        topic, partition, offset = source or (None, None, None)
        self._round.command(
            Reject,
            reason=reason,
            event=position,
            claim=getattr(event, "claim", None),
            event_id=event.id,
            framework=getattr(accept, "framework", None),
            offers=getattr(accept, "offers", ())[:16],
            topic=topic,
            partition=partition,
            offset=offset,
        )
