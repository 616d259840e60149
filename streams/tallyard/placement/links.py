"""A wiring's weights as whole numbers, and the best ring through a set of devices."""

from collections.abc import Sequence
from fractions import Fraction
from math import comb, gcd, lcm
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyard.compiling import Words
from tallyard.model.topology import Graph
from tallyard.placement.kernels.sets import order_ring

TABLE_DEVICES = 16
_SUM_BITS = 58
_RING_PASSES = 8


class LinkWeights(NamedTuple):
    exact: NDArray[Any]
    """Weight times `step`, plus 1 inside a NUMA node; Python's integers if sums need them."""
    step: int
    """More than NUMA can add to any set, so that it only breaks ties."""
    excess_bits: int
    """By how much sums may overflow a kernel's integers."""
    levels: Words
    """Each weight's rank among the distinct weights."""

    @classmethod
    def of(cls, graph: Graph) -> "LinkWeights":
        count = len(graph.weights)
        distinct = sorted({weight for n, row in enumerate(graph.weights) for weight in row[:n]})
        level = {weight: number for number, weight in enumerate(distinct)}
        levels = np.array([[level.get(w, 0) for w in row] for row in graph.weights], np.int64)
        whole, step = _whole_numbers(distinct), comb(count, 2) + 1
        excess_bits = max(0, ((whole[-1] + 1) * step * step).bit_length() - _SUM_BITS)
        values = np.array([n * step for n in whole], object if excess_bits else np.int64)
        exact = values[levels] + np.equal.outer(graph.groups, graph.groups).astype(values.dtype)
        np.fill_diagonal(exact, 0)
        return cls(exact, step, excess_bits, levels)

    def among(self, devices: Sequence[int]) -> "LinkWeights":
        rows = np.array(devices)
        exact, levels = (matrix.take(rows, 0).take(rows, 1) for matrix in (self.exact, self.levels))
        return LinkWeights(exact, self.step, self.excess_bits, levels)

    def ring(self, devices: Sequence[int]) -> tuple[int, ...]:
        """From the first device: the order with the strongest weakest link, then highest sum."""
        count = len(devices)
        if count <= 3:
            return tuple(devices)
        among = self.among(devices)
        if count > TABLE_DEVICES:
            return tuple(devices[n] for n in _good_ring(among.exact.tolist()))
        links = (among.exact >> self.excess_bits).astype(np.int64, copy=False)
        order = np.empty(count, np.int64)
        paths = np.empty(count << count - 1, np.int64)
        order_ring(among.levels.ravel(), links.ravel(), paths, order)
        return tuple([devices[n] for n in order.tolist()])


def _whole_numbers(ascending: list[int | float]) -> list[int]:
    """Scaled and shifted, which keeps the order of sets of one size. 0.1 is read as a tenth."""
    fractions = [Fraction(str(weight)) for weight in ascending or [0]]
    scale = lcm(*(fraction.denominator for fraction in fractions))
    whole = [int((fraction - fractions[0]) * scale) for fraction in fractions]
    divisor = gcd(*whole) or 1
    return [number // divisor for number in whole]


def _good_ring(links: list[list[int]]) -> list[int]:
    """Nearest neighbour first; then stretches are reversed while that mends a weak link."""
    ring, left = [0], list(range(1, len(links)))
    while left:
        ring.append(max(left, key=links[ring[-1]].__getitem__))
        left.remove(ring[-1])
    for _ in range(_RING_PASSES):
        before = ring.copy()
        for start in range(1, len(ring) - 1):
            for end in range(start + 1, len(ring)):
                a, b, c, d = ring[start - 1], ring[start], ring[end], ring[(end + 1) % len(ring)]
                if sorted((links[a][c], links[b][d])) > sorted((links[a][b], links[c][d])):
                    ring[start : end + 1] = reversed(ring[start : end + 1])
        if ring == before:
            break
    return ring
