"""The role tree and what is charged to it."""

from tallyard.model.events import SetRole
from tallyard.model.quantities import UNIT, parse_amount
from tallyard.model.resources import Amounts, add_amounts


class Role:
    """All amounts cover the role and its descendants."""

    __slots__ = (
        "borrowers", "children", "guarantee", "leaving", "lent", "limit", "name", "offered",
        "offered_firm", "own_turn", "parent", "path", "spec", "turn", "used", "users", "weight",
    )  # fmt: skip

    def __init__(self, name: str, parent: "Role | None", turn: int) -> None:
        self.name = name
        self.parent = parent
        self.path: tuple[Role, ...] = (self, *parent.path) if parent else (self,)
        """Itself, then its ancestors."""
        self.children: dict[str, Role] = {}
        self.spec: SetRole | None = None
        self.weight = UNIT
        self.guarantee: Amounts = {}
        self.limit: Amounts = {}
        self.users = 0
        """Its own live claims, offers and subscriptions."""
        self.turn = self.own_turn = turn
        """When it was last served, or made. Among equal shares the lowest goes first."""
        self.used: Amounts = {}
        """Firm and lent grants, revoked ones included, and holds."""
        self.lent: Amounts = {}
        """The part of `used` that is not firm."""
        self.leaving: Amounts = {}
        self.offered: Amounts = {}
        self.offered_firm: Amounts = {}
        self.borrowers: dict[str, None] = {}
        """The claims that could be revoked for another."""

    @property
    def firm(self) -> Amounts:
        firm = dict(self.used)
        add_amounts(firm, self.lent.items(), -1)
        return firm


class RoleTree:
    """A role exists while it is declared, used, or has children."""

    def __init__(self) -> None:
        self.by_name: dict[str, Role] = {}
        self.turns = 0
        self.guaranteed: dict[str, Role] = {}
        self.limited: dict[str, Role] = {}

    def enter(self, name: str) -> Role:
        role = self._ensure(name)
        role.users += 1
        return role

    def leave(self, name: str) -> None:
        role = self.by_name[name]
        role.users -= 1
        if not role.users:
            self._prune(role)

    def declare(self, spec: SetRole) -> Role:
        role = self._ensure(spec.role)
        role.weight = parse_amount(spec.weight)
        role.guarantee, role.limit = spec.guarantee.amounts, spec.limit.amounts
        role.spec = spec if role.weight != UNIT or role.guarantee or role.limit else None
        for table, quota in ((self.guaranteed, role.guarantee), (self.limited, role.limit)):
            table.pop(role.name, None)
            if quota:
                table[role.name] = role
        self._prune(role)
        return role

    def serve(self, role: Role) -> None:
        self.turns = role.own_turn = turn = self.turns + 1
        for level in role.path:
            level.turn = turn

    def _ensure(self, name: str) -> Role:
        role = self.by_name.get(name)
        if role is None:
            parent_name = name.rpartition("/")[0]
            parent = self._ensure(parent_name) if parent_name else None
            self.turns += 1
            role = self.by_name[name] = Role(name, parent, self.turns)
            if parent:
                parent.children[name] = role
        return role

    def _prune(self, role: Role) -> None:
        for level in role.path:
            if level.users or level.children or level.spec:
                return
            del self.by_name[level.name]
            if level.parent:
                del level.parent.children[level.name]
