"""The exact best set of up to 16 devices, from a table of what every set is worth."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyard.compiling import Words
from tallyard.model.settings import DeviceScore
from tallyard.placement.kernels import sets
from tallyard.placement.links import TABLE_DEVICES, LinkWeights


class SetTable:
    def __init__(self, weights: LinkWeights, score: DeviceScore) -> None:
        merit = _sums(weights.exact)
        self._sums: Words = (merit >> weights.excess_bits).astype(np.int64, copy=False)
        quality = merit // weights.step
        if score == "ring" or weights.excess_bits:
            merit, quality = _ranks(merit), _ranks(quality)
        if score == "ring":
            weakest = _weakest_links(weights.levels) << TABLE_DEVICES
            merit, quality = weakest | merit, weakest | quality
        self._merit: Words = merit
        sizes = np.empty(len(merit), np.int32)
        sets.mark_best_sizes(quality, np.zeros(TABLE_DEVICES + 1, np.int64), sizes)
        self.best_sizes = sizes.data
        """By free set: bit k says that it holds k devices as well linked as any k."""
        self._packings = np.empty(len(sets.PACKED_SIZES) * len(merit), np.int64)
        self._ready = 0

    def best(self, free: int, size: int) -> int:
        """`free` must hold that many."""
        while True:
            chosen = sets.pick(self._merit, self._packings, self._ready, free, size)
            if chosen != sets.UNDECIDED:
                return chosen
            packing = self._packings.reshape(len(sets.PACKED_SIZES), -1)[self._ready]
            sets.pack(self._sums, sets.PACKED_SIZES[self._ready], packing)
            self._ready += 1

    def is_best(self, devices: int) -> bool:
        return bool(self.best_sizes[devices] >> devices.bit_count() & 1)


def _sums(weights: NDArray[Any]) -> NDArray[Any]:
    """The sum of pair weights of every set. Each device doubles the table."""
    count = len(weights)
    sums, pull = np.zeros(1, weights.dtype), np.zeros((count, 1), weights.dtype)
    for device in range(count):
        sums = np.concatenate([sums, sums + pull[0]])
        pull = np.hstack([pull[1:], pull[1:] + weights[device + 1 :, device, None]])
    return sums


def _ranks(values: NDArray[Any]) -> Words:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _weakest_links(levels: Words) -> Words:
    count = len(levels)
    weakest = np.zeros(1 << count, np.int64)
    sets.weakest_links(levels.ravel(), count, np.empty(count << count, np.int32), weakest)
    return weakest
