"""What limits and guarantees say about charging resources to a role."""

from typing import NamedTuple

from tallyard.allocation.shares import Shares
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.resources import Resources


class Shortfall(NamedTuple):
    """Firm use of this resource would eat into other roles' guarantees."""

    name: str
    wanted: int
    allowance: int


class Terms(NamedTuple):
    over_limit: tuple[Role, str] | None = None
    inside: bool = False
    """Whether firm use would be inside a guarantee."""
    short: tuple[Shortfall, ...] = ()


FREE_TERMS = Terms()


class Quota:
    def __init__(self, ledger: Ledger, shares: Shares) -> None:
        self._ledger = ledger
        self._shares = shares

    def terms(self, role: Role, charge: Resources) -> Terms:
        tree = self._ledger.tree
        if not tree.guaranteed:
            over = over_limit(role, charge) if tree.limited else None
            return FREE_TERMS if over is None else Terms(over)
        self._shares.sync()
        guarantees = self._shares.guarantees
        if not guarantees.owed:
            return Terms(over_limit(role, charge))
        allowances = {name: guarantees.allowance(role, name) for name in charge.amounts}
        beyond = [
            Shortfall(name, amount, allowances[name])
            for name, amount in charge.items
            if amount > allowances[name]
        ]
        named = (charge.amounts.keys() & level.guarantee.keys() for level in role.path)
        inside = any(names and all(part.name not in names for part in beyond) for names in named)
        short = tuple(part for part in beyond if not self.has_headroom(part))
        return Terms(over_limit(role, charge), inside, short)

    def has_headroom(self, part: Shortfall) -> bool:
        self._shares.sync()
        others_are_owed = self._shares.guarantees.owed.get(part.name, 0) > part.allowance
        return not others_are_owed or part.wanted - part.allowance <= self.slack(part.name)

    def slack(self, name: str) -> int:
        """What firm claims could take beyond all guarantees; below 0 if those cannot be met."""
        return self.outside_firm(name) - self._shares.guarantees.owed.get(name, 0)

    def outside_firm(self, name: str) -> int:
        ledger = self._ledger
        supply = ledger.outside_firm.total().get(name, 0) + ledger.inventory.totals.get(name, 0)
        return supply - ledger.firm_apart.get(name, 0)


def over_limit(role: Role, charge: Resources) -> tuple[Role, str] | None:
    for level in role.path:
        for name, most in level.limit.items():
            amount = charge.amounts.get(name)
            if amount and level.used.get(name, 0) + amount > most:
                return level, name
    return None
