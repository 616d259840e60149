"""A node that is up, and everything that lies on it."""

from collections.abc import Container, Iterable

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.room import Bank, Room
from tallyard.model.commands import Offer
from tallyard.model.events import Claim, NodeUp, Window
from tallyard.model.notes import Hold
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources


class Node:
    __slots__ = (
        "announced", "claims", "cordoned", "detected", "drained", "future", "heard", "holds",
        "lent", "name", "offered", "offers", "planned_for", "room", "slot", "spec", "supply",
        "unhealthy", "unhealthy_absent", "upcoming", "usable",
    )  # fmt: skip

    def __init__(self, spec: NodeUp, slot: int, heard: int) -> None:
        self.announced = spec
        self.spec = spec
        """What was announced, but wholly reserved while a window books the node."""
        self.name = spec.node
        self.slot = slot
        """The lowest number free when it came up. It is its row in arrays, and breaks ties."""
        self.heard = heard
        """When its last event came, on the ledger's `uptime` clock."""
        self.cordoned = False
        """Whether a `node_drain` holds."""
        self.drained = False
        """Whether it is cordoned, or in maintenance."""
        self.upcoming: tuple[Window, ...] = ()
        """Its windows that have not begun, the soonest first."""
        self.unhealthy: dict[str, int] = {}
        self.unhealthy_absent: tuple[tuple[str, str], ...] = ()
        """Resource and stable name of failed devices that the node no longer lists."""
        self.detected: tuple[tuple[str, str], ...] = ()
        """Resource and stable name, or number, of failed devices that only a monitor reported."""
        self.usable: Amounts = spec.resources.amounts
        """Its capacity less unhealthy devices."""
        self.claims: dict[str, ClaimState] = {}
        self.holds: dict[str, Hold] = {}
        self.offers: dict[str, Offer] = {}
        self.planned_for: ClaimState | None = None
        self.supply: Resources = NOTHING
        """Scavenged supply, the part already bound included."""
        self.lent: Amounts = {}
        """What claims that are not firm take of its resources."""
        self.offered: Amounts = {}
        """Open firm and lent offers. `room` ignores them, since a claim may rescind them."""
        self.room = self.empty_room()
        """What a claim could be given now."""
        self.future: Room | None = None
        """Kept by `future_view`, and forgotten at any change."""

    def beyond_volume_limit(self, spec: Claim, residents: Iterable[ClaimState]) -> str | None:
        """A driver of whose volumes the claim would attach more than the node allows."""
        limited = [each for each in spec.volumes or () if each in self.spec.volume_limits]
        others = [each.spec.volumes for each in residents if each.spec.volumes] if limited else []
        for driver in limited:
            attached = {volume for volumes in others for volume in volumes.get(driver, ())}
            fresh = set((spec.volumes or {})[driver]) - attached
            if fresh and len(attached) + len(fresh) > self.spec.volume_limits[driver]:
                return driver
        return None

    def empty_room(self) -> Room:
        capacity, banks = self.spec.resources, {}
        for name in self.spec.device_resources():
            count = capacity.amounts.get(name, 0) // UNIT
            healthy = ((1 << count) - 1) & ~self.unhealthy.get(name, 0)
            banks[name] = Bank(count, healthy, self.spec.topology.get(name))
        # Devices are never scavenged, whatever a fixed supply names.
        supply = {name: amount for name, amount in self.supply.items if name not in banks}
        return Room(dict(capacity.amounts), capacity.ports, banks, supply)

    def future_room(self, lifted: Container[str] = ()) -> Room:
        """What will be left once revoked claims have gone and those they yield to have come.

        The holds of the claims named in `lifted` are left out.
        """
        room = self._room_once_revoked_have_gone()
        for name, hold in self.holds.items():
            if name not in lifted:
                room.take(hold)
        return room

    def future_view(self) -> Room:
        """`future_room` for those who only read it."""
        if self.future is None:
            differs = self.holds or any(claim.revoked for claim in self.claims.values())
            self.future = self.future_room() if differs else self.room
        return self.future

    def count_room(self, lifted: Container[str] = ()) -> Room:
        room = self._room_once_revoked_have_gone()
        holds = [hold for name, hold in self.holds.items() if name not in lifted and not hold.soft]
        later = room.copy() if holds else room
        for claim in self.claims.values():
            if claim.leaving:
                room.take(claim.placed)
        for hold in holds:
            later.take(hold)
        if holds:
            room.narrow_to(later)
        return room

    def _room_once_revoked_have_gone(self) -> Room:
        room = self.empty_room()
        for claim in self.claims.values():
            if not claim.leaving:
                room.take(claim.placed)
        return room

    def recount(self) -> None:
        self.room, self.future = self.count_room(), None
        self.usable = self.spec.resources.amounts
        if self.unhealthy:
            banks = self.room.banks.items()
            self.usable = self.usable | {n: bank.healthy.bit_count() * UNIT for n, bank in banks}
