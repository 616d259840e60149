"""Whether a grant still holds. It may be older than a cordon, or than another scheduler's pod."""

from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.invariants import opponent_of
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.constraints import Constraints
from tallyard.model.quantities import UNIT


def objection(ledger: Ledger, claim: ClaimState) -> str | None:
    if claim.revoked is not None:
        return f"it was revoked ({claim.revoked.reason}) before it was bound"
    node, constraints = ledger.nodes[claim.placed.node], claim.spec.constraints()
    is_selected = constraints.selects(node.name, node.spec.labels)
    if node.drained or not is_selected or not constraints.tolerates(node.spec.taints):
        return f"node {node.name} no longer admits it"
    if opponent := opponent_of(ledger, claim, node):
        return f"it must be apart from {opponent.name}, which has come meanwhile"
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
    for allocation in claim.placed.allocations:
        if allocation.name in inventory.standing or inventory.users_of(allocation.name) > 1:
            continue
        if over := inventory.overused(allocation):
            return f"device {'/'.join(over)} free"
        tolerations = {
            name: option.tolerations
            for each in claim.spec.device_claims
            if each.name == allocation.name
            for request in each.requests
            for name, option in request.options()
        }
        reaching = inventory.slices_reaching(node.name, node.spec.labels)
        pools = {(piece.driver, piece.device_pool) for piece in reaching}
        for device in allocation.devices:
            listed = inventory.device(device.id) if device.id[:2] in pools else None
            tolerates = Constraints(tolerations=tolerations.get(device.request, ())).tolerates
            if listed is None or listed.blocked is not None or not tolerates(listed.taints):
                return f"device {'/'.join(device.id)}"
    return None
