"""Demands that fit nowhere, kept so that a change to a node wakes only those that it may help."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tallyard.ledger.node import Node
from tallyard.placement.admission import admits
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.search import find_woken
from tallyard.placement.requests import encode

_NEEDS_CHECKED = 6
_WIDTH = 1 + at.REQUEST_HEAD + _NEEDS_CHECKED * at.NEED_WORDS
_ANY_NODE = 1


class Sleepers:
    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._demands: list[Demand] = []
        self._lines: dict[Demand, int] = {}
        self._label_keys: Counter[str] = Counter()
        self._table = np.empty(16 * _WIDTH, np.int64)
        self._woken = np.empty(16, np.int64)

    def __len__(self) -> int:
        return len(self._demands)

    def __contains__(self, demand: Demand) -> bool:
        return demand in self._lines

    def add(self, demand: Demand) -> None:
        if demand in self._lines:
            return
        line = self._lines[demand] = len(self._demands)
        self._demands.append(demand)
        if line == len(self._woken):
            self._table, self._woken = np.tile(self._table, 2), np.tile(self._woken, 2)
        labels = _ANY_NODE
        for key, values in demand.constraints.selector[:1]:
            self._label_keys[key] += 1
            labels = sum({_label_bit(key, value) for value in values})
        needs, *request = encode(demand)
        words = [labels, min(needs, _NEEDS_CHECKED), *request][:_WIDTH]
        self._table[line * _WIDTH : line * _WIDTH + len(words)] = words

    def discard(self, demand: Demand) -> None:
        line = self._lines.pop(demand, None)
        if line is None:
            return
        for key, _ in demand.constraints.selector[:1]:
            self._label_keys[key] -= 1
            if not self._label_keys[key]:
                del self._label_keys[key]
        moved, last = self._demands.pop(), len(self._demands)
        if line != last:
            self._demands[line], self._lines[moved] = moved, line
            table = self._table.data
            table[line * _WIDTH : (line + 1) * _WIDTH] = table[last * _WIDTH : (last + 1) * _WIDTH]

    def wake(self, nodes: Iterable[Node]) -> list[Demand]:
        """Removes and returns the demands that may now fit one of the nodes, in no set order."""
        woken: list[Demand] = []
        if not self._demands:
            return woken
        nodes = list(nodes)  # it may be reading the changes that `refresh` clears
        self._index.refresh()
        rows, demands = self._index.rows, self._demands
        for node in nodes:
            labels = _ANY_NODE
            if self._label_keys:
                for key in self._label_keys.keys() & node.spec.labels.keys():
                    labels |= _label_bit(key, node.spec.labels[key])
            count = find_woken(
                rows.words, rows.slots, node.slot, labels,
                self._table, _WIDTH, len(demands), self._woken,
            )  # fmt: skip
            for demand in [demands[line] for line in self._woken[:count].tolist()] if count else ():
                if admits(demand.constraints, node.spec):
                    self.discard(demand)
                    woken.append(demand)
        return woken


def _label_bit(key: str, value: str) -> int:
    """A filter only: what passes is checked in full, so Python's hash seed decides nothing."""
    return 2 << hash((key, value)) % 62
