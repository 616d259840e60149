"""A pool's structured devices: the classes, the slices, and who has which device."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, MutableMapping
from copy import copy
from typing import TypeVar

import msgspec

from tallyard.ledger.counters import CounterId, Counters
from tallyard.ledger.room import Footprint
from tallyard.model.commands import Grant
from tallyard.model.constraints import selects
from tallyard.model.device_values import parse_quantity
from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources, add_amounts
from tallyard.model.structured import (
    AllocatedDevice,
    Allocation,
    Device,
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
_NO_COUNTERS = Counters([])
_spelling = msgspec.json.encode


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
        self.slice_classes: Amounts = {}
        """How many slices name each class as theirs."""
        self.version = 0
        self.catalog = 0
        """Rises when a class or a slice changes."""
        self.touched: dict[str, None] = {}
        self.touched_all = False
        self.touched_claims: dict[str, None] = {}
        """The device claims whose users have changed."""
        self._uses: MutableMapping[str, tuple[Allocation, ...]] = {}
        self._by_node: dict[str | None, dict[str, DeviceSlice]] = {}
        self._by_pool: dict[PoolId, dict[str, DeviceSlice]] = {}
        self._counters: dict[PoolId, Counters] = {}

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

    def take(self, grant: Footprint) -> None:
        for allocation in grant.allocations:
            self.use(allocation)

    def give_back(self, grant: Footprint) -> None:
        for allocation in grant.allocations:
            self.stop_using(allocation)

    def without(self, grants: Iterable[Footprint]) -> "Inventory":
        """A view in which these grants have been given back. It may take and give back more,
        and is good until this inventory changes."""
        view = copy(self)
        view.holders, view._uses = ChainMap({}, self.holders), ChainMap({}, self._uses)
        view.touched, view.touched_claims = {}, {}
        for grant in grants:
            view.give_back(grant)
        return view

    def unused_twin(self) -> "Inventory":
        """One that follows this one's slices, and keeps a record of its own of who has what."""
        twin = copy(self)
        twin.holders, twin._uses, twin.standing, twin.touched = {}, {}, {}, {}
        twin.touched_claims = {}
        return twin

    @staticmethod
    def charge(allocations: tuple[Allocation, ...]) -> Resources:
        """For every claim that has a device: one of the driver's name, or its share of one."""
        if not allocations:
            return NOTHING
        drivers: Counter[str] = Counter()
        for allocation in allocations:
            for device in allocation.taken():
                drivers[device.driver] += UNIT if device.share is None else device.share
        return Resources.of(dict(+drivers))

    def conflicts(self, grant: Grant) -> str | None:
        """Why a grant that has not been taken yet would give a device twice."""
        after = self.without([])
        for allocation in grant.allocations:
            current = self.allocation_of(allocation.name) or allocation
            if sorted(d.id for d in current.taken()) != sorted(d.id for d in allocation.taken()):
                return f"device claim {allocation.name!r} already has other devices"
            after.use(allocation)
        device = next(filter(None, map(after.overused, grant.allocations)), None)
        return device and f"device {'/'.join(device)} would be given twice"

    def overused(self, allocation: Allocation) -> DeviceId | None:
        """A device of an allocation in use that others have too, or whose capacity or counters
        are overdrawn."""
        exclusive = allocation.exclusive()
        for device in allocation.taken():
            key = device.id
            if device.share is None:
                is_doubled = exclusive.count(key) > 1
                if is_doubled or any(name != allocation.name for name in self.holders.get(key, ())):
                    return key
            else:
                listed = self.device(key)
                left = self.capacity_left(key, listed) if listed else {}
                if left is None or min(left.values(), default=0) < 0:
                    return key
            if draws := self.counters(key[:2]).draws.get(device.device):
                counters = self.counters_left(key[:2])
                if any(counters[counter] < 0 for counter in draws):
                    return key
        return None

    def device(self, key: DeviceId) -> Device | None:
        pieces = newest(self._by_pool.get(key[:2], {}).values())
        return next((d for piece in pieces for d in piece.devices if d.name == key[2]), None)

    def capacity_left(self, key: DeviceId, device: Device) -> dict[str, int] | None:
        """Of a shared device; None if somebody has it whole."""
        left = {name: parse_quantity(amount) for name, amount in device.capacity.items()}
        for share in self._shares(key):
            if share.share is None:
                return None
            for each in share.consumed:
                if each.name in left:
                    left[each.name] -= parse_quantity(each.amount)
        return left

    def counters(self, pool: PoolId) -> Counters:
        if pool not in self._by_pool:
            return _NO_COUNTERS
        if pool not in self._counters:
            self._counters[pool] = Counters(newest(self._by_pool[pool].values()))
        return self._counters[pool]

    def counters_left(self, pool: PoolId) -> dict[CounterId, int]:
        counters = self.counters(pool)
        left = dict(counters.totals)
        for device, draws in counters.draws.items():
            if self.holders.get((*pool, device)):
                for counter, amount in draws.items():
                    left[counter] -= amount
        return left

    def _shares(self, key: DeviceId) -> Iterator[AllocatedDevice]:
        for name in dict.fromkeys(self.holders.get(key, ())):
            # Only adoption can make uses differ; the first that has the device counts.
            uses = (self.allocation_of(name), *sorted(set(self._uses[name]), key=_spelling))
            found = ([d for d in use.taken() if d.id == key] for use in uses if use)
            yield from next(filter(None, found))

    def allocation_of(self, name: str) -> Allocation | None:
        uses = self._uses.get(name)
        if not uses:
            return None
        # Only adoption can make uses differ; the choice must not depend on their order.
        return self.standing.get(name) or min(set(uses), key=_spelling)

    def users_of(self, name: str) -> int:
        return len(self._uses.get(name, ())) - (name in self.standing)

    def take_touched(self) -> tuple[dict[str, None] | None, dict[str, None]]:
        """The nodes, or None for all, and the device claims that changed since the last call."""
        touched = None if self.touched_all else self.touched, self.touched_claims
        self.touched, self.touched_all, self.touched_claims = {}, False, {}
        return touched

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
            self.use(event.allocation)
        if before is not None:
            self.stop_using(before)

    def use(self, allocation: Allocation) -> None:
        name = allocation.name
        uses = self._uses.get(name, ())
        self._uses[name] = (*uses, allocation)
        self.touched_claims[name] = None
        for device in allocation.taken():
            self.holders[device.id] = (*self.holders.get(device.id, ()), name)
        if allocation not in uses:
            self._touch(allocation)

    def stop_using(self, allocation: Allocation) -> None:
        _remove(self._uses, allocation.name, allocation)
        self.touched_claims[allocation.name] = None
        for device in allocation.taken():
            _remove(self.holders, device.id, allocation.name)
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
        for home in piece.homes():
            if home is None:
                self.touched_all = True
            else:
                self.touched[home] = None

    def _file(self, piece: DeviceSlice, present: bool) -> None:
        pool = (piece.driver, piece.device_pool)
        of_pool = self._by_pool.setdefault(pool, {})
        of_nodes = {home: self._by_node.setdefault(home, {}) for home in piece.homes()}
        before = _newest_count(of_pool.values())
        for index in (self.slices, of_pool, *of_nodes.values()):
            if present:
                index[piece.name] = piece
            else:
                del index[piece.name]
        self._counters.pop(pool, None)
        if piece.device_class is not None:
            add_amounts(self.slice_classes, [(piece.device_class, 1 if present else -1)])
        change = _newest_count(of_pool.values()) - before
        add_amounts(self.totals, [(piece.driver, change * UNIT)])
        names = [(each.generation, d.name) for each in of_pool.values() for d in each.devices]
        self.doubled.discard(pool)
        if len(set(names)) < len(names):
            self.doubled.add(pool)
        if not of_pool:
            del self._by_pool[pool]
        for home, of_node in of_nodes.items():
            if not of_node:
                del self._by_node[home]
        # Through its counters, or its generation, it bears on the pool's other slices.
        for each in (piece, *of_pool.values()):
            self._touch_slice(each)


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
