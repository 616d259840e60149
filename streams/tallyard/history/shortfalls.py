"""Guarantees that could not be met even if nothing else ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tallyard.allocation.fairness.guarantees import owner_of
from tallyard.allocation.fairness.quota import guarantee_of
from tallyard.allocation.fairness.supply import Kind, by_reservation, kind_of
from tallyard.formats.human import human_amount
from tallyard.history.wording import amount_of, some
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.constraints import Toleration
from tallyard.model.events import SetRole
from tallyard.model.resources import Amounts, add_amounts, is_device_name

# A role that gives no tolerations may still have claims that do.
_ANY_TAINT = (Toleration(operator="Exists"),)


class Shortfall(NamedTuple):
    roles: list[str]
    """Whose guarantees lack this much between them."""
    resource: str
    amount: int
    says: str


class Shortfalls:
    """Give it every node with `count`, and then ask `find`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        guaranteed = sorted(ledger.tree.guaranteed.items())
        self._owners = {role: owner_of(ledger, role) for _, role in guaranteed}
        self._selectors = frozenset().union(*(each.selectors for each in self._owners.values()))
        self._usable: dict[Kind, Amounts] = defaultdict(dict)

    def count(self, nodes: Iterable[Node]) -> None:
        for node in nodes if self._owners else ():
            if not node.drained:
                kind = kind_of(node, self._selectors)
                for role, part in by_reservation(node, node.usable):
                    add_amounts(self._usable[kind._replace(reserved_for=role)], part.items())

    def find(self) -> Iterator[Shortfall]:
        reach = {role: self._kinds_for(role) for role in self._owners}
        of_any = frozenset().union(*reach.values())
        groups = sorted({of_any, *reach.values()}, key=len)
        for name in sorted({name for role in self._owners for name in role.guarantee}):
            own = {role: amount for role in self._owners if (amount := _own_part(role, name))}
            told = []
            for kinds in groups:
                confined = [role for role in own if reach[role] <= kinds]
                if confined and confined not in told:
                    told.append(confined)
                    yield from self._lack(name, kinds, {role: own[role] for role in confined})
        yield from self._by_limits()

    def _kinds_for(self, role: Role) -> frozenset[Kind]:
        owner, listed = self._owners[role], self._ledger.listed_devices
        devices = {name for name in owner.names if is_device_name(name) or name in listed}
        return frozenset(kind for kind in self._usable if owner.can_use(kind, devices, _ANY_TAINT))

    def _lack(
        self, name: str, kinds: frozenset[Kind], owed: dict[Role, int]
    ) -> Iterator[Shortfall]:
        have = sum(self._usable[kind].get(name, 0) for kind in kinds)
        everywhere = sum(usable.get(name, 0) for usable in self._usable.values())
        structured = self._ledger.inventory.totals.get(name, 0)
        promised, names = sum(owed.values()), [role.name for role in owed]
        if promised <= have + structured:
            return
        whose, nodes = "guarantees", "the nodes that are up and not drained"
        if have < everywhere:
            whose = f"the guarantees of {some(names)}"
            nodes = "the nodes open to them, by drains, selector, taints, devices and reservations,"
        says = (
            f"{whose} add up to {amount_of(name, promised)}, but {nodes} have "
            f"{human_amount(name, have + structured)}; not all of them can be met"
        )
        yield Shortfall(names, name, promised - have - structured, says)

    def _by_limits(self) -> Iterator[Shortfall]:
        for _, role in sorted(self._ledger.tree.limited.items()):
            for name, most in sorted(role.limit.items()):
                if (promised := guarantee_of(role, name)) > most:
                    says = (
                        f"role {role.name} is guaranteed {amount_of(name, promised)}, "
                        f"but limited to {human_amount(name, most)}"
                    )
                    yield Shortfall([role.name], name, promised - most, says)


def shortfalls(ledger: Ledger) -> list[Shortfall]:
    search = Shortfalls(ledger)
    search.count(ledger.nodes.values())
    return list(search.find())


def devices_alone(role: SetRole) -> str | None:
    """A warning, if its guarantee names devices and nothing that runs beside them."""
    names = role.guarantee.amounts
    if any(is_device_name(name) and names[name] for name in names) and not (
        names.keys() & {"cpu", "memory"}
    ):
        return (
            f"role {role.role} is guaranteed devices alone, which keeps no CPU or memory beside "
            "them; other roles' firm claims may take those, so guarantee `cpu` and `memory` too"
        )
    return None


def _own_part(role: Role, name: str) -> int:
    """What its guarantee adds to its children's."""
    below = sum(guarantee_of(child, name) for child in role.children.values())
    return max(role.guarantee.get(name, 0) - below, 0)
