"""A pool's structured devices: the classes, the slices, and who has which device."""

from collections import ChainMap, Counter
from collections.abc import Iterable, MutableMapping
from copy import copy
from typing import TypeVar

import msgspec

from tallyard.model.commands import Grant
from tallyard.model.constraints import selects
from tallyard.model.notes import Hold
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources, add_amounts
from tallyard.model.structured import (
    Allocation,
    DeviceAllocation,
    DeviceClass,
    DeviceId,
    DeviceSlice,
    InventoryEvent,
)

PoolId = tuple[str, str]
"""Driver and device pool."""

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class Inventory:
    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.slices: dict[str, DeviceSlice] = {}
        self.standing: dict[str, Allocation] = {}
        """Allocations from `device_allocation` events."""
        self.doubled: set[PoolId] = set()
        """Device pools that list a name twice in one generation."""
        self.totals: Amounts = {}
        """The devices of each driver, in the newest generation of each device pool."""
        self.holders: MutableMapping[DeviceId, tuple[str, ...]] = {}
        """For each device, the name of its device claim, once for each use."""
        self.version = 0
        self.catalog = 0
        """Rises when a class or a slice changes."""
        self.touched: dict[str, None] = {}
        self.touched_all = False
        self._uses: MutableMapping[str, tuple[Allocation, ...]] = {}
        self._by_node: dict[str | None, dict[str, DeviceSlice]] = {}
        self._by_pool: dict[PoolId, dict[str, DeviceSlice]] = {}

    def apply(self, event: InventoryEvent) -> None:
        if isinstance(event, DeviceAllocation):
            self._set_standing(event)
            return
        self.version += 1
        self.catalog += 1
        if isinstance(event, DeviceClass):
            self.touched_all = True
            self.classes.pop(event.name, None)
            if not event.gone:
                self.classes[event.name] = event
            return
        if event.name in self.slices:
            self._file(self.slices[event.name], present=False)
        if not event.gone:
            self._file(event, present=True)

    def take(self, grant: Grant | Hold) -> None:
        for allocation in grant.allocations:
            self._use(allocation)

    def give_back(self, grant: Grant | Hold) -> None:
        for allocation in grant.allocations:
            self._stop_using(allocation)

    def without(self, grants: Iterable[Grant]) -> "Inventory":
        """A view in which these grants have been given back. It may take and give back more,
        and is good until this inventory changes."""
        view = copy(self)
        view.holders, view._uses = ChainMap({}, self.holders), ChainMap({}, self._uses)
        view.touched = {}
        for grant in grants:
            view.give_back(grant)
        return view

    @staticmethod
    def charge(allocations: tuple[Allocation, ...]) -> Resources:
        """One of the driver's name for each device, for every claim that shares it."""
        if not allocations:
            return NOTHING
        drivers = Counter(driver for each in allocations for driver, _, _ in each.exclusive())
        return Resources.of({driver: count * UNIT for driver, count in drivers.items()})

    def conflicts(self, grant: Grant) -> str | None:
        """Why a grant that has not been taken yet would give a device twice."""
        given: set[DeviceId] = set()
        for allocation in grant.allocations:
            current = self.allocation_of(allocation.name) or allocation
            if sorted(current.exclusive()) != sorted(allocation.exclusive()):
                return f"device claim {allocation.name!r} already has other devices"
            for device in allocation.exclusive():
                if device in given or self.is_held_by_other(device, allocation.name):
                    return f"device {'/'.join(device)} would be given twice"
                given.add(device)
        return None

    def is_held_by_other(self, device: DeviceId, name: str) -> bool:
        return any(holder != name for holder in self.holders.get(device, ()))

    def allocation_of(self, name: str) -> Allocation | None:
        uses = self._uses.get(name)
        if not uses:
            return None
        # Only adoption can make uses differ; the choice must not depend on their order.
        return self.standing.get(name) or min(set(uses), key=msgspec.json.encode)

    def users_of(self, name: str) -> int:
        return len(self._uses.get(name, ())) - (name in self.standing)

    def slices_reaching(self, node: str, labels: dict[str, str]) -> list[DeviceSlice]:
        """Of every generation."""
        found = list(self._by_node.get(node, {}).values())
        for piece in self._by_node.get(None, {}).values():
            if piece.node_selector is None or selects(piece.node_selector, node, labels):
                found.append(piece)
        return found

    def save(self) -> bytes:
        events: list[InventoryEvent] = [self.classes[name] for name in sorted(self.classes)]
        events += [self.slices[name] for name in sorted(self.slices)]
        events += [DeviceAllocation(allocation=self.standing[n]) for n in sorted(self.standing)]
        return msgspec.json.encode(events, order="deterministic")

    def load(self, saved: bytes) -> None:
        for event in msgspec.json.decode(saved, type=list[InventoryEvent]):
            self.apply(event)

    def _set_standing(self, event: DeviceAllocation) -> None:
        before = self.standing.pop(event.allocation.name, None)
        if not event.gone:
            self.standing[event.allocation.name] = event.allocation
            self._use(event.allocation)
        if before is not None:
            self._stop_using(before)

    def _use(self, allocation: Allocation) -> None:
        name = allocation.name
        uses = self._uses.get(name, ())
        self._uses[name] = (*uses, allocation)
        for device in allocation.exclusive():
            self.holders[device] = (*self.holders.get(device, ()), name)
        if allocation not in uses:
            self._touch(allocation)

    def _stop_using(self, allocation: Allocation) -> None:
        _remove(self._uses, allocation.name, allocation)
        for device in allocation.exclusive():
            _remove(self.holders, device, allocation.name)
        self._touch(allocation)

    def _touch(self, allocation: Allocation) -> None:
        self.version += 1
        pools = dict.fromkeys((each.driver, each.device_pool) for each in allocation.devices)
        pieces = [piece for pool in pools for piece in self._by_pool.get(pool, {}).values()]
        for piece in pieces:
            self._touch_slice(piece)
        if not pieces:  # claims that share it must still be woken
            self.touched_all = True

    def _touch_slice(self, piece: DeviceSlice) -> None:
        if piece.node is None:
            self.touched_all = True
        else:
            self.touched[piece.node] = None

    def _file(self, piece: DeviceSlice, present: bool) -> None:
        pool = (piece.driver, piece.device_pool)
        of_pool = self._by_pool.setdefault(pool, {})
        of_node = self._by_node.setdefault(piece.node, {})
        before = _newest_count(of_pool.values())
        for index in (self.slices, of_pool, of_node):
            if present:
                index[piece.name] = piece
            else:
                del index[piece.name]
        change = _newest_count(of_pool.values()) - before
        add_amounts(self.totals, [(piece.driver, change * UNIT)])
        names = [(each.generation, d.name) for each in of_pool.values() for d in each.devices]
        self.doubled.discard(pool)
        if len(set(names)) < len(names):
            self.doubled.add(pool)
        if not of_pool:
            del self._by_pool[pool]
        if not of_node:
            del self._by_node[piece.node]
        self._touch_slice(piece)


def newest(slices: Iterable[DeviceSlice]) -> list[DeviceSlice]:
    """Those of one device pool's slices that count."""
    listed = list(slices)
    generation = max((piece.generation for piece in listed), default=0)
    return [piece for piece in listed if piece.generation == generation]


def _newest_count(slices: Iterable[DeviceSlice]) -> int:
    return sum(len(piece.devices) for piece in newest(slices))


def _remove(table: MutableMapping[_Key, tuple[_Item, ...]], key: _Key, item: _Item) -> None:
    items = list(table[key])
    items.remove(item)
    if items or isinstance(table, ChainMap):  # a view must hide what lies beneath it
        table[key] = tuple(items)
    else:
        del table[key]
