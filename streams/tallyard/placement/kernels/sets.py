"""Tables over all sets of up to 16 devices. A set is a mask, and is its own place in a table."""

import numpy as np
from numpy.typing import NDArray

from tallyard.compiling import Words, helper, kernel

UNDECIDED = -1
PACKED_SIZES = (2, 4, 8)
"""Ties go to the set that leaves the best pairs, then the best fours, then the best eight."""
_PACKINGS = len(PACKED_SIZES)
_HIGHEST_LEVEL = 1 << 30


@helper
def _size(mask: int) -> int:
    mask -= mask >> 1 & 0x5555
    mask = (mask & 0x3333) + (mask >> 2 & 0x3333)
    mask = (mask + (mask >> 4)) & 0x0F0F
    return (mask + (mask >> 8)) & 0x1F


@helper
def _lowest(mask: int) -> int:
    return _size((mask & -mask) - 1)


@kernel
def mark_best_sizes(quality: Words, best: Words, sizes: NDArray[np.int32]) -> None:
    """Sets bit k of `sizes[free]` where `free` holds a set of k that is as good as any."""
    for mask in range(len(quality)):
        best[_size(mask)] = max(best[_size(mask)], quality[mask])
    for mask in range(len(quality)):
        sizes[mask] = (quality[mask] == best[_size(mask)]) << _size(mask)
    bit = 1
    while bit < len(quality):
        for start in range(0, len(quality), 2 * bit):
            for mask in range(start, start + bit):
                sizes[mask + bit] |= sizes[mask]
        bit *= 2


@helper
def _best_with_lowest(sums: Words, packed: Words, mask: int, size: int) -> int:
    """The best packing in which the lowest device is in a set of two, or of four."""
    best, first = 0, mask & -mask
    seconds = mask ^ first
    while seconds:
        pair = first | seconds & -seconds
        seconds &= seconds - 1
        if size == 2:
            best = max(best, sums[pair] + packed[mask ^ pair])
            continue
        thirds = seconds
        while thirds:
            three = pair | thirds & -thirds
            thirds &= thirds - 1
            fourths = thirds
            while fourths:
                four = three | fourths & -fourths
                fourths &= fourths - 1
                best = max(best, sums[four] + packed[mask ^ four])
    return best


@kernel
def pack(sums: Words, size: int, packed: Words) -> None:
    """The most weight in disjoint sets of `size`. A claim never leaves two sets of eight."""
    packed[0] = 0
    for mask in range(1, len(sums)):
        count = _size(mask)
        best = sums[mask] if count == size else 0
        if count > size and size <= 4 and count % size == 0:
            best = _best_with_lowest(sums, packed, mask, size)
        elif count > size:
            rest = mask
            while rest:
                best = max(best, packed[mask ^ rest & -rest])
                rest &= rest - 1
        packed[mask] = best


@kernel
def pick(merit: Words, packings: Words, ready: int, free: int, size: int) -> int:
    """The best set, the lowest of equals; UNDECIDED if that needs more than `ready` packings."""
    best, tied, mask = 0, False, free
    while mask:
        if _size(mask) == size:
            lead = merit[mask] - merit[best] if best else 1
            for packing in range(ready):
                if lead == 0:
                    table = packing * len(merit)
                    lead = packings[table + (free ^ mask)] - packings[table + (free ^ best)]
            if lead >= 0:
                best, tied = mask, lead == 0
        mask = (mask - 1) & free
    if tied and ready < _PACKINGS and _size(free) - size >= PACKED_SIZES[ready]:
        return UNDECIDED
    return best


@kernel
def weakest_links(links: Words, count: int, paths: NDArray[np.int32], weakest: Words) -> None:
    """For each set, the weakest link of its best ring.

    `paths[set, end]` is that of the best path from the set's lowest device through all to `end`.
    """
    for mask in range(1, len(weakest)):
        first, others = _lowest(mask), mask & (mask - 1)
        ends = others
        while ends:
            end = _lowest(ends)
            ends &= ends - 1
            before, steps = mask ^ 1 << end, others ^ 1 << end
            best = 0 if steps else links[first * count + end]
            while steps:
                step = _lowest(steps)
                steps &= steps - 1
                best = max(best, min(paths[before * count + step], links[step * count + end]))
            paths[mask * count + end] = best
            weakest[mask] = max(weakest[mask], min(best, links[first * count + end]))


@helper
def _extend(path: int, levels: Words, links: Words, link: int, floor: int) -> int:
    """With no floor (-1) a path is worth its weakest level; otherwise its sum. -1 is no path."""
    if path < 0 or levels[link] < floor:
        return -1
    return min(path, levels[link]) if floor < 0 else path + links[link]


@helper
def _best_ring(levels: Words, links: Words, count: int, floor: int, paths: Words) -> int:
    """`paths[set >> 1, start]` is the best way from `start` through the set to device 0."""
    everyone, unwalked = (1 << count) - 2, _HIGHEST_LEVEL if floor < 0 else 0
    for mask in range(2, everyone + 1, 2):
        starts = mask
        while starts:
            start = _lowest(starts)
            starts &= starts - 1
            rest = steps = mask ^ 1 << start
            best = -1 if steps else _extend(unwalked, levels, links, start, floor)
            while steps:
                step = _lowest(steps)
                steps &= steps - 1
                onward = paths[(rest >> 1) * count + step]
                best = max(best, _extend(onward, levels, links, start * count + step, floor))
            paths[(mask >> 1) * count + start] = best
    best = -1
    for start in range(1, count):
        onward = paths[(everyone >> 1) * count + start]
        best = max(best, _extend(onward, levels, links, start, floor))
    return best


@kernel
def order_ring(levels: Words, links: Words, paths: Words, ring: Words) -> None:
    """Fills `ring` from device 0: the strongest weakest link, then the highest sum."""
    count, floor, weight = len(ring), -1, -1
    for _ in range(2):
        floor = weight
        weight = _best_ring(levels, links, count, floor, paths)
    rest = (1 << count) - 2
    ring[0] = 0
    for place in range(1, count):
        for step in range(1, count):
            onward, link = paths[(rest >> 1) * count + step], ring[place - 1] * count + step
            if rest >> step & 1 and _extend(onward, levels, links, link, floor) == weight:
                ring[place], weight, rest = step, onward, rest ^ 1 << step
                break
