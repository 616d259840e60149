"""Weighted dominant shares, exact, and the fair order that follows from them.

A share is kept as floor(share * 2**232). Two different shares differ by more than 2**-232, since
totals stay below 2**86 and weights below 2**30, so these order exactly as the fractions do.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator

from tallyard.ledger import past_use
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
    """Of the ledger as it stands. Call `sync` after it has changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._changed = ledger.changes.roles.follow()
        self._known: dict[Role, int] = {}
        self._orders: list[FairOrder] = []
        self._versions = -1, -1
        self.totals: Amounts = {}
        """Replaced, never changed."""

    def new_order(self) -> "FairOrder":
        self._orders.append(FairOrder(self))
        return self._orders[-1]

    def sync(self) -> None:
        ledger, changed = self._ledger, self._changed
        changes = ledger.changes
        if changes.roles:
            changes.roles.flush()
        if self._versions != (ledger.shape_version, ledger.inventory.catalog):
            self._versions = ledger.shape_version, ledger.inventory.catalog
            totals = dict(ledger.totals)
            add_amounts(totals, ledger.inventory.totals.items())
            if totals != self.totals:
                self.totals, changed.is_lost = totals, True
        if changed.is_lost or changes.past_use or len(self._known) > 2 * len(ledger.roles):
            changed.is_lost = changes.past_use = False
            self._known.clear()
            for order in self._orders:
                order.stale.update(dict.fromkeys(order.population))
        for role in changed:
            for level in role.path:
                self._known.pop(level, None)
                for order in self._orders:
                    if level in order.population:
                        order.stale[level] = None
        changed.clear()

    def share(self, role: Role) -> int:
        share = self._known.get(role)
        if share is None:
            share = self._known[role] = self.dominant(_counted(role)) // role.weight
        return share

    def held_share(self, party: Party, change: Amounts | None = None, sign: int = 1) -> int:
        """Without offers, which must cost nobody running work, and after a supposed change."""
        role, own = party
        if not change and not own and not role.offered:
            return self.share(role)
        counted = dict(held(party))
        add_amounts(counted, (change or {}).items(), sign)
        return self.dominant(counted) // weight_of(party)

    def rank(self, role: Role, own: bool) -> Rank:
        """Its place in the fair order: its present share, and what is remembered of its use."""
        if own:
            share = self.dominant(_party_amounts((role, True), offers=True)) // UNIT
        else:
            share = self.share(role)
        if self._ledger.past_use.half_life_ms:
            share += self._past_share(role, own)
        return share, role.own_turn if own else role.turn

    def _past_share(self, role: Role, own: bool) -> int:
        by_role = self._ledger.past_use.by_role
        past = dict(by_role.get(role.name, ()))
        for child in role.children if own else ():
            add_amounts(past, by_role.get(child, {}).items(), -1)
        return (self.dominant(past) >> past_use.BITS) // weight_of((role, own))

    def dominant(self, counted: Amounts) -> int:
        most, of = 0, 1
        for name, amount in counted.items():
            total = self.totals.get(name)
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


def weight_of(party: Party) -> int:
    return UNIT if party[1] else party[0].weight


def held(party: Party) -> Amounts:
    """Its use, less what is revoked. Do not change the result."""
    return _party_amounts(party, offers=False) if party[1] else _counted(party[0], offers=False)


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


Entry = tuple[int, int, bool, Role]
Link = Callable[[Role | None, Entry | None, Entry | None], None]
"""Is told that under this parent, the second entry now follows the first; None is either end."""


class FairOrder:
    """A set of roles, lowest share first, level by level. Only changed roles are ranked again."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self.link: Link | None = None
        self.clear()

    def clear(self) -> None:
        self.members: dict[Role, None] = {}
        self.population: dict[Role, int] = {}
        """How many members each subtree has."""
        self.stale: dict[Role, None] = {}
        self._below: dict[Role | None, list[Entry]] = {}
        self._entries: dict[Role, Entry] = {}
        self._own_entries: dict[Role, Entry] = {}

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
        self.rank_stale()
        _, _, own, role = self._below[None][0]
        while not own and role in self._below:
            _, _, own, role = self._below[role][0]
        return role

    def __iter__(self) -> Iterator[Role]:
        """Good until the ledger next changes."""
        self.rank_stale()
        return self._walk(None)

    def rank_stale(self) -> None:
        for role in self.stale:
            self._withdraw(role)
        for role in self.stale:
            self._entries[role] = self._insert(role.parent, role, False)
            if self.population[role] > 1 and role in self.members:
                self._own_entries[role] = self._insert(role, role, True)
        self.stale.clear()

    def _walk(self, parent: Role | None) -> Iterator[Role]:
        for _, _, own, role in self._below.get(parent, ()):
            if own or role not in self._below:
                yield role
            else:
                yield from self._walk(role)

    def _insert(self, parent: Role | None, role: Role, own: bool) -> Entry:
        entry = (*self._shares.rank(role, own), own, role)
        siblings = self._below.setdefault(parent, [])
        place = bisect_left(siblings, entry)
        siblings.insert(place, entry)
        if self.link is not None:
            self.link(parent, siblings[place - 1] if place else None, entry)
            self.link(parent, entry, siblings[place + 1] if place + 1 < len(siblings) else None)
        return entry

    def _withdraw(self, role: Role) -> None:
        for entries, parent in ((self._entries, role.parent), (self._own_entries, role)):
            if (entry := entries.pop(role, None)) is not None:
                siblings = self._below[parent]
                place = bisect_left(siblings, entry)
                del siblings[place]
                if self.link is not None:
                    after = siblings[place] if place < len(siblings) else None
                    self.link(parent, siblings[place - 1] if place else None, after)
                if not siblings:
                    del self._below[parent]
