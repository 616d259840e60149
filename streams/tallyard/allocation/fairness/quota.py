"""What limits and guarantees say about charging resources to a role."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from tallyard.allocation.fairness.guarantees import Guarantees, Owner
from tallyard.allocation.fairness.headroom import UNBOUNDED, headroom
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.constraints import Toleration
from tallyard.model.resources import Amounts, Resources, add_amounts, is_device_name
from tallyard.model.values import Tier

ANYWHERE = -1
"""Stands for a kind of node that is not chosen yet, and is taken to be the best."""

_NONE: Amounts = {}


class Shortfall(NamedTuple):
    """Firm use of this resource would eat into other roles' guarantees."""

    name: str
    wanted: int
    most: int
    under: Role | None
    """The role whose limit leaves too little for them; None if the pool does."""


class Terms(NamedTuple):
    over_limit: tuple[Role, str] | None = None
    inside: bool = False
    """Whether firm use would be inside a guarantee."""
    short: tuple[Shortfall, ...] = ()
    is_tight: bool = False
    """Whether other guarantees need this kind of node, though its own lets it take it."""


FREE_TERMS = Terms()


class Allowance(NamedTuple):
    """Of one resource, for one role."""

    covered: int
    """How much more firm use its guarantees cover."""
    most: int
    """How much more may be firm."""
    under: Role | None
    harmless: int
    """How much takes nothing that another guarantee needs of this kind of node."""


class Drawn(NamedTuple):
    """The part of a charge that a reservation gives."""

    kind: int
    amounts: Amounts


_UNRESERVED = Drawn(ANYWHERE, _NONE)


class Use(Protocol):
    """A spot, a hold or an offer."""

    @property
    def tier(self) -> Tier: ...
    @property
    def reserved_for(self) -> str | None: ...
    @property
    def reserved(self) -> Resources: ...


class Taken:
    """A supposed change in one role's use."""

    __slots__ = ("firm", "used")

    def __init__(self) -> None:
        self.used: Amounts = {}
        self.firm: dict[int, Amounts] = {}
        """By kind of node."""

    def add(self, items: Iterable[tuple[str, int]], sign: int, kind: int, firm: bool) -> None:
        add_amounts(self.used, items, sign)
        if firm:
            add_amounts(self.firm.setdefault(kind, {}), items, sign)


NO_CHANGE = Taken()


