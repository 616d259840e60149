"""Whether one claim may be bound on one node, and on what terms."""

from tallyard.allocation import reservations
from tallyard.allocation.quota import FREE_TERMS, Quota, Terms
from tallyard.allocation.request import Request, Spot, Way
from tallyard.allocation.structured import DeviceSolver, Unsolvable
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.events import Claim
from tallyard.model.ports import HostPort
from tallyard.model.resources import NOTHING, Resources, fits_in
from tallyard.model.values import Devices, Tier, role_is_within
from tallyard.placement.demand import Demand
from tallyard.placement.devices import choose_devices

_PLAINLY_FIRM: tuple[Way, ...] = (("firm", "unreserved"),)


class Fitter:
    def __init__(self, ledger: Ledger, quota: Quota) -> None:
        self._ledger = ledger
        self._quota = quota
        self.solver = DeviceSolver(ledger.inventory)

    def demand(self, spec: Claim, tier: Tier | None = None) -> Demand:
        physical, scavenged = spec.resources, NOTHING
        if (tier or spec.tier) == "scavenged":
            ledger = self._ledger
            covered = ledger.settings.oversubscription.covered() - ledger.listed_devices.keys()
            scavenged = Resources.of({n: a for n, a in physical.items if n in covered})
            physical -= scavenged
        return Demand(physical, scavenged, spec.constraints(), spec.links)

    def request(
        self,
        claim: ClaimState,
        demand: Demand | None = None,
        tier: Tier | None = None,
        terms: Terms | None = None,
    ) -> Request:
        """`tier` settles it for a claim that names none; `terms` stand in for its own."""
        spec = claim.spec
        role = self._ledger.roles[spec.role]
        demand = demand or self.demand(spec, tier)
        if terms is None:
            terms = self._quota.terms(role, demand.physical)
        return Request(claim, role, demand, terms, self._ways(spec, tier or spec.tier, terms))

    def offered_request(self, claim: ClaimState, tier: Tier) -> Request:
        """What a firm offer holds is firm, even a part of it that no guarantee names."""
        request = self.request(claim, tier=tier)
        if tier == "firm" and not request.terms.short and _PLAINLY_FIRM[0] not in request.ways:
            request.ways += _PLAINLY_FIRM
        return request

    def request_without_rules(self, claim: ClaimState) -> Request:
        """To ask whether it would fit but for quota and reservations."""
        role, ways = self._ledger.roles[claim.spec.role], ((claim.spec.tier or "firm", "any"),)
        return Request(claim, role, self.demand(claim.spec), FREE_TERMS, ways)  # type: ignore[arg-type]

    def fit(
        self, request: Request, node: Node, room: Room, gone: tuple[ClaimState, ...] = ()
    ) -> Spot | None:
        """The first way that works. `room` already leaves out the claims that are `gone`."""
        for way in request.ways:
            if spot := self.fit_as(request, way, node, room, gone):
                return spot
        return None

    def fit_as(
        self, request: Request, way: Way, node: Node, room: Room, gone: tuple[ClaimState, ...] = ()
    ) -> Spot | None:
        demand, spec = request.demand, request.claim.spec
        wanted = demand.physical
        if not fits_in(wanted.items, room.free) or wanted.ports & ~room.ports:
            return None
        if demand.scavenged.items and not fits_in(demand.scavenged.items, room.scavengeable):
            return None
        if spec.host_ports and self._ports_clash(spec.host_ports, node, gone):
            return None
        devices: Devices | None = None
        for name, bank in room.banks.items():
            if amount := wanted.amounts.get(name):
                score = self._ledger.settings.device_score
                chosen = choose_devices(bank, amount, demand.links, score)
                if chosen is None:
                    return None
                devices = {name: chosen} if devices is None else devices | {name: chosen}
        spot = Spot(node, way[0], spec.resources, demand.scavenged, devices, request.terms.inside)
        if way[1] == "unreserved" and not node.spec.reservations and not spec.device_claims:
            return spot
        return spot if self._complete(request, way, spot, room, gone) else None

    def admits(self, request: Request, node: Node) -> bool:
        constraints = request.demand.constraints
        return (
            not node.drained
            and constraints.selects(node.name, node.spec.labels)
            and constraints.tolerates(node.spec.taints)
        )

    def _ways(self, spec: Claim, tier: Tier | None, terms: Terms) -> tuple[Way, ...]:
        ledger = self._ledger
        by_default = ledger.settings.revocable_by_default
        if tier in (None, "firm") and not (by_default or ledger.reserved_roles or terms.short):
            return _PLAINLY_FIRM
        has_own = bool(ledger.reserved_roles) and any(
            role_is_within(spec.role, owner) for owner in ledger.reserved_roles
        )
        ways: list[Way] = []
        if tier in (None, "firm"):
            if has_own:
                ways.append(("firm", "own"))
            # Structured devices count only once chosen, so for them `_complete` decides.
            covered = terms.inside and not terms.short
            if covered or (not terms.short and (not by_default or spec.device_claims)):
                ways.append(("firm", "unreserved"))
            if tier == "firm" or not by_default or covered:
                return tuple(ways)
        soft: Tier = tier or "lent"
        if has_own:
            ways.append((soft, "own"))
        ways.append((soft, "unreserved"))
        if ledger.reserved_roles:
            ways.append((soft, "borrowed"))
        return tuple(ways)

    def _complete(
        self, request: Request, way: Way, spot: Spot, room: Room, gone: tuple[ClaimState, ...]
    ) -> bool:
        """Adds the reservation and structured devices, then checks what depends on them."""
        tier, scope = way
        node, wanted, terms = spot.node, request.demand.physical, request.terms
        if scope != "any":
            drawn = reservations.draw(node, room, request.role.name, wanted, scope)
            if drawn is None:
                return False
            spot.reserved_for, spot.reserved = drawn
        if request.claim.spec.device_claims and not self._allocate(request, spot, gone):
            return False
        if scope == "any":
            return True
        if spot.allocations:
            terms = self._quota.terms(request.role, wanted + Inventory.charge(spot.allocations))
            spot.inside = terms.inside
        if tier == "firm" and spot.reserved_for is not None:
            spot.inside_reservation = reservations.is_inside_reservation(
                node, spot.reserved_for, wanted
            )
        allowed = not (spot.allocations and terms.over_limit) and (
            tier != "firm" or self._may_be_firm(spot, terms)
        )
        request.is_special |= not allowed
        return allowed

    def _may_be_firm(self, spot: Spot, terms: Terms) -> bool:
        if self._ledger.settings.revocable_by_default and not spot.entitled:
            return False
        return all(spot.reserved.amounts.get(part.name, 0) >= part.wanted for part in terms.short)

    def _allocate(self, request: Request, spot: Spot, gone: tuple[ClaimState, ...]) -> bool:
        view = self._ledger.inventory.without([c.placed for c in gone]) if gone else None
        try:
            allocations = self.solver.solve(request.claim.spec.device_claims, spot.node, view)
        except Unsolvable:
            return False
        spot.allocations = allocations or ()
        return allocations is not None

    def _ports_clash(
        self, wanted: tuple[HostPort, ...], node: Node, gone: tuple[ClaimState, ...]
    ) -> bool:
        others = [*node.claims.values(), *map(self._ledger.claims.__getitem__, node.holds)]
        taken = [port for other in others if other not in gone for port in other.spec.host_ports]
        return any(mine.clashes_with(theirs) for mine in wanted for theirs in taken)


def is_set_aside(claim: ClaimState, spot: Spot) -> bool:
    """Whether the spot's node is kept from this claim for one that starves."""
    owner = spot.node.aside_for
    if owner is None or spot.entitled or claim.arrival <= owner.arrival:
        return False
    if claim.spec.priority > owner.spec.priority:
        return False
    mine, theirs = claim.spec.gang, owner.spec.gang
    return mine is None or theirs is None or mine.name != theirs.name
