"""Turns a pool's recorded rounds into a workload that does not depend on what was decided.

Releases, acks and accepts answer the engine's commands, so they cannot simply be sent again.
A claim that ran gets its run time instead, and the closed-loop simulator plays its consumer.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.offer_changes import accepted_claims
from tallyard.model import events
from tallyard.model.commands import Grant
from tallyard.model.event import Event
from tallyard.model.events import Claim, JournalEvent, SetPool
from tallyard.model.notes import NodeSilent
from tallyard.model.record import Record
from tallyard.model.resources import Measures

_ANSWERS = (events.Ack, events.Resume, events.OfferEvent)


class Run(NamedTuple):
    node: str
    ms: int | None
    """None if it had not ended."""


class RunTimes:
    """A first pass over the rounds. Claims are known by their number of arrival."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.runs: dict[int, Run] = {}

    def follow(self, record: Record) -> None:
        ledger = self.ledger
        for step in ledger.replay_steps(record):
            if isinstance(step, Grant):
                self.runs[ledger.claims[step.claim].arrival] = Run(step.node, None)
            elif type(step) is events.Release:
                self._end(ledger.claims.get(step.claim), 0)
            elif type(step) is events.NodeDown:
                self._lose(step.node)

    def _lose(self, name: str) -> None:
        node = self.ledger.nodes.get(name)
        for claim in node.claims.values() if node else ():
            self._end(claim, 1)  # It was still running, so it must meet the node's loss again.

    def _end(self, claim: ClaimState | None, extra: int) -> None:
        if claim is not None and claim.bound:
            grant = claim.placed
            self.runs[claim.arrival] = Run(grant.node, self.ledger.time - grant.time + extra)


class Workload:
    """The second pass. `ledger` follows the record, and `rerun` is decided anew."""

    def __init__(self, ledger: Ledger, rerun: Ledger, runs: dict[int, Run], fixed: Sequence[str]):
        self._ledger, self._rerun, self._runs = ledger, rerun, runs
        self._unset = dict.fromkeys(fixed)
        self._inherited = ledger.arrivals
        self._names: dict[str, str] = {}
        """What a live claim is called in the rerun, where its name's last life may still go on."""
        self._uses: dict[str, Measures] = {}
        self.recorded_nodes: dict[str, str] = {}
        """For claims that the rerun has not bound yet."""

    def events_of(self, record: Record) -> list[JournalEvent]:
        found: list[JournalEvent] = []
        taken: set[str] = set()
        for step in self._ledger.replay_steps(record):
            if isinstance(step, Event):
                found += self._translate(step, taken)
        silent = (note.node for note in record.notes if type(note) is NodeSilent)
        return found + [events.NodeDown(pool=record.pool, node=node) for node in silent]

    def _translate(self, event: Event, taken: set[str]) -> Iterator[JournalEvent]:
        ledger = self._ledger
        if type(event) is Claim:
            if event.claim not in ledger.claims:
                yield self._claim(event, ledger.arrivals + 1, taken)
        elif type(event) is events.Accept:
            for arrival, spec in enumerate(accepted_claims(ledger, event), ledger.arrivals + 1):
                yield self._claim(spec, arrival, taken)
        elif type(event) is events.Release:
            name = self._names.pop(event.claim, event.claim)
            if (claim := ledger.claims.get(event.claim)) and self._run_ms(claim.arrival) is None:
                yield replace(event, claim=name)
        elif type(event) is events.Usage:
            yield self._usage(event)
        elif type(event) is SetPool:
            yield replace(event, **self._unset)
        elif not isinstance(event, _ANSWERS):
            yield event  # type: ignore[misc]

    def _claim(self, spec: Claim, arrival: int, taken: set[str]) -> Claim:
        name = spec.claim
        self._names.pop(name, None)
        if name in self._rerun.claims or name in taken:
            name = self._names[spec.claim] = f"{name}#{arrival}"
        taken.add(name)
        if run := self._runs.get(arrival):
            self.recorded_nodes[name] = run.node
        else:
            self.recorded_nodes.pop(name, None)
        return replace(spec, claim=name, id=None, run_ms=self._run_ms(arrival))

    def _run_ms(self, arrival: int) -> int | None:
        """None for a claim whose release, if it has one, is sent at its recorded time."""
        run = self._runs.get(arrival)
        return run.ms if run and arrival > self._inherited else None

    def _usage(self, event: events.Usage) -> events.Usage:
        """Measured use follows each claim to the node that it now has."""
        strangers = [use for name, use in event.claims.items() if name not in self._ledger.claims]
        self._uses.update({self._names.get(name, name): use for name, use in event.claims.items()})
        if len(self._uses) > 2 * len(self._rerun.claims) + 1000:
            self._uses = {n: use for n, use in self._uses.items() if n in self._rerun.claims}
        node = self._rerun.nodes.get(event.node)
        here = {
            name: self._uses[name] for name in (node.claims if node else ()) if name in self._uses
        }
        system = Measures.of(sum(strangers, event.system).amounts) if strangers else event.system
        return replace(event, claims=here, system=system)
