"""Copies nodes into the arrays that kernels read, and logs which slots changed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from tallyard.compiling import Words
from tallyard.ledger.node import Node
from tallyard.ledger.room import Bank, Room
from tallyard.model.quantities import MAX_AMOUNT, UNIT
from tallyard.model.settings import DeviceScore
from tallyard.model.topology import Graph
from tallyard.placement.devices import best_sizes_table
from tallyard.placement.kernels import layout as at
from tallyard.placement.links import TABLE_DEVICES
from tallyard.placement.requests import resource_id

_NO_ROW = 0
"""Slots with no node point here, at a row with no resources that is not open."""
_SLOT_WORDS, _TO_LAST_CHANGE = at.SLOT_WORDS, at.LAST_CHANGE - at.START
_START, _LOGGED = at.SLOTS_HEAD + at.START, at.SLOTS_HEAD + at.LOGGED
_EVERY_SIZE = -1
_TABLES_KEPT = 32


class _Form:
    """Where each word lies in the rows of nodes that have these resources and devices."""

    __slots__ = ("banks", "blank", "entries", "free", "size")

    def __init__(
        self, names: tuple[str, ...], banks: tuple[tuple[str, int, Graph | None], ...]
    ) -> None:
        count = self.size = len(names)
        self.entries = {name: at.ROW_HEAD + entry for entry, name in enumerate(names)}
        self.free = tuple((name, place + at.FREE * count) for name, place in self.entries.items())
        self.blank = [0] * (at.ROW_HEAD + at.FIELDS * count)
        self.blank[at.RESOURCES] = count
        self.blank[at.ROW_HEAD : at.ROW_HEAD + count] = map(resource_id, names)
        for name, devices, _ in banks:
            self.blank[self.entries[name] + at.CARDS * count] = len(self.blank)
            self.blank[self.entries[name] + at.BEST * count] = _EVERY_SIZE
            self.blank += [0] * devices
        whole, shared, best, cards = (f * count for f in (at.WHOLE, at.SHARED, at.BEST, at.CARDS))
        self.banks = tuple(
            (name, graph, (1 << devices) - 1, own + whole, own + shared, own + best, own + cards)
            for name, devices, graph in banks
            for own in [self.entries[name]]
        )


_form = lru_cache(maxsize=1024)(_Form)


class Rows:
    def __init__(self, capacity: int, score: DeviceScore) -> None:
        """`capacity` is a power of two, and at least a block."""
        self.capacity = capacity
        self.score = score
        self.words: Words = np.zeros(64 * at.BLOCK, np.int64)
        self.slots: Words = np.zeros(at.SLOTS_HEAD + capacity * at.SLOT_WORDS, np.int64)
        self.slots[at.SLOTS] = capacity
        self.device_names: Counter[str] = Counter()
        self._words, self._slots = self.words.data, self.slots.data
        self._forms: list[_Form | None] = [None] * capacity
        self._with_extras: set[int] = set()
        self._best_sizes: dict[Graph, Sequence[int]] = {}
        self._used = at.ROW_HEAD + 1
        self.abandoned = 0
        """Words of rows that no node has any more."""

    @property
    def mostly_abandoned(self) -> bool:
        return self.abandoned > 4096 + self._used // 2

    def column(self, which: int) -> Words:
        """A view of one word of every slot."""
        return self.slots[at.SLOTS_HEAD + which :: at.SLOT_WORDS]

    def by_slot(self, name: str, field: int) -> Words:
        """That field of one resource, 0 where a node lacks it. It reads every row."""
        starts = self.column(at.START)
        counts, found = self.words[starts + at.RESOURCES], np.zeros(self.capacity, np.int64)
        for entry in range(int(counts.max())):
            slots = np.flatnonzero(counts > entry)
            places = starts[slots] + at.ROW_HEAD + entry
            hits = self.words[places] == resource_id(name)
            found[slots[hits]] = self.words[(places + field * counts[slots])[hits]]
        return found

    def lay_out(self, slot: int, node: Node | None) -> None:
        """Gives the slot a row for its node's spec; `write` then fills it."""
        start_at = slot * _SLOT_WORDS + _START
        old, row = self._forms[slot], self._slots[start_at]
        if old is not None:
            self.device_names -= Counter(bank[0] for bank in old.banks)
        form = self._forms[slot] = None if node is None else _form_of(node)
        if old is not None and (form is None or len(form.blank) != len(old.blank)):
            self.abandoned += len(old.blank)
            row = _NO_ROW
        if node is not None and form is not None:
            row = row or self._allocate(len(form.blank))
            words = form.blank.copy()
            for name, amount in node.spec.resources.items:
                for field in (at.CAPACITY, at.USABLE):
                    words[form.entries[name] + field * form.size] = amount
            self.words[row : row + len(words)] = words
            for bank in form.banks:
                self.device_names[bank[0]] += 1
        self._slots[start_at] = row

    def write(
        self,
        changed: Iterable[int],
        nodes: Sequence[Node | None],
        supposed: Mapping[int, tuple[Room, int]],
    ) -> None:
        """`supposed` gives some slots another room, and so many more claims."""
        slots, forms, with_extras = self._slots, self._forms, self._with_extras
        change, ring = slots[at.CHANGES], self.capacity - 1
        for slot in changed:
            start = slot * _SLOT_WORDS + _START
            slots[(change & ring) * _SLOT_WORDS + _LOGGED] = slot
            slots[start + _TO_LAST_CHANGE] = change
            change += 1
            form = forms[slot]
            if form is None or (node := nodes[slot]) is None:
                continue
            room, more = supposed.get(slot) or (node.room, 0)
            extras = node.offered or room.scavengeable or node.unhealthy
            if extras or slot in with_extras:
                form = self._write_extras(slot, node, room, form)
            words, row, free = self._words, slots[start], room.free
            words[row + at.OPEN] = 0 if node.drained else len(node.claims) + more + 1
            for name, place in form.free:
                amount = free.get(name, 0)
                words[row + place] = amount if amount > 0 else 0
            for name, graph, everyone, whole, shared, best, cards in form.banks:
                bank = room.banks[name]
                busy = bank.busy
                idle = bank.healthy & ~busy
                words[row + whole] = idle.bit_count()
                if graph is not None and idle != everyone:
                    words[row + best] = (self._best_sizes.get(graph) or self._table(graph))[idle]
                elif graph is not None:
                    words[row + best] = _EVERY_SIZE
                if busy and bank.load.count(UNIT) != busy.bit_count():
                    words[row + shared] = self._write_shared(row + words[row + cards], bank)
                else:
                    words[row + shared] = 0
        slots[at.CHANGES] = change

    def _table(self, graph: Graph) -> Sequence[int]:
        if len(self._best_sizes) >= _TABLES_KEPT:
            self._best_sizes.clear()
        return self._best_sizes.setdefault(graph, best_sizes_table(graph, self.score))

    def _write_shared(self, start: int, bank: Bank) -> int:
        healthy, words = bank.healthy, self._words
        parts = [UNIT - n for d, n in enumerate(bank.load) if 0 < n < UNIT and healthy >> d & 1]
        parts.sort()
        for place, part in enumerate(parts, start):
            words[place] = part
        return len(parts)

    def _write_extras(self, slot: int, node: Node, room: Room, form: _Form) -> _Form:
        """The fields that never change on most nodes."""
        scavengeable = room.scavengeable
        if not scavengeable.keys() <= form.entries.keys():
            self.lay_out(slot, node)
            form = _form_of(node)
        words, size = self._words, form.size
        row = self._slots[slot * _SLOT_WORDS + _START]
        offered, supply = node.offered, node.supply.amounts
        for name, entry in form.entries.items():
            for field, amount in (
                (at.OFFERED, offered.get(name, 0)),
                (at.SCAVENGEABLE, scavengeable.get(name, 0)),
                (at.SUPPLY, supply.get(name, 0)),
            ):
                words[row + entry + field * size] = min(amount, MAX_AMOUNT) if amount > 0 else 0
        for name, bank in node.room.banks.items():
            words[row + form.entries[name] + at.USABLE * size] = bank.healthy.bit_count() * UNIT
        if offered or scavengeable or node.unhealthy:
            self._with_extras.add(slot)
        else:
            self._with_extras.discard(slot)
        return form

    def _allocate(self, size: int) -> int:
        start = self._used
        self._used += size
        if self._used > len(self.words):
            grown = np.zeros(self._used * 3 // 2, np.int64)
            grown[:start] = self.words[:start]
            self.words, self._words = grown, grown.data
        return start


def _form_of(node: Node) -> _Form:
    room = node.room
    others = sorted({*node.spec.resources.amounts, *room.scavengeable})
    names = tuple(dict.fromkeys(["cpu", "memory", *room.banks, *others]))
    return _form(names, tuple([(n, bank.count, _tabled(bank)) for n, bank in room.banks.items()]))


def _tabled(bank: Bank) -> Graph | None:
    """Its graph, if some sets are better than others and a table can tell which."""
    if bank.wiring is None or bank.count > TABLE_DEVICES or bank.wiring.layout.graph.uniform:
        return None
    return bank.wiring.layout.graph
