"""Offers what waiting claims have left free, and rescinds offers that could no longer be made."""

from collections.abc import Iterable, Iterator

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.offerable import Offerable, free_in, room_for, scaled, unoffered
from tallyard.allocation.fit.request import Spot
from tallyard.allocation.phases.round import Round
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.room import Room
from tallyard.ledger.state import Framework
from tallyard.ledger.timers import Key
from tallyard.model.commands import Offer, Rescind
from tallyard.model.constraints import Constraints
from tallyard.model.resources import Resources
from tallyard.model.values import Basis, Tier

TIERS: tuple[Tier, ...] = ("firm", "lent", "scavenged")

_Option = tuple[Role, Framework, Resources, Resources, str | None, Resources]
"""What the node has for the role, what quota leaves of that, and the reservation that is in it."""


class Offerer:
    def __init__(self, round: Round, shares: Shares, quota: Quota, calendar: Calendar) -> None:
        self._round = round
        self._ledger = round.ledger
        self._shares = shares
        self._quota = quota
        self._offerable = Offerable(round.ledger, calendar)
        self._order = shares.new_order()
        self._held_back: dict[Node, None] = {}
        """Nodes of which quota kept something from being offered."""
        self._tiers: set[str] = set()
        self._is_new = True

    def rescind_void(self, overdue: list[Key]) -> None:
        void_offers = self._ledger.changes.void_offers
        for offer, reason in void_offers.values():
            self._rescind(offer, reason)
        void_offers.clear()
        for kind, name, *_ in overdue:
            if kind == "offer" and name in self._ledger.offers:
                self._rescind(self._ledger.offers[name], "timeout")

    def rescind_in_the_way(self, spot: Spot, room: Room) -> None:
        """The offers whose resources a claim needs. Older ones stay if they can."""
        doomed = []
        for scavenged, wanted in ((False, spot.resources - spot.scavenged), (True, spot.scavenged)):
            free = free_in(room, scavenged)
            for offer in spot.node.offers.values():
                if (offer.tier == "scavenged") != scavenged:
                    continue
                if wanted - (free - offer.resources) is wanted - free:
                    free -= offer.resources
                else:
                    doomed.append(offer)
        for offer in doomed:
            self._rescind(offer, "claimed")

    def decide(self) -> None:
        ledger, changes = self._ledger, self._ledger.changes
        if not ledger.frameworks and not self._order.members:
            self._held_back.clear()
            return
        everything = self._is_new or changes.frameworks or changes.policy
        self._is_new = False
        self._follow_subscriptions(everything)
        self._rescind_unsound(list(ledger.nodes.values() if everything else changes.touched))
        nodes = dict.fromkeys(ledger.nodes.values()) if everything else dict(changes.touched)
        if changes.charged or changes.reshaped or ledger.inventory.version:
            nodes, self._held_back = nodes | self._held_back, {}
        before = ledger.command_seq
        self._offer_all(nodes)
        # A role may be offered its reservation though a guarantee had counted on that.
        if ledger.reserved_roles and ledger.command_seq > before:
            self._offer_all(self._rescind_unsound(()))

    def _offer_all(self, nodes: Iterable[Node]) -> None:
        for node in sorted(nodes, key=lambda node: node.slot):
            if self._ledger.nodes.get(node.name) is node and not node.drained:
                for tier in TIERS:
                    while self._offer_next(node, tier):
                        pass

    def _follow_subscriptions(self, changed: bool) -> None:
        ledger, order = self._ledger, self._order
        if changed or len(order.members) != len(ledger.subscribers):
            roles = dict.fromkeys(map(ledger.roles.__getitem__, ledger.subscribers))
            for role in [role for role in order.members if role not in roles]:
                order.remove(role)
            for role in [role for role in roles if role not in order.members]:
                order.add(role)
        if changed:
            capabilities = (f.spec.capabilities for f in ledger.frameworks.values())
            self._tiers = {"firm"}.union(*capabilities)

    def _rescind_unsound(self, nodes: Iterable[Node]) -> dict[Node, None]:
        """Returns the nodes that have lost an offer."""
        suspects = {name: offer for node in nodes for name, offer in node.offers.items()}
        suspects |= {offer.offer: offer for offer in self._offerable.in_doubt()}
        freed: dict[Node, None] = {}
        for offer in sorted(suspects.values(), key=lambda offer: -offer.seq):
            if reason := self._flaw(offer):
                self._rescind(offer, reason)
                freed[self._ledger.nodes[offer.node]] = None
        return freed

    def _flaw(self, offer: Offer) -> str | None:
        ledger, offerable = self._ledger, self._offerable
        node, role = ledger.nodes[offer.node], ledger.roles[offer.role]
        framework = ledger.frameworks[offer.framework]
        if node.drained:
            return "drain"
        if not _wants(framework, node, offer.tier):
            return "framework"
        there, owner, reserved = room_for(node, role, offer.tier, offer)
        if not offer.resources <= there:
            return "supply" if offer.tier == "scavenged" else "capacity"
        if not offer.resources <= offerable.beside_plan(node, offer.tier, there, offer):
            return "set_aside"
        allowed = offerable.within_quota(
            node, role, framework, offer.tier, there, owner, reserved, offer
        )
        return None if offer.resources <= allowed else "quota"

    def _offer_next(self, node: Node, tier: Tier) -> bool:
        if tier not in self._tiers or not unoffered(node, tier == "scavenged", None):
            return False
        self._shares.sync()
        served = {offer.role for offer in node.offers.values() if offer.tier == tier}
        options = self._options(node, tier, served)
        chosen = next(options, None)
        if chosen is None:
            return False
        role, framework, there, resources, owner, reserved = chosen
        if resources is not there:
            cut = there - resources
            for other in options:
                # Another role could take what this one cannot, and needs the rest to use it.
                if other[3].amounts.keys() & cut.amounts.keys():
                    if part := scaled(there, resources, node):
                        resources = part
                    else:
                        role, framework, there, resources, owner, reserved = other
                        resources = scaled(there, resources, node) or resources
                    break
        reserved -= reserved - resources
        self._round.command(
            Offer,
            offer=f"o{self._ledger.command_seq + 1}",
            framework=framework.spec.framework,
            role=role.name,
            node=node.name,
            tier=tier,
            basis=self._basis(node, role, tier, resources, reserved),
            resources=resources,
            reserved_for=owner if reserved else None,
            reserved=reserved,
            labels=node.spec.labels if "labels" in framework.spec.capabilities else {},
        )
        return True

    def _options(self, node: Node, tier: Tier, served: set[str]) -> Iterator[_Option]:
        """What each willing role could be offered, in the fair order."""
        offerable = self._offerable
        for role in self._order:
            framework = None if role.name in served else self._framework_for(node, role, tier)
            if framework is None:
                continue
            there, owner, reserved = room_for(node, role, tier, None)
            there = offerable.beside_plan(node, tier, there, None)
            if not there and not node.spec.reservations:
                return
            resources = offerable.within_quota(
                node, role, framework, tier, there, owner, reserved, None
            )
            if resources is not there:
                self._held_back[node] = None
            if resources:
                yield role, framework, there, resources, owner, reserved

    def _framework_for(self, node: Node, role: Role, tier: Tier) -> Framework | None:
        willing = [
            framework
            for framework in self._ledger.subscribers[role.name].values()
            if role.name not in framework.suppressed
            and (node.name, tier, role.name) not in framework.refusals
            and _wants(framework, node, tier)
        ]
        return min(willing, key=lambda f: (f.turn, f.spec.framework), default=None)

    def _basis(
        self, node: Node, role: Role, tier: Tier, resources: Resources, reserved: Resources
    ) -> Basis:
        if tier != "firm":
            return "share"
        if reserved:
            return "reservation"
        terms = self._quota.terms(role, resources, kind=self._quota.kind_of(node))
        return "guarantee" if terms.inside else "share"

    def _rescind(self, offer: Offer, reason: str) -> None:
        self._round.command(Rescind, offer=offer.offer, reason=reason, framework=offer.framework)


def _wants(framework: Framework, node: Node, tier: Tier) -> bool:
    if tier != "firm" and tier not in framework.spec.capabilities:
        return False
    taints = node.spec.taints
    return not taints or Constraints(tolerations=framework.spec.tolerations).tolerates(taints)
