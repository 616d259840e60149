"""What undrained nodes have beyond firm use, which is what guarantees are met from.

Nodes that every guarantee treats alike are of one kind, and are counted together. What is
reserved on them for one role is a kind of its own.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tallyard.compiling import Words
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role, lineage
from tallyard.model.commands import Grant, Offer
from tallyard.model.constraints import Constraints, Taint
from tallyard.model.events import NodeUp, selector_key
from tallyard.model.notes import Hold
from tallyard.model.resources import Amounts, add_amounts

Selector = tuple[tuple[str, tuple[str, ...]], ...]


class Kind(NamedTuple):
    taints: tuple[Taint, ...]
    devices: frozenset[str]
    selectors: frozenset[Selector]
    """Those of the roles' selectors that it matches."""
    reserved_for: str | None = None


class _Counted(NamedTuple):
    spec: NodeUp
    kind: int
    outside: dict[int, Amounts]
    """By kind: the node's own, and its reservations'."""
    structured: Amounts
    confined: dict[str, Amounts]


def selectors_of(role: Role) -> frozenset[Selector]:
    """A child's guarantee is part of its parent's, so the parent's selector confines it too."""
    specs = (level.spec for level in role.path)
    return frozenset(selector_key(spec.selector) for spec in specs if spec and spec.selector)


def kind_of(node: Node, selectors: frozenset[Selector]) -> Kind:
    spec = node.spec
    return Kind(
        tuple(taint for taint in spec.taints if taint.effect != "PreferNoSchedule"),
        frozenset(node.room.banks),
        frozenset(s for s in selectors if Constraints(selector=s).selects(node.name, spec.labels)),
    )


def by_reservation(
    node: Node, left: Amounts, firm: Sequence[Grant | Hold | Offer] = ()
) -> Iterator[tuple[str | None, Amounts]]:
    """Splits what that firm use leaves of the node by the role that it is reserved for."""
    rest = {name: amount for name, amount in left.items() if amount > 0}
    for role, reserved in sorted(node.spec.reservations.items()):
        unused = dict(reserved.amounts)
        for footprint in firm:
            if footprint.reserved_for == role:
                add_amounts(unused, footprint.reserved.items, -1)
        part = {name: min(a, rest[name]) for name, a in unused.items() if a > 0 and name in rest}
        add_amounts(rest, part.items(), -1)
        yield role, part
    yield None, rest


class Supply:
    def __init__(self, ledger: Ledger, count_offers: bool) -> None:
        self._ledger = ledger
        self._count_offers = count_offers
        self.changed = ledger.changes.rows.follow()
        self.start_afresh()

    def start_afresh(self) -> None:
        ledger = self._ledger
        self.kinds: list[Kind] = []
        self.outside: list[Amounts] = []
        """By kind."""
        self.populated: dict[int, int] = {}
        """How many nodes, or reservations, each kind has."""
        self.kind_of: Words = np.zeros(len(ledger.slots), np.int64)
        self.confined: dict[str, Amounts] = {}
        """For guarantees that a selector confines, the firm use on the nodes that match."""
        self._total: Amounts = {}
        self._numbers: dict[Kind, int] = {}
        self._counted: dict[int, _Counted] = {}
        roles = ledger.tree.guaranteed.items() if ledger.tree.confining else ()
        self._confining = {name: found for name, role in roles if (found := selectors_of(role))}
        self._selectors = frozenset().union(*self._confining.values())
        self.changed.is_lost = True

    @property
    def is_uniform(self) -> bool:
        """Whether any node may be assumed to help any guarantee."""
        if len(self.populated) > 1 or self._selectors:
            return False
        return not any(self.kinds[kind].taints for kind in self.populated)

    def kind_at(self, node: Node, reserved_for: str | None) -> int:
        kind = int(self.kind_of[node.slot])
        if reserved_for not in node.spec.reservations:
            return kind
        return self._number(self.kinds[kind]._replace(reserved_for=reserved_for))

    def total(self, name: str) -> int:
        return self._total.get(name, 0) + self._ledger.inventory.totals.get(name, 0)

    def sync(self) -> list[str]:
        """Returns the roles whose confined use changed."""
        slots, changed, moved = self._ledger.slots, self.changed, list[str]()
        if changed.is_lost or len(self.kinds) > 2 * len(self.populated) + 64:
            moved += self.confined
            self.start_afresh()
            changed.update(dict.fromkeys(range(len(slots))))
        if len(slots) > len(self.kind_of):
            self.kind_of = np.resize(self.kind_of, len(slots))
        for slot in changed:
            before, node = self._counted.pop(slot, None), slots[slot]
            after = None if node is None else self._count(node, before)
            if after is not None:
                self._counted[slot] = after
            if after != before:
                for counted, sign in ((before, -1), (after, 1)):
                    if counted is not None:
                        self._add(counted, sign)
                        moved += counted.confined
            self.kind_of[slot] = after.kind if after else 0
        changed.clear()
        changed.is_lost = False
        return moved

    def _add(self, counted: _Counted, sign: int) -> None:
        add_amounts(self._total, counted.structured.items(), -sign)
        for kind, outside in counted.outside.items():
            add_amounts(self.outside[kind], outside.items(), sign)
            add_amounts(self._total, outside.items(), sign)
            if count := self.populated.get(kind, 0) + sign:
                self.populated[kind] = count
            else:
                del self.populated[kind]
        for role, amounts in counted.confined.items():
            add_amounts(self.confined.setdefault(role, {}), amounts.items(), sign)

    def _count(self, node: Node, before: _Counted | None) -> _Counted:
        ledger = self._ledger
        is_same = before is not None and before.spec is node.spec
        kind = before.kind if before and is_same else self._number(kind_of(node, self._selectors))
        counted = _Counted(node.spec, kind, {}, {}, {})
        firm: list[Grant | Hold | Offer] = []
        is_plain = not (node.holds or node.unhealthy or node.spec.reservations or self._selectors)
        if is_plain and not ledger.inventory.version:
            left = dict(node.room.free)
            add_amounts(left, node.lent.items())
        else:
            left = dict(node.usable)
            footprints: list[tuple[str, Grant | Hold]] = [
                *((claim.spec.role, claim.placed) for claim in node.claims.values()),
                *((ledger.claims[name].spec.role, hold) for name, hold in node.holds.items()),
            ]
            for role, footprint in footprints:
                if footprint.tier == "firm":
                    firm.append(footprint)
                    add_amounts(left, footprint.resources.items, -1)
                    structured = ledger.inventory.charge(footprint.allocations)
                    add_amounts(counted.structured, structured.items)
                    self._confine(counted, role, charged(ledger, footprint).amounts)
        for offer in node.offers.values() if self._count_offers else ():
            if offer.tier == "firm":
                firm.append(offer)
                add_amounts(left, offer.resources.items, -1)
                self._confine(counted, offer.role, offer.resources.amounts)
        for owner, part in by_reservation(node, {} if node.drained else left, firm):
            number = self._number(self.kinds[kind]._replace(reserved_for=owner)) if owner else kind
            counted.outside[number] = part
        return counted

    def _confine(self, counted: _Counted, role: str, amounts: Amounts) -> None:
        for name in lineage(role) if self._confining else ():
            selectors = self._confining.get(name)
            if selectors and selectors <= self.kinds[counted.kind].selectors:
                add_amounts(counted.confined.setdefault(name, {}), amounts.items())

    def _number(self, kind: Kind) -> int:
        if kind not in self._numbers:
            self._numbers[kind] = len(self.kinds)
            self.kinds.append(kind)
            self.outside.append({})
        return self._numbers[kind]
