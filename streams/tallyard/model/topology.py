"""How a node's devices are wired."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import force_setattr

from tallyard.model.interning import intern
from tallyard.model.topo_text import TopoText, cell_weight, parse_topo_text
from tallyard.model.values import MAX_DEVICES, Name, Value

MAX_LINK_WEIGHT = 10**18
_OTHER_TOOLS = (
    "Only nvidia-smi's and ppu-smi's matrices are read; for another tool's, "
    "give `links`, a matrix of weights in which higher is better"
)

Matrix = tuple[tuple[int | float, ...], ...]
NumaNode = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
"""Linux gives -1 where it does not know."""


@dataclass(frozen=True, eq=False)
class Graph:
    """All that the choice of devices depends on. Equal graphs are one object."""

    weights: Matrix
    groups: tuple[int, ...]
    """Devices with the same number share a NUMA node or, failing that, their CPUs."""
    uniform: bool
    """Every pair has the same weight."""


@dataclass(frozen=True, eq=False)
class Layout:
    """What a wiring says, worked out once and shared by all nodes that give the same one."""

    graph: Graph
    links: Matrix | None
    text: str | None
    cells: tuple[tuple[str, ...], ...]
    """The text's cells, such as `NV2`; empty without text."""
    numa: tuple[int, ...]
    nics: tuple[str, ...]
    """Each device's nearest NIC; empty if none is known."""


_graphs: WeakValueDictionary[Hashable, Graph] = WeakValueDictionary()
_layouts: WeakValueDictionary[Hashable, Layout] = WeakValueDictionary()


class Wiring(Value, frozen=True, kw_only=True, cache_hash=True, gc=True, dict=True):
    """One entry of a node's `topology`."""

    links: Matrix | None = None
    text: str | None = None
    numa: tuple[NumaNode, ...] = ()
    names: tuple[Name, ...] = ()
    """Stable names (UUID or PCI address), one a device, which claims and health follow."""

    def check(self, devices: int) -> None:
        """Raises ValueError unless this describes exactly so many devices."""
        if self.links is not None and self.text is not None:
            raise ValueError("give `links` or `text`, not both")
        if self.links is not None and len(self.links) != devices:
            raise ValueError(f"`links` has {len(self.links)} rows for {devices} devices")
        for field, entries in (("numa", self.numa), ("names", self.names)):
            if entries and len(entries) != devices:
                raise ValueError(f"`{field}` has {len(entries)} entries for {devices} devices")
        if len(set(self.names)) < len(self.names):
            raise ValueError("`names` must all differ")
        layout = self.layout
        if self.text is not None and len(layout.cells) != devices:
            raise ValueError(f"`text` shows {len(layout.cells)} devices; the node has {devices}")
        # A hundred thousand nodes of one model then keep one matrix between them.
        force_setattr(self, "links", layout.links)
        force_setattr(self, "text", layout.text)

    @cached_property
    def layout(self) -> Layout:
        # The key is the spelling, since 1 equals 1.0 but is written otherwise in the journal.
        key = (self.links and repr(self.links), self.text, self.numa)
        found = _layouts.get(key)
        if found is None:
            found = intern(_layouts, key, _work_out(self))
        return found


def _work_out(wiring: Wiring) -> Layout:
    parsed = TopoText((), (), (), (), ())
    if wiring.text is not None:
        try:
            parsed = parse_topo_text(wiring.text)
        except ValueError as error:
            raise ValueError(f"`text`: {error}. {_OTHER_TOOLS}") from None
        weights: Matrix = tuple(tuple(cell_weight(c) or 0 for c in row) for row in parsed.cells)
    elif wiring.links is not None:
        weights = _checked(wiring.links)
    else:
        weights = ((0,) * len(wiring.numa),) * len(wiring.numa)
    numa = wiring.numa if min(wiring.numa, default=-1) >= 0 else parsed.numa
    graph = _graph(weights, numa or parsed.cpus or (0,) * len(weights))
    return Layout(graph, wiring.links, wiring.text, parsed.cells, numa, _share_out_nics(parsed))


def _checked(links: Matrix) -> Matrix:
    if len(links) > MAX_DEVICES:
        raise ValueError(f"`links` has more than {MAX_DEVICES} rows")
    for number, row in enumerate(links):
        if len(row) != len(links):
            raise ValueError(f"`links`: row {number} has {len(row)} weights, not {len(links)}")
        if not all(abs(weight) <= MAX_LINK_WEIGHT for weight in row):
            raise ValueError(f"`links`: row {number}: give numbers of at most {MAX_LINK_WEIGHT}")
        for other in range(number):
            if row[other] != links[other][number]:
                raise ValueError(
                    f"`links` must be symmetric, but [{number}][{other}] is {row[other]} "
                    f"and [{other}][{number}] is {links[other][number]}"
                )
    return tuple((*row[:n], 0, *row[n + 1 :]) for n, row in enumerate(links))


def _graph(weights: Matrix, homes: Sequence[Hashable]) -> Graph:
    weights = tuple(tuple(int(w) if w == int(w) else w for w in row) for row in weights)
    groups = tuple(map(homes.index, homes))
    found = _graphs.get((weights, groups))
    if found is None:
        uniform = len({weight for n, row in enumerate(weights) for weight in row[:n]}) < 2
        found = intern(_graphs, (weights, groups), Graph(weights, groups, uniform))
    return found


def _share_out_nics(parsed: TopoText) -> tuple[str, ...]:
    """Devices that are equally near several NICs get different ones."""
    if not parsed.nics:
        return ()
    users, chosen = [0] * len(parsed.nics), []
    for cells in parsed.nic_cells:
        *_, nic = min((-(cell_weight(cell) or 0), users[n], n) for n, cell in enumerate(cells))
        users[nic] += 1
        chosen.append(parsed.nics[nic])
    return tuple(chosen)
