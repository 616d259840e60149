"""The best set of more than 16 devices: exact where the choices are few, else a bounded search."""

from itertools import chain, combinations
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyard.model.settings import DeviceScore
from tallyard.placement.links import TABLE_DEVICES, LinkWeights
from tallyard.placement.set_table import SetTable

EXACT_SETS = 40_000
SEEDS = 16
SWAPS = 64
RING_THRESHOLDS = 4


class SetSearch:
    def __init__(self, weights: LinkWeights, score: DeviceScore) -> None:
        self._weights, self._score = weights, score
        self._when_empty: dict[int, tuple[int, int]] = {}

    def best(self, free: int, size: int) -> int:
        """`free` must hold that many."""
        devices = members(free)
        if len(devices) == size:
            return free
        among = self._weights.among(devices)
        if len(devices) <= TABLE_DEVICES:
            chosen = members(SetTable(among, self._score).best((1 << len(devices)) - 1, size))
        else:
            found = [_heaviest(among.exact, size)]
            if self._score == "ring" and size > 2:
                found += _strongly_linked(among, size)
            chosen = max(found, key=lambda places: self._quality([devices[n] for n in places]))
        return sum(1 << devices[place] for place in chosen)

    def is_best(self, devices: int) -> bool:
        size = devices.bit_count()
        if size not in self._when_empty:
            everyone = (1 << len(self._weights.exact)) - 1
            self._when_empty[size] = self._quality(members(self.best(everyone, size)))
        return self._quality(members(devices)) >= self._when_empty[size]

    def _quality(self, devices: list[int]) -> tuple[int, int]:
        weights, weakest = self._weights, 0
        if self._score == "ring" and len(devices) > 1:
            ring = weights.ring(devices)
            weakest = int(weights.levels[ring, np.roll(ring, 1)].min())
        return weakest, int(weights.among(devices).exact.sum()) // 2 // weights.step


def members(mask: int) -> list[int]:
    return [device for device in range(mask.bit_length()) if mask >> device & 1]


def _strongly_linked(among: LinkWeights, size: int) -> list[list[int]]:
    """For each of the highest weights, the set with the most links that reach it."""
    thresholds = np.unique(among.levels)[1:][-RING_THRESHOLDS:]
    reaching = [(among.levels >= threshold).astype(np.int64) for threshold in thresholds]
    for links in reaching:
        np.fill_diagonal(links, 0)
    return [_heaviest(links, size) for links in reaching]


def _heaviest(weights: NDArray[Any], size: int) -> list[int]:
    """Of equal sets, the one that is least linked to what it leaves."""
    count, degrees = len(weights), weights.sum(axis=1)
    if size == 1:
        return [min(zip(weights.max(axis=1), degrees, range(count), strict=True))[2]]
    if comb(count, size) <= EXACT_SETS:
        return _try_all(weights, degrees, size)
    strongest = np.sort(weights, axis=1)[:, 1 - size :].sum(axis=1)
    seeds = sorted(range(count), key=lambda seed: (-strongest[seed], degrees[seed]))[:SEEDS]
    found = [_grow_and_swap(weights, seed, size) for seed in seeds]
    return max(found, key=lambda inside: (weights[inside][:, inside].sum(), -degrees[inside].sum()))


def _try_all(weights: NDArray[Any], degrees: NDArray[Any], size: int) -> list[int]:
    """Lists the devices taken or the devices left, whichever are fewer."""
    count = len(weights)
    listed = min(size, count - size)
    flat = chain.from_iterable(combinations(range(count), listed))
    choices = np.fromiter(flat, np.int64).reshape(-1, listed)
    inside = np.zeros(len(choices), weights.dtype)
    for first, second in combinations(range(listed), 2):
        inside += weights[choices[:, first], choices[:, second]]
    touching = degrees[choices].sum(axis=1)
    merit = inside if listed == size else inside - touching
    tied = np.flatnonzero(merit == merit.max())
    chosen: list[int] = choices[tied[np.argmin((touching - 2 * inside)[tied])]].tolist()
    return chosen if listed == size else [n for n in range(count) if n not in chosen]


def _grow_and_swap(weights: NDArray[Any], seed: int, size: int) -> list[int]:
    taken, pull = np.zeros(len(weights), np.bool_), weights[seed].copy()
    taken[seed] = True
    for _ in range(size - 1):
        device = np.argmax(np.where(taken, -1, pull))
        taken[device] = True
        pull += weights[device]
    for _ in range(SWAPS):
        inside, outside = np.flatnonzero(taken), np.flatnonzero(~taken)
        gains = pull[outside] - pull[inside, None] - weights[inside][:, outside]
        leaving, joining = divmod(int(np.argmax(gains)), len(outside))
        if gains[leaving, joining] <= 0:
            break
        taken[inside[leaving]], taken[outside[joining]] = False, True
        pull += weights[outside[joining]] - weights[inside[leaving]]
    return [int(device) for device in np.flatnonzero(taken)]
