"""What is left of the devices that one node reaches: whole devices, counters and capacities."""

from collections.abc import Hashable

from tallyard.allocation.fit.structured.node_devices import NodeDevices
from tallyard.allocation.fit.structured.puzzle import Draws, Limits, bits
from tallyard.ledger.inventory import Inventory
from tallyard.model.device_values import parse_quantity
from tallyard.model.structured import DeviceOption


class Availability:
    """Good until the inventory changes."""

    def __init__(self, reachable: NodeDevices, usage: Inventory) -> None:
        self._reachable = reachable
        holders = usage.holders
        self.free = sum([1 << n for n, key in enumerate(reachable.ids) if not holders.get(key)])
        """The devices that nobody has whole."""
        self.countable = -1
        """Those whose counters are known, and have enough left."""
        self._left: dict[Hashable, int] = {}
        self._draws: dict[int, dict[Hashable, int]] = {}
        self._spare: dict[int, list[int]] = {}
        if reachable.partitions:
            self._read_counters(usage)
        for number in bits(reachable.shared):
            left = usage.capacity_left(reachable.ids[number], reachable.devices[number][1])
            if left is not None:
                self.free |= 1 << number
                self._spare[number] = [left[name] for name in sorted(left)]
                self._left |= {(number, name): left[name] for name in sorted(left)}
        self._numbers = {limit: n for n, limit in enumerate(self._left)}

    def _read_counters(self, usage: Inventory) -> None:
        ids, read = self._reachable.ids, {}
        for number in bits(self._reachable.partitions):
            pool, name = ids[number][:2], ids[number][2]
            if pool not in read:
                read[pool] = usage.counters(pool), usage.counters_left(pool)
            counters, left = read[pool]
            draws = counters.draws.get(name, {})
            if not self.free >> number & 1:  # it has drawn already
                draws = dict.fromkeys(draws, 0)
            if name in counters.unknown or any(left[c] < amount for c, amount in draws.items()):
                self.countable &= ~(1 << number)
            else:
                self._left |= {counter: left[counter] for counter in sorted(draws)}
                self._draws[number] = dict(sorted(draws.items()))

    def with_capacity(self, option: DeviceOption, selected: int, admin: bool) -> tuple[int, Draws]:
        """Those of the devices that have the capacity, and what the option takes of shared ones."""
        reachable, consumes = self._reachable, []
        for number in bits(selected if option.capacity else selected & reachable.shared):
            taken = reachable.devices[number][1].consumption(option.capacity)
            if taken is None:
                selected ^= 1 << number
            elif number in self._spare and not admin:
                amounts = {(number, each.name): parse_quantity(each.amount) for each in taken}
                if any(amount > self._left[limit] for limit, amount in amounts.items()):
                    selected ^= 1 << number
                else:
                    draws = tuple((self._numbers[limit], n) for limit, n in amounts.items())
                    consumes.append((number, draws))
        return selected, tuple(consumes)

    def limits(self, usable: int) -> Limits:
        shared = self._reachable.shared & usable
        draws = tuple(
            (number, tuple((self._numbers[counter], amount) for counter, amount in each.items()))
            for number, each in self._draws.items()
            if usable >> number & 1
        )
        if not shared and not draws:
            return Limits()
        order = list(range(len(self._reachable.ids))) if shared else []
        # Shared devices swap places, the fullest first, so that large requests still find room.
        fullest = sorted(bits(shared), key=lambda number: self._spare.get(number, []))
        for place, number in zip(bits(shared), fullest, strict=True):
            order[place] = number
        return Limits(tuple(self._left.values()), draws, shared, tuple(order))
