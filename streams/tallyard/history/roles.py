"""The view of a pool's role tree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nlargest

from tallyard.history import views
from tallyard.history.describe import as_of
from tallyard.history.shortfalls import shortfalls
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.past_use import BITS, PastUse
from tallyard.ledger.roles import Role
from tallyard.model.quantities import as_number
from tallyard.model.resources import Amounts, Measures, Resources, add_amounts

ENDED_ROLES_SHOWN = 50


def roles_view(ledger: Ledger, now: int = 0) -> views.RolesView:
    tops = [role for _, role in sorted(ledger.roles.items()) if role.parent is None]
    remembered = remembered_use(ledger, now)
    tree = _Tree(ledger, remembered)
    lacking = shortfalls(ledger)
    capacity = _total([ledger.inventory.totals, *_undrained(ledger)])
    free = _less(capacity, _total(map(tree.used, tops)))
    idle = _total(tree.idle(role) for role in tops)
    borrowed = _total(map(tree.borrowed, tops))
    # Borrowers are counted against what nobody is promised first, and only then against guarantees.
    lent = {name: min(amount, borrowed.get(name, 0)) for name, amount in _less(idle, free).items()}
    ended = [name for name in remembered if name not in ledger.roles]
    largest = nlargest(ENDED_ROLES_SHOWN, ended, lambda name: _dominant(remembered[name], capacity))
    return views.RolesView(
        **as_of(ledger, now),
        capacity=Resources.of(capacity),
        roles=[tree.view(role, lent, idle) for role in tops],
        warnings=[*(each.says for each in lacking), *tree.warnings(capacity)],
        unmeetable=sorted({role for each in lacking for role in each.roles}),
        half_life_ms=ledger.past_use.half_life_ms,
        remembered={name: Measures.of(remembered[name]) for name in sorted(largest)},
    )


def remembered_use(ledger: Ledger, now: int = 0) -> dict[str, Amounts]:
    """By role, its mean use as the fair order counts it. A quiet pool's goes on decaying."""
    past = PastUse(ledger.roles, ledger.totals)
    past.load(ledger.past_use.save(), ledger.past_use.half_life_ms)
    if past.half_life_ms:
        past.advance(ledger.time, max(now, ledger.time))
    by_role = {
        role: {name: whole for name, amount in amounts.items() if (whole := amount >> BITS) > 0}
        for role, amounts in past.by_role.items()
    }
    return {role: amounts for role, amounts in by_role.items() if amounts}


def _dominant(amounts: Amounts, capacity: Amounts) -> float:
    return max((a / capacity[name] for name, a in amounts.items() if capacity.get(name)), default=0)


class _Tree:
    def __init__(self, ledger: Ledger, remembered: dict[str, Amounts]) -> None:
        self._roles, self._remembered = ledger.roles, remembered
        self._guarantees: dict[str, Amounts] = {}
        self._waiting: dict[str, Amounts] = defaultdict(dict)
        self._waiting_claims: Counter[str] = Counter()
        asked = Counter(
            (claim.spec.role, claim.spec.resources) for claim in ledger.waiting.values()
        )
        for (name, resources), count in asked.items():
            for level in ledger.roles[name].path:
                add_amounts(self._waiting[level.name], resources.items, count)
                self._waiting_claims[level.name] += count
        # The ledger charges a role for what is held for its waiting claims; here that is not use.
        self._held: dict[str, Amounts] = defaultdict(dict)
        self._held_firm: dict[str, Amounts] = defaultdict(dict)
        for claim in ledger.waiting.values():
            if (hold := claim.hold) is not None:
                for level in ledger.roles[claim.spec.role].path:
                    add_amounts(self._held[level.name], charged(ledger, hold).items)
                    if hold.tier == "firm":
                        add_amounts(self._held_firm[level.name], charged(ledger, hold).items)

    def used(self, role: Role) -> Amounts:
        return _less(role.used, self._held[role.name])

    def borrowed(self, role: Role) -> Amounts:
        return _less(self.used(role), _less(role.firm, self._held_firm[role.name]))

    def guarantee(self, role: Role) -> Amounts:
        if role.name not in self._guarantees:
            below = _total(map(self.guarantee, role.children.values()))
            own = {name: max(most, below.get(name, 0)) for name, most in role.guarantee.items()}
            self._guarantees[role.name] = below | own
        return self._guarantees[role.name]

    def idle(self, role: Role) -> Amounts:
        return _less(self.guarantee(role), self.used(role))

    def view(self, role: Role, lent: Amounts, idle: Amounts) -> views.RoleView:
        """`lent` is shared among the siblings in proportion to their part of `idle`."""
        mine = {name: lent.get(name, 0) * n // idle[name] for name, n in self.idle(role).items()}
        children = [child for _, child in sorted(role.children.items())]
        below = _total(map(self.idle, children))
        within = {n: max(below.get(n, 0), self.idle(role).get(n, 0)) for n in (*below, *mine)}
        # Siblings that use more than the parent's own margin are using a child's guarantee too.
        passed = _total([mine, _less(below, self.idle(role))])
        return views.RoleView(
            role=role.name,
            weight=as_number(role.weight),
            guarantee=Measures.of(self.guarantee(role)),
            limit=Measures.of(role.limit),
            used=Resources.of(self.used(role)),
            lent=Resources.of(mine),
            borrowed=Resources.of(self.borrowed(role)),
            waiting=Resources.of(self._waiting[role.name]),
            waiting_claims=self._waiting_claims[role.name],
            remembered=Measures.of(self._remembered.get(role.name, {})),
            selector=role.spec.selector if role.spec else None,
            tolerations=role.spec.tolerations if role.spec else None,
            max_run_ms=role.spec.max_run_ms if role.spec else None,
            children=[self.view(child, passed, within) for child in children],
        )

    def warnings(self, capacity: Amounts) -> Iterable[str]:
        for _, role in sorted(self._roles.items()):
            for name in sorted(role.limit):
                if capacity and name not in capacity:
                    yield f"role {role.name} has a limit of {name}, which no usable node has"


def _undrained(ledger: Ledger) -> Iterable[Amounts]:
    return (node.usable for node in ledger.nodes.values() if not node.drained)


def _total(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        add_amounts(total, part.items())
    return total


def _less(amounts: Amounts, taken: Amounts) -> Amounts:
    left = ((name, amount - taken.get(name, 0)) for name, amount in amounts.items())
    return {name: amount for name, amount in left if amount > 0}
