"""The devices that one node can reach, numbered, with what selectors make of them."""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from tallyard.allocation.fit.structured.wiring import graph_of
from tallyard.ledger.inventory import newest
from tallyard.model import cel
from tallyard.model.constraints import Constraints, Toleration
from tallyard.model.events import NodeUp
from tallyard.model.structured import Attribute, Device, DeviceSlice
from tallyard.model.topology import Graph

_SELECTIONS_KEPT = 256


class Selectors(NamedTuple):
    device_class: str
    is_declared: bool
    """Whether the class has an event, and so takes devices from slices that name no class."""
    expressions: tuple[str, ...]


class Selection(NamedTuple):
    selected: int
    faults: dict[int, str]
    """By device number, why a selector failed."""


class SliceDevices:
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
        selected, faults, own = 0, {}, self.slice.device_class
        if not (selectors.is_declared if own is None else own == selectors.device_class):
            return Selection(0, {})
        for number, facts in enumerate(self._facts):
            for selector in selectors.expressions:
                verdict = cel.verdict(selector, facts)
                if isinstance(verdict, str):
                    faults[number] = verdict
                if verdict is not True:
                    break
            else:
                selected |= 1 << number
        return Selection(selected, faults)


class NodeDevices:
    """As in Kubernetes 1.34, a device pool is judged by the slices that reach this node."""

    def __init__(
        self, spec: NodeUp, reaching: list[DeviceSlice], slices: dict[str, SliceDevices]
    ) -> None:
        self.spec = spec
        self.reaching = reaching
        self.slices: list[SliceDevices] = []
        self.incomplete: str | None = None
        self.invalid: str | None = None
        self.invalid_from: int | None = None
        ordered = sorted(reaching, key=lambda piece: (_pool_of(piece), piece.name))
        pools = [newest(pieces) for _, pieces in groupby(ordered, _pool_of)]
        for pieces in sorted(pools, key=_preference):
            self._judge(pieces)
            self.slices += [slices[piece.name] for piece in pieces]
        self.devices = [(t.slice, device) for t in self.slices for device in t.slice.devices]
        self.ids = [(*_pool_of(piece), device.name) for piece, device in self.devices]
        self._groups: dict[str, tuple[int, ...]] = {}
        self.shared = self._mask(lambda device: device.shared)
        self.partitions = self._mask(lambda device: bool(device.counters))
        self._tainted = self._mask(lambda device: bool(device.taints))
        self._blocked = self._mask(lambda device: device.blocked is not None)
        self._reached = self._mask(lambda device: device.is_reached_from(spec.node, spec.labels))

    def _mask(self, test: Callable[[Device], bool]) -> int:
        return sum([1 << n for n, (_, device) in enumerate(self.devices) if test(device)])

    def allowed(self, tolerations: tuple[Toleration, ...]) -> int:
        """The devices that are not blocked, and have no taint that is not tolerated."""
        if not self._tainted:
            return ~self._blocked
        tolerates = Constraints(tolerations=tolerations).tolerates
        return self._mask(lambda device: tolerates(device.taints)) & ~self._blocked

    def _judge(self, pieces: list[DeviceSlice]) -> None:
        name = "/".join(_pool_of(pieces[0]))
        if len(pieces) != pieces[0].slice_count:
            self.incomplete = self.incomplete or name
        names = [device.name for piece in pieces for device in piece.devices]
        if self.invalid is None and len(set(names)) < len(names):
            self.invalid = name
            self.invalid_from = sum(len(listed.slice.devices) for listed in self.slices)

    def select(self, selectors: Selectors) -> Selection:
        selected, faults, start = 0, {}, 0
        for listed in self.slices:
            part = listed.select(selectors)
            selected |= part.selected << start
            faults.update({start + number: fault for number, fault in part.faults.items()})
            start += len(listed.slice.devices)
        return Selection(selected & self._reached, faults)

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
        return graph_of(self.spec, [listed.slice for listed in self.slices])


def _preference(pieces: list[DeviceSlice]) -> tuple[bool, bool]:
    """Devices that are ready come first; of those, the ones that no other node can reach."""
    is_slow = any(device.needs_attaching for piece in pieces for device in piece.devices)
    return is_slow, pieces[0].node is None


def _pool_of(piece: DeviceSlice) -> tuple[str, str]:
    return piece.driver, piece.device_pool
