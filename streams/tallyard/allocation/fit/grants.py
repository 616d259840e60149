"""Turns a spot into a `prebind` or a `bind`."""

from typing import Any

from tallyard.allocation.fit.request import Spot
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.commands import Bind, Prebind
from tallyard.model.jobs import Rendezvous
from tallyard.model.values import Basis, role_is_within
from tallyard.placement.devices import device_details, nearest_nics


def grant_for(
    ledger: Ledger,
    claim: ClaimState,
    spot: Spot,
    rank: int | None = None,
    rendezvous: Rendezvous | None = None,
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
        sender=spec.sender,
        job=spec.job,
        restarts=claim.task.restarts if claim.task else 0,
        rendezvous=rendezvous,
        **(_hardware(claim, spot) if spot.devices and _tells_hardware(spot.node) else {}),
    )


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
