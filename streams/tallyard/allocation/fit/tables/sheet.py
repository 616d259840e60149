"""A table that grows, and the resources that tables have columns for."""

from collections.abc import Sequence
from functools import cache
from struct import Struct
from typing import NamedTuple

import numpy as np

from tallyard.compiling import Table
from tallyard.ledger.ledger import Ledger
from tallyard.model.resources import Amounts, is_device_name

MOST_COLUMNS = 24
"""The kernels take any other resource to be plentiful, and leave it to the exact check."""


class Sheet:
    def __init__(self, width: int, rows: int = 64) -> None:
        self.width = width
        self.used = 0
        self._adopt(np.zeros((rows, width)))

    def add(self, count: int = 1) -> int:
        """The first of so many new rows. `array` may be another one afterwards."""
        first, self.used = self.used, self.used + count
        if self.used > len(self.array):
            grown = np.zeros((2 * self.used, self.width))
            grown[:first] = self.array[:first]
            self._adopt(grown)
        return first

    def write(self, row: int, first_cell: int, values: Sequence[float]) -> None:
        packer(len(values)).pack_into(self.bytes, 8 * (row * self.width + first_cell), *values)

    def _adopt(self, array: Table) -> None:
        self.array = array
        self.cells = array.data.cast("B").cast("d", array.shape)
        self.bytes = array.data.cast("B")


@cache
def packer(cells: int) -> Struct:
    return Struct(f"{cells}d")


class Columns(NamedTuple):
    """A function of the ledger alone, so that every worker's kernels see the same."""

    physical: tuple[str, ...]
    """Devices first, since lines are sorted by their first columns."""
    scavenged: tuple[str, ...]
    is_complete: bool

    @classmethod
    def of(cls, ledger: Ledger) -> "Columns":
        devices = {*ledger.listed_devices, *ledger.inventory.totals}
        names = sorted(
            {"cpu", *ledger.totals, *ledger.inventory.totals},
            key=lambda n: (
                not is_device_name(n) and n not in devices,
                n not in ("cpu", "memory"),
                n,
            ),
        )
        scavenged = tuple(sorted(ledger.scavenged_resources()))
        return cls(tuple(names[:MOST_COLUMNS]), scavenged, len(names) <= MOST_COLUMNS)

    @property
    def width(self) -> int:
        return len(self.physical) + len(self.scavenged)

    def vector(self, physical: Amounts, scavenged: Amounts) -> list[int]:
        values = [physical.get(name, 0) for name in self.physical]
        return values + [scavenged.get(n, 0) for n in self.scavenged] if self.scavenged else values
