"""Structured devices as plain amounts of their drivers, for tests that only need a bound."""

from collections.abc import Iterable

import numpy as np

from tallyard.allocation.fit.structured.node_devices import Selectors
from tallyard.allocation.fit.structured.solver import DeviceSolver
from tallyard.compiling import Flags, WordTable
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts
from tallyard.model.structured import DeviceClaim

_SELECTIONS_KEPT = 4096
_TALLIES_KEPT = 32

Selections = tuple[tuple[Selectors, int], ...]
"""For each request that has one way to be met, its selectors and count."""


class DeviceCounts:
    def __init__(self, ledger: Ledger, solver: DeviceSolver) -> None:
        self._ledger = ledger
        self._changed = ledger.changes.rows.follow()
        self._tallies: dict[Selectors, WordTable] = {}
        """By slot, how many such devices a node reaches that are free, and in all."""
        self._solver = solver
        self._catalog = -1
        self._drivers: dict[Selectors, set[str | None]] = {}

    def least(self, claim: ClaimState) -> tuple[Amounts, bool]:
        """The least that its device claims take, and whether that is all. Raises `Unsolvable`."""
        amounts: Amounts = {}
        fresh = self._unallocated(claim)
        is_exact = len(fresh) == len(claim.spec.device_claims)
        for each in fresh:
            for request in each.requests:
                options = [option for _, option in request.options()]
                drivers = set().union(*map(self._drivers_of, map(self._solver.selectors, options)))
                if request.admin_access:
                    continue
                if len(drivers) == 1 and (driver := next(iter(drivers))) is not None:
                    count = min(option.count for option in options)
                    amounts[driver] = amounts.get(driver, 0) + count * UNIT
                    is_exact &= len(options) == 1 and not request.all
                else:
                    is_exact = False
        return amounts, is_exact

    def selections(self, claim: ClaimState) -> Selections:
        """Raises `Unsolvable`."""
        return tuple(
            (self._solver.selectors(request), request.count)
            for each in self._unallocated(claim)
            for request in each.requests
            if not (request.first_available or request.admin_access)
        )

    def enough(self, selections: Selections, when_empty: bool = False) -> Flags:
        """By slot, whether each request by itself finds enough devices."""
        ledger, changed = self._ledger, self._changed
        ledger.changes.rows.flush()
        slots = len(ledger.slots)
        is_outgrown = any(tally.shape[1] != slots for tally in self._tallies.values())
        if changed.is_lost or is_outgrown or len(self._tallies) > _TALLIES_KEPT:
            self._tallies, changed.is_lost = {}, False
        self._tally(changed if self._tallies else (), self._tallies)
        changed.clear()
        new = {s: np.zeros((2, slots), np.int64) for s, _ in selections if s not in self._tallies}
        self._tally(range(slots) if new else (), new)
        self._tallies |= new
        found = np.ones(slots, np.bool_)
        for selectors, count in selections:
            found &= self._tallies[selectors][int(when_empty)] >= count
        return found

    def _unallocated(self, claim: ClaimState) -> list[DeviceClaim]:
        """What is only held for it may still be chosen afresh."""
        usage = self._solver.inventory
        if claim.hold is not None:
            usage = usage.without([claim.hold])
        wanted = claim.spec.device_claims
        return [each for each in wanted if not (each.allocation or usage.allocation_of(each.name))]

    def _tally(self, slots: Iterable[int], tallies: dict[Selectors, WordTable]) -> None:
        holders = self._solver.inventory.holders
        for slot in slots:
            if (node := self._ledger.slots[slot]) is None:
                continue
            reachable = self._solver.devices_of(node.spec)
            free = sum([1 << n for n, key in enumerate(reachable.ids) if not holders.get(key)])
            for selectors, tally in tallies.items():
                selected = reachable.select(selectors).selected
                tally[0, slot] = (selected & (free | reachable.shared)).bit_count()
                tally[1, slot] = selected.bit_count()

    def on(self, node: Node) -> tuple[Amounts, Amounts, Amounts]:
        """The most that the node reaches: now, once revoked claims have gone, and in all."""
        inventory, devices = self._solver.inventory, self._solver.devices_of(node.spec).ids
        leaving = [claim.placed for claim in node.claims.values() if claim.leaving]
        now = _count(devices, inventory)
        return now, _count(devices, inventory.without(leaving)) if leaving else now, _count(devices)

    def _drivers_of(self, selectors: Selectors) -> set[str | None]:
        """Of the devices selected. None stands for those that can be shared."""
        solver = self._solver
        if self._catalog != solver.inventory.catalog or len(self._drivers) > _SELECTIONS_KEPT:
            self._catalog, self._drivers = solver.inventory.catalog, {}
        if selectors not in self._drivers:
            self._drivers[selectors] = {
                None if any(device.shared for device in piece.devices) else piece.driver
                for piece in solver.inventory.slices.values()
                if solver.devices_in(piece).select(selectors).selected
            }
        return self._drivers[selectors]


def _count(devices: list[tuple[str, str, str]], usage: Inventory | None = None) -> Amounts:
    counts: Amounts = {}
    for device in devices:
        if usage is None or not usage.holders.get(device):
            counts[device[0]] = counts.get(device[0], 0) + UNIT
    return counts
