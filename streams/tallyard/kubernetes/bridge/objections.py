"""Whether a grant still holds. It may be older than a cordon, or than another scheduler's pod."""

from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.inventory import newest
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.quantities import UNIT


def objection(ledger: Ledger, claim: ClaimState) -> str | None:
    if claim.revoked is not None:
        return f"it was revoked ({claim.revoked.reason}) before it was bound"
    node, constraints = ledger.nodes[claim.placed.node], claim.spec.constraints()
    is_selected = constraints.selects(node.name, node.spec.labels)
    if node.drained or not is_selected or not constraints.tolerates(node.spec.taints):
        return f"node {node.name} no longer admits it"
    lacking = _lacking(node, claim) or _withdrawn(ledger, node, claim)
    return lacking and f"node {node.name} no longer has {lacking}"


def _lacking(node: Node, claim: ClaimState) -> str | None:
    grant, room = claim.placed, node.room
    for name in physical(grant).amounts:
        if room.free.get(name, 0) < 0:
            return f"enough {name}"
    for name, numbers in (grant.devices or {}).items():
        load = room.banks[name].load if name in room.banks else []
        for number in numbers:
            if number >= len(load) or load[number] > UNIT:
                return f"device {number} of {name} free"
    for port in claim.spec.host_ports:
        others = (each for each in node.claims.values() if each is not claim)
        if any(port.clashes_with(taken) for each in others for taken in each.spec.host_ports):
            return f"port {port.port} free"
    return None


def _withdrawn(ledger: Ledger, node: Node, claim: ClaimState) -> str | None:
    """Devices that were allocated before this grant stay valid, listed or not."""
    inventory = ledger.inventory
    fresh = [
        device
        for each in claim.placed.allocations
        if each.name not in inventory.standing and inventory.users_of(each.name) == 1
        for device in each.devices
    ]
    reaching = inventory.slices_reaching(node.name, node.spec.labels) if fresh else []
    for pool in dict.fromkeys((device.driver, device.device_pool) for device in fresh):
        pieces = newest(piece for piece in reaching if (piece.driver, piece.device_pool) == pool)
        listed = {device.name for piece in pieces for device in piece.devices}
        for device in fresh:
            if (device.driver, device.device_pool) == pool and device.device not in listed:
                return f"device {'/'.join(pool)}/{device.device}"
    return None
