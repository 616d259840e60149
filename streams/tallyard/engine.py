"""One pool's engine: a time and a batch of events go in, and a journal record comes out.

It is a pure function of the ledger and the round: no I/O, clock or randomness. Kafka, the
simulator, the auditor and the tests all drive this one class.
"""

from collections.abc import Callable, Sequence
from typing import Self

from msgspec.structs import force_setattr

from tallyard.allocation.phases.lookahead import Lookahead
from tallyard.allocation.phases.round import Round
from tallyard.allocation.scheduler import Scheduler
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.senders import sender_problem
from tallyard.model.commands import Reject
from tallyard.model.events import (
    Accept,
    Claim,
    Extend,
    Invalid,
    JournalEvent,
    Resume,
    SetPool,
    Window,
    is_device_amount,
)
from tallyard.model.record import ENGINE_VERSION, FORMAT_VERSION, Record, Source, chain_hash
from tallyard.model.values import excerpt


class Engine:
    def __init__(self, pool: str, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger(pool)
        self._round = Round(self.ledger)
        self._scheduler: Scheduler | None = None

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        return cls(ledger.pool, ledger)

    @property
    def scheduler(self) -> Scheduler:
        """Made on first use, so that replaying a journal pays nothing for its caches."""
        if self._scheduler is None:
            self.ledger.changes.forget_readers()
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
        repeats: list[int] = []
        new_claims = self._take_events(events, sources, repeats)
        overdue = ledger.expire()

        scheduler.life_cycle.settle(overdue)
        scheduler.jobs.settle()
        scheduler.offerer.rescind_void(overdue)
        scheduler.adopt_and_accept()
        scheduler.usage.decide()
        scheduler.serve()
        scheduler.usage.recheck()
        scheduler.announce_waiting(new_claims)
        scheduler.offerer.decide()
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
            repeats=tuple(repeats),
        )
        ledger.hash = chain_hash(ledger.hash, record)
        force_setattr(record, "hash", ledger.hash)
        return record

    def replay(self, record: Record) -> None:
        """Applies a recorded round, and decides nothing."""
        self._scheduler = None
        self.ledger.replay(record)

    def next_due(self) -> int | None:
        """When a round with no events would next have something to do."""
        ledger = self.ledger
        on_uptime = [ledger.uptime_timers.first()]
        if ledger.settings.oversubscription.estimates:
            on_uptime.append(ledger.usage.staleness.first())
        times = [due + ledger.unowned_ms for due in on_uptime if due is not None]
        times += filter(None, (ledger.timers.first(), self.scheduler.queue.next_starvation()))
        times += (claim.plan.review for claim in ledger.planned.values() if claim.plan)
        return max(min(times), ledger.time) if times else None

    def _take_events(
        self, events: Sequence[JournalEvent], sources: Sequence[Source | None], repeats: list[int]
    ) -> list[ClaimState]:
        """Applies the valid events, rejects the others, and adds senders' repeats to `repeats`.

        Returns the claims that are new, and those that ask for a part of what turns out to be a
        device: both are told why they wait.
        """
        ledger = self.ledger
        arrivals, devices, problems = ledger.arrivals, set(ledger.listed_devices), {}
        lookahead = Lookahead(ledger, events)
        for position, event in enumerate(events):
            if event.id is not None and ledger.is_repeat(event):
                if event.sender is not None:
                    repeats.append(position)
                continue
            if (problem := self._problem(event, position, lookahead)) is not None:
                problems[position] = problem
                ledger.apply_rejected(event)
            else:
                ledger.apply_event(event)
        for position, problem in problems.items():
            self._reject(
                position, events[position], problem, sources[position] if sources else None
            )
        new = [claim for claim in ledger.changes.queue if claim.arrival > arrivals]
        if ledger.changes.reshaped and (found := ledger.listed_devices.keys() - devices):
            earlier = (claim for claim in ledger.waiting.values() if claim.arrival <= arrivals)
            new[:0] = sorted(filter(_splits(found), earlier), key=lambda claim: claim.arrival)
        return new

    def _problem(self, event: JournalEvent, position: int, lookahead: Lookahead) -> str | None:
        if type(event) is Invalid:
            return event.reason
        if event.pool != self.ledger.pool:
            return f"pool: this round is of {excerpt(self.ledger.pool)}, not {excerpt(event.pool)}"
        if event.sender is not None and (problem := sender_problem(self.ledger, event)):
            return problem
        if type(event) is Claim:
            return self.scheduler.admission.claim_problem(event) or lookahead.problem(position)
        if type(event) is Accept:
            return lookahead.problem(position) or self.scheduler.accepts.problem(event)
        if type(event) is SetPool:
            return self.scheduler.admission.pool_problem(event)
        if type(event) is Extend:
            return self.scheduler.admission.extend_problem(event)
        if type(event) is Window:
            return self.scheduler.admission.window_problem(event)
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


def _splits(devices: set[str]) -> Callable[[ClaimState], bool]:
    return lambda claim: (
        not all(is_device_amount(claim.spec.resources.amounts.get(name, 0)) for name in devices)
    )
