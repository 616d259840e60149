"""Which nodes each class of claims may use, and how nodes fall into the domains of a label."""

from collections.abc import Hashable

import numpy as np
from msgspec.structs import replace

from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.needs import Shape
from tallyard.allocation.fit.structured.counts import DeviceCounts, Selections
from tallyard.compiling import ByteTable, WordTable
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.constraints import Constraints, Toleration
from tallyard.model.values import role_is_within
from tallyard.placement.backlog import layout as at
from tallyard.placement.index import NodeIndex

_Key = tuple[Constraints, str | None, Hashable, Selections]
"""With the deepest role whose reservations or bookings it may use, and its special needs."""


class Classes:
    def __init__(
        self,
        ledger: Ledger,
        index: NodeIndex,
        domains: Domains,
        counts: DeviceCounts,
        capacity: int,
    ) -> None:
        self._counts = counts
        self._ledger = ledger
        self._index = index
        self._domains = domains
        self.owners = owners_of_nodes(ledger)
        self.rows: dict[_Key, int] = {}
        self.flags: ByteTable = np.zeros((8, capacity), np.uint8)
        self.labels: dict[str | None, int] = {}
        self.by_label: WordTable = np.zeros((0, 2 * capacity + 2), np.int64)
        self.groups: dict[tuple[Toleration, ...], int] = {}
        self._refused: dict[int, list[int]] = {}
        self.domain(None)

    def row(self, shape: Shape, role: Role) -> int:
        owner = None
        if self.owners:
            owner = next((level.name for level in role.path if level.name in self.owners), None)
        key = shape.demand.constraints, owner, shape.special, shape.selections
        row = self.rows.get(key)
        if row is None:
            row = self.rows[key] = len(self.rows)
            if row == len(self.flags):
                self.flags = np.concatenate([self.flags, np.zeros_like(self.flags)])
            self._write(row, key)
        return row

    def domain(self, label: str | None) -> int:
        if label not in self.labels:
            self.labels[label] = len(self.labels)
            self.by_label = np.resize(self.by_label, (len(self.labels), self.by_label.shape[1]))
            self._write_domains(label)
        return self.labels[label]

    def group(self, tolerations: tuple[Toleration, ...]) -> int:
        return self.groups.setdefault(tolerations, len(self.groups))

    def refuse(self, row: int, slot: int) -> None:
        self.flags[row, slot] |= at.REFUSED
        self._refused.setdefault(slot, []).append(row)

    def forgive(self, slot: int) -> None:
        for row in self._refused.pop(slot, ()):
            self.flags[row, slot] &= 255 - at.REFUSED

    def follow_nodes(self) -> None:
        for key, row in self.rows.items():
            self._write(row, key)
        for label in self.labels:
            self._write_domains(label)

    def _write(self, row: int, key: _Key) -> None:
        ledger, (constraints, owner, _, selections) = self._ledger, key
        flags = self.flags[row, : len(ledger.slots)]
        flags[:] = self._index.admitted(constraints)
        if selections:
            flags &= self._counts.enough(selections, when_empty=True)
        if owner is not None:
            flags[self._index.admitted(replace(constraints, reserved_for=owner))] |= at.OWN
            for node in filter(None, map(ledger.nodes.get, ledger.node_windows)):
                if any(
                    window.role and role_is_within(owner, window.role) for window in node.upcoming
                ):
                    flags[node.slot] |= at.WELCOME

    def _write_domains(self, label: str | None) -> None:
        slots = np.arange(len(self._ledger.slots))
        parts = [slots] if label is None else self._domains.split(slots, label)
        words = np.concatenate([*(np.append(part, -1) for part in parts), [-1]])
        self.by_label[self.labels[label], : len(words)] = words


def owners_of_nodes(ledger: Ledger) -> set[str]:
    return {*ledger.reserved_roles, *(w.role for w in ledger.windows.values() if w.role)}
