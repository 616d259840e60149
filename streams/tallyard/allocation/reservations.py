"""Which of a node's reservations a claim would draw on."""

from tallyard.allocation.request import Scope
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.commands import Grant
from tallyard.model.notes import Hold
from tallyard.model.resources import NOTHING, Amounts, Resources, add_amounts, fits_in
from tallyard.model.values import role_is_within


def unused_reservations(node: Node, room: Room) -> dict[str, Resources]:
    """The deepest role first."""
    unused = {}
    for role in sorted(node.spec.reservations, key=lambda role: (-role.count("/"), role)):
        reserved = node.spec.reservations[role]
        left = dict(reserved.amounts)
        add_amounts(left, room.reserved_used.get(role, {}).items(), -1)
        unused[role] = Resources.of(left, reserved.ports & room.ports)
    return unused


def unreserved(room: Room, unused: dict[str, Resources]) -> Resources:
    return Resources.of(room.free, room.ports) - sum(unused.values(), NOTHING)


def draw(
    node: Node, room: Room, role: str, wanted: Resources, scope: Scope
) -> tuple[str | None, Resources] | None:
    """The reservation and the part taken from it, or None if the claim does not fit this way."""
    unused = unused_reservations(node, room)
    lacking = wanted - unreserved(room, unused)
    if scope == "unreserved":
        return None if lacking else (None, NOTHING)
    for owner, left in unused.items():
        if role_is_within(role, owner) == (scope == "own") and lacking <= left:
            part = wanted - (wanted - left) if scope == "own" else lacking
            if part:
                return owner, part
    return None


def is_inside_reservation(node: Node, owner: str, wanted: Resources) -> bool:
    """Like being inside a guarantee: firm use stays within it for each resource that it names."""
    reserved = node.spec.reservations[owner]
    left: Amounts = dict(reserved.amounts)
    staying: list[Grant | Hold] = [c.placed for c in node.claims.values() if not c.revoked]
    for footprint in [*staying, *node.holds.values()]:
        if footprint.tier == "firm" and footprint.reserved_for == owner:
            add_amounts(left, footprint.reserved.items, -1)
    named = [item for item in wanted.items if item[0] in reserved.amounts]
    return bool(named or wanted.ports & reserved.ports) and fits_in(named, left)
