"""How the structured devices that a node reaches are linked."""

from contextlib import suppress
from typing import NamedTuple

from tallyard.model.events import NodeUp
from tallyard.model.structured import Attribute, Device, DeviceSlice
from tallyard.model.topology import Graph, Matrix, Wiring
from tallyard.model.values import MAX_DEVICES

LINKS = "tallyard.io/links"
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
_INDEXES = ("tallyard.io/index", "index")
_IDENTITIES = ("uuid", "pciBusID", "resource.kubernetes.io/pciBusID")
_NUMA_NODES = ("numa", "numaNode")


class _Seat(NamedTuple):
    """A device's place in a matrix."""

    matrix: object
    """Equal for the devices of one matrix."""
    row: int
    weights: tuple[int | float, ...]
    home: object


def graph_of(spec: NodeUp, slices: list[DeviceSlice]) -> Graph | None:
    """A row for each device of the slices, in order; None if all sets are alike."""
    listed = [(piece, n, device) for piece in slices for n, device in enumerate(piece.devices)]
    if not 1 < len(listed) <= MAX_DEVICES:
        return None
    seats = [_seat(spec, *each) for each in listed]
    roots = [_value(piece, device, (_PCIE_ROOT,)) for piece, _, device in listed]
    homes = [
        seat.home if seat and seat.home is not None else _value(piece, device, _NUMA_NODES)
        for seat, (piece, _, device) in zip(seats, listed, strict=True)
    ]

    def weight(first: int, second: int) -> int | float:
        one, other = seats[first], seats[second]
        if one and other and one.matrix == other.matrix and other.row < len(one.weights):
            return one.weights[other.row]
        return int(roots[first] is not None and roots[first] == roots[second])

    numbers = range(len(listed))
    links: Matrix = tuple(tuple(weight(min(a, b), max(a, b)) for b in numbers) for a in numbers)
    graph = Wiring(links=links, numa=tuple(map(homes.index, homes))).layout.graph
    return None if graph.uniform and len(set(graph.groups)) == 1 else graph


def _seat(spec: NodeUp, piece: DeviceSlice, position: int, device: Device) -> _Seat | None:
    index = _value(piece, device, _INDEXES)
    row = index.integer if index and index.integer is not None else position
    known = (_value(piece, device, (name,)) for name in _IDENTITIES)
    identities = [device.name, *(each.string for each in known if each and each.string)]
    own = [] if piece.topology is None else [(piece.name, piece.topology)]
    for key, wiring in own + sorted(spec.topology.items()) * (piece.node is not None):
        for name in identities:
            if name in wiring.names:
                return _seat_in(wiring, key, wiring.names.index(name))
    if piece.topology is not None:
        return _seat_in(piece.topology, piece.name, row)
    if (written := device.attributes.get(LINKS)) and written.string and row >= 0:
        with suppress(ValueError):
            weights = tuple(int(part) for part in written.string.replace(",", " ").split())
            if all(0 <= weight < 10**9 for weight in weights):
                return _Seat((piece.driver, piece.device_pool), row, weights, None)
    if index is not None and piece.node is not None and len(spec.topology) == 1:
        [(key, wiring)] = spec.topology.items()
        return _seat_in(wiring, key, row)
    return None


def _seat_in(wiring: Wiring, key: str, row: int) -> _Seat | None:
    graph = wiring.layout.graph
    if not 0 <= row < len(graph.weights):
        return None
    return _Seat(key, row, graph.weights[row], (key, graph.groups[row]))


def _value(piece: DeviceSlice, device: Device, names: tuple[str, ...]) -> Attribute | None:
    qualified = (name if "/" in name else f"{piece.driver}/{name}" for name in names)
    return next(filter(None, (device.attribute(piece.driver, name) for name in qualified)), None)
