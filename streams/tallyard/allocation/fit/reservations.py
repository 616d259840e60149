"""Which of a node's reservations a claim would draw on."""

from collections.abc import Container, Iterable

from tallyard.allocation.fit.request import Scope, Spot
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.commands import Grant
from tallyard.model.events import Claim
from tallyard.model.notes import Hold
from tallyard.model.ports import lowest_ports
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


def choose_ports(node: Node, room: Room, spec: Claim, scope: Scope) -> int | None:
    """Those that it names and `port_count` more: the lowest, and of its own reservation first."""
    named, count = spec.resources.ports, spec.port_count
    free = room.ports & ~named
    unused = {} if scope == "any" else unused_reservations(node, room)
    common = free & ~sum(left.ports for left in unused.values())
    if scope in ("any", "unreserved"):
        options = [(common, 0)]
    else:
        is_own = scope == "own"
        masks = (
            left.ports & free
            for owner, left in unused.items()
            if role_is_within(spec.role, owner) == is_own
        )
        options = [(mask, common) if is_own else (common, mask) for mask in masks]
    for preferred, rest in options:
        chosen = lowest_ports(preferred, count)
        chosen |= lowest_ports(rest, count - chosen.bit_count())
        if chosen.bit_count() == count:
            return named | chosen
    return None


def is_inside_reservation(
    node: Node,
    owner: str,
    wanted: Resources,
    lifted: Container[str] = (),
    seated: Iterable[Spot] = (),
) -> bool:
    """Like being inside a guarantee: firm use stays within it for each resource that it names."""
    reserved = node.spec.reservations[owner]
    left: Amounts = dict(reserved.amounts)
    others: dict[str, Grant | Hold] = {n: c.placed for n, c in node.claims.items() if not c.revoked}
    others |= {name: hold for name, hold in node.holds.items() if name not in lifted}
    footprints: list[Grant | Hold | Spot] = [*others.values(), *seated]
    for footprint in footprints:
        if footprint.tier == "firm" and footprint.reserved_for == owner:
            add_amounts(left, footprint.reserved.items, -1)
    named = [item for item in wanted.items if item[0] in reserved.amounts]
    return bool(named or wanted.ports & reserved.ports) and fits_in(named, left)
