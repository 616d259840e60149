"""The fewest moves of claims that would leave a node empty. It changes nothing."""

from collections.abc import Iterator

import msgspec

from tallyard.allocation.fairness.quota import FREE_TERMS, NO_CHANGE
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.request import Request, Spot, Way
from tallyard.allocation.scheduler import Scheduler
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.resources import Resources
from tallyard.model.values import Devices
from tallyard.placement.demand import Demand
from tallyard.placement.index import SKIP, Skip

MOST_STEPS = 200_000
MOST_DETOURS = 2
"""How many claims of other nodes may be moved to make room."""
_STEPS_A_NODE = 10_000


class Move(msgspec.Struct, frozen=True, omit_defaults=True, rename={"source": "from"}):
    claim: str
    source: str
    to: str
    resources: Resources
    devices: Devices | None = None


class Proposal(msgspec.Struct, frozen=True):
    pool: str
    node: str | None
    """The node that the moves would free; None if no way was found."""
    moves: tuple[Move, ...]
    """Each fits once those before it have been made."""
    already_empty: int
    complete: bool
    """False if the search was cut short, so that a shorter way may exist."""


def propose(ledger: Ledger, scheduler: Scheduler, candidates: list[Node]) -> Proposal:
    """Claims go only to nodes that are in use, since filling an empty one would gain nothing."""
    search = _Search(ledger, scheduler)
    in_use = [node for node in candidates if node.holds or _staying(node)]
    movable = [node for node in in_use if not node.holds and all(map(_is_movable, _staying(node)))]
    movable.sort(key=lambda node: (len(_staying(node)), node.slot))
    best: tuple[str, list[Move]] | None = None
    for detours in range(MOST_DETOURS + 1):
        for node in movable:
            if best is not None and len(_staying(node)) + detours >= len(best[1]):
                break
            if (moves := search.empty(node, detours)) is not None:
                best = node.name, moves
    name, moves = best or (None, [])
    return Proposal(ledger.pool, name, tuple(moves), len(candidates) - len(in_use), search.complete)


def _staying(node: Node) -> list[ClaimState]:
    return [claim for claim in node.claims.values() if claim.revoked is None]


def _is_movable(claim: ClaimState) -> bool:
    """Others may share a claim's structured devices, so those stay where they are."""
    return not claim.spec.device_claims and claim.spec.blocked is None


class _Search:
    def __init__(self, ledger: Ledger, scheduler: Scheduler) -> None:
        self._ledger, self._index, self._fitter = ledger, scheduler.index, scheduler.fitter
        self.complete = True
        self._steps = self._limit = 0
        self._overlay = Overlay(ledger, scheduler.quota)
        self._quota = scheduler.quota
        self._made: dict[ClaimState, Spot] = {}

    def empty(self, node: Node, detours: int) -> list[Move] | None:
        self._freed, self._limit = node, min(MOST_STEPS, self._steps + _STEPS_A_NODE)
        self._overlay, self._made = Overlay(self._ledger, self._quota), {}
        claims = sorted(_staying(node), key=lambda claim: (-_bulk(node, claim), claim.arrival))
        self._targets_tried = len(claims) + detours
        if not self._place(claims, detours):
            return None
        return [
            Move(claim.name, claim.placed.node, spot.node.name, spot.resources, spot.devices)
            for claim, spot in self._made.items()
        ]

    def _place(self, claims: list[ClaimState], detours: int) -> bool:
        """Depth first, with a stack of its own since a node may hold thousands of claims."""
        stack = [self._options(claims[0], detours)]
        while stack:
            left = next(stack[-1], None)
            if left is None:
                stack.pop()
            elif len(stack) == len(claims):
                return True
            else:
                stack.append(self._options(claims[len(stack)], left))
        return False

    def _options(self, claim: ClaimState, detours: int) -> Iterator[int]:
        """Makes each possible move in turn, undoing the last; yields the detours still allowed."""
        for _ in self._moves(claim):
            yield detours
        if not detours:
            return
        for node in self._index.nearest(self._demand(claim)):
            if self._spent():
                return
            if self._is_target(claim, node):
                yield from self._after_clearing(claim, node, _staying(node), detours)

    def _after_clearing(
        self, claim: ClaimState, node: Node, others: list[ClaimState], detours: int
    ) -> Iterator[int]:
        for number, other in enumerate(others):
            if other in self._made or not _is_movable(other):
                continue
            for _ in self._moves(other):
                if (spot := self._spot(claim, node)) is not None:
                    yield from (detours - 1 for _ in self._make(claim, spot))
                if detours > 1:
                    yield from self._after_clearing(claim, node, others[number + 1 :], detours - 1)

    def _moves(self, claim: ClaimState) -> Iterator[None]:
        """The other moves can spoil only so many targets, so one more than that is enough."""
        moves = self._made.items()
        changed = dict.fromkeys(
            n for c, s in moves for n in (s.node, self._ledger.nodes[c.placed.node])
        )
        spots = [spot for node in changed if (spot := self._spot(claim, node)) is not None]
        wanted = len(spots) + self._targets_tried

        def collect(node: Node) -> bool | Skip:
            if node not in changed and (spot := self._spot(claim, node)) is not None:
                spots.append(spot)
            return len(spots) >= wanted or self._spent() or SKIP

        if not self._spent():
            self._index.first(self._demand(claim), collect, "defrag")
        for spot in spots:
            if self._spent():
                return
            yield from self._make(claim, spot)

    def _make(self, claim: ClaimState, spot: Spot) -> Iterator[None]:
        self._overlay.remove(claim)
        self._overlay.seat(claim, spot)
        self._made[claim] = spot
        yield
        del self._made[claim]
        self._overlay.unseat(claim, spot.node)
        self._overlay.restore(claim)

    def _demand(self, claim: ClaimState) -> Demand:
        grant, spec = claim.placed, claim.spec
        physical = spec.resources - grant.scavenged
        return Demand(physical, grant.scavenged, spec.constraints(), spec.links)

    def _is_target(self, claim: ClaimState, node: Node) -> bool:
        home, gang = self._ledger.nodes[claim.placed.node], claim.spec.gang
        if node in (self._freed, home) or not _staying(node) or node.holds or node.planned_for:
            return False
        same = gang and gang.same
        return not same or node.spec.labels.get(same) == home.spec.labels.get(same)

    def _spot(self, claim: ClaimState, node: Node) -> Spot | None:
        self._steps += 1
        # A move leaves every role's use as it is, so quota is not asked; reservations are.
        ways: tuple[Way, ...] = (("lent", "own"), ("lent", "unreserved"))
        if claim.placed.tier != "firm":
            ways += (("lent", "borrowed"),)
        role = self._ledger.roles[claim.spec.role]
        request = Request(claim, role, self._demand(claim), FREE_TERMS, ways, NO_CHANGE)
        if not self._is_target(claim, node) or not self._fitter.admits(request, node):
            return None
        return self._fitter.fit(request, node, self._overlay)

    def _spent(self) -> bool:
        self._steps += 1
        self.complete &= self._steps < self._limit
        return self._steps >= self._limit


def _bulk(node: Node, claim: ClaimState) -> int:
    """Its largest part of the node, in thousandths: the bulkiest is the likeliest not to fit."""
    capacity = node.spec.resources.amounts
    parts = (1000 * amount // capacity.get(name, 1) for name, amount in claim.spec.resources.items)
    return max(parts, default=0)
