"""When the pods that are next in line will find room, if those that run end as expected."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from heapq import nsmallest
from itertools import islice
from typing import NamedTuple

import numpy as np

from tallyard.kubernetes.bridge.waiting.census import Censuses
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.run_times import expected_end
from tallyard.model.commands import Grant
from tallyard.model.resources import Amounts, Resources, add_amounts, fits_in
from tallyard.model.values import MAX_GANG_SIZE

NEXT_IN_LINE = 10
"""Pods or gangs of each role. For later ones the first room says nothing, and changes often."""
_DEVICE_SEARCHES = 64


class _End(NamedTuple):
    time: int
    node: Node
    grants: tuple[Grant, ...]
    """Of the node's claims that have ended by then."""
    free: Amounts


class Starts:
    def __init__(self, ledger: Ledger, censuses: Censuses) -> None:
        self._ledger, self._censuses = ledger, censuses
        self._next_in_line: set[Hashable] = set()
        self._ends: list[_End] | None = None
        self._known: dict[Hashable, int | None] = {}
        self._now = 0

    def refresh(self, now: int) -> None:
        """Estimates stay as they are between calls."""
        self._now, self._ends, self._known = max(now, self._ledger.time), None, {}
        lines: dict[str, dict[Hashable, tuple[int, int]]] = defaultdict(dict)
        for claim in self._ledger.waiting.values():
            if claim.spec.blocked is None:
                place = -claim.spec.priority, claim.arrival
                lines[claim.spec.role].setdefault(_unit(claim), place)
        self._next_in_line = {
            unit
            for line in lines.values()
            for unit in nsmallest(NEXT_IN_LINE, line, key=line.__getitem__)
        }

    def of(self, claim: ClaimState) -> int | None:
        if (unit := _unit(claim)) not in self._next_in_line:
            return None
        if unit not in self._known:
            starts = [self._room_for(*each) for each in self._censuses.needs(claim)]
            latest = max(filter(None, starts), default=None)
            self._known[unit] = None if None in starts else latest
        return self._known[unit]

    def _room_for(self, claim: ClaimState, count: int) -> int | None:
        """For so many of this shape; 0 if there is room already."""
        spec, is_open = claim.spec, self._censuses.of(claim).is_open
        ends = [end for end in self._expected_ends() if self._is_up(end) and is_open[end.node.slot]]
        if spec.device_claims:
            return None if spec.gang else self._devices_at(claim, ends)
        domains = self._censuses.domains
        same = spec.gang and spec.gang.same
        codes = domains.codes_of(same) if same else np.zeros(len(is_open), np.int64)
        nodes = domains.nodes(np.flatnonzero(is_open & (codes >= 0)))
        seats = {node: _seats(spec.resources, node.room.free) for node in nodes}
        in_domain: Counter[int] = Counter()
        for node, own in seats.items():
            in_domain[codes[node.slot]] += own
        if max(in_domain.values(), default=0) >= count:
            return 0
        for end in ends:
            if end.node in seats and (own := _seats(spec.resources, end.free)) > seats[end.node]:
                in_domain[domain := codes[end.node.slot]] += own - seats[end.node]
                seats[end.node] = own
                if in_domain[domain] >= count:
                    return end.time
        return None

    def _devices_at(self, claim: ClaimState, ends: list[_End]) -> int | None:
        from tallyard.allocation.fit.structured import Unsolvable

        spec, ledger = claim.spec, self._ledger
        roomy = (end for end in ends if fits_in(spec.resources.items, end.free))
        for end in islice(roomy, _DEVICE_SEARCHES):
            held = [c.grant for c in end.node.claims.values() if c.grant and c.grant in end.grants]
            usage = ledger.inventory.without(held)
            try:
                if self._censuses.solver.solve(spec.device_claims, end.node, usage, None):
                    return end.time
            except Unsolvable:
                break
        return None

    def _is_up(self, end: _End) -> bool:
        return self._ledger.nodes.get(end.node.name) is end.node

    def _expected_ends(self) -> list[_End]:
        if self._ends is None:
            self._ends = []
            for node in self._ledger.nodes.values():
                times = [
                    (time, claim)
                    for claim in node.claims.values()
                    if not (claim.revoked and claim.revoked.gainer)
                    and (time := expected_end(claim, self._now, 0)) is not None
                ]
                end = _End(0, node, (), node.room.free)
                for time, claim in sorted(times, key=lambda pair: pair[0]):
                    end = _End(time, node, (*end.grants, claim.placed), dict(end.free))
                    add_amounts(end.free, claim.spec.resources.items)
                    self._ends.append(end)
            self._ends.sort(key=lambda end: end.time)
        return self._ends


def _unit(claim: ClaimState) -> Hashable:
    return claim.spec.gang.name if claim.spec.gang else claim


def _seats(resources: Resources, free: Amounts) -> int:
    fitting = (free.get(name, 0) // amount for name, amount in resources.items)
    return max(min(fitting, default=MAX_GANG_SIZE), 0)
