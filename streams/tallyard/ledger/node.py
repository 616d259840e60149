"""A node that is up, and everything that lies on it."""

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.room import Bank, Room
from tallyard.model.commands import Offer
from tallyard.model.events import NodeUp
from tallyard.model.notes import Hold
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources


class Node:
    __slots__ = (
        "aside_for", "claims", "drained", "future", "heard", "holds", "name", "offered",
        "offers", "room", "slot", "spec", "supply", "unhealthy", "unhealthy_absent", "usable",
        "yielding",
    )  # fmt: skip

    def __init__(self, spec: NodeUp, slot: int, heard: int) -> None:
        self.spec = spec
        self.name = spec.node
        self.slot = slot
        """The lowest number free when it came up. It is its row in arrays, and breaks ties."""
        self.heard = heard
        """When its last event came, on the ledger's `uptime` clock."""
        self.drained = False
        self.unhealthy: dict[str, int] = {}
        self.unhealthy_absent: tuple[tuple[str, str], ...] = ()
        """Resource and stable name of failed devices that the node no longer lists."""
        self.usable: Amounts = spec.resources.amounts
        """Its capacity less unhealthy devices."""
        self.claims: dict[str, ClaimState] = {}
        self.holds: dict[str, Hold] = {}
        self.offers: dict[str, Offer] = {}
        self.aside_for: ClaimState | None = None
        self.supply: Resources = NOTHING
        """Scavenged supply, the part already bound included."""
        self.yielding: Amounts = {}
        """What could come free without a firm claim ending: lent, or revoked already."""
        self.offered: Amounts = {}
        """Open firm and lent offers. `room` ignores them, since a claim may rescind them."""
        self.room = self.empty_room()
        """What a claim could be given now."""
        self.future: Room | None = None
        """Kept by `future_view`, and forgotten at any change."""

    def empty_room(self) -> Room:
        capacity, banks = self.spec.resources, {}
        for name in self.spec.device_resources():
            count = capacity.amounts.get(name, 0) // UNIT
            healthy = ((1 << count) - 1) & ~self.unhealthy.get(name, 0)
            banks[name] = Bank(count, healthy, self.spec.topology.get(name))
        return Room(dict(capacity.amounts), capacity.ports, banks, dict(self.supply.amounts))

    def future_room(self) -> Room:
        """What will be left once revoked claims have gone and those they yield to have come."""
        room = self.empty_room()
        for claim in self.claims.values():
            if claim.revoked is None:
                room.take(claim.placed)
        for hold in self.holds.values():
            room.take(hold)
        return room

    def future_view(self) -> Room:
        """`future_room` for those who only read it."""
        if self.future is None:
            self.future = self.future_room()
        return self.future

    def recount(self) -> None:
        room = self.empty_room()
        healthy = {name: bank.healthy.bit_count() * UNIT for name, bank in room.banks.items()}
        self.usable = self.spec.resources.amounts
        if self.unhealthy:
            self.usable = self.usable | healthy
        for claim in self.claims.values():
            room.take(claim.placed)
        if self.holds:
            room.narrow_to(self.future_room())
        self.room = room
