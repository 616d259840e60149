"""Finds the best node for a demand. Every answer is a function of the ledger alone."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from typing import TYPE_CHECKING, Final, TypeVar

import numpy as np

from tallyard.compiling import Flags, Words
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.constraints import Constraints
from tallyard.model.quantities import UNIT
from tallyard.placement.admission import Admissions
from tallyard.placement.demand import Demand
from tallyard.placement.devices import choose_devices
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels import search
from tallyard.placement.links import TABLE_DEVICES
from tallyard.placement.outlook import Outlook
from tallyard.placement.requests import POLICIES, encode
from tallyard.placement.rows import Rows
from tallyard.placement.scarcity import Scarcity

if TYPE_CHECKING:
    from tallyard.ledger.ledger import Ledger

T = TypeVar("T")
_RANKING_BYTES_KEPT = 96 << 20
_MOST_RANKINGS = 4096
_NEAREST: Final = object()
"""The view of rankings by shortfall."""


class Skip(Enum):
    SKIP = "skip"


SKIP: Final = Skip.SKIP


class NodeIndex:
    def __init__(self, ledger: "Ledger") -> None:
        self.ledger = ledger
        self._changed = ledger.changes.rows.follow()
        self._supposed: dict[int, tuple[Room, int]] = {}
        self._rebuild()

    def first(
        self, demand: Demand, fit: Callable[[Node], T | Skip | None], view: Hashable = None
    ) -> T | None:
        """What `fit` makes of the best node that it takes.

        A node for which it gives None is not shown again, for this demand and view, until the
        node changes; one for which it gives SKIP is shown again next time.
        """
        self.refresh()
        rows, outlook, nodes = self.rows, self._outlook.words, self.ledger.slots
        admitted, ranking = self._admissions.of(demand.constraints), self._ranking(demand, view)
        skipped: list[int] = []
        try:
            while True:
                key = search.best_slot(rows.words, rows.slots, outlook, admitted.flags, ranking)
                if key == at.NO_KEY or (node := nodes[key & at.SLOT_MASK]) is None:
                    return None
                if self._beyond_tables and self._overrated(demand, node, key):
                    how = at.PASSED if demand.links == "best" else at.DEMOTED
                    search.mark(rows.slots, ranking, key, how)
                    continue
                found = fit(node)
                if found is SKIP:
                    skipped.append(key)
                elif found is not None:
                    return found
                search.mark(rows.slots, ranking, key, at.PASSED)
        finally:
            for key in skipped:
                search.mark(rows.slots, ranking, key, at.RESTORED)

    def first_among(
        self, demand: Demand, fit: Callable[[Node], T | Skip | None], slots: Words
    ) -> T | None:
        """Like `first`, for these slots only, and remembering nothing."""
        self.refresh()
        keys, nodes = self._keys(demand, None, slots.copy()), self.ledger.slots
        while len(keys) and (key := int(keys[place := keys.argmin()])) != at.NO_KEY:
            node, keys[place] = nodes[key & at.SLOT_MASK], at.NO_KEY
            if node is None:
                continue
            if self._beyond_tables and self._overrated(demand, node, key):
                if demand.links != "best":
                    keys[place] = key | at.WORSE_LINKED
            elif (found := fit(node)) is not None and found is not SKIP:
                return found
        return None

    def suppose(self, node: Node, room: Room, more_claims: int) -> None:
        """Ranks the node as if it had this room, until `stop_supposing`."""
        self._supposed[node.slot] = room, more_claims
        self._changed[node.slot] = None

    def stop_supposing(self) -> None:
        self._changed.update(dict.fromkeys(self._supposed))
        self._supposed.clear()

    def admitted(self, constraints: Constraints) -> Flags:
        """By slot, drained nodes included. The array is shared, and good until a node changes."""
        self.refresh()
        flags = self._admissions.of(constraints).flags[: len(self.ledger.slots)]
        flags.flags.writeable = False
        return flags

    def any_admitted(self, constraints: Constraints) -> bool:
        self.refresh()
        return self._admissions.of(constraints).count > 0

    def copies(self, demand: Demand) -> Words:
        """By slot, an upper bound on how many such claims fit now."""
        copies = np.empty(len(self.ledger.slots), np.int64)
        search.count_copies(*self._scan(demand), copies)
        return np.minimum(copies, 1) if demand.physical.ports else copies

    def nearest(self, demand: Demand) -> Iterator[Node]:
        """The nodes that could hold it when empty, those that lack least of it now first."""
        for key in self._shortfalls(demand):
            node = self.ledger.slots[key & at.SLOT_MASK]
            if node is not None and not demand.physical.ports & ~node.spec.resources.ports:
                yield node

    def refresh(self) -> None:
        """Catches up with the ledger. Every query does this first."""
        ledger = self.ledger
        changes = ledger.changes
        if changes.rows:
            changes.rows.flush()
        if self._changed.is_lost:
            self._rebuild()
        elif changes.specs or ledger.settings is not self._settings:
            self._follow_specs()
        if self._changed:
            self.rows.write(self._changed, ledger.slots, self._supposed)
            self._changed.clear()
        if ledger.claim_sizes.mix is not self._outlook.mix:
            self._follow_mix()

    def _rebuild(self) -> None:
        ledger = self.ledger
        capacity = max(at.BLOCK, 1 << (len(ledger.slots) - 1).bit_length())
        self._settings = ledger.settings
        self.rows = Rows(capacity, ledger.settings.device_score)
        self._admissions = Admissions(capacity)
        self._rankings: OrderedDict[Hashable, Words] = OrderedDict()
        self._ranking_words = 2 + (capacity - 1 >> at.GROUP_BITS) + 2 * (capacity // at.BLOCK)
        self._most_rankings = min(_MOST_RANKINGS, _RANKING_BYTES_KEPT // (8 * self._ranking_words))
        self._beyond_tables: set[int] = set()
        for slot in range(len(ledger.slots)):
            self._replace(slot)
        self.rows.write(range(len(ledger.slots)), ledger.slots, self._supposed)
        self._changed.clear()
        self._changed.is_lost = False
        ledger.changes.specs.clear()
        self._follow_mix()

    def _replace(self, slot: int) -> None:
        nodes = self.ledger.slots
        node = nodes[slot] if slot < len(nodes) else None
        self.rows.lay_out(slot, node)
        self._admissions.replace(slot, node.spec if node else None)
        banks = node.room.banks.values() if node else ()
        if any(bank.count > TABLE_DEVICES and bank.wiring for bank in banks):
            self._beyond_tables.add(slot)
        else:
            self._beyond_tables.discard(slot)

    def _follow_specs(self) -> None:
        old, new, specs = self._settings, self.ledger.settings, self.ledger.changes.specs
        outgrown = max(len(self.ledger.slots) - 1, *specs, 0) >= self.rows.capacity
        if outgrown or self.rows.mostly_abandoned or old.device_score != new.device_score:
            self._rebuild()
            return
        self._settings = new
        if (old.placement, old.weights) != (new.placement, new.weights):
            self._rankings.clear()
        for slot in specs:
            before = self._admissions.specs[slot]
            self._replace(slot)
            self._scarcity.replace(slot, before, self._admissions.specs[slot])
        specs.clear()
        if self.rows.device_names.keys() != self._outlook.device_names:
            self._follow_mix()
        elif self._scarcity.set_prices():
            self._score_afresh()

    def _follow_mix(self) -> None:
        self._outlook = Outlook(self.ledger.claim_sizes, self.rows.device_names)
        self._scarcity = Scarcity(self._outlook, self.rows, self._admissions)
        self._score_afresh()

    def _score_afresh(self) -> None:
        self.rows.slots[at.SETTLED] = at.UNBUILT
        if self._settings.placement == "fragmentation":
            self._rankings.clear()

    def _request(self, demand: Demand, view: Hashable) -> list[int]:
        policy = at.SHORTFALL if view is _NEAREST else POLICIES[self._settings.placement]
        return encode(demand, policy, self._settings.weights)

    def _ranking(self, demand: Demand, view: Hashable) -> Words:
        name, rankings = demand if view is None else (demand, view), self._rankings
        ranking = rankings.get(name)
        if ranking is not None:
            rankings.move_to_end(name)
            return ranking
        request = self._request(demand, view)
        ranking = rankings[name] = np.empty(len(request) + self._ranking_words, np.int64)
        ranking[: len(request) + 1] = [*request, at.UNBUILT]
        if len(rankings) > self._most_rankings:
            rankings.popitem(last=False)
        return ranking

    def _keys(self, demand: Demand, view: Hashable, slots: Words) -> Words:
        rows, admitted = self.rows, self._admissions.of(demand.constraints).flags
        request = self._ranking(demand, view)
        search.to_keys(rows.words, rows.slots, self._outlook.words, admitted, request, slots)
        return slots

    def _scan(self, demand: Demand) -> tuple[Words, Words, Flags, Words]:
        self.refresh()
        admitted = self._admissions.of(demand.constraints).flags
        return self.rows.words, self.rows.slots, admitted, self._ranking(demand, None)

    def _shortfalls(self, demand: Demand) -> Iterator[int]:
        """Ascending keys. Most callers want only the first, which needs no pass over the nodes."""
        self.refresh()
        rows, admitted = self.rows, self._admissions.of(demand.constraints).flags
        ranking = self._ranking(demand, _NEAREST)
        least = search.best_slot(rows.words, rows.slots, self._outlook.words, admitted, ranking)
        if least == at.NO_KEY:
            return
        yield least
        self.refresh()
        keys = self._keys(demand, _NEAREST, np.arange(len(self.ledger.slots), dtype=np.int64))
        keys = keys[(keys != at.NO_KEY) & (keys & at.SLOT_MASK != least & at.SLOT_MASK)]
        yield from map(int, np.sort(keys))

    def _overrated(self, demand: Demand, node: Node, key: int) -> bool:
        """Rows assume that a node too large for the tables can give a best set; this checks."""
        if key & at.WORSE_LINKED or node.slot not in self._beyond_tables:
            return False
        room = self._supposed[node.slot][0] if node.slot in self._supposed else node.room
        banks, score = room.banks, self._settings.device_score
        return any(
            choose_devices(banks[name], amount, "best", score) is None
            for name, amount in demand.physical.items
            if amount > UNIT and name in banks
        )
