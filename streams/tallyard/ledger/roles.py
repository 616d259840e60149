"""The role tree and what is charged to it."""

from collections.abc import Iterator

from tallyard.model.events import SetRole
from tallyard.model.quantities import UNIT, parse_amount
from tallyard.model.resources import Amounts, add_amounts


class Role:
    """All amounts cover the role and its descendants."""

    __slots__ = (
        "children", "guarantee", "leaving", "lent", "limit", "name", "offered", "offered_firm",
        "own_turn", "parent", "path", "spec", "turn", "used", "users", "weight",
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
        self.version = 0
        """Rises with each `role` event."""
        self.guaranteed: dict[str, Role] = {}
        self.limited: dict[str, Role] = {}
        self.confining: dict[str, Role] = {}
        """The roles with a selector or tolerations."""
        self.timed: dict[str, Role] = {}
        """The roles with a time limit."""
        self.declared: set[str] = set()
        """The names that `role` events have set, even to nothing but defaults."""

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
        self.version += 1
        if spec.gone:
            spec = SetRole(role=spec.role)
        role.weight = parse_amount(spec.weight)
        role.guarantee, role.limit = spec.guarantee.amounts, spec.limit.amounts
        tables = (
            (self.guaranteed, role.guarantee),
            (self.limited, role.limit),
            (self.confining, spec.selector or spec.tolerations is not None),
            (self.timed, spec.max_run_ms),
        )
        for table, applies in tables:
            table.pop(role.name, None)
            if applies:
                table[role.name] = role
        role.spec = spec if role.weight != UNIT or any(applies for _, applies in tables) else None
        self._prune(role)
        return role

    def is_declared(self, name: str) -> bool:
        """Whether a `role` event has set this role or an ancestor."""
        known = self.by_name
        return any(n in self.declared or (n in known and known[n].spec) for n in lineage(name))

    def time_limit(self, name: str) -> int | None:
        """The least `max_run_ms` of this role and its ancestors."""
        specs = (self.timed[each].spec for each in lineage(name) if each in self.timed)
        return min((spec.max_run_ms for spec in specs if spec and spec.max_run_ms), default=None)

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


def lineage(name: str) -> Iterator[str]:
    """A role's name, then its ancestors'."""
    while name:
        yield name
        name = name.rpartition("/")[0]
