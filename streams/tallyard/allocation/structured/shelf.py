"""The devices that one node can reach, numbered, with what selectors make of them."""

from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from tallyard.allocation.structured.wiring import graph_of
from tallyard.ledger.inventory import newest
from tallyard.model import cel
from tallyard.model.events import NodeUp
from tallyard.model.structured import Attribute, DeviceSlice
from tallyard.model.topology import Graph

_SELECTIONS_KEPT = 256

Selectors = tuple[str, ...]


class Selection(NamedTuple):
    selected: int
    faults: dict[int, str]
    """By device number, why a selector failed."""


class Tray:
    """One slice, and the selections made from it so far."""

    def __init__(self, piece: DeviceSlice) -> None:
        self.slice = piece
        self._selections: dict[Selectors, Selection] = {}

    @cached_property
    def _facts(self) -> list[bytes]:
        return [cel.facts(self.slice.driver, device) for device in self.slice.devices]

    def select(self, selectors: Selectors) -> Selection:
        found = self._selections.get(selectors)
        if found is None:
            if len(self._selections) >= _SELECTIONS_KEPT:
                self._selections.clear()
            found = self._selections[selectors] = self._evaluate(selectors)
        return found

    def _evaluate(self, selectors: Selectors) -> Selection:
        selected, faults = 0, {}
        for number, facts in enumerate(self._facts):
            for selector in selectors:
                verdict = cel.verdict(selector, facts)
                if isinstance(verdict, str):
                    faults[number] = verdict
                if verdict is not True:
                    break
            else:
                selected |= 1 << number
        return Selection(selected, faults)


class Shelf:
    """As in Kubernetes 1.34, a device pool is judged by the slices that reach this node."""

    def __init__(self, spec: NodeUp, reaching: list[DeviceSlice], trays: dict[str, Tray]) -> None:
        self.spec = spec
        self.reaching = reaching
        self.trays: list[Tray] = []
        self.incomplete: str | None = None
        self.invalid: str | None = None
        self.invalid_from: int | None = None
        # Local devices come first, so that those which other nodes can reach are used last.
        ordered = sorted(reaching, key=lambda piece: (_pool_of(piece), piece.name))
        pools = [newest(pieces) for _, pieces in groupby(ordered, _pool_of)]
        for pieces in sorted(pools, key=lambda pieces: pieces[0].node is None):
            self._judge(pieces)
            self.trays += [trays[piece.name] for piece in pieces]
        self.devices = [(t.slice, device) for t in self.trays for device in t.slice.devices]
        self.ids = [(*_pool_of(piece), device.name) for piece, device in self.devices]
        self._groups: dict[str, tuple[int, ...]] = {}

    def _judge(self, pieces: list[DeviceSlice]) -> None:
        name = "/".join(_pool_of(pieces[0]))
        if len(pieces) != pieces[0].slice_count:
            self.incomplete = self.incomplete or name
        names = [device.name for piece in pieces for device in piece.devices]
        if self.invalid is None and len(set(names)) < len(names):
            self.invalid = name
            self.invalid_from = sum(len(tray.slice.devices) for tray in self.trays)

    def select(self, selectors: Selectors) -> Selection:
        selected, faults, start = 0, {}, 0
        for tray in self.trays:
            part = tray.select(selectors)
            selected |= part.selected << start
            faults.update({start + number: fault for number, fault in part.faults.items()})
            start += len(tray.slice.devices)
        return Selection(selected, faults)

    def groups(self, attribute: str) -> tuple[int, ...]:
        """A mask of devices for each value of the attribute."""
        if attribute not in self._groups:
            masks: dict[Attribute, int] = {}
            for number, (piece, device) in enumerate(self.devices):
                if (value := device.attribute(piece.driver, attribute)) is not None:
                    masks[value] = masks.get(value, 0) | 1 << number
            if len(self._groups) >= _SELECTIONS_KEPT:
                self._groups.clear()
            self._groups[attribute] = tuple(masks.values())
        return self._groups[attribute]

    @cached_property
    def graph(self) -> Graph | None:
        return graph_of(self.spec, [tray.slice for tray in self.trays])


def _pool_of(piece: DeviceSlice) -> tuple[str, str]:
    return piece.driver, piece.device_pool
