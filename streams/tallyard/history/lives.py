"""How each recorded claim's consumer behaved: what it answered to which command, and when."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Bind, Grant, Revoke, Unreserve
from tallyard.model.events import Ack, Release
from tallyard.model.record import Record

Place = tuple[int, int]
"""A round, and a step of its replay."""
NOWHERE: Place = (0, 0)
LifeKey = tuple[int, int]
"""A claim's number of arrival, and how often its job has been queued again."""


def life_key(claim: ClaimState) -> LifeKey:
    return claim.arrival, claim.task.restarts if claim.task else 0


class Answer(NamedTuple):
    time: int
    place: Place
    event: Ack | Release


@dataclass(slots=True)
class Given:
    """A recorded `prebind` or `bind`."""

    time: int
    ack: Answer | None = None
    undone: int | None = None
    """When it was unreserved."""


@dataclass(slots=True)
class Life:
    given: dict[tuple[type, int], Given] = field(default_factory=dict)
    """By the kind of command, and its attempt."""
    bound: int | None = None
    revoked: int | None = None
    end: Answer | None = None
    """Of its run. A claim that was withdrawn, or that still ran at the end, has none."""


class Lives:
    """Claims are known by their number of arrival, since names are used again."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.by_arrival: dict[LifeKey, Life] = {}
        self._placed: dict[str, tuple[Life, Given]] = {}
        for claim in ledger.claims.values():
            if claim.grant is not None:
                self._on_grant(claim, claim.grant)
            if claim.revoked is not None:
                self._on_revoke(claim.revoked)

    def follow(self, record: Record) -> None:
        ledger = self.ledger
        for number, step in enumerate(ledger.replay_steps(record)):
            if isinstance(step, Grant):
                self._on_grant(ledger.claims[step.claim], step)
            elif type(step) is Ack or type(step) is Release:
                self._on_answer(Answer(record.time, (record.seq, number), step))
            elif type(step) is Revoke:
                self._on_revoke(step)
            elif type(step) is Unreserve and step.claim in self._placed:
                life, given = self._placed.pop(step.claim)
                given.undone, life.bound, life.revoked = record.time, None, None

    def _on_grant(self, claim: ClaimState, grant: Grant) -> None:
        life = self.by_arrival.setdefault(life_key(claim), Life())
        given = life.given[type(grant), grant.attempt] = Given(grant.time)
        self._placed[claim.name] = life, given
        if type(grant) is Bind:
            life.bound = grant.time

    def _on_answer(self, answer: Answer) -> None:
        event = answer.event
        claim = self.ledger.claims.get(event.claim)
        if claim is None or claim.grant is None or claim.name not in self._placed:
            return
        life, given = self._placed[claim.name]
        if isinstance(event, Release):
            if not claim.is_ended_by(event):
                return
            life.end = answer if claim.bound else None
            del self._placed[claim.name]
        elif not claim.acked and event.attempt == claim.attempt:
            given.ack = answer if (event.step == "prebind") == claim.in_prebind else None

    def _on_revoke(self, revoke: Revoke) -> None:
        if revoke.claim not in self._placed:
            return
        life, _ = self._placed[revoke.claim]
        if revoke.reason == "node_lost":
            # It was still running, so on the same node it must meet the loss again.
            life.end = Answer(revoke.time + 1, NOWHERE, Release(claim=revoke.claim))
            del self._placed[revoke.claim]
        elif life.revoked is None:
            life.revoked = revoke.time
