"""Chooses the claims to revoke so that a waiting claim, or gang, will fit.

Borrowers are considered lowest priority first, then newest. Each is added to a tally for its node,
and the first node on which the claim then fits wins, after every victim that can be spared has
been. A node that gives a set as good as an empty node's beats earlier ones that do not.
"""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tallyard.allocation import reservations
from tallyard.allocation.fitter import Fitter
from tallyard.allocation.placer import Placer
from tallyard.allocation.request import Request, Spot
from tallyard.allocation.rights import Rights
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.room import Room
from tallyard.model.values import role_is_within

FURTHER_VICTIMS = 512
"""How many more borrowers are considered for better links, once some set has been found."""

Victims = dict[ClaimState, str]
"""With the reason for each. Of a gang, one member stands for all."""


class Plan:
    """Spots in the pool as it will be once the victims, and claims revoked before, have gone."""

    def __init__(self, ledger: Ledger, fitter: Fitter, placer: Placer, rights: Rights) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._placer = placer
        self._rights = rights
        self.seats: list[tuple[Request, Spot]] = []
        self.victims: Victims = {}
        self._gone: dict[ClaimState, None] = {}
        self._seats_on: dict[Node, list[Spot]] = {}

    @property
    def cleared_nodes(self) -> list[Node]:
        return list(dict.fromkeys(self._ledger.nodes[claim.placed.node] for claim in self._gone))

    @property
    def gone(self) -> list[ClaimState]:
        return list(self._gone)

    def seat_without_victims(
        self, request: Request, node: Node, despite_set_aside: bool = False
    ) -> bool:
        spot = self._fit(request, node, (), despite_set_aside)
        if spot is not None:
            self._seat(request, spot, {})
        return spot is not None

    def seat_by_revoking(
        self, request: Request, borrowers: Iterable[ClaimState], allowed: NDArray[np.bool_]
    ) -> bool:
        picky = Request(
            request.claim,
            request.role,
            replace(request.demand, links="best"),
            request.terms,
            request.ways,
        )
        tallies: dict[Node, Victims] = {}
        entitled: dict[Node, bool] = {}
        found: tuple[Spot, Victims] | None = None
        patience = FURTHER_VICTIMS
        for victim in _gangs_at_their_highest(self._ledger, borrowers):
            node = self._ledger.nodes[victim.placed.node]
            if not allowed[node.slot] or victim in self._gone:
                continue
            if node not in entitled:
                entitled[node] = self._is_entitled(request, node)
            tally = tallies.setdefault(node, {})
            if not self._add_victim(request, victim, tally, entitled[node]):
                continue
            if found is not None and (patience := patience - 1) < 0:
                break
            if best := self._settle(picky, request, node, tally):
                found = best
                if self._fit(picky, node, best[1]):
                    break
            elif found is None:
                found = self._settle(request, request, node, tally)
        if found is not None:
            self._seat(request, *found)
        return found is not None

    def spare_the_needless(self) -> None:
        """A later member's victims may have made an earlier one's needless."""
        for victim in reversed(list(self.victims)):
            members = self._members([victim])
            for member in members:
                del self._gone[member]
            nodes = {self._ledger.nodes[member.placed.node]: None for member in members}
            if any(member.placed.allocations or member.spec.host_ports for member in members) or (
                not all(self._seats_hold(node) for node in nodes)
            ):
                self._gone.update(dict.fromkeys(members))
            else:
                del self.victims[victim]

    def put_off_unreserving(self) -> None:
        """Victims in prebind go at once, so they stay while revoked claims are in the way too.

        Otherwise room would be held with no `revoke` to say for whom.
        """
        if not self._gone or not all(claim.in_prebind for claim in self._gone):
            return
        for node in self._seats_on:
            if any(claim.revoked for claim in node.claims.values()) and not self._fits_now(node):
                self.victims, self._gone = {}, {}
                return

    def _fits_now(self, node: Node) -> bool:
        gone = tuple(claim for claim in self._gone if claim.placed.node == node.name)
        room = node.room.copy()
        for claim in gone:
            room.take(claim.placed, -1)
        for request, spot in self.seats:
            if spot.node is node:
                if (now := self._fitter.fit(request, node, room, gone)) is None:
                    return False
                room.take(now)
        return True

    def _seat(self, request: Request, spot: Spot, victims: Victims) -> None:
        self.seats.append((request, spot))
        self._seats_on.setdefault(spot.node, []).append(spot)
        self.victims.update(victims)
        self._gone.update(dict.fromkeys(self._members(victims)))

    def _add_victim(
        self, request: Request, victim: ClaimState, tally: Victims, entitled: bool
    ) -> bool:
        gang = victim.spec.gang
        if gang is not None:
            if gang.name in self._ledger.changes.fresh_gangs:
                return False
            members = self._ledger.gang_of(victim)
            if request.claim in members or any(other in tally for other in members):
                return False
            if any(member.grant and member.grant.tier == "firm" for member in members):
                return False
        reason = self._rights.reason(victim, entitled)
        if reason is not None:
            tally[victim] = reason
        return reason is not None

    def _settle(
        self, wish: Request, request: Request, node: Node, tally: Victims
    ) -> tuple[Spot, Victims] | None:
        """The fewest of the tally with which the claim fits, if revoking those is allowed."""
        if self._fit(wish, node, tally) is None:
            return None
        dearest_first = list(reversed(tally))
        tries = [(dearest_first, False), (list(tally), False)]
        if node.spec.reservations and "guarantee" in tally.values():
            # Sparing those who borrowed its reservation would push it out of its right to revoke.
            tries.append((dearest_first, True))
        for order, as_owner in tries:
            kept = dict(tally)
            for goal in (wish, request) if wish is not request else (request,):
                for victim in order:
                    if victim in kept:
                        spot = self._fit(goal, node, [v for v in kept if v is not victim])
                        if spot is not None and (spot.entitled or not as_owner):
                            del kept[victim]
            spot = self._fit(request, node, kept)
            if spot is not None and self._may_revoke(spot, kept):
                return spot, kept
        return None

    def _may_revoke(self, spot: Spot, victims: Victims) -> bool:
        if "guarantee" in victims.values() and not spot.entitled:
            return False
        everyone = self.victims | victims
        unfair = self._members(v for v, reason in everyone.items() if reason == "fairness")
        return self._rights.is_fair(unfair) and self._rights.stays_within_limit(
            self._members(everyone)
        )

    def _is_entitled(self, request: Request, node: Node) -> bool:
        if not any(tier == "firm" for tier, _ in request.ways):
            return False
        if request.terms.inside:
            return True
        if request.claim.spec.device_claims:
            spot = self._fit(request, node, borrowers_on(self._ledger, [node]))
            return spot is not None and spot.entitled
        return any(
            role_is_within(request.role.name, owner)
            and reservations.is_inside_reservation(node, owner, request.demand.physical)
            for owner in node.spec.reservations
        )

    def _fit(
        self,
        request: Request,
        node: Node,
        victims: Iterable[ClaimState],
        despite_set_aside: bool = False,
    ) -> Spot | None:
        extra = [m for m in self._members(victims) if m.placed.node == node.name]
        if not self._gone and not _frees_enough(request, node, extra):
            return None
        room = self._room(node, extra)
        spec = request.claim.spec
        gone: tuple[ClaimState, ...] = ()
        if spec.host_ports or spec.device_claims:
            if node in self._seats_on:
                return None  # these are not in `room`, so members that need them get a node each
            before = (c for c in node.claims.values() if c.revoked or c in self._gone)
            gone = tuple(dict.fromkeys((*before, *extra)))
        spot = self._fitter.fit(request, node, room, gone)
        return spot if spot and (despite_set_aside or self._placer.allows(request, spot)) else None

    def _room(self, node: Node, extra: list[ClaimState]) -> Room:
        gone = [c for c in node.claims.values() if c in self._gone] if self._gone else []
        gone += [claim for claim in extra if claim not in self._gone]
        if not gone and node not in self._seats_on:
            return node.future_view()
        room = node.future_view().copy()
        for claim in gone:
            room.take(claim.placed, -1)
        for spot in self._seats_on.get(node, ()):
            room.take(spot)
        return room

    def _seats_hold(self, node: Node) -> bool:
        spots = self._seats_on.pop(node, [])
        room = self._room(node, []).copy()
        if spots:
            self._seats_on[node] = spots
        for request, spot in self.seats:
            if spot.node is node:
                if (again := self._fitter.fit(request, node, room)) is None:
                    return False
                if again.devices != spot.devices or again.reserved is not spot.reserved:
                    return False
                room.take(again)
        return True

    def _members(self, victims: Iterable[ClaimState]) -> list[ClaimState]:
        gangs = map(self._ledger.gang_of, victims)
        return [member for gang in gangs for member in gang if member.grant and not member.revoked]


