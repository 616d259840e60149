"""What would fit in a pool now, and which of its free devices no likely claim can use."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Literal, NamedTuple

import msgspec

from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Bank
from tallyard.model.quantities import UNIT, as_number, parse_amount
from tallyard.model.resources import Resources
from tallyard.placement.devices import choose_devices

Number = int | float | Decimal
Cause = Literal["drained", "unhealthy", "shared", "size", "cpu", "memory"]
CAUSES: dict[Cause, str] = {
    "drained": "on drained nodes",
    "unhealthy": "unhealthy",
    "shared": "left on shared devices, in parts smaller than any recent claim",
    "size": "on nodes with fewer free than any recent claim asks for",
    "cpu": "on nodes short of the CPU that a typical claim takes with them",
    "memory": "on nodes short of the memory that a typical claim takes with them",
}
_HOST: tuple[Cause, ...] = ("cpu", "memory")


class Fit(msgspec.Struct):
    """The largest claim of its kind that fits now, selectors, taints and quota aside."""

    node: str
    resources: Resources


class SizeFit(msgspec.Struct):
    size: Number
    claims: int
    """How many claims of so many devices fit at once, CPU and memory aside."""
    best_linked: int
    """How many nodes can give a set as good as when they are empty."""
    largest: Fit | None


class DeviceSurvey(msgspec.Struct):
    resource: str
    capacity: Number
    free: Number
    """What no claim holds, the stranded part included."""
    stranded: dict[Cause, Number]
    fits: tuple[SizeFit, ...]


class Survey(msgspec.Struct):
    devices: tuple[DeviceSurvey, ...]
    largest: tuple[Fit, ...]
    """With no devices: the claim with the most CPU and, if it is another, the most memory."""


class Typical(NamedTuple):
    smallest: int
    host: dict[Cause, Fraction]
    """The median claim's CPU and memory, for each thousandth of a device."""


def survey(ledger: Ledger) -> Survey:
    nodes = [node for node in ledger.slots if node is not None]
    names = sorted({name for node in nodes for name in node.room.banks})
    devices = [_survey(ledger, name, [n for n in nodes if name in n.room.banks]) for name in names]
    undrained = [node for node in nodes if not node.drained]
    roomiest = (max(undrained, key=key, default=None) for key in (_host, lambda n: _host(n)[::-1]))
    largest = [_fit(node, {}) for node in dict.fromkeys(roomiest) if node and any(_host(node))]
    return Survey(tuple(devices), tuple(largest))


def survey_lines(found: Survey) -> list[str]:
    lines = [f"Largest claim with no device: {_describe(fit)}" for fit in found.largest]
    for device in found.devices:
        lines.append(f"{device.resource}: {device.free:,} of {device.capacity:,} free")
        for fit in device.fits:
            if fit.largest is None:
                lines.append(f"  claims of {fit.size}: none fits")
                continue
            linked = f" (best-linked nodes: {fit.best_linked:,})" if fit.size > 1 else ""
            room = f"room for {fit.claims:,}{linked}"
            lines.append(f"  claims of {fit.size}: {room}; up to {_describe(fit.largest)}")
        lines += [f"  stranded: {n:,} {CAUSES[cause]}" for cause, n in device.stranded.items()]
    return lines


