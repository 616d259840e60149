"""Weighted dominant shares, exact, and the fair order that follows from them.

A share is kept as floor(share * 2**232). Two different shares differ by more than 2**-232, since
totals stay below 2**86 and weights below 2**30, so these order exactly as the fractions do.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from tallyard.allocation.guarantees import Guarantees
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts, add_amounts

_SCALE_BITS = 232

Party = tuple[Role, bool]
"""One of those that compete under a parent: a role's subtree or, if true, only the role's own
claims, which stand beside its children with weight 1."""
Rank = tuple[int, int]


class Shares:
    """Shares and guarantees of the ledger as it stands. Call `sync` after it has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._known: dict[Role, int] = {}
        self._totals: Amounts = {}
        self._orders: list[FairOrder] = []
        self._changed_tops: dict[Role, None] | None = None
        self.guarantees = Guarantees(count_offers=False)
        self.guarantees_after_offers = Guarantees(count_offers=True)
        ledger.changes.roles.update(dict.fromkeys(ledger.tree.guaranteed.values()))
        self.sync_totals()

    def new_order(self) -> "FairOrder":
        self._orders.append(FairOrder(self))
        return self._orders[-1]

    def sync_totals(self) -> None:
        totals = dict(self._ledger.totals)
        add_amounts(totals, self._ledger.inventory.totals.items())
        if totals != self._totals:
            self._totals, self._changed_tops = totals, None
            self._known.clear()
            for order in self._orders:
                order.stale.update(dict.fromkeys(order.population))

    def sync(self) -> None:
        ledger = self._ledger
        changed = ledger.changes.roles
        if not changed:
            return
        for role in changed:
            for level in role.path:
                self._known.pop(level, None)
                for order in self._orders:
                    if level in order.population:
                        order.stale[level] = None
            if ledger.tree.guaranteed or self.guarantees.owed:
                self.guarantees.refresh(role)
                self.guarantees_after_offers.refresh(role)
        if self._changed_tops is not None:
            self._changed_tops.update((role.path[-1], None) for role in changed)
            if len(self._changed_tops) > 2 * len(ledger.roles):
                self._changed_tops = None
        changed.clear()
        if len(self._known) > 2 * len(ledger.roles):
            self._known.clear()

    def take_changed_tops(self) -> Iterable[Role] | None:
        """The top roles whose share may have changed since the last call; None if all."""
        self.sync()
        changed, self._changed_tops = self._changed_tops, {}
        return changed

    def share(self, role: Role) -> int:
        share = self._known.get(role)
        if share is None:
            share = self._known[role] = self._dominant(_counted(role)) // role.weight
        return share

    def held_share(self, party: Party, change: Amounts | None = None, sign: int = 1) -> int:
        """Without offers, which must cost nobody running work, and after a supposed change."""
        role, own = party
        if not change and not own and not role.offered:
            return self.share(role)
        counted = _party_amounts(party, offers=False)
        add_amounts(counted, (change or {}).items(), sign)
        return self._dominant(counted) // (UNIT if own else role.weight)

    def rank(self, role: Role, own: bool) -> Rank:
        if own:
            return self._dominant(_party_amounts((role, True), offers=True)) // UNIT, role.own_turn
        return self.share(role), role.turn

    def comes_before(self, first: Role, second: Role) -> bool:
        mine, theirs = rivals(first, second)
        return self.rank(*mine) < self.rank(*theirs)

    def _dominant(self, counted: Amounts) -> int:
        most, of = 0, 1
        for name, amount in counted.items():
            total = self._totals.get(name)
            if total and amount * of > most * total:
                most, of = amount, total
        return (most << _SCALE_BITS) // of


def rivals(first: Role, second: Role) -> tuple[Party, Party]:
    """Two different roles are compared where their paths part."""
    for mine, theirs in zip(reversed(first.path), reversed(second.path), strict=False):
        if mine is not theirs:
            return (mine, False), (theirs, False)
    depth = min(len(first.path), len(second.path))
    if len(first.path) == depth:
        return (first, True), (second.path[-depth - 1], False)
    return (first.path[-depth - 1], False), (second, True)


def _party_amounts(party: Party, offers: bool) -> Amounts:
    role, own = party
    counted = dict(_counted(role, offers))
    for child in role.children.values() if own else ():
        add_amounts(counted, _counted(child, offers).items(), -1)
    return counted


def _counted(role: Role, offers: bool = True) -> Amounts:
    if not role.leaving and not role.offered:
        return role.used
    counted = dict(role.used)
    add_amounts(counted, role.leaving.items(), -1)
    if offers:
        add_amounts(counted, role.offered.items())
    return counted


_Entry = tuple[int, int, bool, Role]


class FairOrder:
    """A set of roles, lowest share first, level by level. Only changed roles are ranked again."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self.members: dict[Role, None] = {}
        self.population: dict[Role, int] = {}
        """How many members each subtree has."""
        self.stale: dict[Role, None] = {}
        self._below: dict[Role | None, list[_Entry]] = {}
        self._entries: dict[Role, _Entry] = {}
        self._own_entries: dict[Role, _Entry] = {}

    def add(self, role: Role) -> None:
        self.members[role] = None
        for level in role.path:
            self.population[level] = self.population.get(level, 0) + 1
            self.stale[level] = None

    def remove(self, role: Role) -> None:
        del self.members[role]
        for level in role.path:
            if self.population[level] > 1:
                self.population[level] -= 1
                self.stale[level] = None
            else:
                del self.population[level]
                self.stale.pop(level, None)
                self._withdraw(level)

    def first(self) -> Role:
        if len(self.members) == 1:
            return next(iter(self.members))
        self._rank_stale()
        _, _, own, role = self._below[None][0]
        while not own and role in self._below:
            _, _, own, role = self._below[role][0]
        return role

    def __iter__(self) -> Iterator[Role]:
        """Good until the ledger next changes."""
        self._rank_stale()
        return self._walk(None)

    def _walk(self, parent: Role | None) -> Iterator[Role]:
        for _, _, own, role in self._below.get(parent, ()):
            if own or role not in self._below:
                yield role
            else:
                yield from self._walk(role)

    def _rank_stale(self) -> None:
        for role in self.stale:
            self._withdraw(role)
        for role in self.stale:
            entry = self._entries[role] = (self._shares.share(role), role.turn, False, role)
            insort(self._below.setdefault(role.parent, []), entry)
            if self.population[role] > 1 and role in self.members:
                entry = self._own_entries[role] = (*self._shares.rank(role, True), True, role)
                insort(self._below.setdefault(role, []), entry)
        self.stale.clear()

    def _withdraw(self, role: Role) -> None:
        for entries, parent in ((self._entries, role.parent), (self._own_entries, role)):
            if (entry := entries.pop(role, None)) is not None:
                siblings = self._below[parent]
                del siblings[bisect_left(siblings, entry)]
                if not siblings:
                    del self._below[parent]
