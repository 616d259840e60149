"""Counts the nodes by what they lack for a claim."""

from collections import Counter
from collections.abc import Hashable
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.peers import Closure, Flags, Peers, has_rules, likeness
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.gang import GangState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.constraints import Constraints
from tallyard.model.events import Claim

if TYPE_CHECKING:
    from tallyard.allocation.fit.structured import DeviceSolver

HAS_ROOM = "room for it"
_CONSTRAINTS_KEPT = 256


class Census(NamedTuple):
    causes: Counter[str]
    """Each node under all that it lacks, or under `HAS_ROOM`."""
    is_admitted: bool
    """Whether any node matches its selectors and tolerations."""
    is_open: Flags
    """By slot, whether its rules about other pods allow the node too."""
    seats: int
    """For how many such claims the free amounts would do, on the nodes that have room for one."""


class Censuses:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.domains = Domains(ledger)
        self._peers = Peers(ledger, self.domains)
        self._round: int | None = None
        self._of_round: dict[Hashable, Census] = {}
        self._needs: dict[GangState, list[tuple[ClaimState, int]]] = {}
        self._free: dict[str, NDArray[np.int64]] = {}
        self._nodes: object = None
        self._admitting: dict[Constraints, tuple[Flags, Counter[str]]] = {}

    @cached_property
    def solver(self) -> "DeviceSolver":
        """Imported late, as it brings numba in. No kernel runs here."""
        from tallyard.allocation.fit.structured import DeviceSolver

        return DeviceSolver(self._ledger.inventory)

    def of(self, claim: ClaimState) -> Census:
        """Alike claims share one until the next round."""
        self._catch_up()
        if (shape := self._shape_of(claim.spec)) not in self._of_round:
            self._of_round[shape] = self._count(claim)
        return self._of_round[shape]

    def needs(self, claim: ClaimState) -> list[tuple[ClaimState, int]]:
        """Of the waiting claims that must start with this one: one of each shape, and how many."""
        self._catch_up()
        gang = self._ledger.gangs[claim.spec.gang.name] if claim.spec.gang else None
        if gang is None or gang.running >= gang.spec.size:
            return [(claim, 1)]
        if gang not in self._needs:
            waiting = (member for member in gang.members.values() if member.grant is None)
            alike: dict[Hashable, list[ClaimState]] = {}
            for member in islice(waiting, gang.spec.size - gang.running):
                alike.setdefault(self._shape_of(member.spec), []).append(member)
            self._needs[gang] = [(members[0], len(members)) for members in alike.values()]
        return self._needs[gang]

    def _catch_up(self) -> None:
        ledger = self._ledger
        if self._round != ledger.round_seq:
            self._round, self._of_round, self._needs, self._free = ledger.round_seq, {}, {}, {}
            nodes = ledger.shape_version, [node for node in ledger.slots if node and node.drained]
            if self._nodes != nodes or len(self._admitting) > _CONSTRAINTS_KEPT:
                self._nodes, self._admitting = nodes, {}

    def _shape_of(self, spec: Claim) -> Hashable:
        devices = spec.device_claims and self.solver.shape(spec.device_claims)
        return spec.resources, spec.constraints(), spec.host_ports, likeness(spec), devices

    def _count(self, claim: ClaimState) -> Census:
        spec = claim.spec
        admits, refusals = self._admission(spec.constraints())
        causes, is_open = refusals.copy(), admits.copy()
        seats = admits * np.int64(2**31)
        for name, amount in spec.resources.items:
            fitting = self._free_of(name) // amount
            causes[f"too little free {name}"] = int(np.count_nonzero(admits & (fitting < 1)))
            seats = np.minimum(seats, fitting)
        for closure in self._peers.closures(claim) if has_rules(spec) else ():
            causes[_rule_against(closure)] += int(np.count_nonzero(seats[closure.closed]))
            seats[closure.closed], is_open[closure.closed] = 0, False
        if spec.host_ports or spec.volumes or spec.device_claims:
            for node in self.domains.nodes(np.flatnonzero(seats)):
                if lack := self._other_lack(node, spec):
                    causes[lack] += 1
                    seats[node.slot] = 0
        causes[HAS_ROOM] = int(np.count_nonzero(seats))
        return Census(+causes, bool(admits.any()), is_open, int(seats.sum()))

    def _admission(self, constraints: Constraints) -> tuple[Flags, Counter[str]]:
        if constraints not in self._admitting:
            slots = self._ledger.slots
            found = [_closed(node, constraints) if node else "" for node in slots]
            admits = np.array([cause is None for cause in found], np.bool_)
            self._admitting[constraints] = admits, Counter(filter(None, found))
        return self._admitting[constraints]

    def _free_of(self, name: str) -> NDArray[np.int64]:
        if name not in self._free:
            amounts = [node.room.free.get(name, 0) if node else 0 for node in self._ledger.slots]
            self._free[name] = np.array([n if n > 0 else 0 for n in amounts], np.int64)
        return self._free[name]

    def _other_lack(self, node: Node, spec: Claim) -> str | None:
        for port in spec.host_ports:
            if any(port.clashes_with(p) for c in node.claims.values() for p in c.spec.host_ports):
                return f"host port {port.port} taken"
        if spec.volumes and (driver := node.beyond_volume_limit(spec, node.claims.values())):
            return f"as many volumes of {driver} as it can have"
        return self._device_lack(node, spec) if spec.device_claims else None

    def _device_lack(self, node: Node, spec: Claim) -> str | None:
        from tallyard.allocation.fit.structured import Unsolvable

        claims = spec.device_claims
        try:
            if self.solver.solve(claims, node, links=None) is not None:
                return None
            withheld = self.solver.withheld(claims, node)
        except Unsolvable as error:
            return f"an error: {error}"
        classes = {o.device_class for c in claims for r in c.requests for _, o in r.options()}
        lack = f"no free devices of class {', '.join(sorted(classes))} that meet its claims"
        return f"{lack} ({withheld})" if withheld else lack


def _closed(node: Node, constraints: Constraints) -> str | None:
    if node.drained:
        return "a drain"
    for taint in node.spec.taints:
        if not constraints.tolerates((taint,)):
            return f"the taint {taint.key}, which it does not tolerate"
    if (constraints.selector or constraints.affinity) and not constraints.selects(
        node.name, node.spec.labels
    ):
        return "no match for its node selector, its node affinity or its volumes"
    return None


def _rule_against(closure: Closure) -> str:
    kinds = {"apart": "pod anti-affinity", "near": "pod affinity"}
    kind = kinds.get(closure.rule.split()[0], "topology spread")
    return f"a {kind} rule against it (it must be {closure.rule})"
