"""A node as the map draws it."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from tallyard.console.views import Cells, CellState, MapNode
from tallyard.history.describe import node_view, phase_of
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.quantities import UNIT
from tallyard.model.values import Tier

_Look = tuple[CellState, str | None, Tier | None, float]
_FREE: _Look = ("free", None, None, 1)
_HELD: _Look = ("held", None, None, 1)
_TAKEN: _Look = ("taken", None, None, 1)
_FAILED: _Look = ("failed", None, None, 1)


def map_node(ledger: Ledger, node: Node) -> MapNode:
    devices = {resource: _runs(_bank(node, resource)) for resource in node.room.banks}
    if ledger.inventory.slices_reaching(node.name, node.spec.labels):
        devices |= {driver: _runs(looks) for driver, looks in _structured(ledger, node).items()}
    devices = {resource: cells for resource, cells in devices.items() if cells}
    return MapNode(
        node=node.name,
        claims=len(node.claims),
        devices=devices,
        cpu=None if devices else _cpu(node),
        drained=node.drained,
        set_aside=node.planned_for is not None,
    )


def _look(claim: ClaimState, load: float = 1) -> _Look:
    phase = phase_of(claim)
    return "held" if phase == "waiting" else phase, claim.placed.role, claim.placed.tier, load


def _bank(node: Node, resource: str) -> list[_Look]:
    bank = node.room.banks[resource]
    looks = dict.fromkeys(
        (n for hold in node.holds.values() for n in (hold.devices or {}).get(resource, ())), _HELD
    )
    holders = [
        (min(grant.resources.amounts[resource], UNIT), -claim.arrival, claim, numbers)
        for claim in node.claims.values()
        if (numbers := ((grant := claim.placed).devices or {}).get(resource))
    ]
    loads = dict.fromkeys((number for *_, numbers in holders for number in numbers), 0)
    for share, _, claim, numbers in sorted(holders):
        for number in numbers:
            loads[number] += share
            looks[number] = _look(claim, min(1, loads[number] / UNIT))
    return [looks.get(n, _FREE) if bank.healthy >> n & 1 else _FAILED for n in range(bank.count)]


def _structured(ledger: Ledger, node: Node) -> dict[str, list[_Look]]:
    here = {
        allocation.name: _look(claim)
        for claim in sorted(node.claims.values(), key=attrgetter("arrival"))
        for allocation in claim.placed.allocations
    }
    by_driver: dict[str, list[_Look]] = {}
    for device in node_view(ledger, node.name).structured_devices:
        holder = next(iter(device.device_claims), None)
        look = _FREE if holder is None else here.get(holder, _TAKEN)
        by_driver.setdefault(device.driver, []).append(look)
    return by_driver


def _cpu(node: Node) -> list[Cells]:
    held: Counter[_Look] = Counter()
    for claim in node.claims.values():
        held[_look(claim)] += physical(claim.placed).amounts.get("cpu", 0)
    whole = max(node.spec.resources.amounts.get("cpu", 0), held.total())
    return [
        Cells(count=1, state=state, role=role, tier=tier, load=round(amount / whole, 4))
        for (state, role, tier, _), amount in sorted(held.items())
        if amount
    ]


def _runs(looks: Iterable[_Look]) -> list[Cells]:
    return [
        Cells(count=len(list(run)), state=state, role=role, tier=tier, load=load)
        for (state, role, tier, load), run in groupby(looks)
    ]