def _gangs_at_their_highest(
    ledger: Ledger, borrowers: Iterable[ClaimState]
) -> Iterator[ClaimState]:
    """A gang goes whole, so each member takes its turn at the highest priority among them."""
    highest: dict[str, int] = {}
    deferred: list[tuple[tuple[int, int], ClaimState]] = []
    for claim in borrowers:
        while deferred and deferred[0][0] < _victim_order(claim):
            yield heappop(deferred)[1]
        if (gang := claim.spec.gang) is not None:
            if gang.name not in highest:
                highest[gang.name] = max(m.spec.priority for m in ledger.gang_of(claim))
            if highest[gang.name] > claim.spec.priority:
                heappush(deferred, ((highest[gang.name], -claim.placed.seq), claim))
                continue
        yield claim
    while deferred:
        yield heappop(deferred)[1]


def _frees_enough(request: Request, node: Node, victims: list[ClaimState]) -> bool:
    """A quick test of amounts alone, which most sets of victims fail."""
    free = node.future_view().free
    for name, amount in request.demand.physical.items:
        freed = [victim.spec.resources.amounts.get(name, 0) for victim in victims]
        if free.get(name, 0) + sum(freed) < amount:
            return False
    return True


def all_borrowers(ledger: Ledger) -> Iterator[ClaimState]:
    for priority in sorted(ledger.borrowers):
        yield from reversed(ledger.borrowers[priority].values())


def borrowers_on(ledger: Ledger, nodes: Iterable[Node]) -> list[ClaimState]:
    """In the order of `all_borrowers`."""
    found = [
        claim
        for node in nodes
        for claim in node.claims.values()
        if claim.name in ledger.borrowers.get(claim.spec.priority, ())
    ]
    return sorted(found, key=_victim_order)


def borrowers_of(ledger: Ledger, tops: list[Role]) -> Iterable[ClaimState]:
    """In the order of `all_borrowers`. Where they are many, the first few cost little."""
    if sum(len(top.borrowers) for top in tops) * 8 > sum(map(len, ledger.borrowers.values())):
        chosen, roles = set(tops), ledger.roles
        return (c for c in all_borrowers(ledger) if roles[c.spec.role].path[-1] in chosen)
    return sorted(
        (ledger.claims[name] for top in tops for name in top.borrowers), key=_victim_order
    )


def _victim_order(claim: ClaimState) -> tuple[int, int]:
    return claim.spec.priority, -claim.placed.seq
