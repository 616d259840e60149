"""Revokes borrowers for waiting claims that have the right, and holds what is freed for them."""

from collections import Counter

from tallyard.allocation.fit.clearance import Clearance
from tallyard.allocation.fit.victims import VictimSearch
from tallyard.allocation.phases.holds import Holds
from tallyard.allocation.phases.life_cycle import LifeCycle
from tallyard.allocation.phases.round import Round
from tallyard.allocation.queue.queue import Queue
from tallyard.ledger.claim import ClaimState
from tallyard.model.notes import Hold
from tallyard.placement.backlog import layout as at

MOST_TRIES = 4
"""How often in a round a claim may count on room that others' victims free, and lose it."""


class Revoker:
    def __init__(
        self, round: Round, queue: Queue, search: VictimSearch, holds: Holds, life_cycle: LifeCycle
    ) -> None:
        self._round = round
        self._ledger = round.ledger
        self._queue = queue
        self._search = search
        self._holds = holds
        self._life_cycle = life_cycle
        self.tries: Counter[ClaimState] = Counter()
        """In this round. Revoking uses up all that a claim has, which bounds the round."""

    def revoke_all(self) -> bool:
        """Whether anything was revoked or held. It stops early if room has come free at once."""
        ledger, queue, notes = self._ledger, self._queue, len(self._round.notes)
        may_be_ready = False
        while (ledger.revocable or ledger.leaving) and (waiter := queue.first(at.REVOKE)):
            clearance = None
            if self.tries[waiter.head] < MOST_TRIES:
                clearance = self._search.find(waiter.members, waiter.needs)
            if clearance is None:
                queue.found_no_victims(waiter)
                continue
            victims = list(clearance.overlay.gone)
            self._carry_out(clearance)
            self.tries[waiter.head] += MOST_TRIES if victims else 1
            # Its victims may repay another's hold, and leave it the room that is free already.
            may_be_ready |= any(len(node.holds) > 1 for node in clearance.overlay.seats)
            if any(victim.grant is None for victim in victims):
                may_be_ready = True
                break
        if may_be_ready:
            self._holds.bind_gainers()
        return len(self._round.notes) > notes

    def _carry_out(self, clearance: Clearance) -> None:
        seating = clearance.seating
        gainers = {spot.node.name: claim.name for claim, spot in reversed(seating)}
        for victim in {**clearance.victims, **clearance.overlay.gone}:
            if victim.grant is not None and not victim.revoked:
                gainer = gainers.get(victim.grant.node, seating[0][0].name)
                self._life_cycle.evict(victim, clearance.reason(victim), gainer)
        for claim, spot in seating:
            self._round.note(
                Hold,
                claim=claim.name,
                node=spot.node.name,
                tier=spot.tier,
                resources=spot.resources,
                devices=spot.devices,
                scavenged=spot.scavenged,
                reserved_for=spot.reserved_for,
                reserved=spot.reserved,
                allocations=spot.allocations,
                soft=not clearance.victims,
            )
