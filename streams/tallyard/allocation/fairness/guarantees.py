"""How much of each guarantee is still unmet, down the role tree.

A role's *unmet* amount is the larger of what its own guarantee has left and what its children's
have left. The excess of the first over the second is its *spare*: the part that any descendant may
use. So a claim is covered by the spares along its role's path, and the pool owes the sum of all.
"""

from typing import NamedTuple

from tallyard.allocation.fairness.supply import Kind, Selector, Supply, selectors_of
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.constraints import Constraints, Toleration
from tallyard.model.events import SetRole
from tallyard.model.resources import Amounts, add_amounts
from tallyard.model.values import role_is_within

_NONE: Amounts = {}


class Owner(NamedTuple):
    """All that decides which nodes can meet a guarantee."""

    selectors: frozenset[Selector]
    tolerations: tuple[Toleration, ...] | None
    names: frozenset[str]
    reservations: frozenset[str]
    """The roles whose reservations it, or a role below it, may use."""

    def can_use(self, kind: Kind, devices: set[str], assumed: tuple[Toleration, ...]) -> bool:
        """`devices` are the pool's device resources; `assumed`, the asking claim's tolerations."""
        if kind.reserved_for is not None and kind.reserved_for not in self.reservations:
            return False
        named = self.names & devices
        if not self.selectors <= kind.selectors or (named and not named & kind.devices):
            return False
        if self.tolerations is not None:
            assumed = self.tolerations
        elif any(taint.key.startswith("node.kubernetes.io/") for taint in kind.taints):
            return False
        return not kind.taints or Constraints(tolerations=assumed).tolerates(kind.taints)


def owner_of(ledger: Ledger, role: Role) -> Owner:
    given = (each.spec.tolerations for each in role.path if each.spec)
    tolerations = next((each for each in given if each is not None), None)
    names = frozenset(name for name, amount in role.guarantee.items() if amount)
    reservations = frozenset(
        other
        for other in ledger.reserved_roles
        if role_is_within(role.name, other) or role_is_within(other, role.name)
    )
    return Owner(selectors_of(role), tolerations, names, reservations)


class Guarantees:
    def __init__(self, ledger: Ledger, count_offers: bool) -> None:
        self._ledger = ledger
        self._count_offers = count_offers
        self._changed = ledger.changes.roles.follow()
        self.supply = Supply(ledger, count_offers)
        self.version = self._roles_version = 0
        self._forget()

    def sync(self) -> None:
        ledger, changed, supply = self._ledger, self._changed, self.supply
        changes = ledger.changes
        if changes.roles:
            changes.roles.flush()
        if changes.rows:
            changes.rows.flush()
        if not (changed or supply.changed or changed.is_lost or supply.changed.is_lost):
            return
        self.version += 1
        if changed.is_lost or self._reach_has_changed():
            self._forget()
            supply.start_afresh()
            changed.update(dict.fromkeys(ledger.tree.guaranteed.values()))
        self._roles_version = ledger.tree.version
        changed.update((ledger.roles[name], None) for name in supply.sync() if name in ledger.roles)
        for role in changed:
            self._refresh(role)
        changed.clear()
        changed.is_lost = False

    def left(self, level: Role, name: str) -> int:
        """Of the role's own guarantee; below 0 if its firm use is beyond that."""
        if self.owners[level].selectors:
            return level.guarantee[name] - self.supply.confined.get(level.name, _NONE).get(name, 0)
        return level.guarantee[name] - self.firm_use(level, name)

    def firm_use(self, level: Role, name: str) -> int:
        firm = level.used.get(name, 0) - level.lent.get(name, 0)
        return firm + level.offered_firm.get(name, 0) if self._count_offers else firm

    def _forget(self) -> None:
        tree = self._ledger.tree
        self.unmet: dict[Role, Amounts] = {}
        self.below: dict[Role, Amounts] = {}
        """The sum of what its children's guarantees have unmet."""
        self.spare: dict[Role, Amounts] = {}
        self.owners: dict[Role, Owner] = {}
        self.owed: dict[Owner, Amounts] = {}
        self.owed_anywhere: Amounts = {}
        """The spares of all guarantees that no selector confines."""
        self._specs: dict[Role, SetRole | None] = {}
        self._was_confining = bool(tree.confining)
        self._reserved_roles = set(self._ledger.reserved_roles)

    def _reach_has_changed(self) -> bool:
        """Whether some guarantee may now be met by other kinds of node."""
        tree = self._ledger.tree
        if self._roles_version != tree.version and (self._was_confining or tree.confining):
            return True
        return self._reserved_roles != self._ledger.reserved_roles.keys()

    def _refresh(self, role: Role) -> None:
        """After the role's firm use or guarantee has changed."""
        for level in role.path:
            below = self.below.get(level, _NONE)
            if not (level.guarantee or below or level in self.unmet or level in self.owners):
                continue
            self._owe(level, -1)
            self._follow_spec(level)
            spare = {n: self.left(level, n) - below.get(n, 0) for n in level.guarantee}
            spare = {name: amount for name, amount in spare.items() if amount > 0}
            unmet = dict(below)
            add_amounts(unmet, spare.items())
            before = self.unmet.pop(level, _NONE)
            if spare:
                self.spare[level] = spare
                self._owe(level, 1)
            if unmet:
                self.unmet[level] = unmet
            if unmet != before and level.parent is not None:
                above = self.below.setdefault(level.parent, {})
                add_amounts(above, before.items(), -1)
                add_amounts(above, unmet.items())
                if not above:
                    del self.below[level.parent]

    def _follow_spec(self, level: Role) -> None:
        if not level.guarantee:
            self.owners.pop(level, None)
            self._specs.pop(level, None)
        elif self._specs.get(level) is not level.spec:
            self.owners[level] = owner_of(self._ledger, level)
            self._specs[level] = level.spec

    def _owe(self, level: Role, sign: int) -> None:
        spare = self.spare.get(level) if sign > 0 else self.spare.pop(level, None)
        if spare:
            owner = self.owners[level]
            add_amounts(self.owed.setdefault(owner, {}), spare.items(), sign)
            if not self.owed[owner]:
                del self.owed[owner]
            if not owner.selectors:
                add_amounts(self.owed_anywhere, spare.items(), sign)
