"""Turns the mix of recent claims into the tables that `fragmentation` scores nodes by."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tallyard.compiling import Words
from tallyard.ledger.claim_sizes import FULL_TURNOVER, ClaimSizes
from tallyard.model.constraints import Constraints
from tallyard.model.quantities import MAX_AMOUNT, UNIT
from tallyard.model.values import MAX_DEVICES
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.waste import expect_left_over
from tallyard.placement.requests import resource_id

MOST_DEVICE_RESOURCES = 8


class Size(NamedTuple):
    """Recent claims of one shape, as one of their device resources sees them."""

    amount: int
    cpu: int
    memory: int
    labels: Constraints
    claims: int


class Outlook:
    """A function of what the pool has learned, and of which resources are devices."""

    def __init__(self, learned: ClaimSizes, device_names: Iterable[str]) -> None:
        self.mix = learned.mix
        self.device_names = set(device_names)
        sizes: dict[str, list[Size]] = {}
        claims = cpu = memory = 0
        for (items, labels), count in self.mix:
            amounts = dict(items)
            host = amounts.get("cpu", 0), amounts.get("memory", 0)
            claims, cpu, memory = claims + count, cpu + count * host[0], memory + count * host[1]
            for name, amount in items:
                if name in self.device_names and amount <= MAX_DEVICES * UNIT:
                    sizes.setdefault(name, []).append(Size(amount, *host, labels, count))
        self.sizes = dict(list(sizes.items())[:MOST_DEVICE_RESOURCES])
        self.words: Words = np.zeros(at.OUTLOOK_HEAD + len(self.sizes) * at.PART_WORDS, np.int64)
        self.words[at.PARTS] = len(self.sizes)
        for place, total in ((at.MEAN_CPU, cpu), (at.MEAN_MEMORY, memory)):
            self.words[place] = max(1, total // (claims << 10)) if total else MAX_AMOUNT
        parts = self.words[at.OUTLOOK_HEAD :].reshape(-1, at.PART_WORDS)
        self.parts: dict[str, Words] = dict(zip(self.sizes, parts, strict=True))
        for name, part in self.parts.items():
            part[at.PART_ID] = resource_id(name)
            _set_host_needs(part, self.sizes[name], cpu)
            asked, cpus, counts = np.array([(s.amount, s.cpu, s.claims) for s in sizes[name]]).T
            _set_reach(part, asked, cpus, counts, claims)
            _set_left_over(part, asked, counts)
            _set_empty_worth(part, asked, counts, learned.turnover)


def _set_host_needs(part: Words, sizes: list[Size], all_cpu: int) -> None:
    shares = sum(size.amount * size.claims for size in sizes)
    cpu = sum(size.cpu * size.claims for size in sizes)
    memory = sum(size.memory * size.claims for size in sizes)
    for place, total in ((at.CPU_PER_SHARE, cpu), (at.ALL_CPU_PER_SHARE, all_cpu)):
        part[place] = min((total << 10) // shares, MAX_AMOUNT)
    part[at.MEMORY_PER_SHARE] = min(memory // shares, MAX_AMOUNT)


def _set_left_over(part: Words, amounts: Words, counts: Words) -> None:
    by_amount = np.zeros(UNIT + 1, np.int64)
    np.add.at(by_amount, np.minimum(amounts, UNIT), counts)
    asked = np.flatnonzero(by_amount)
    expect_left_over(asked, by_amount[asked], part[at.LEFT_OVER : at.UNREACHED])


def _set_empty_worth(part: Words, amounts: Words, counts: Words, turnover: int) -> None:
    """A node's devices, times the part of demand that needs most of such a node, times turnover."""
    demand = np.zeros(MAX_DEVICES + 1, np.int64)
    np.add.at(demand, amounts // UNIT, amounts * counts)
    up_to, devices = demand.cumsum(), np.arange(MAX_DEVICES + 1)
    needing = (up_to - up_to[np.maximum(devices // 2, 1)]).clip(0) * at.ONE // up_to[-1]
    part[at.EMPTY_WORTH : at.LEFT_OVER] = devices * UNIT * needing * turnover // FULL_TURNOVER
    part[at.SMALLEST_SET] = (amounts[amounts > UNIT] // UNIT).min(initial=MAX_DEVICES + 1)


def _set_reach(part: Words, amounts: Words, cpus: Words, counts: Words, claims: int) -> None:
    shift = part[at.CPU_SHIFT] = (int(cpus.max()) // at.CPU_STEPS).bit_length()
    cpu_bounds, amount_bounds = _bounds(cpus >> shift, counts), _bounds(amounts, counts)
    part[at.CPU_LEVEL : at.SHARE_LEVEL] = (
        _level(cpu_bounds, np.arange(at.CPU_STEPS)) * at.MOST_LEVELS
    )
    part[at.SHARE_LEVEL : at.COUNT_LEVEL] = _level(amount_bounds, np.arange(UNIT))
    whole_amounts = np.arange(MAX_DEVICES + 1) * UNIT
    part[at.COUNT_LEVEL : at.EMPTY_WORTH] = _level(amount_bounds, whole_amounts)
    reached = np.zeros((at.MOST_LEVELS, at.MOST_LEVELS), np.int64)
    np.add.at(reached, (_level(cpu_bounds, cpus >> shift), _level(amount_bounds, amounts)), counts)
    part[at.UNREACHED :] = at.ONE - reached.cumsum(0).cumsum(1).ravel() * at.ONE // claims


def _bounds(values: Words, counts: Words) -> Words:
    """The distinct values; or, if those are too many, evenly spaced quantiles."""
    distinct = np.unique(values)
    if len(distinct) < at.MOST_LEVELS:
        return distinct
    ordered = np.sort(np.repeat(values, counts))
    return np.unique(ordered[np.arange(at.MOST_LEVELS - 1) * len(ordered) // (at.MOST_LEVELS - 1)])


def _level(bounds: Words, values: Words) -> Words:
    return np.searchsorted(bounds, values, side="right").astype(np.int64)
