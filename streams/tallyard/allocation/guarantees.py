"""How much of each guarantee is still unmet, down the role tree.

A role's *unmet* amount is the larger of what its own guarantee has left and what its children's
have left. The excess of the first over the second is its *spare*: the part that any descendant may
use. So a claim is covered by the spares along its role's path, and the pool owes the sum of all.
"""

from tallyard.ledger.roles import Role
from tallyard.model.resources import Amounts, add_amounts


class Guarantees:
    def __init__(self, count_offers: bool) -> None:
        self._count_offers = count_offers
        self._unmet: dict[Role, Amounts] = {}
        self._unmet_below: dict[Role, Amounts] = {}
        self.owed: Amounts = {}
        """What all guarantees together have left."""

    def refresh(self, role: Role) -> None:
        """After the role's firm use or guarantee has changed."""
        for level in role.path:
            unmet = dict(self._unmet_below.get(level, ()))
            for name, guarantee in level.guarantee.items():
                left = guarantee - level.used.get(name, 0) + level.lent.get(name, 0)
                if self._count_offers:
                    left -= level.offered_firm.get(name, 0)
                if left > unmet.get(name, 0):
                    unmet[name] = left
            before = self._unmet.pop(level, {})
            if unmet:
                self._unmet[level] = unmet
            if unmet != before:
                self._pass_up(level.parent, before, unmet)

    def allowance(self, role: Role, name: str) -> int:
        """How much more firm use of a resource the guarantees on the role's path cover."""
        total = 0
        for level in role.path:
            if name in level.guarantee:
                total += self._unmet.get(level, {}).get(name, 0)
                total -= self._unmet_below.get(level, {}).get(name, 0)
        return total

    def _pass_up(self, parent: Role | None, before: Amounts, after: Amounts) -> None:
        above = self.owed if parent is None else self._unmet_below.setdefault(parent, {})
        add_amounts(above, before.items(), -1)
        add_amounts(above, after.items())
        if parent is not None and not above:
            del self._unmet_below[parent]
