"""Answers a rerun's commands as the recorded consumers did, after the same delays.

An answer that falls due at its recorded time keeps its place in its round, so a rerun that
decides the same is the same.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from tallyard.history.lives import NOWHERE, Answer, Life, Place
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Grant, Prebind, Revoke
from tallyard.model.events import Ack, Release


class _Planned(NamedTuple):
    claim: ClaimState
    grant: Grant
    event: Ack | Release


class Consumers:
    """`ledger` is the rerun's; `recorded` follows the record, which ends at time `horizon`."""

    def __init__(self, ledger: Ledger, recorded: Ledger, horizon: int) -> None:
        self._ledger, self._recorded, self._horizon = ledger, recorded, horizon
        self._in_place: dict[Place, _Planned] = {}
        self._agenda: list[tuple[int, int, _Planned]] = []
        self._order = count()

    def on_grant(self, claim: ClaimState, life: Life, grant: Grant) -> None:
        given = life.given.get((type(grant), grant.attempt))
        if given and given.ack:
            self._plan(claim, grant, grant.time + given.ack.time - given.time, given.ack)
        if type(grant) is Prebind:
            if given is None:
                ack = Ack(claim=claim.name, attempt=grant.attempt, step="prebind", ok=True)
                self._plan(claim, grant, grant.time, Answer(0, NOWHERE, ack))
        elif life.end and life.bound is not None:
            # A bind that failed must last until it fails again.
            least = given.undone - given.time + 1 if given and given.undone is not None else 0
            self._plan(claim, grant, grant.time + max(least, life.end.time - life.bound), life.end)

    def on_revoke(self, claim: ClaimState, life: Life, revoke: Revoke) -> None:
        due, answer = revoke.deadline, Answer(0, NOWHERE, Release(claim=claim.name))
        if life.revoked is not None and life.end:
            due, answer = revoke.time + life.end.time - life.revoked, life.end
        elif life.revoked is not None:
            due = max(due, revoke.time + self._horizon - life.revoked + 1)
        self._plan(claim, claim.placed, due, answer)

    def kept(self, place: Place) -> Iterator[Ack | Release]:
        if planned := self._in_place.pop(place, None):
            yield from self._if_live(planned)

    def next_due(self) -> int | None:
        while self._agenda and not self._is_live(self._agenda[0][2]):
            heappop(self._agenda)
        return self._agenda[0][0] if self._agenda else None

    def due_by(self, time: int) -> Iterator[Ack | Release]:
        while self._agenda and self._agenda[0][0] <= time:
            yield from self._if_live(heappop(self._agenda)[2])

    def _plan(self, claim: ClaimState, grant: Grant, due: int, answer: Answer) -> None:
        planned = _Planned(claim, grant, answer.event)
        if due == answer.time and answer.place[0] > self._recorded.round_seq:
            self._in_place[answer.place] = planned
        else:
            heappush(self._agenda, (due, next(self._order), planned))

    def _is_live(self, planned: _Planned) -> bool:
        claim = planned.claim
        return self._ledger.claims.get(claim.name) is claim and claim.grant is planned.grant

    def _if_live(self, planned: _Planned) -> Iterator[Ack | Release]:
        if self._is_live(planned):
            event = replace(
                planned.event, pool=self._ledger.pool, claim=planned.claim.name, id=None
            )
            yield replace(event, attempt=None) if isinstance(event, Release) else event
