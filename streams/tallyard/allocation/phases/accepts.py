"""Checks an `accept`, and seats its claims on the offers' node, all or none."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.placer import Placer
from tallyard.allocation.fit.request import Seating, Spot
from tallyard.allocation.phases.admission import Admission
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.claim_changes import new_claim
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.offer_changes import accepted_claims
from tallyard.ledger.room import Room
from tallyard.model.commands import Offer
from tallyard.model.events import Accept, Claim
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING
from tallyard.model.values import Tier, excerpt


class Accepts:
    def __init__(
        self, ledger: Ledger, quota: Quota, admission: Admission, fitter: Fitter, placer: Placer
    ) -> None:
        self._ledger = ledger
        self._quota = quota
        self._admission = admission
        self._fitter = fitter
        self._placer = placer
        self._agreed: list[tuple[str, dict[str, tuple[Claim, Tier]]]] = []

    def problem(self, event: Accept) -> str | None:
        """The reason to reject it. If there is none, the accept is kept for `take_agreed`."""
        if problem := self._offers_problem(event):
            return problem
        offers = [self._ledger.offers[name] for name in event.offers]
        specs = accepted_claims(self._ledger, event)
        if problem := self._claims_problem(event, specs):
            return f"claims: {problem}"
        tiers = self._tiers(offers, specs)
        if isinstance(tiers, str):
            return f"claims: {tiers}"
        claims = [(new_claim(self._ledger, spec), tier) for spec, tier in tiers.values()]
        if (seating := self._seat(offers[0].node, claims, offers)) is None:
            return (
                "claims: they cannot all be bound on the offers' node: "
                "check selectors, links, shares of devices, reservations, quota, plans and windows"
            )
        self._agreed.append((offers[0].node, {c.name: tiers[c.name] for c, _ in seating}))
        return None

    def take_agreed(self) -> list[tuple[str, dict[str, tuple[Claim, Tier]]]]:
        """Where there are reservations, borrowers go last, or they could take what was offered
        firm to a later accept."""
        agreed, self._agreed = self._agreed, []
        if self._ledger.reserved_roles:
            agreed.sort(key=lambda each: all(tier != "firm" for _, tier in each[1].values()))
        return agreed

    def seating(self, node: str, tiers: dict[str, tuple[Claim, Tier]]) -> Seating:
        """Empty if a later event of the round took the room: they then wait like other claims."""
        waiting = self._ledger.waiting
        claims = [
            (waiting[name], tier)
            for name, (spec, tier) in tiers.items()
            if name in waiting and waiting[name].spec == spec
        ]
        whole = len(claims) == len(tiers) or not any(claim.spec.gang for claim, _ in claims)
        return (whole and self._seat(node, claims, [])) or []

    def _offers_problem(self, event: Accept) -> str | None:
        if not event.offers or len(set(event.offers)) < len(event.offers):
            return "offers: name at least one offer, and each once"
        offers = []
        for name in event.offers:
            offer = self._ledger.offers.get(name)
            if offer is None or offer.framework != event.framework:
                return f"offers: {excerpt(name)} is not an open offer of {excerpt(event.framework)}"
            offers.append(offer)
        if len({(offer.node, offer.role) for offer in offers}) > 1:
            return "offers: only offers of one node and one role may be joined"
        return None

    def _claims_problem(self, event: Accept, specs: list[Claim]) -> str | None:
        names = Counter(spec.claim for spec in specs)
        gangs = Counter((s.gang, s.tier, s.prebind) for s in specs if s.gang is not None)
        for given, spec in zip(event.claims, specs, strict=True):
            name = excerpt(spec.claim)
            if (
                names[spec.claim] > 1
                or spec.claim in self._ledger.claims
                or spec.claim in self._ledger.task_of
            ):
                return f"the name {name} is in use; give each claim a new one"
            if given.role not in ("*", spec.role):
                return f"{name} is charged to the offers' role; leave `role` out"
            if spec.adopt is not None or spec.device_claims:
                return f"{name}: `adopt` and `device_claims` need a `claim` event"
            if spec.job or spec.port_count:
                return f"{name}: `job` and `port_count` need a `claim` event"
            if spec.gang is not None and (
                gangs[spec.gang, spec.tier, spec.prebind]
                not in range(spec.gang.size, (spec.gang.max or spec.gang.size) + 1)
                or spec.gang.name in self._ledger.gangs
            ):
                return f"{name}: a gang in an accept must be whole and new, and its members agree"
            if problem := self._admission.claim_problem(spec):
                return f"{name}: {problem}"
        return None

    def _tiers(
        self, offers: list[Offer], specs: list[Claim]
    ) -> dict[str, tuple[Claim, Tier]] | str:
        """A claim that names no tier is firm if the firm offers cover it, and else lent."""
        left = {
            tier: sum((offer.resources for offer in offers if offer.tier == tier), NOTHING)
            for tier in ("firm", "lent", "scavenged")
        }
        only_scavenged = not left["firm"] and not left["lent"]
        tiers: dict[str, tuple[Claim, Tier]] = {}
        for spec in sorted(specs, key=lambda spec: {"firm": 0, None: 1}.get(spec.tier, 2)):
            tier = spec.tier or ("firm" if spec.resources <= left["firm"] else "lent")
            if spec.tier is None and only_scavenged:
                tier = "scavenged"
            demand = self._fitter.demand(spec, tier)
            from_firm = demand.physical - (NOTHING if tier == "firm" else left["lent"])
            if not (from_firm <= left["firm"] and demand.scavenged <= left["scavenged"]):
                return f"the resources of {excerpt(spec.claim)} exceed the offers that it may use"
            left["lent"] -= demand.physical - from_firm
            left["firm"] -= from_firm
            left["scavenged"] -= demand.scavenged
            tiers[spec.claim] = spec, tier
        return {spec.claim: tiers[spec.claim] for spec in specs}

    def _seat(
        self, node_name: str, claims: list[tuple[ClaimState, Tier]], offers: list[Offer]
    ) -> Seating | None:
        """Beside the node's other offers, unless the round's events have left no room for both."""
        node = self._ledger.nodes.get(node_name)
        if node is None:
            return None
        largest_first = sorted(claims, key=lambda c: _device_amounts(c[0], node.room.banks))
        others = [o for o in node.offers.values() if o not in offers and o.tier != "scavenged"]
        for kept in (others, []) if others else ([],):
            for order in (claims, largest_first):
                seating = self._seat_in_order(node, _room_beside(node, kept), order)
                if seating is not None and (not offers or _opens_only_offered(seating, offers)):
                    return seating
        return None

    def _seat_in_order(
        self, node: Node, room: Room, claims: list[tuple[ClaimState, Tier]]
    ) -> Seating | None:
        overlay, only = Overlay(self._ledger, self._quota), np.array([node.slot])
        overlay.rooms[node] = room
        for claim, tier in claims:
            request = self._fitter.request(claim, tier, overlay.taken, offered=True)
            if (spot := self._placer.find(request, overlay, only)) is None:
                return None
            overlay.seat(claim, spot)
        return list(overlay.seats.get(node, {}).items())


def _room_beside(node: Node, offers: list[Offer]) -> Room:
    room = node.room.copy()
    for o in offers:
        room.take(Spot(node, o.tier, o.resources, NOTHING, None, False, o.reserved_for, o.reserved))
    return room


def _opens_only_offered(seating: Seating, offers: list[Offer]) -> bool:
    """Three shares of 0.6 add up to less than two devices, and take three."""
    opened = {
        (name, device)
        for _, spot in seating
        for name, devices in (spot.devices or {}).items()
        for device in devices
        if spot.node.room.banks[name].whole >> device & 1
    }
    return all(
        count * UNIT <= sum(offer.resources.amounts.get(name, 0) for offer in offers)
        for name, count in Counter(name for name, _ in opened).items()
    )


def _device_amounts(claim: ClaimState, devices: Iterable[str]) -> list[int]:
    return [-claim.spec.resources.amounts.get(name, 0) for name in devices]
