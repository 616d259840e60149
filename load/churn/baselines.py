"""Peers' ways of choosing devices, written from their sources, over their usual choice of node.

A set of devices is a mask. None of the peers looks at links when it picks a node: each takes the
fullest one that fits, as HAMi and KAI do by default.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

from tallyard.model.topology import Matrix
from tallyard.placement.set_search import members

Devices = Sequence[int]
Choice = Callable[[Matrix, int, int], Devices]
"""From link weights, the free devices and a count, to the devices given."""


def pair_sum(links: Matrix, devices: Devices) -> float:
    return sum(links[a][b] for a, b in combinations(devices, 2))


def first_free(links: Matrix, free: int, size: int) -> Devices:
    """The kubelet's choice when a device plug-in has no preference."""
    return members(free)[:size]


def aligned_blocks(links: Matrix, free: int, size: int) -> Devices:
    """Koordinator: the free aligned block that leaves the larger blocks most intact; failing
    that, the first devices of the smallest aligned scope that has enough."""

    def blocks(width: int) -> list[int]:
        return [(1 << width) - 1 << start for start in range(0, len(links), width)]

    def intact(left: int) -> list[int]:
        return [sum(left & block == block for block in blocks(width)) for width in (8, 4, 2)]

    width = size
    while not (fitting := [b & free for b in blocks(width) if (b & free).bit_count() >= size]):
        width *= 2
    options = [members(scope)[:size] for scope in fitting]
    return max(options, key=lambda devices: intact(free & ~sum(1 << d for d in devices)))


def best_subset(links: Matrix, free: int, size: int) -> Devices:
    """HAMi: the highest sum of pair weights; a single device is the least linked one."""
    devices = members(free)
    if size == 1:
        return [min(devices, key=lambda device: sum(links[device][d] for d in devices))]
    return max(combinations(devices, size), key=lambda chosen: pair_sum(links, chosen))


CHOICES: dict[str, Choice] = {
    "first free": first_free,
    "aligned blocks": aligned_blocks,
    "HAMi best subset": best_subset,
}


class Baseline:
    """Serves claims in order of arrival; later ones may pass one that does not fit."""

    def __init__(self, choice: Choice, links: Matrix, nodes: int) -> None:
        self._choose = cache(lambda free, size: choice(links, free, size))
        self._free = [(1 << len(links)) - 1] * nodes
        self._counts = [len(links)] * nodes
        self._waiting: dict[int, int] = {}
        self._held: dict[int, tuple[int, int]] = {}

    def arrive(self, time: int, claim: int, size: int) -> list[tuple[int, Devices]]:
        self._waiting[claim] = size
        return self._serve([claim])

    def leave(self, time: int, claim: int) -> list[tuple[int, Devices]]:
        self._flip(*self._held.pop(claim))
        return self._serve(list(self._waiting))

    def _serve(self, claims: list[int]) -> list[tuple[int, Devices]]:
        bound, most = [], max(self._counts)
        for claim in claims:
            if (size := self._waiting[claim]) <= most:
                node = self._counts.index(min(count for count in self._counts if count >= size))
                devices = self._choose(self._free[node], size)
                self._held[claim] = node, sum(1 << device for device in devices)
                self._flip(*self._held[claim])
                del self._waiting[claim]
                bound.append((claim, devices))
                most = max(self._counts)
        return bound

    def _flip(self, node: int, devices: int) -> None:
        self._free[node] ^= devices
        self._counts[node] = self._free[node].bit_count()
