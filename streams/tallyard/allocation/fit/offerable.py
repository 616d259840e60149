"""How large an offer may be: what a node has left, within plans, limits and guarantees."""

from collections.abc import Iterator
from fractions import Fraction

from tallyard.allocation.fairness.quota import NO_CHANGE, Drawn, Quota, Taken
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.reservations import unreserved, unused_reservations
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.room import Room
from tallyard.ledger.state import Framework
from tallyard.model.commands import Offer
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources
from tallyard.model.values import Tier, role_is_within


class Offerable:
    """`besides` is an open offer that is being judged, and so counts as not made."""

    def __init__(self, ledger: Ledger, calendar: Calendar) -> None:
        self._ledger = ledger
        self._calendar = calendar
        self._quota = Quota(ledger, count_offers=True)

    def in_doubt(self) -> list[Offer]:
        """The offers that changes on other nodes may have made too large."""
        ledger = self._ledger
        if not ledger.offers or not (ledger.tree.limited or ledger.tree.guaranteed):
            return []
        limited = [role for role in ledger.tree.limited.values() if role.offered]
        over = {n for role in limited for n in role.limit if self._under_limit(role, n) < 0}
        short = over.union(self._short_for_guarantees(limited))
        by_default = ledger.settings.revocable_by_default
        return [
            offer
            for offer in (ledger.offers.values() if short or by_default else ())
            if (by_default and offer.tier == "firm")
            or not (short if offer.tier == "firm" else over).isdisjoint(offer.resources.amounts)
        ]

    def _short_for_guarantees(self, limited: list[Role]) -> Iterator[str]:
        """The resources of which firm use and firm offers leave the guarantees too little."""
        ledger, quota, guarantees = self._ledger, self._quota, self._quota.guarantees
        if not ledger.tree.guaranteed:
            return
        kinds = quota.kinds()
        for role in limited:
            for name, owed in guarantees.below.get(role, {}).items():
                if name in role.limit and role.limit[name] - guarantees.firm_use(role, name) < owed:
                    yield name
        groups = {each.spec.tolerations for each in ledger.frameworks.values()} if kinds else ()
        for name in {name for amounts in guarantees.owed.values() for name in amounts}:
            is_short = guarantees.supply.total(name) < guarantees.owed_anywhere.get(name, 0)
            # Guarantees lack something on a kind of node if they would need one more thousandth.
            spare = (
                quota.headroom(name, g, {}, {kind: -1})[kind] for g in groups for kind in kinds
            )
            if is_short or not all(spare):
                yield name

    def beside_plan(
        self, node: Node, tier: Tier, there: Resources, besides: Offer | None
    ) -> Resources:
        """Nobody knows how long what is accepted will run, so it must fit beside the plan."""
        if node.planned_for is None:
            return there
        beside = self._calendar.beside(node)
        if beside is None or tier == "scavenged":
            return NOTHING if beside is None else there
        others = [
            o.resources for o in node.offers.values() if o is not besides and o.tier != "scavenged"
        ]
        amounts = dict(there.amounts)
        for name in beside.keys() & amounts.keys():
            left = beside[name] - sum(other.amounts.get(name, 0) for other in others)
            amounts[name] = min(
                amounts[name], left - left % UNIT if name in node.room.banks else left
            )
        return Resources.of(amounts, there.ports)

    def within_quota(
        self,
        node: Node,
        role: Role,
        framework: Framework,
        tier: Tier,
        there: Resources,
        owner: str | None,
        reserved: Resources,
        besides: Offer | None,
    ) -> Resources:
        ledger, quota = self._ledger, self._quota
        by_default = tier == "firm" and ledger.settings.revocable_by_default
        if tier == "scavenged" or not (ledger.tree.limited or ledger.tree.guaranteed or by_default):
            return there
        kind, taken = quota.kind_of(node), NO_CHANGE
        drawn = Drawn(quota.kind_of(node, owner) if reserved else kind, reserved.amounts)
        if besides is not None:
            taken = Taken()
            quota.count(taken, node, besides, besides.resources, -1)
        amounts: Amounts = {}
        is_covered = False
        for name, amount in there.items:
            for level in role.path:
                if name in level.limit:
                    amount = min(amount, self._under_limit(level, name) - taken.used.get(name, 0))
            own = reserved.amounts.get(name, 0)
            is_named = own > 0 or any(name in level.guarantee for level in role.path)
            if tier == "firm":
                covered, most = 0, amount
                if ledger.tree.guaranteed:
                    tolerations = framework.spec.tolerations
                    covered, most, *_ = quota.allowance(role, name, taken, kind, tolerations, drawn)
                amount = min(
                    amount, max(min(covered, most) if is_named and by_default else most, own)
                )
            amounts[name] = amount - amount % UNIT if name in node.room.banks else amount
            is_covered |= is_named and amounts[name] > 0
        return NOTHING if by_default and not is_covered else Resources.of(amounts, there.ports)

    def _under_limit(self, level: Role, name: str) -> int:
        left = level.limit[name] - level.used.get(name, 0)
        for owner in self._calendar.plans_under(level) if self._ledger.planned else ():
            if owner.plan is not None:
                left = min(left, self._calendar.beside_limit(level, owner.plan).get(name, left))
        return max(left, 0) - level.offered.get(name, 0)


def scaled(there: Resources, allowed: Resources, node: Node) -> Resources:
    """Every resource cut as far as the one that quota cuts most."""
    parts = (Fraction(allowed.amounts.get(name, 0), amount) for name, amount in there.items)
    part = min(parts, default=Fraction(1))
    amounts = {name: int(amount * part) for name, amount in there.items}
    amounts |= {
        name: amounts[name] - amounts[name] % UNIT for name in node.room.banks if name in amounts
    }
    rest = there.ports
    for _ in range(-int(-there.ports.bit_count() * part // 1)):
        rest &= rest - 1
    return Resources.of(amounts, there.ports ^ rest)


def room_for(
    node: Node, role: Role, tier: Tier, besides: Offer | None
) -> tuple[Resources, str | None, Resources]:
    """What the node has for the role, and the reservation that is part of it."""
    there = unoffered(node, tier == "scavenged", besides)
    if tier == "scavenged" or not node.spec.reservations:
        return there, None, NOTHING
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
    usable = [o for o in owners if unused[o] and (tier == "lent" or role_is_within(role.name, o))]
    if besides is not None:
        usable = [owner for owner in usable if owner == besides.reserved_for]
    owner = usable[0] if usable else None
    reserved = unused[owner] if owner is not None else NOTHING
    if besides is not None:  # the rest of the reservation may be offered to another
        reserved -= reserved - besides.reserved
    return there - (there - (open_to_all + reserved)), owner, reserved


def free_in(room: Room, scavenged: bool) -> Resources:
    return Resources.of(room.scavengeable) if scavenged else Resources.of(room.free, room.ports)


def unoffered(node: Node, scavenged: bool, besides: Offer | None) -> Resources:
    """Devices are offered whole."""
    left = free_in(node.room, scavenged)
    if not scavenged and node.room.banks:
        amounts = dict(left.amounts)
        for name, bank in node.room.banks.items():
            amounts[name] = min(amounts.get(name, 0) // UNIT, bank.whole.bit_count()) * UNIT
        left = Resources.of(amounts, left.ports)
    for offer in node.offers.values():
        if offer is not besides and (offer.tier == "scavenged") == scavenged:
            left -= offer.resources
    return left
