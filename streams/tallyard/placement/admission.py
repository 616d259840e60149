"""Which nodes a claim's selector, affinity, tolerations and reservation allow."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tallyard.compiling import Flags
from tallyard.model.constraints import Constraints, Requirement
from tallyard.model.events import NodeUp
from tallyard.model.values import role_is_within

_BYTES_KEPT = 48 << 20
_MOST_KEPT = 2048
_COLUMNS_KEPT = 64
_CHANGES_FOLLOWED = 256
"""Beyond so many changed nodes, it is quicker to start again from the columns."""


def admits(constraints: Constraints, spec: NodeUp) -> bool:
    return (
        constraints.selects(spec.node, spec.labels)
        and constraints.tolerates(spec.taints)
        and _has_reservation(constraints.reserved_for, spec.reservations)
    )


def _has_reservation(role: str | None, reservations: Iterable[str]) -> bool:
    return role is None or any(role_is_within(role, owner) for owner in reservations)


class _Column:
    """One property of every node, such as a label, as a number for each distinct value."""

    def __init__(self, read: Callable[[NodeUp], Hashable], specs: list[NodeUp | None]) -> None:
        self.read = read
        self.numbers: dict[Any, int] = {}
        self.codes = np.array([self.code(spec) for spec in specs], np.int32)

    def code(self, spec: NodeUp | None) -> int:
        return self.numbers.setdefault(spec and self.read(spec), len(self.numbers))

    def among(self, values: Iterable[Hashable]) -> Flags:
        wanted = [self.numbers[value] for value in values if value in self.numbers]
        if len(wanted) <= 1:
            return np.equal(self.codes, wanted[0] if wanted else -1)
        table = np.zeros(len(self.numbers), np.bool_)
        table[wanted] = True
        return table.take(self.codes)

    def where(self, test: Callable[[Any], bool]) -> Flags:
        return self.among([value for value in self.numbers if value is not None and test(value)])


class Admitted:
    __slots__ = ("count", "flags", "seen")

    def __init__(self, flags: Flags, count: int, seen: int) -> None:
        self.flags = flags
        """By slot, whether it is admitted; then again by slot, whether it is better avoided."""
        self.count = count
        self.seen = seen


class Admissions:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.specs: list[NodeUp | None] = [None] * capacity
        self._live = np.zeros(capacity, np.bool_)
        self._label_counts: Counter[str] = Counter()
        self._columns: OrderedDict[Hashable, _Column] = OrderedDict()
        self._kept: OrderedDict[Constraints, Admitted] = OrderedDict()
        self._most_kept = max(16, min(_MOST_KEPT, _BYTES_KEPT // (2 * capacity)))
        self._changed = [0] * _CHANGES_FOLLOWED
        self._changes = 0

    def replace(self, slot: int, spec: NodeUp | None) -> None:
        old, self.specs[slot] = self.specs[slot], spec
        self._live[slot] = spec is not None
        counts = self._label_counts
        for key in spec.labels if spec else ():
            counts[key] += 1
        for key in old.labels if old else ():
            counts[key] -= 1
            if not counts[key]:
                del counts[key]
        for name, column in list(self._columns.items()):
            column.codes[slot] = column.code(spec)
            if len(column.numbers) > 2 * self._capacity:  # mostly values of nodes long gone
                del self._columns[name]
        self._changed[self._changes % _CHANGES_FOLLOWED] = slot
        self._changes += 1

    def of(self, constraints: Constraints) -> Admitted:
        found = self._kept.get(constraints)
        if found is None or self._changes - found.seen > _CHANGES_FOLLOWED:
            found = self._kept[constraints] = self._work_out(constraints)
            if len(self._kept) > self._most_kept:
                self._kept.popitem(last=False)
        elif found.seen != self._changes:
            self._catch_up(constraints, found)
        self._kept.move_to_end(constraints)
        return found

    def _catch_up(self, constraints: Constraints, found: Admitted) -> None:
        for change in range(found.seen, self._changes):
            slot = self._changed[change % _CHANGES_FOLLOWED]
            spec = self.specs[slot]
            admitted = spec is not None and admits(constraints, spec)
            found.count += admitted - bool(found.flags[slot])
            found.flags[slot] = admitted
            avoided = spec is not None and constraints.would_rather_avoid(spec.taints)
            found.flags[self._capacity + slot] = avoided
        found.seen = self._changes

    def _work_out(self, constraints: Constraints) -> Admitted:
        taints = self._column("taints", lambda spec: spec.taints)
        admitted = self._live & taints.where(constraints.tolerates)
        admitted &= self.selected(constraints)
        if (role := constraints.reserved_for) is not None:
            owners = self._column("reservations", lambda spec: tuple(spec.reservations))
            admitted &= owners.where(lambda roles: _has_reservation(role, roles))
        flags = np.concatenate([admitted, taints.where(constraints.would_rather_avoid)])
        return Admitted(flags, int(np.count_nonzero(admitted)), self._changes)

    def selected(self, constraints: Constraints) -> Flags:
        """By selector and affinity alone."""
        selected = self._live.copy()
        for key, values in constraints.selector:
            selected &= self._meeting(Requirement(key=key, operator="In", values=values))
        for terms in constraints.affinity:
            either = np.zeros_like(selected)
            for term in filter(None, terms):
                either |= np.logical_and.reduce([self._meeting(part) for part in term])
            selected &= either
        return selected

    def _meeting(self, part: Requirement) -> Flags:
        key = part.key
        if part.field:
            column = self._column("name", lambda spec: spec.node)
        elif key in self._label_counts:
            column = self._column(("label", key), lambda spec: spec.labels.get(key))
        else:
            return np.full(self._capacity, part.matches("", {}))
        if part.operator in ("In", "NotIn"):
            return column.among(part.values) ^ (part.operator == "NotIn")
        if part.operator in ("Exists", "DoesNotExist"):
            return column.among([None]) ^ (part.operator == "Exists")
        return column.where(lambda value: part.matches(value, {key: value}))

    def _column(self, name: Hashable, read: Callable[[NodeUp], Hashable]) -> _Column:
        if name not in self._columns:
            self._columns[name] = _Column(read, self.specs)
            if len(self._columns) > _COLUMNS_KEPT:
                self._columns.popitem(last=False)
        self._columns.move_to_end(name)
        return self._columns[name]
