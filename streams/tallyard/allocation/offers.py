"""Offers what waiting claims have left free, and rescinds offers that could no longer be made."""

from collections.abc import Iterable

from tallyard.allocation.quota import Quota
from tallyard.allocation.request import Spot
from tallyard.allocation.reservations import unreserved, unused_reservations
from tallyard.allocation.round import Round
from tallyard.allocation.shares import Shares
from tallyard.ledger import accounts
from tallyard.ledger.node import Node
from tallyard.ledger.offer_changes import charge_offer
from tallyard.ledger.roles import Role
from tallyard.ledger.state import Framework
from tallyard.ledger.timers import Key
from tallyard.model.commands import Offer, Rescind
from tallyard.model.constraints import Constraints
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources, is_device_name
from tallyard.model.values import Basis, Tier, role_is_within

TIERS: tuple[Tier, ...] = ("firm", "lent", "scavenged")


class Offerer:
    def __init__(self, round: Round, shares: Shares, quota: Quota) -> None:
        self._round = round
        self._ledger = round.ledger
        self._shares = shares
        self._quota = quota
        self._order = shares.new_order()
        self._held_back: dict[Node, None] = {}
        """Nodes of which quota kept something from being offered."""
        self._is_new = True

    def rescind_void(self, overdue: list[Key]) -> None:
        void_offers = self._ledger.changes.void_offers
        for offer, reason in void_offers.values():
            self._rescind(offer, reason)
        void_offers.clear()
        for kind, name, *_ in overdue:
            if kind == "offer" and name in self._ledger.offers:
                self._rescind(self._ledger.offers[name], "timeout")

    def in_the_way(self, spot: Spot) -> list[Offer]:
        """The offers whose resources a claim needs. Older ones stay if they can."""
        doomed = []
        for scavenged, wanted in ((False, spot.resources - spot.scavenged), (True, spot.scavenged)):
            free = _free(spot.node, scavenged)
            for offer in spot.node.offers.values():
                if (offer.tier == "scavenged") != scavenged:
                    continue
                if wanted - (free - offer.resources) is wanted - free:
                    free -= offer.resources
                else:
                    doomed.append(offer)
        return doomed

    def rescind(self, offers: Iterable[Offer], reason: str) -> None:
        for offer in offers:
            self._rescind(offer, reason)

    def decide(self, quota_moved: bool) -> None:
        ledger, changes = self._ledger, self._ledger.changes
        if not ledger.frameworks and not self._order.members:
            self._held_back.clear()
            return
        everything = self._is_new or changes.frameworks or changes.policy
        self._is_new = False
        self._follow_subscriptions(everything)
        self._rescind_unsound(list(ledger.nodes.values() if everything else changes.touched))
        nodes = dict.fromkeys(ledger.nodes.values()) if everything else dict(changes.touched)
        if quota_moved or changes.eased:
            nodes, self._held_back = nodes | self._held_back, {}
        for node in sorted(nodes, key=lambda node: node.slot):
            if ledger.nodes.get(node.name) is node and _may_be_offered(node):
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

    def _rescind_unsound(self, nodes: Iterable[Node]) -> None:
        suspects = {name: offer for node in nodes for name, offer in node.offers.items()}
        if self._quota_is_strained():
            suspects = dict(self._ledger.offers)
        for offer in sorted(suspects.values(), key=lambda offer: -offer.seq):
            if reason := self._flaw(offer):
                self._rescind(offer, reason)

    def _quota_is_strained(self) -> bool:
        """Whether offers on nodes that did not change may have become too large."""
        ledger = self._ledger
        if not ledger.offers or not (ledger.tree.limited or ledger.tree.guaranteed):
            return False
        self._shares.sync()
        over = any(
            role.offered.get(name, 0) > max(0, most - role.used.get(name, 0))
            for role in ledger.tree.limited.values()
            if role.offered
            for name, most in role.limit.items()
        )
        short = any(self._slack(name) < 0 for name in self._shares.guarantees.owed)
        return over or short or ledger.settings.revocable_by_default

    def _flaw(self, offer: Offer) -> str | None:
        ledger = self._ledger
        node, role = ledger.nodes[offer.node], ledger.roles[offer.role]
        if not _may_be_offered(node):
            return "drain" if node.drained else "set_aside"
        if not _wants(ledger.frameworks[offer.framework], node, offer.tier):
            return "framework"
        with accounts.what_if(ledger):
            charge_offer(ledger, offer, -1)
            there, reserved = self._room_for(node, role, offer.tier, offer)
            allowed = self._within_quota(role, offer.tier, there, reserved[1])
            charge_offer(ledger, offer, 1)
        if not offer.resources <= there:
            return "supply" if offer.tier == "scavenged" else "capacity"
        return None if offer.resources <= allowed else "quota"

    def _offer_next(self, node: Node, tier: Tier) -> bool:
        if not _unoffered(node, tier == "scavenged", None):
            return False
        self._shares.sync()
        served = {offer.role for offer in node.offers.values() if offer.tier == tier}
        for role in self._order:
            framework = None if role.name in served else self._framework_for(node, role, tier)
            if framework is None:
                continue
            there, (owner, reserved) = self._room_for(node, role, tier, None)
            resources = self._within_quota(role, tier, there, reserved)
            if resources is not there:
                self._held_back[node] = None
            if resources:
                reserved -= reserved - resources
                self._round.command(
                    Offer,
                    offer=f"o{self._ledger.command_seq + 1}",
                    framework=framework.spec.framework,
                    role=role.name,
                    node=node.name,
                    tier=tier,
                    basis=self._basis(role, tier, resources, reserved),
                    resources=resources,
                    reserved_for=owner if reserved else None,
                    reserved=reserved,
                )
                return True
        return False

    def _framework_for(self, node: Node, role: Role, tier: Tier) -> Framework | None:
        willing = [
            framework
            for framework in self._ledger.subscribers[role.name].values()
            if role.name not in framework.suppressed
            and (node.name, tier, role.name) not in framework.refusals
            and _wants(framework, node, tier)
        ]
        return min(willing, key=lambda f: (f.turn, f.spec.framework), default=None)

    def _room_for(
        self, node: Node, role: Role, tier: Tier, besides: Offer | None
    ) -> tuple[Resources, tuple[str | None, Resources]]:
        """What the node has for the role, and the reservation that is part of it."""
        there = _unoffered(node, tier == "scavenged", besides)
        if tier == "scavenged" or not node.spec.reservations:
            return there, (None, NOTHING)
        unused = unused_reservations(node, node.room)
        open_to_all = unreserved(node.room, unused)
        for other in node.offers.values():
            if other is not besides and other.tier != "scavenged":
                drawn = NOTHING
                if other.reserved_for in unused:
                    drawn = other.reserved - (other.reserved - unused[other.reserved_for])
                    unused[other.reserved_for] -= drawn
                open_to_all -= other.resources - drawn
        owners = sorted(unused, key=lambda owner: not role_is_within(role.name, owner))
        usable = [
            o for o in owners if unused[o] and (tier == "lent" or role_is_within(role.name, o))
        ]
        if besides is not None:
            usable = [owner for owner in usable if owner == besides.reserved_for]
        owner = usable[0] if usable else None
        reserved = unused[owner] if owner is not None else NOTHING
        return there - (there - (open_to_all + reserved)), (owner, reserved)

    def _within_quota(
        self, role: Role, tier: Tier, there: Resources, reserved: Resources
    ) -> Resources:
        ledger = self._ledger
        by_default = tier == "firm" and ledger.settings.revocable_by_default
        if tier == "scavenged" or not (ledger.tree.limited or ledger.tree.guaranteed or by_default):
            return there
        self._shares.sync()
        amounts: Amounts = {}
        covered = False
        for name, amount in there.items:
            for level in role.path:
                if name in level.limit:
                    taken = level.used.get(name, 0) + level.offered.get(name, 0)
                    amount = min(amount, level.limit[name] - taken)
            is_own = False
            if tier == "firm":
                amount, is_own = self._firm_part(role, name, amount, reserved.amounts.get(name, 0))
            amounts[name] = amount - amount % UNIT if self._is_device(name) else amount
            covered |= is_own and amounts[name] > 0
        return NOTHING if by_default and not covered else Resources.of(amounts, there.ports)

    def _firm_part(self, role: Role, name: str, amount: int, reserved: int) -> tuple[int, bool]:
        """How much may be firm, and whether a guarantee or reservation names the resource."""
        guarantees = self._shares.guarantees_after_offers
        allowance = guarantees.allowance(role, name)
        named = reserved > 0 or any(name in level.guarantee for level in role.path)
        if named and self._ledger.settings.revocable_by_default:
            amount = min(amount, max(allowance, reserved))
        elif guarantees.owed.get(name, 0) > allowance:
            amount = min(amount, max(allowance + max(0, self._slack(name)), reserved))
        return amount, named

    def _slack(self, name: str) -> int:
        owed = self._shares.guarantees_after_offers.owed.get(name, 0)
        return self._quota.outside_firm(name) - self._ledger.offered_firm.get(name, 0) - owed

    def _basis(self, role: Role, tier: Tier, resources: Resources, reserved: Resources) -> Basis:
        if tier != "firm":
            return "share"
        if reserved:
            return "reservation"
        return "guarantee" if self._quota.terms(role, resources).inside else "share"

    def _is_device(self, name: str) -> bool:
        return is_device_name(name) or name in self._ledger.listed_devices

    def _rescind(self, offer: Offer, reason: str) -> None:
        self._round.command(Rescind, offer=offer.offer, reason=reason, framework=offer.framework)


def _may_be_offered(node: Node) -> bool:
    return not node.drained and node.aside_for is None


def _wants(framework: Framework, node: Node, tier: Tier) -> bool:
    if tier != "firm" and tier not in framework.spec.capabilities:
        return False
    taints = node.spec.taints
    return not taints or Constraints(tolerations=framework.spec.tolerations).tolerates(taints)


def _free(node: Node, scavenged: bool) -> Resources:
    room = node.room
    if scavenged:
        return Resources.of({n: a for n, a in room.scavengeable.items() if n not in room.banks})
    return Resources.of(room.free, room.ports)


def _unoffered(node: Node, scavenged: bool, besides: Offer | None) -> Resources:
    """Devices are offered whole."""
    left = _free(node, scavenged)
    if not scavenged and node.room.banks:
        amounts = dict(left.amounts)
        for name, bank in node.room.banks.items():
            amounts[name] = min(amounts.get(name, 0) // UNIT, bank.whole.bit_count()) * UNIT
        left = Resources.of(amounts, left.ports)
    for offer in node.offers.values():
        if offer is not besides and (offer.tier == "scavenged") == scavenged:
            left -= offer.resources
    return left
