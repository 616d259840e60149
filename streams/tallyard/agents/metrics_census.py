"""Counts what a pool has and uses, when it is scraped: rounds pay nothing for these gauges.

The count pauses often, so that rounds go on beside it; its figures may be a few rounds apart.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from heapq import nlargest
from typing import TypeVar

from tallyard.history.shortfalls import Shortfalls
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.past_use import BITS
from tallyard.ledger.roles import Role
from tallyard.ledger.windows import start_of
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts, add_amounts, is_device_name
from tallyard.placement.stranded import CAUSES, Typical, stranded_on, typical_claim

MOST_ROLES = 50
MOST_RESOURCES = 12
OTHER_ROLES = "other roles"
"""No role has this name, since none has a space."""

_NODES_A_TURN = 100
_CLAIMS_A_TURN = 4000
_ROLES_A_TURN = 200

T = TypeVar("T")
Labels = tuple[str, ...]


@dataclass
class Census:
    round_seq: int
    thousandths: dict[str, Counter[Labels]] = field(default_factory=lambda: defaultdict(Counter))
    """By gauge, then by the values of its labels."""
    oldest: dict[str, int] = field(default_factory=dict)
    """By role, when its oldest waiting claim came."""
    deadlines: list[int] = field(default_factory=list)
    """Of the claims that are revoked and not yet released."""


async def take_census(ledger: Ledger) -> Census:
    return await _Counting(ledger).run()


class _Counting:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._census = ledger, Census(ledger.round_seq)
        self._capacity = dict(ledger.totals)
        add_amounts(self._capacity, ledger.inventory.totals.items())
        self._resources = _shown_resources(ledger, self._capacity)
        self._roles = _shown_roles(ledger)

    async def run(self) -> Census:
        ledger, census = self._ledger, self._census
        self._begin_at_zero()
        self._count_pool()
        census.deadlines = [c.revoked.deadline for c in ledger.leaving.values() if c.revoked]
        await self._count_roles()
        await self._count_waiting()
        await self._count_nodes()
        return census

    def _count_pool(self) -> None:
        ledger = self._ledger
        waiting, revoked = len(ledger.waiting), len(ledger.leaving)
        self._count("claims", ("waiting",), waiting)
        self._count("claims", ("placed",), len(ledger.claims) - waiting - revoked)
        self._count("claims", ("revoked",), revoked)
        self._count("offers", (), len(ledger.offers))
        self._count("planned_claims", (), len(ledger.planned))
        holding = sum(start_of(window) <= ledger.time for window in ledger.windows.values())
        self._count("windows", ("holds",), holding)
        self._count("windows", ("to_come",), len(ledger.windows) - holding)
        self._count("unlisted", ("role",), len(ledger.roles) - len(self._roles))
        self._count("unlisted", ("resource",), len(self._capacity) - len(self._resources))
        self._add("capacity", (), self._capacity)
        self._add("usable", (), ledger.inventory.totals)
        tops = {role.path[-1] for role in ledger.tree.guaranteed.values()}
        for top in tops:
            self._add("guaranteed", (), _guarantee(top))

    def _begin_at_zero(self) -> None:
        """So that an idle pool reads 0, and not "no data"."""
        nothing = dict.fromkeys(self._resources, 0)
        for gauge in ("usable", "guaranteed", "scavenged_supply"):
            self._add(gauge, (), nothing)
        for tier in ("firm", "lent"):
            self._add("allocated", ("*", tier), nothing)
        self._add("scavenged_allocated", ("*",), nothing)
        for state in ("ready", "drained"):
            self._count("nodes", (state,), 0)
        for role in ("*", *self._roles):
            self._count("waiting_claims", (role,), 0)

    async def _count_roles(self) -> None:
        """A role's sums include its children's, and what is held for claims that still wait."""
        ledger = self._ledger
        held = defaultdict(list)
        for claim in ledger.holding.values():
            if claim.hold is not None:
                held[claim.spec.role].append(claim)
        async for roles in _in_turns(ledger.roles.values(), _ROLES_A_TURN):
            for role in roles:
                firm, used = dict(role.firm), dict(role.used)
                for child in role.children.values():
                    add_amounts(firm, child.firm.items(), -1)
                    add_amounts(used, child.used.items(), -1)
                for hold in filter(None, (claim.hold for claim in held.get(role.name, ()))):
                    for sums in (firm, used) if hold.tier == "firm" else (used,):
                        add_amounts(sums, charged(ledger, hold).items, -1)
                add_amounts(used, firm.items(), -1)
                self._add("allocated", (self._label(role.name), "firm"), firm)
                self._add("allocated", (self._label(role.name), "lent"), used)
                if role.name in self._roles:
                    self._add("role_guarantee", (role.name,), role.guarantee)
                    self._add("role_limit", (role.name,), role.limit)
                    self._add("guarantee_shortfall", (role.name,), dict.fromkeys(role.guarantee, 0))
                    past = ledger.past_use.by_role.get(role.name, {})
                    remembered = {name: amount >> BITS for name, amount in past.items()}
                    self._add("role_remembered_use", (role.name,), remembered)

    async def _count_waiting(self) -> None:
        counts, oldest = Counter[str](), dict[str, int]()
        async for claims in _in_turns(self._ledger.waiting.values(), _CLAIMS_A_TURN):
            counts.update([claim.spec.role for claim in claims])
            for claim in claims:
                if claim.since <= oldest.get(claim.spec.role, claim.since):
                    oldest[claim.spec.role] = claim.since
        for role, since in oldest.items():
            label = self._label(role)
            self._count("waiting_claims", (label,), counts[role])
            self._census.oldest[label] = min(since, self._census.oldest.get(label, since))

    async def _count_nodes(self) -> None:
        ledger, sums = self._ledger, self._census.thousandths
        devices = [n for n in self._resources if is_device_name(n) or n in ledger.listed_devices]
        typical = {name: typical_claim(ledger, name) for name in devices}
        for name in devices:
            sums["devices_stranded"].update({(cause, name): 0 for cause in CAUSES})
            sums["devices_unhealthy"][name,] = sums["empty_nodes"][name,] = 0
        usable: Amounts = {}
        shortfalls = Shortfalls(ledger)
        async for nodes in _in_turns(ledger.nodes.values(), _NODES_A_TURN):
            shortfalls.count(nodes)
            for node in nodes:
                self._count("nodes", ("drained" if node.drained else "ready",), 1)
                if not node.drained:
                    add_amounts(usable, node.usable.items())
                if node.supply or node.room.scavengeable:
                    self._count_scavenged(node)
                for name in typical.keys() & node.room.banks:
                    self._count_devices(node, name, typical[name])
        self._add("usable", (), usable)
        lacking = sums["guarantee_shortfall"]
        for roles, resource, amount, _ in shortfalls.find():
            for key in {(self._label(role), resource) for role in roles}:
                lacking[key] = max(lacking[key], amount)

    def _count_scavenged(self, node: Node) -> None:
        self._add("scavenged_supply", (), node.supply.amounts)
        if node.room.scavengeable != node.supply.amounts:
            for claim in node.claims.values():
                if (grant := claim.grant) is not None and grant.tier == "scavenged":
                    labels = (self._label(grant.role),)
                    self._add("scavenged_allocated", labels, grant.scavenged.amounts)

    def _count_devices(self, node: Node, name: str, typical: Typical) -> None:
        bank, sums = node.room.banks[name], self._census.thousandths
        unhealthy = bank.count - bank.healthy.bit_count()
        sums["devices_unhealthy"][name,] += unhealthy * UNIT
        if bank.count and not (bank.busy or unhealthy or node.drained):
            sums["empty_nodes"][name,] += UNIT
        for cause, amount in stranded_on(node, name, typical):
            if amount:
                sums["devices_stranded"][cause, name] += amount

    def _label(self, role: str) -> str:
        return role if role in self._roles else OTHER_ROLES

    def _count(self, gauge: str, labels: Labels, count: int) -> None:
        self._census.thousandths[gauge][labels] += count * UNIT

    def _add(self, gauge: str, labels: Labels, amounts: Amounts) -> None:
        sums = self._census.thousandths[gauge]
        for name in self._resources.intersection(amounts):
            sums[*labels, name] += amounts[name]


def _shown_resources(ledger: Ledger, capacity: Amounts) -> set[str]:
    def rank(name: str) -> tuple[bool, bool, int]:
        listed = name in ledger.listed_devices or name in ledger.inventory.totals
        return name in ("cpu", "memory"), listed or is_device_name(name), capacity[name]

    return set(nlargest(MOST_RESOURCES, capacity, key=rank))


def _shown_roles(ledger: Ledger) -> set[str]:
    """Those that an operator has set, then those with the most claims."""
    roles = ledger.roles.values()
    return {role.name for role in nlargest(MOST_ROLES, roles, lambda r: (bool(r.spec), r.users))}


def _guarantee(role: Role) -> Amounts:
    """Its own, or its children's together where that is more."""
    below: Amounts = {}
    for child in role.children.values():
        add_amounts(below, _guarantee(child).items())
    return below | {name: max(own, below.get(name, 0)) for name, own in role.guarantee.items()}


async def _in_turns(items: Collection[T], size: int) -> AsyncIterator[Iterable[T]]:
    listed = list(items)
    for start in range(0, len(listed), size):
        yield listed[start : start + size]
        await asyncio.sleep(0)
