"""The sums that follow a grant or a hold: its node's room, its role's use, the pool's totals."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.state import State
from tallyard.model.commands import Grant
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
    if node.holds:
        node.recount()
    else:
        node.room.take(grant)
    if grant.allocations:
        state.inventory.take(grant)
    _charge(state, state.roles[grant.role], node, grant, 1)
    if grant.tier != "firm":
        add_amounts(node.yielding, physical(grant).items)
        add_borrower(state, claim)


def unplace(state: State, claim: ClaimState) -> None:
    grant = claim.placed
    node = state.nodes[grant.node]
    role = state.roles[grant.role]
    del node.claims[claim.name]
    # Adopted claims may overlap in ports, so giving one's back does not free them.
    if node.holds or grant.resources.ports:
        node.recount()
    else:
        node.room.take(grant, -1)
    _charge(state, role, node, grant, -1)
    if claim.revoked:
        del state.leaving[claim.name]
        for level in role.path:
            add_amounts(level.leaving, charged(state, grant).items, -1)
    if claim.revoked or grant.tier != "firm":
        add_amounts(node.yielding, physical(grant).items, -1)
        remove_borrower(state, claim)
    if grant.allocations:
        state.inventory.give_back(grant)
    claim.grant = claim.revoked = None
    claim.acked, claim.cap = False, NOTHING
    state.changes.freed[node] = state.changes.eased[role] = None


def mark_leaving(state: State, claim: ClaimState) -> None:
    """For a claim that has just been revoked: it keeps its room, but not its share."""
    grant = claim.placed
    node, role = state.nodes[grant.node], state.roles[grant.role]
    state.leaving[claim.name] = claim
    remove_borrower(state, claim)
    if grant.tier == "firm":
        add_amounts(node.yielding, physical(grant).items)
    for level in role.path:
        add_amounts(level.leaving, charged(state, grant).items)
    if node.holds:
        node.recount()
    state.touch(node)
    changes = state.changes
    changes.freed[node] = changes.eased[role] = changes.roles[role] = None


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
    state.changes.freed[node] = state.changes.eased[state.roles[claim.spec.role]] = None


@contextmanager
def what_if(state: State) -> Iterator[None]:
    """For changes that are undone before the block ends: they free nothing and wake nobody."""
    changes, inventory = state.changes, state.inventory
    marks = changes.freed, changes.eased, changes.borrowed, changes.touched
    device_marks = inventory.touched, inventory.touched_all
    changes.freed, changes.eased, changes.borrowed, changes.touched = {}, {}, {}, {}
    inventory.touched = {}
    was_supposing, state.supposing = state.supposing, True
    try:
        yield
    finally:
        state.supposing = was_supposing
        changes.freed, changes.eased, changes.borrowed, changes.touched = marks
        inventory.touched, inventory.touched_all = device_marks


@contextmanager
def holds_lifted(state: State, claims: Iterable[ClaimState]) -> Iterator[None]:
    """A what-if: the pool as these claims see it, free to use what is held for them, even on a
    node that has since been set aside: the starving claim could never get that part."""
    holds = [(claim, claim.hold) for claim in claims if claim.hold is not None]
    owners = {state.nodes[hold.node]: state.nodes[hold.node].aside_for for _, hold in holds}
    with what_if(state):
        for claim, _ in holds:
            remove_hold(state, claim)
        for node in owners:
            node.aside_for = None
        try:
            yield
        finally:
            for node, owner in owners.items():
                node.aside_for = owner
            for claim, hold in holds:
                add_hold(state, claim, hold)


def count_node(state: State, node: Node, sign: int) -> None:
    """Adds the node to the pool's totals, or takes it out."""
    add_amounts(state.totals, node.spec.resources.items, sign)
    if node.spec.topology:
        add_amounts(state.listed_devices, ((name, 1) for name in node.spec.topology), sign)
        if not node.spec.topology.keys().isdisjoint(state.settings.oversubscription.covered()):
            # Devices are never scavenged, so what these claims need from a node may have changed.
            scavengers = (c for c in state.waiting.values() if c.spec.tier == "scavenged")
            state.changes.queue.update(dict.fromkeys(scavengers))
    if sign > 0:
        state.outside_firm.changed[node] = None
    else:
        state.outside_firm.forget(node)
    if node.spec.reservations:
        add_amounts(state.reserved_roles, ((role, 1) for role in node.spec.reservations), sign)


def add_borrower(state: State, claim: ClaimState) -> None:
    grant = claim.placed
    if grant.tier != "firm" and (grant.resources is not grant.scavenged or grant.allocations):
        state.borrowers.setdefault(claim.spec.priority, {})[claim.name] = claim
        for level in state.roles[grant.role].path:
            level.borrowers[claim.name] = None
        state.changes.borrowed[state.nodes[grant.node]] = None


def remove_borrower(state: State, claim: ClaimState) -> None:
    peers = state.borrowers.get(claim.spec.priority)
    if peers is not None and claim.name in peers:
        del peers[claim.name]
        if not peers:
            del state.borrowers[claim.spec.priority]
        for level in state.roles[claim.spec.role].path:
            del level.borrowers[claim.name]


def _charge(state: State, role: Role, node: Node, footprint: Grant | Hold, sign: int) -> None:
    items = charged(state, footprint).items
    for level in role.path:
        add_amounts(level.used, items, sign)
    if footprint.tier != "firm":
        for level in role.path:
            add_amounts(level.lent, items, sign)
    elif type(footprint) is Hold:
        add_amounts(state.firm_apart, items, sign)
    else:
        state.outside_firm.changed[node] = None
        if footprint.allocations:
            add_amounts(state.firm_apart, state.inventory.charge(footprint.allocations).items, sign)
    changes = state.changes
    changes.rows[node.slot] = changes.touched[node] = changes.roles[role] = node.future = None
