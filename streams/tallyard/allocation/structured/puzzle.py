"""What one claim asks of one node, reduced to numbers. In masks, the node's device n is bit n."""

from collections.abc import Iterator
from typing import NamedTuple


class Option(NamedTuple):
    needed: int
    usable: int
    """The devices that are selected and not taken."""
    constraints: tuple[int, ...]
    all: bool
    selected: int
    faulty: int
    """Devices not taken on which a selector fails."""


class Request(NamedTuple):
    claim: int
    admin: bool
    options: tuple[Option, ...]


class Puzzle(NamedTuple):
    requests: tuple[Request, ...]
    groups: tuple[tuple[int, ...], ...]
    """For each constraint, a mask for each value of its attribute."""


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
