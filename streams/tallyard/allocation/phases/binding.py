"""Binds waiting claims in the fair order, and those that run already or were offered their room."""

from tallyard.allocation.fit.adoption import adopted_spot
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import Seater
from tallyard.allocation.fit.grants import grant_for
from tallyard.allocation.fit.plugins import Plugins
from tallyard.allocation.fit.request import Blocked, Seating, Spot
from tallyard.allocation.phases.offers import Offerer
from tallyard.allocation.phases.round import Round
from tallyard.allocation.queue.queue import Queue
from tallyard.allocation.queue.waiters import Waiter
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.roles import Role
from tallyard.model.jobs import Rendezvous
from tallyard.model.ports import lowest_port
from tallyard.placement.backlog import layout as at

RESERVE_TRIES = 64
"""How many nodes plug-ins may refuse to reserve before the claim waits for the next change."""


class Binder:
    def __init__(
        self,
        round: Round,
        queue: Queue,
        fitter: Fitter,
        seater: Seater,
        plugins: Plugins,
        offerer: Offerer,
    ) -> None:
        self._round = round
        self._ledger = ledger = round.ledger
        self._queue = queue
        self._fitter = fitter
        self._seater = seater
        self._plugins = plugins
        self._offerer = offerer
        self._adoptions: dict[str, dict[ClaimState, None]] = {}
        """By the name of the node that they wait for."""
        for claim in ledger.waiting.values():
            if claim.spec.adopt is not None:
                self._adoptions.setdefault(claim.spec.adopt.node, {})[claim] = None

    def adopt(self) -> None:
        ledger = self._ledger
        due = [claim for claim in ledger.changes.queue if claim.spec.adopt is not None]
        for node in ledger.changes.reshaped if self._adoptions else ():
            due += self._adoptions.pop(node.name, ())
        for claim in sorted(set(due), key=lambda claim: claim.arrival) if due else ():
            name = claim.spec.adopt.node if claim.spec.adopt else ""
            others = self._adoptions.pop(name, {})
            others.pop(claim, None)
            if ledger.waiting.get(claim.name) is claim and claim.retry_at is None:
                if name in ledger.nodes:
                    self.grant(
                        [(claim, adopted_spot(ledger, self._fitter, claim, ledger.nodes[name]))]
                    )
                else:
                    others[claim] = None
            if others:
                self._adoptions[name] = others

    def bind_newcomers(self) -> None:
        for waiter in self._queue.newcomers():
            if self.bind(waiter) is not None:
                return

    def bind_next(
        self, goal: int, role: Role | None = None, above: float = -at.INF, unheld_only: bool = False
    ) -> bool:
        """Binds until nobody is left to, or until a plan has ended: then it returns True."""
        queue = self._queue
        while (waiter := queue.first(goal, role, above)) is not None:
            if unheld_only and waiter.head.hold is not None:
                queue.skip(waiter, goal)
                continue
            had_plan = waiter.head.plan is not None
            blocked = self.bind(waiter, only_entitled=goal == at.BIND_OWNER)
            if blocked is not None:
                queue.failed(waiter, goal, blocked)
            elif had_plan:
                return True
        return False

    def bind(
        self, waiter: Waiter, only_entitled: bool = False, found: Seating | None = None
    ) -> Blocked | None:
        seating = found or self._seater.seat(waiter.members)
        if isinstance(seating, Blocked):
            return seating
        if only_entitled and not all(spot.entitled for _, spot in seating):
            return Blocked("guarantee")
        refused: set[tuple[str, str]] = set()
        while self._plugins.active and (seat := self.reserve(seating)) is not None:
            refused.add((seat[0].name, seat[1].node.name))
            seating = self._seater.seat(waiter.members, refused)
            if isinstance(seating, Blocked) or len(refused) == RESERVE_TRIES:
                return Blocked("plugin")
        self._queue.leave(waiter)
        self.grant(seating)
        if seating[0][1].allocations or len(seating) > 1:
            self._queue.sync()
        return None

    def reserve(self, seating: Seating) -> tuple[ClaimState, Spot] | None:
        """The seat that a plug-in refused, after those before it have been unreserved."""
        for number, (claim, spot) in enumerate(seating if self._plugins.active else ()):
            if not self._plugins.reserve(claim, spot):
                for earlier, its_spot in reversed(seating[:number]):
                    self._plugins.unreserve(earlier, earlier.attempt + 1, its_spot.node.name)
                return claim, spot
        return None

    def grant(self, seating: Seating) -> None:
        ledger = self._ledger
        ranks = self._free_ranks(seating[0][0]) if seating else []
        meeting = self._rendezvous(*seating[0]) if ranks else None
        for claim, spot in seating:
            gang, node = claim.spec.gang, spot.node
            if node.offers:
                room = node.count_room({c.name for c, _ in seating}) if node.holds else node.room
                self._offerer.rescind_in_the_way(spot, room)
            self._round.add(
                grant_for(ledger, claim, spot, ranks.pop() if gang and ranks else None, meeting)
            )
            if gang is not None or claim.framework is not None:
                ledger.changes.queue[claim] = None

    def _rendezvous(self, first: ClaimState, spot: Spot) -> Rendezvous | None:
        """For a job's gang. `first` gets rank 0, unless that member is placed already."""
        if first.task is None or first.spec.gang is None:
            return None
        for member in self._ledger.gang_of(first):
            if member.grant and member.grant.rank == 0:
                return member.grant.rendezvous
        address, port = spot.node.spec.address or spot.node.name, lowest_port(spot.resources.ports)
        return Rendezvous(size=first.spec.gang.size, address=address, port=port)

    def _free_ranks(self, member: ClaimState) -> list[int]:
        """The lowest last. A replacement takes the rank of the member that ended."""
        if (gang := member.spec.gang) is None:
            return []
        taken = {other.grant.rank for other in self._ledger.gang_of(member) if other.grant}
        return [rank for rank in reversed(range(gang.max or gang.size)) if rank not in taken]
