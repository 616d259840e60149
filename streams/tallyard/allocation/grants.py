"""Turns a spot into a `prebind` or a `bind`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tallyard.allocation.request import Spot
from tallyard.ledger import accounts
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.commands import Bind, Prebind
from tallyard.model.values import Basis, role_is_within
from tallyard.placement.devices import device_details, nearest_nics


def grant_for(
    ledger: Ledger, claim: ClaimState, spot: Spot, rank: int | None = None
) -> Bind | Prebind:
    spec = claim.spec
    adopted = spec.adopt is not None
    return (Prebind if spec.prebind and not adopted else Bind)(
        pool=ledger.pool,
        time=ledger.time,
        seq=ledger.command_seq + 1,
        claim=claim.name,
        attempt=claim.attempt + 1,
        node=spot.node.name,
        role=spec.role,
        tier=spot.tier,
        basis=_basis(spec.role, spot),
        resources=spot.resources,
        devices=spot.devices,
        scavenged=spot.scavenged,
        reserved_for=spot.reserved_for,
        reserved=spot.reserved,
        adopted=adopted,
        rank=rank,
        allocations=spot.allocations,
        framework=claim.framework,
        command=spec.command,
        **(_hardware(claim, spot) if spot.devices and _tells_hardware(spot.node) else {}),
    )


class Trial:
    """Claims placed for the moment, so that those after them see what they would take."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.placed: list[tuple[ClaimState, Spot]] = []

    def place(self, claim: ClaimState, spot: Spot) -> None:
        accounts.place(self._ledger, claim, grant_for(self._ledger, claim, spot))
        self.placed.append((claim, spot))

    def undo(self, keep: int = 0) -> None:
        while len(self.placed) > keep:
            accounts.unplace(self._ledger, self.placed.pop()[0])


@contextmanager
def trial(ledger: Ledger) -> Iterator[Trial]:
    with accounts.what_if(ledger):
        attempt = Trial(ledger)
        try:
            yield attempt
        finally:
            attempt.undo()


def _basis(role: str, spot: Spot) -> Basis:
    if spot.tier != "firm":
        return "share"
    if spot.reserved_for is not None and role_is_within(role, spot.reserved_for):
        return "reservation"
    return "guarantee" if spot.inside else "share"


def _tells_hardware(node: Node) -> bool:
    for wiring in node.spec.topology.values():
        if wiring.names or wiring.layout.numa or wiring.layout.nics:
            return True
    return False


def _hardware(claim: ClaimState, spot: Spot) -> dict[str, Any]:
    spec = claim.spec
    wants_nics = spec.rdma or any(["rdma" in name for name in spec.resources.amounts])  # noqa: C419
    numa, names = {}, {}
    nics: tuple[str, ...] = ()
    for resource, devices in (spot.devices or {}).items():
        bank = spot.node.room.banks.get(resource)
        if bank is None or bank.wiring is None or max(devices) >= bank.count:
            continue
        numa_nodes, stable_names = device_details(bank, devices)
        if numa_nodes:
            numa[resource] = numa_nodes
        if stable_names:
            names[resource] = stable_names
        if wants_nics:
            nics = tuple(dict.fromkeys((*nics, *nearest_nics(bank, devices))))
    return {"numa": numa or None, "device_names": names or None, "nics": nics}
