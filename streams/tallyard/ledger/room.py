"""What is left on a node: amounts, single devices, ports and reservations."""

from typing import Protocol

from tallyard.model.quantities import UNIT
from tallyard.model.resources import NOTHING, Amounts, Resources, add_amounts
from tallyard.model.structured import Allocation
from tallyard.model.topology import Wiring
from tallyard.model.values import Devices


class Footprint(Protocol):
    """What a grant or a hold takes from its node."""

    @property
    def resources(self) -> Resources: ...
    @property
    def scavenged(self) -> Resources: ...
    @property
    def devices(self) -> Devices | None: ...
    @property
    def reserved_for(self) -> str | None: ...
    @property
    def reserved(self) -> Resources: ...
    @property
    def allocations(self) -> tuple[Allocation, ...]: ...


class Bank:
    """A node's devices of one resource. In masks, device n is bit n."""

    __slots__ = ("busy", "count", "healthy", "load", "wiring")

    def __init__(self, count: int, healthy: int, wiring: Wiring | None) -> None:
        self.count = count
        self.healthy = healthy
        self.wiring = wiring
        self.load = [0] * count
        """Thousandths taken of each device; above 1000 only by adoption."""
        self.busy = 0

    @property
    def whole(self) -> int:
        """The devices that are healthy and wholly free."""
        return self.healthy & ~self.busy

    def add_load(self, devices: tuple[int, ...], amount: int) -> None:
        load, busy, count = self.load, self.busy, self.count
        for device in devices:
            if device < count:  # a claim keeps a device that its node has since lost
                before = load[device]
                load[device] = after = before + amount
                if not (before and after):
                    busy ^= 1 << device
        self.busy = busy

    def copy(self) -> "Bank":
        twin = Bank(self.count, self.healthy, self.wiring)
        twin.load, twin.busy = self.load.copy(), self.busy
        return twin


class Room:
    """Amounts go below zero where adoption or shrinking has left a node over."""

    __slots__ = ("banks", "free", "ports", "reserved_used", "scavengeable")

    def __init__(
        self, free: Amounts, ports: int, banks: dict[str, Bank], scavengeable: Amounts
    ) -> None:
        self.free = free
        self.ports = ports
        self.banks = banks
        self.scavengeable = scavengeable
        self.reserved_used: dict[str, Amounts] = {}

    def take(self, footprint: Footprint, sign: int = 1) -> None:
        """A sign of -1 gives it back."""
        physical = footprint.resources
        if footprint.scavenged is not NOTHING:
            physical -= footprint.scavenged
            add_amounts(self.scavengeable, footprint.scavenged.items, -sign)
        free = self.free
        for name, amount in physical.items:
            free[name] = free.get(name, 0) - sign * amount
        if physical.ports:
            self.ports = self.ports & ~physical.ports if sign > 0 else self.ports | physical.ports
        if footprint.devices:
            for name, devices in footprint.devices.items():
                if (bank := self.banks.get(name)) is not None:
                    amount = physical.amounts[name]
                    bank.add_load(devices, sign * (amount if amount < UNIT else UNIT))
        if footprint.reserved_for is not None:
            used = self.reserved_used.setdefault(footprint.reserved_for, {})
            add_amounts(used, footprint.reserved.items, sign)

    def copy(self) -> "Room":
        banks = {name: bank.copy() for name, bank in self.banks.items()}
        twin = Room(self.free.copy(), self.ports, banks, self.scavengeable.copy())
        twin.reserved_used = {role: used.copy() for role, used in self.reserved_used.items()}
        return twin

    def narrow_to(self, other: "Room") -> None:
        """Keeps only what is free in both."""
        _keep(min, self.free, other.free)
        _keep(min, self.scavengeable, other.scavengeable)
        self.ports &= other.ports
        for name, bank in self.banks.items():
            bank.load = list(map(max, bank.load, other.banks[name].load))
            bank.busy |= other.banks[name].busy
        for role, used in other.reserved_used.items():
            _keep(max, self.reserved_used.setdefault(role, {}), used)


class _Choice(Protocol):
    def __call__(self, first: int, second: int, /) -> int: ...


def _keep(choose: _Choice, mine: Amounts, theirs: Amounts) -> None:
    for name in [*mine, *theirs]:
        mine[name] = choose(mine.get(name, 0), theirs.get(name, 0))
