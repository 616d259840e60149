"""Percentiles of waits."""

from collections.abc import Sequence
from math import ceil
from typing import TypeVar

Wait = TypeVar("Wait", int, float)


def percentile(ordered: Sequence[Wait], percent: float) -> Wait:
    """By nearest rank, of values in rising order, so it is always a wait that happened."""
    return ordered[max(ceil(len(ordered) * percent / 100), 1) - 1]
