"""What one claim asks of one node, reduced to numbers. In masks, the node's device n is bit n."""

from collections.abc import Iterator
from typing import NamedTuple

Draws = tuple[tuple[int, tuple[tuple[int, int], ...]], ...]
"""Devices, each with the limits that it draws on and the amounts."""


class Option(NamedTuple):
    needed: int
    usable: int
    """The devices that are selected and not taken."""
    constraints: tuple[int, ...]
    all: bool
    selected: int
    faulty: int
    """Devices not taken on which a selector fails."""
    consumes: Draws = ()
    """Of the capacities of shared devices."""


class Request(NamedTuple):
    claim: int
    admin: bool
    options: tuple[Option, ...]


class Limits(NamedTuple):
    """Counters and capacities, through which taking one device can rule out another."""

    left: tuple[int, ...] = ()
    draws: Draws = ()
    """On counters, once, however many requests share the device."""
    shared: int = 0
    order: tuple[int, ...] = ()
    """In which to try the devices, if not by number."""


class Puzzle(NamedTuple):
    requests: tuple[Request, ...]
    groups: tuple[tuple[int, ...], ...]
    """For each constraint, a mask for each value of its attribute."""
    distinct: frozenset[int] = frozenset()
    """The constraints whose devices must differ."""
    limits: Limits = Limits()


Answer = tuple[tuple[int, int], ...]
"""For each request, the number of its option and the mask of its devices."""


class OutOfSteps(Exception):
    pass


class Steps:
    """Search is bounded by steps, never by time, so that it gives the same answer in a replay."""

    def __init__(self, limit: int) -> None:
        self.left = limit

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise OutOfSteps


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
