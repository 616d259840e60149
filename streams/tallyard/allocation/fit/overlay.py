"""The pool as it would be after some supposed changes. The ledger is only read."""

from collections.abc import Iterable
from typing import Literal

from tallyard.allocation.fairness.quota import ANYWHERE, Quota, Taken
from tallyard.allocation.fit.request import Spot
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.resources import Resources

When = Literal["now", "future", "empty"]
"""As the nodes are; once revoked claims have gone; or with no claims at all."""


class Overlay:
    """For claims of one role, which may use what is held for them."""

    def __init__(
        self, ledger: Ledger, quota: Quota, claims: Iterable[ClaimState] = (), when: When = "now"
    ) -> None:
        self._ledger = ledger
        self._quota = quota
        self.when = when
        self.ignores_limits = when != "now"
        """What is used under a limit by then is for the caller to say."""
        self._counts_use = bool(ledger.tree.guaranteed or ledger.tree.limited)
        self.lifted = {claim.name: claim.hold for claim in claims if claim.hold is not None}
        self._inventory: Inventory | None = None
        self._cleared: set[Node] = set()
        self.rooms: dict[Node, Room] = {}
        self.seats: dict[Node, dict[ClaimState, Spot]] = {}
        self.gone: dict[ClaimState, None] = {}
        self.taken = Taken()
        for hold in self.lifted.values():
            node = ledger.nodes[hold.node]
            if when != "empty" and node not in self.rooms:
                count = node.count_room if when == "now" else node.future_room
                self.rooms[node] = count(self.lifted)
            if self._counts_use:
                quota.count(self.taken, node, hold, charged(ledger, hold), -1)

    def room(self, node: Node) -> Room:
        """Do not change it."""
        room = self.rooms.get(node)
        if room is not None:
            return room
        if self.when == "empty":
            return node.empty_room()
        return node.room if self.when == "now" else node.future_view()

    def residents(self, node: Node) -> list[ClaimState]:
        """Those that run there, or have room held or a seat."""
        seated = list(self.seats.get(node, ()))
        if self.when == "empty":
            return seated
        holders = (
            self._ledger.claims[name]
            for name, hold in node.holds.items()
            if name not in self.lifted and not (hold.soft and self.when == "now")
        )
        staying = (c for c in node.claims.values() if not self._has_left(c) and c not in self.gone)
        return [*staying, *holders, *seated]

    def inventory(self, node: Node) -> Inventory:
        """As it is for claims on this node."""
        if self._inventory is None:
            live, is_empty = self._ledger.inventory, self.when == "empty"
            self._inventory = live.unused_twin() if is_empty else live.without(self.lifted.values())
        if self.when == "future" and node not in self._cleared:
            self._cleared.add(node)
            for claim in filter(self._has_left, node.claims.values()):
                self._inventory.give_back(claim.placed)
        return self._inventory

    def shares_devices_with(self, claim: ClaimState) -> bool:
        """Whether one of its device claims has been given devices here."""
        view = self._inventory
        return view is not None and any(
            view.allocation_of(c.name) for c in claim.spec.device_claims
        )

    def expect(self, resources: Resources, sign: int = 1) -> None:
        """Counts in the role's use a member that has no seat yet."""
        if self._counts_use:
            self.taken.add(resources.items, sign, ANYWHERE, True)

    def seat(self, claim: ClaimState, spot: Spot) -> None:
        self.seats.setdefault(spot.node, {})[claim] = spot
        self._take(spot, 1)

    def unseat(self, claim: ClaimState, node: Node) -> Spot:
        spot = self.seats[node].pop(claim)
        self._take(spot, -1)
        return spot

    def remove(self, claim: ClaimState) -> None:
        """Supposes that a running claim has ended."""
        self.gone[claim] = None
        node = self._ledger.nodes[claim.placed.node]
        self._own_room(node).take(claim.placed, -1)
        if claim.placed.allocations:
            self.inventory(node).give_back(claim.placed)

    def restore(self, claim: ClaimState) -> None:
        del self.gone[claim]
        node = self._ledger.nodes[claim.placed.node]
        self._own_room(node).take(claim.placed)
        if claim.placed.allocations:
            self.inventory(node).take(claim.placed)

    def _has_left(self, claim: ClaimState) -> bool:
        return self.when == "future" and claim.leaving

    def _take(self, spot: Spot, sign: int) -> None:
        self._own_room(spot.node).take(spot, sign)
        if spot.allocations:
            inventory = self.inventory(spot.node)
            (inventory.take if sign > 0 else inventory.give_back)(spot)
        if self._counts_use:
            self._quota.count(self.taken, spot.node, spot, spot.charge, sign)

    def _own_room(self, node: Node) -> Room:
        if node not in self.rooms:
            self.rooms[node] = self.room(node).copy()
        return self.rooms[node]