class Quota:
    """With `count_offers`, firm offers count as firm use."""

    def __init__(self, ledger: Ledger, count_offers: bool = False) -> None:
        self._ledger = ledger
        self.guarantees = Guarantees(ledger, count_offers)
        self._supply = self.guarantees.supply

    def kinds(self) -> list[int]:
        """The kinds of node whose terms may differ; none if all nodes are alike."""
        if not self._ledger.tree.guaranteed:
            return []
        self.guarantees.sync()
        supply = self._supply
        if supply.is_uniform:
            return []
        return [kind for kind in supply.populated if supply.kinds[kind].reserved_for is None]

    def kind_of(self, node: Node, reserved_for: str | None = None) -> int:
        return self._supply.kind_at(node, reserved_for) if self.kinds() else ANYWHERE

    def count(self, taken: Taken, node: Node, use: Use, charge: Resources, sign: int) -> None:
        """Adds a use of the node to what is supposed to be taken."""
        is_firm = use.tier == "firm"
        if use.reserved:
            taken.add(use.reserved.items, sign, self.kind_of(node, use.reserved_for), is_firm)
            charge -= use.reserved
        taken.add(charge.items, sign, self.kind_of(node), is_firm)

    def terms(
        self,
        role: Role,
        charge: Resources,
        taken: Taken = NO_CHANGE,
        kind: int = ANYWHERE,
        tolerations: tuple[Toleration, ...] = (),
        drawn: Drawn = _UNRESERVED,
    ) -> Terms:
        tree = self._ledger.tree
        over = over_limit(role, charge, taken.used) if tree.limited else None
        if not tree.guaranteed:
            return FREE_TERMS if over is None else Terms(over)
        self.guarantees.sync()
        beyond, short, is_tight = set(), [], False
        for name, amount in charge.items:
            allowed = self.allowance(role, name, taken, kind, tolerations, drawn)
            if amount > allowed.covered:
                beyond.add(name)
            if amount > allowed.most:
                short.append(Shortfall(name, amount, allowed.most, allowed.under))
            is_tight |= amount > allowed.harmless
        named = (charge.amounts.keys() & level.guarantee.keys() for level in role.path)
        inside = any(names and beyond.isdisjoint(names) for names in named)
        return Terms(over, inside, tuple(short), is_tight)

    def allowance(
        self,
        role: Role,
        name: str,
        taken: Taken = NO_CHANGE,
        kind: int = ANYWHERE,
        tolerations: tuple[Toleration, ...] = (),
        drawn: Drawn = _UNRESERVED,
    ) -> Allowance:
        """Call `guarantees.sync` first."""
        guarantees = self.guarantees
        firm = {at: amounts[name] for at, amounts in taken.firm.items() if name in amounts}
        covered = change = 0
        most, under = UNBOUNDED, None
        repaid: dict[Owner, int] = {}
        for level in role.path:
            below = guarantees.below.get(level, _NONE).get(name, 0) + change
            if name in level.limit and below > covered:
                left = level.limit[name] - guarantees.firm_use(level, name) - sum(firm.values())
                if covered + max(left - below, 0) < most:
                    most, under = covered + max(left - below, 0), level
            spare = 0
            if name in level.guarantee:
                owner = guarantees.owners[level]
                used = sum(amount for at, amount in firm.items() if self._counts(owner, at))
                spare = max(guarantees.left(level, name) - used - below, 0)
                usable = spare if self._counts(owner, kind) else 0
                covered += usable
                before = guarantees.spare.get(level, _NONE).get(name, 0)
                repaid[owner] = repaid.get(owner, 0) + before - spare + usable
            change = below + spare - guarantees.unmet.get(level, _NONE).get(name, 0)
        owed = guarantees.owed_anywhere.get(name, 0)
        owed -= sum(amount for owner, amount in repaid.items() if not owner.selectors)
        harmless = UNBOUNDED
        if kind != ANYWHERE:
            reserved = drawn.amounts.get(name, 0)
            gone = firm | {drawn.kind: firm.get(drawn.kind, 0) + reserved} if reserved else firm
            harmless = self.headroom(name, tolerations, repaid, gone)[kind] + reserved
        in_pool = self._supply.total(name) - sum(firm.values()) - owed if owed > 0 else UNBOUNDED
        if max(covered, min(in_pool, harmless)) < most:
            most, under = max(covered, min(in_pool, harmless)), None
        return Allowance(covered, most, under, harmless)

    def headroom(
        self,
        name: str,
        tolerations: tuple[Toleration, ...],
        repaid: dict[Owner, int],
        taken: dict[int, int],
    ) -> tuple[int, ...]:
        """By kind of node, what firm claims with these tolerations may take beyond guarantees."""
        supply = self._supply
        owed = {o: amounts.get(name, 0) for o, amounts in self.guarantees.owed.items()}
        for owner, amount in repaid.items():
            owed[owner] = owed.get(owner, 0) - amount
        if name not in self._ledger.totals:  # structured devices belong to no kind of node
            owed = {}
        demands = tuple(
            (amount, self.usable_kinds(owner, tolerations))
            for owner, amount in owed.items()
            if amount > 0
        )
        outside = [max(o.get(name, 0) - taken.get(k, 0), 0) for k, o in enumerate(supply.outside)]
        return headroom(tuple(outside), demands)

    def usable_kinds(self, owner: Owner, tolerations: tuple[Toleration, ...]) -> tuple[int, ...]:
        supply, listed = self._supply, self._ledger.listed_devices
        devices = {name for name in owner.names if is_device_name(name) or name in listed}
        kinds = supply.populated
        return tuple(k for k in kinds if owner.can_use(supply.kinds[k], devices, tolerations))

    def could_ever_be_firm(self, role: Role, charge: Resources) -> bool:
        """Whether, with nothing running, the pool and each limit would have room for both the
        charge and others' guarantees."""
        ledger = self._ledger
        tops = {each.path[-1] for each in ledger.tree.guaranteed.values()}
        for name, amount in charge.items if tops else ():
            covered = 0
            for level in role.path:
                below = sum(guarantee_of(child, name) for child in level.children.values())
                if name in level.limit and amount > covered + max(level.limit[name] - below, 0):
                    return False
                covered += guarantee_of(level, name) - below
            total = ledger.totals.get(name, 0) + ledger.inventory.totals.get(name, 0)
            if amount > covered + max(total - sum(guarantee_of(top, name) for top in tops), 0):
                return False
        return True

    def _counts(self, owner: Owner, kind: int) -> bool:
        """Whether use on that kind of node counts towards the owner's guarantee."""
        return kind == ANYWHERE or owner.selectors <= self._supply.kinds[kind].selectors


def over_limit(role: Role, charge: Resources, more: Amounts = _NONE) -> tuple[Role, str] | None:
    for level in role.path:
        for name, most in level.limit.items():
            amount = charge.amounts.get(name)
            if amount and level.used.get(name, 0) + more.get(name, 0) + amount > most:
                return level, name
    return None


def guarantee_of(role: Role, name: str) -> int:
    """Its own, or its children's if they add up to more."""
    below = sum(guarantee_of(child, name) for child in role.children.values())
    return max(role.guarantee.get(name, 0), below)
