"""Turns the mix of recent claims into the tables that `fragmentation` scores nodes by."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tallyard.ledger.claim_sizes import Mix
from tallyard.model.constraints import UNCONSTRAINED, Constraints
from tallyard.model.quantities import MAX_AMOUNT, UNIT
from tallyard.model.values import MAX_DEVICES
from tallyard.placement.admission import Admissions
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.compiling import Words
from tallyard.placement.requests import resource_id
from tallyard.placement.rows import Rows

MOST_DEVICE_RESOURCES = 8
_PRICE = at.ONE * 3 // 10
_HIGHEST_PRICE = 4 * at.ONE


class _Size(NamedTuple):
    amount: int
    cpu: int
    memory: int
    labels: Constraints
    count: int


class Outlook:
    """A function of the mix and of the nodes' specs alone."""

    def __init__(self, mix: Mix, device_names: Iterable[str]) -> None:
        self.mix = mix
        self.device_names = set(device_names)
        sizes: dict[str, list[_Size]] = {}
        claims = cpu = memory = 0
        for (items, labels), count in mix:
            amounts = dict(items)
            host = amounts.get("cpu", 0), amounts.get("memory", 0)
            claims, cpu, memory = claims + count, cpu + count * host[0], memory + count * host[1]
            for name, amount in items:
                if name in self.device_names and amount <= MAX_DEVICES * UNIT:
                    sizes.setdefault(name, []).append(_Size(amount, *host, labels, count))
        self._sizes = dict(list(sizes.items())[:MOST_DEVICE_RESOURCES])
        means = [
            max(1, total // (claims << 10)) if total else MAX_AMOUNT for total in (cpu, memory)
        ]
        parts = [_part(name, sizes, claims) for name, sizes in self._sizes.items()]
        self.words: Words = np.concatenate([np.array([len(parts), *means], np.int64), *parts])

    def set_prices(self, rows: Rows, admissions: Admissions) -> bool:
        """Prices the nodes that claims insist on, by demand over supply. Says if prices moved."""
        sought: Counter[Constraints] = Counter()
        for sizes in self._sizes.values():
            for size in sizes:
                if size.labels != UNCONSTRAINED:
                    sought[size.labels] += size.amount * size.count
        if not sought:
            return False
        before, scarce = self.words.copy(), np.zeros(rows.capacity, np.int64)
        capacities = [rows.by_slot(name, at.CAPACITY) // UNIT for name in self._sizes]
        for bit, (labels, _) in enumerate(sought.most_common(at.MOST_PRICES)):
            selected = admissions.selected(labels)
            scarce[selected] |= 1 << bit
            for number, sizes in enumerate(self._sizes.values()):
                supply, total = int(capacities[number][selected].sum()), capacities[number].sum()
                wanted = sum(size.amount * size.count for size in sizes if size.labels == labels)
                demand = sum(size.amount * size.count for size in sizes)
                price = _PRICE * wanted * int(total) // (demand * supply) if supply else 0
                place = at.OUTLOOK_HEAD + number * at.PART_WORDS + at.PRICES + bit
                self.words[place] = _roughly(min(price, _HIGHEST_PRICE))
        rows.column(at.SCARCE)[:] = scarce
        return not np.array_equal(before, self.words)


def _roughly(number: int) -> int:
    """To four bits, so that one node more or less seldom has every node scored afresh."""
    spare = max(0, number.bit_length() - 4)
    return number >> spare << spare


def _part(name: str, sizes: list[_Size], claims: int) -> Words:
    part = np.zeros(at.PART_WORDS, np.int64)
    devices = sum(size.amount * size.count for size in sizes)
    cpu = sum(size.cpu * size.count for size in sizes)
    memory = sum(size.memory * size.count for size in sizes)
    part[at.PART_ID] = resource_id(name)
    part[at.CPU_PER_SHARE] = min(max(1, (cpu << 10) // devices), MAX_AMOUNT)
    part[at.MEMORY_PER_SHARE] = max(1, memory // devices)
    amounts, cpus, _, _, counts = (np.array(column) for column in zip(*sizes, strict=True))
    shift = part[at.CPU_SHIFT] = (int(cpus.max()) // at.CPU_STEPS).bit_length()
    cpu_bounds, amount_bounds = _bounds(cpus >> shift, counts), _bounds(amounts, counts)
    part[at.CPU_LEVEL : at.SHARE_LEVEL] = (
        _level(cpu_bounds, np.arange(at.CPU_STEPS)) * at.MOST_LEVELS
    )
    part[at.SHARE_LEVEL : at.COUNT_LEVEL] = _level(amount_bounds, np.arange(UNIT))
    part[at.COUNT_LEVEL : at.LEFT_OVER] = _level(amount_bounds, np.arange(MAX_DEVICES + 1) * UNIT)
    reached = np.zeros((at.MOST_LEVELS, at.MOST_LEVELS), np.int64)
    np.add.at(reached, (_level(cpu_bounds, cpus >> shift), _level(amount_bounds, amounts)), counts)
    part[at.UNREACHED :] = at.ONE - reached.cumsum(0).cumsum(1).ravel() * at.ONE // claims
    return part


def _bounds(values: Words, counts: Words) -> Words:
    """The distinct values; or, if those are too many, evenly spaced quantiles."""
    distinct = np.unique(values)
    if len(distinct) < at.MOST_LEVELS:
        return distinct
    ordered = np.sort(np.repeat(values, counts))
    return np.unique(ordered[np.arange(at.MOST_LEVELS - 1) * len(ordered) // (at.MOST_LEVELS - 1)])


def _level(bounds: Words, values: Words) -> Words:
    return np.searchsorted(bounds, values, side="right").astype(np.int64)