def _describe(fit: Fit) -> str:
    cpu, memory = (fit.resources.amounts.get(name, 0) for name in _HOST)
    gibibytes = as_number(memory * 10 // (UNIT << 30) * 100)
    return f"{as_number(cpu)} CPU and {gibibytes}Gi on {fit.node}"


def _survey(ledger: Ledger, name: str, nodes: list[Node]) -> DeviceSurvey:
    typical, stranded = typical_claim(ledger, name), Counter[Cause]()
    for node in nodes:
        for cause, amount in stranded_on(node, name, typical):
            stranded[cause] += amount
    banks = [node.room.banks[name] for node in nodes]
    most = max(bank.count for bank in banks)
    sizes = ledger.settings.device_counts.get(name) or [
        *(1 << power for power in range(most.bit_length())),
        most,
    ]
    amounts = sorted({parse_amount(size) for size in sizes if 0 < size <= most})
    undrained = [node for node in nodes if not node.drained]
    return DeviceSurvey(
        resource=name,
        capacity=sum(bank.count for bank in banks),
        free=as_number(sum(UNIT - load for bank in banks for load in bank.load if load < UNIT)),
        stranded={cause: as_number(stranded[cause]) for cause in CAUSES if stranded[cause]},
        fits=tuple(_size_fit(ledger, name, amount, undrained) for amount in amounts),
    )


def typical_claim(ledger: Ledger, name: str) -> Typical:
    """Until the pool has seen enough claims to learn from, the live ones stand in."""
    shapes = [(dict(items), count) for (items, _), count in ledger.claim_sizes.mix]
    shapes = shapes or [(claim.spec.resources.amounts, 1) for claim in ledger.claims.values()]
    shapes = [shape for shape in shapes if name in shape[0]]
    host = {}
    for resource in _HOST:
        ratios = sorted((Fraction(shape.get(resource, 0), shape[name]), n) for shape, n in shapes)
        spread = [ratio for ratio, count in ratios for _ in range(count)]
        if spread and (median := spread[(len(spread) - 1) // 2]):
            host[resource] = median
    return Typical(min((shape[name] for shape, _ in shapes), default=0), host)


def _shared(bank: Bank) -> list[int]:
    healthy = bank.healthy
    return [
        UNIT - n for device, n in enumerate(bank.load) if 0 < n < UNIT and healthy >> device & 1
    ]


def stranded_on(node: Node, name: str, typical: Typical) -> Iterator[tuple[Cause, int]]:
    """Each free part counts once, for the first cause that holds."""
    bank = node.room.banks[name]
    free = sum([UNIT - load for load in bank.load if load < UNIT])
    if node.drained or not free:
        yield "drained", free
        return
    whole, shared = bank.whole.bit_count() * UNIT, _shared(bank)
    yield "unhealthy", free - whole - sum(shared)
    slivers = sum([part for part in shared if part < typical.smallest])
    yield "shared", slivers
    too_few = whole if whole < typical.smallest else 0
    yield "size", too_few
    usable = whole + sum(shared) - slivers - too_few
    for resource, ratio in typical.host.items():
        supplied = max(node.room.free.get(resource, 0), 0) * ratio.denominator // ratio.numerator
        if supplied < usable:
            if typical.smallest >= UNIT:
                supplied -= supplied % UNIT
            yield resource, usable - supplied
            usable = supplied


def _size_fit(ledger: Ledger, name: str, amount: int, nodes: list[Node]) -> SizeFit:
    claims = best_linked = 0
    fitting = []
    for node in nodes:
        bank = node.room.banks[name]
        if amount >= UNIT:
            room = bank.whole.bit_count() * UNIT // amount
        else:
            room = sum(part // amount for part in [UNIT] * bank.whole.bit_count() + _shared(bank))
        if room and (room := min(room, node.room.free.get(name, 0) // amount)) > 0:
            claims += room
            best_linked += bool(choose_devices(bank, amount, "best", ledger.settings.device_score))
            fitting.append(node)
    largest = _fit(max(fitting, key=_host), {name: amount}) if fitting else None
    return SizeFit(as_number(amount), claims, best_linked, largest)


def _host(node: Node) -> tuple[int, int]:
    free = node.room.free
    return max(free.get("cpu", 0), 0), max(free.get("memory", 0), 0)


def _fit(node: Node, devices: dict[str, int]) -> Fit:
    cpu, memory = _host(node)
    return Fit(node.name, Resources.of({"cpu": cpu, "memory": memory, **devices}))
