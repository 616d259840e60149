"""Prices the devices of nodes that some claims cannot do without, so that others go elsewhere."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tallyard.model.constraints import UNCONSTRAINED, Constraints
from tallyard.model.events import NodeUp
from tallyard.model.quantities import UNIT
from tallyard.placement.admission import Admissions
from tallyard.placement.kernels import layout as at
from tallyard.placement.outlook import Outlook
from tallyard.placement.rows import Rows

_PRICE = at.ONE * 3 // 10
"""Where a kind of claim has as large a part of the demand as its nodes have of the devices."""
_HIGHEST_PRICE = 4 * at.ONE
_RARE = 4
"""A size has a price only if under one in so many devices are on nodes that could hold it."""


class _Kind(NamedTuple):
    """Claims that insist on the same labels, or else that need a node of the same size."""

    resource: str
    labels: Constraints
    needs: tuple[tuple[str, int], ...]

    def suits(self, spec: NodeUp) -> bool:
        capacity = spec.resources.amounts
        for name, amount in self.needs:
            if capacity.get(name, 0) < amount:
                return False
        return self.labels.selects(spec.node, spec.labels)


class Scarcity:
    """A function of the outlook and of the nodes' specs, kept up to date node by node."""

    def __init__(self, outlook: Outlook, rows: Rows, admissions: Admissions) -> None:
        self._parts, self._rows = outlook.parts, rows
        self._demand: Counter[str] = Counter()
        kinds: Counter[_Kind] = Counter()
        for name, sizes in outlook.sizes.items():
            for amount, cpu, memory, labels, claims in sizes:
                self._demand[name] += amount * claims
                if labels != UNCONSTRAINED:
                    kinds[_Kind(name, labels, ())] += amount * claims
                elif amount > UNIT:
                    needs = ((name, amount), ("cpu", cpu), ("memory", memory))
                    kinds[_Kind(name, labels, needs)] += amount * claims
        self._kinds = kinds.most_common(at.MOST_PRICES)
        names = ("cpu", "memory", *self._parts) if kinds else ()
        capacities = {name: rows.by_slot(name, at.CAPACITY) for name in names}
        devices = {name: capacities[name] // UNIT for name in self._parts if kinds}
        self._totals = {name: int(counts.sum()) for name, counts in devices.items()}
        self._supplies = []
        bits = np.zeros(rows.capacity, np.int64)
        for bit, (kind, _) in enumerate(self._kinds):
            suited = admissions.selected(kind.labels)
            for name, amount in kind.needs:
                suited &= capacities[name] >= amount
            bits |= suited.astype(np.int64) << bit
            self._supplies.append(int(devices[kind.resource] @ suited))
        rows.column(at.SCARCE)[:] = bits
        self.set_prices()

    def replace(self, slot: int, old: NodeUp | None, new: NodeUp | None) -> None:
        if self._kinds:
            if old is not None:
                self._count(old, -1)
            self._rows.column(at.SCARCE)[slot] = 0 if new is None else self._count(new, 1)

    def set_prices(self) -> bool:
        """By demand over supply. Says whether any price moved."""
        moved = False
        for bit, (kind, wanted) in enumerate(self._kinds):
            supply, total = self._supplies[bit], self._totals[kind.resource]
            price = 0
            if supply and (not kind.needs or supply * _RARE < total):
                price = _PRICE * wanted * total // (self._demand[kind.resource] * supply)
                price = _roughly(min(price, _HIGHEST_PRICE))
            part = self._parts[kind.resource]
            if part[at.PRICES + bit] != price:
                part[at.PRICES + bit], moved = price, True
                part[at.PRICED] |= 1 << bit
        return moved

    def _count(self, spec: NodeUp, sign: int) -> int:
        """Returns a bit for each kind that the node suits."""
        devices = {n: sign * (spec.resources.amounts.get(n, 0) // UNIT) for n in self._totals}
        for name, count in devices.items():
            self._totals[name] += count
        bits = 0
        for bit, (kind, _) in enumerate(self._kinds):
            if kind.suits(spec):
                self._supplies[bit] += devices[kind.resource]
                bits |= 1 << bit
        return bits


def _roughly(number: int) -> int:
    """To four bits, so that one node more or less seldom has every node scored afresh."""
    spare = max(0, number.bit_length() - 4)
    return number >> spare << spare
