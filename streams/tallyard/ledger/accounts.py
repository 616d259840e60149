"""The sums that follow a grant or a hold: its node's room, its role's use, the pool's totals."""

from collections.abc import Iterator
from contextlib import contextmanager

from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.state import State
from tallyard.model.commands import Grant, Revoke
from tallyard.model.notes import Hold
from tallyard.model.resources import NOTHING, Resources, add_amounts


def charged(state: State, footprint: Grant | Hold) -> Resources:
    """What counts in its role's quota and share."""
    resources = footprint.resources if footprint.scavenged is NOTHING else physical(footprint)
    if footprint.allocations:
        return resources + state.inventory.charge(footprint.allocations)
    return resources


def place(state: State, claim: ClaimState, grant: Grant) -> None:
    node = state.nodes[grant.node]
    claim.grant = grant
    node.claims[claim.name] = claim
    if claim.spec.groups or claim.spec.apart:
        state.groups.add(claim, node.slot)
    if node.holds:
        node.recount()
    else:
        node.room.take(grant)
    if grant.allocations:
        state.inventory.take(grant)
    _charge(state, state.roles[grant.role], node, grant, 1)
    if grant.tier != "firm":
        state.revocable += claim.revocable
        add_amounts(node.lent, physical(grant).items)


def unplace(state: State, claim: ClaimState) -> None:
    grant = claim.placed
    node = state.nodes[grant.node]
    del node.claims[claim.name]
    if claim.spec.groups or claim.spec.apart:
        state.groups.remove(claim)
    # Adopted claims may overlap in ports, so giving one's back does not free them.
    if node.holds or grant.resources.ports:
        node.recount()
    else:
        node.room.take(grant, -1)
    _charge(state, state.roles[grant.role], node, grant, -1)
    if grant.tier != "firm":
        add_amounts(node.lent, physical(grant).items, -1)
    if claim.revoked:
        del state.leaving[claim.name]
        if claim.spec.gang is not None:
            state.gangs[claim.spec.gang.name].leaving -= 1
        if not claim.stuck:
            _count_leaving(state, claim, -1)
    elif grant.tier != "firm":
        state.revocable -= claim.revocable
    if grant.allocations:
        state.inventory.give_back(grant)
    claim.grant = claim.revoked = None
    claim.acked, claim.stuck, claim.cap = False, False, NOTHING


def mark_leaving(state: State, claim: ClaimState, revoke: Revoke) -> None:
    """A revoked claim keeps its room, but not its share."""
    state.revocable -= claim.revocable
    claim.revoked = revoke
    state.leaving[claim.name] = claim
    if claim.spec.gang is not None:
        state.gangs[claim.spec.gang.name].leaving += 1
    _count_leaving(state, claim, 1)


def mark_stuck(state: State, claim: ClaimState) -> None:
    claim.stuck = True
    _count_leaving(state, claim, -1)


def add_hold(state: State, claim: ClaimState, hold: Hold) -> None:
    node = state.nodes[hold.node]
    claim.hold = node.holds[claim.name] = hold
    state.holding[claim.name] = claim
    node.recount()
    _charge(state, state.roles[claim.spec.role], node, hold, 1)
    if hold.allocations:
        state.inventory.take(hold)


def remove_hold(state: State, claim: ClaimState) -> None:
    if (hold := claim.hold) is None:
        return
    node = state.nodes[hold.node]
    claim.hold = None
    del node.holds[claim.name], state.holding[claim.name]
    node.recount()
    _charge(state, state.roles[claim.spec.role], node, hold, -1)
    if hold.allocations:
        state.inventory.give_back(hold)


def count_node(state: State, node: Node, sign: int) -> None:
    """Adds the node to the pool's totals, or takes it out."""
    add_amounts(state.totals, node.spec.resources.items, sign)
    if node.spec.topology:
        add_amounts(state.listed_devices, ((name, 1) for name in node.spec.topology), sign)
    if node.spec.reservations:
        if not node.spec.reservations.keys() <= state.reserved_roles.keys():
            state.changes.policy = True
        add_amounts(state.reserved_roles, ((role, 1) for role in node.spec.reservations), sign)
    state.touch(node)
    state.changes.reshaped[node] = None
    state.shape_version += 1


@contextmanager
def reshaping(state: State, node: Node) -> Iterator[None]:
    """Around a change of the node's spec, health or drain."""
    reserved, policy = set(state.reserved_roles), state.changes.policy
    count_node(state, node, -1)
    yield
    node.recount()
    count_node(state, node, 1)
    state.changes.policy = policy or not state.reserved_roles.keys() <= reserved


def _count_leaving(state: State, claim: ClaimState, sign: int) -> None:
    grant = claim.placed
    node, role = state.nodes[grant.node], state.roles[grant.role]
    for level in role.path:
        add_amounts(level.leaving, charged(state, grant).items, sign)
    if node.holds:
        node.recount()
    state.touch(node)
    state.changes.roles[role] = state.changes.charged[role] = None


def _charge(state: State, role: Role, node: Node, footprint: Grant | Hold, sign: int) -> None:
    items = charged(state, footprint).items
    if state.past_use.half_life_ms:
        state.past_use.settle(role, state.time)
    for level in role.path:
        add_amounts(level.used, items, sign)
    if footprint.tier != "firm":
        for level in role.path:
            add_amounts(level.lent, items, sign)
    changes = state.changes
    changes.rows[node.slot] = changes.touched[node] = node.future = None
    changes.roles[role] = changes.charged[role] = None
