"""Whether one claim may be bound on one node, and on what terms."""

from tallyard.allocation.fairness.quota import FREE_TERMS, NO_CHANGE, Drawn, Quota, Taken, Terms
from tallyard.allocation.fit import reservations
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.request import Blocked, Request, Spot, Way
from tallyard.allocation.fit.structured import DeviceSolver, Unsolvable
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.events import Claim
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
            covered = self._ledger.scavenged_resources()
            scavenged = Resources.of({n: a for n, a in physical.items if n in covered})
            physical -= scavenged
        return Demand(physical, scavenged, spec.constraints(), spec.links)

    def request(
        self,
        claim: ClaimState,
        tier: Tier | None = None,
        taken: Taken = NO_CHANGE,
        offered: bool = False,
    ) -> Request:
        """`tier` settles it for a claim that names none. What was `offered` firm is firm, even a
        part of it that no guarantee names."""
        spec, quota = claim.spec, self._quota
        role, demand, tier = (
            self._ledger.roles[spec.role],
            self.demand(spec, tier),
            tier or spec.tier,
        )
        terms = quota.terms(role, demand.physical, taken)
        request = Request(claim, role, demand, terms, self._ways(spec, tier, terms, offered), taken)
        if tier in (None, "firm") and self._ledger.tree.guaranteed and (kinds := quota.kinds()):
            request.by_kind = {}
            for kind in kinds:
                terms = quota.terms(role, demand.physical, taken, kind, spec.tolerations)
                request.by_kind[kind] = terms, self._ways(spec, tier, terms, offered)
            ways = (way for _, ways in request.by_kind.values() for way in ways)
            request.ways = tuple(sorted({*ways}, key=_preference))
        return request

    def request_without_rules(self, claim: ClaimState) -> Request:
        """To ask whether it would fit but for quota, reservations, plans and windows."""
        ways: tuple[Way, ...] = ((claim.spec.tier or "firm", "any"),)
        role, demand = self._ledger.roles[claim.spec.role], self.demand(claim.spec)
        return Request(claim, role, demand, FREE_TERMS, ways, NO_CHANGE)

    def terms_on(self, request: Request, node: Node) -> tuple[Terms, tuple[Way, ...]]:
        if request.by_kind is None:
            return request.terms, request.ways
        return request.by_kind[self._quota.kind_of(node)]

    def fit(self, request: Request, node: Node, overlay: Overlay | None = None) -> Spot | None:
        """The first way that works. Limits are for the caller to check."""
        for way in self.terms_on(request, node)[1]:
            if spot := self.fit_as(request, way, node, overlay):
                return spot
        return None

    def fit_as(
        self, request: Request, way: Way, node: Node, overlay: Overlay | None = None
    ) -> Spot | None:
        room = node.room if overlay is None else overlay.room(node)
        demand, spec = request.demand, request.claim.spec
        wanted = demand.physical
        if not fits_in(wanted.items, room.free) or wanted.ports & ~room.ports:
            return None
        if demand.scavenged.items and not fits_in(demand.scavenged.items, room.scavengeable):
            return None
        if spec.host_ports and self._ports_clash(spec, node, overlay):
            return None
        if spec.gang and spec.gang.apart and self._has_peer(request.claim, node, overlay):
            return None
        resources = spec.resources
        if spec.port_count:
            ports = reservations.choose_ports(node, room, spec, way[1])
            if ports is None:
                return None
            resources = Resources.of(resources.amounts, ports)
        devices: Devices | None = None
        for name, bank in room.banks.items():
            if amount := wanted.amounts.get(name):
                score = self._ledger.settings.device_score
                chosen = choose_devices(bank, amount, demand.links, score)
                if chosen is None:
                    return None
                devices = {name: chosen} if devices is None else devices | {name: chosen}
        terms = request.terms if request.by_kind is None else self.terms_on(request, node)[0]
        spot = Spot(node, way[0], resources, demand.scavenged, devices, terms.inside)
        if way[1] == "unreserved" and not node.spec.reservations and not spec.device_claims:
            return spot
        return spot if self._complete(request, way, spot, room, overlay) else None

    def admits(self, request: Request, node: Node) -> bool:
        constraints = request.demand.constraints
        return (
            not node.drained
            and constraints.selects(node.name, node.spec.labels)
            and constraints.tolerates(node.spec.taints)
        )

    def _ways(self, spec: Claim, tier: Tier | None, terms: Terms, offered: bool) -> tuple[Way, ...]:
        ledger = self._ledger
        by_default = ledger.settings.revocable_by_default and not offered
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
        self, request: Request, way: Way, spot: Spot, room: Room, overlay: Overlay | None
    ) -> bool:
        """Adds the reservation and structured devices, then checks what depends on them."""
        tier, scope = way
        node, wanted, spec = spot.node, request.demand.physical, request.claim.spec
        if spec.port_count:
            wanted = Resources.of(wanted.amounts, spot.resources.ports)
        if scope != "any" and (scope != "unreserved" or node.spec.reservations):
            drawn = reservations.draw(node, room, request.role.name, wanted, scope)
            if drawn is None:
                return False
            spot.reserved_for, spot.reserved = drawn
        if spec.device_claims and not self._allocate(spec, spot, overlay):
            return False
        if scope == "any":
            return True
        terms = self.terms_on(request, node)[0]
        if spot.allocations or (spot.reserved and (terms.short or terms.is_tight)):
            kind = self._quota.kind_of(node)
            part = Drawn(self._quota.kind_of(node, spot.reserved_for), spot.reserved.amounts)
            terms = self._quota.terms(
                request.role, spot.charge, request.taken, kind, spec.tolerations, part
            )
            spot.is_tight = terms.is_tight
        if spot.allocations:
            spot.inside = terms.inside
            if terms.over_limit and not (overlay and overlay.ignores_limits):
                request.block(Blocked("limit", terms.over_limit[0].name, terms.over_limit[1]))
                return False
        if tier == "firm" and spot.reserved_for is not None:
            beside = (overlay.lifted, overlay.seats.get(node, {}).values()) if overlay else ((), ())
            spot.inside_reservation = reservations.is_inside_reservation(
                node, spot.reserved_for, wanted, *beside
            )
        if tier == "firm" and not self._may_be_firm(spot, terms):
            request.block(Blocked("guarantee", resource=terms.short[0].name if terms.short else ""))
            return False
        return True

    def _may_be_firm(self, spot: Spot, terms: Terms) -> bool:
        is_plain = spot.reserved_for is None and not spot.allocations
        if self._ledger.settings.revocable_by_default and not spot.entitled and not is_plain:
            return False
        return all(spot.reserved.amounts.get(part.name, 0) >= part.wanted for part in terms.short)

    def _allocate(self, spec: Claim, spot: Spot, overlay: Overlay | None) -> bool:
        view = None if overlay is None else overlay.inventory(spot.node)
        try:
            allocations = self.solver.solve(spec.device_claims, spot.node, view)
        except Unsolvable:
            return False
        spot.allocations = allocations or ()
        return allocations is not None

    def _has_peer(self, member: ClaimState, node: Node, overlay: Overlay | None) -> bool:
        others = (overlay or Overlay(self._ledger, self._quota)).residents(node)
        return any(other is not member and other.spec.gang == member.spec.gang for other in others)

    def _ports_clash(self, spec: Claim, node: Node, overlay: Overlay | None) -> bool:
        others = (overlay or Overlay(self._ledger, self._quota)).residents(node)
        taken = [port for other in others for port in other.spec.host_ports]
        return any(mine.clashes_with(theirs) for mine in spec.host_ports for theirs in taken)


def _preference(way: Way) -> tuple[bool, int]:
    return way[0] != "firm", ("own", "unreserved", "borrowed").index(way[1])
