"""A claim as it is being tried, and the spot that it could take."""

from typing import Literal, NamedTuple

import msgspec

from tallyard.allocation.fairness.quota import Taken, Terms
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.structured import Allocation
from tallyard.model.values import Devices, Tier
from tallyard.placement.demand import Demand

Scope = Literal["own", "unreserved", "borrowed", "any"]
"""Beside unreserved resources: its role's reservation, none, another's, or no rule at all."""
Way = tuple[Tier, Scope]


class Blocked(NamedTuple):
    """Why a try failed. The queue sleeps on it, and `pending` and `explain` put it into words."""

    cause: Literal[
        "obstacle", "limit", "guarantee", "plan", "window", "plugin", "peers", "volumes", "room"
    ]
    subject: str = ""
    """The obstacle in words, the role with the limit, the claim with the plan, or the window."""
    resource: str = ""
    needs_node_change: bool = False
    """Whether it must fail again until a node that has its amounts free has changed."""


NO_ROOM = Blocked("room", needs_node_change=True)


class Request:
    """Good until the ledger next changes."""

    __slots__ = ("blocked", "by_kind", "claim", "demand", "role", "taken", "terms", "ways")

    def __init__(
        self,
        claim: ClaimState,
        role: Role,
        demand: Demand,
        terms: Terms,
        ways: tuple[Way, ...],
        taken: Taken,
    ) -> None:
        self.claim = claim
        self.role = role
        self.demand = demand
        self.terms = terms
        self.ways = ways
        """The ways that it may be bound, the preferred first."""
        self.taken = taken
        """What the rest of its gang adds to its role's use, less what is held for them."""
        self.by_kind: dict[int, tuple[Terms, tuple[Way, ...]]] | None = None
        """Where guarantees treat nodes differently. `terms` and `ways` are then the best case."""
        self.blocked = NO_ROOM
        """The rule that kept it from a node with room, if any did."""

    def block(self, blocked: Blocked) -> None:
        """Keeps the reason that more kinds of change could end."""
        if self.blocked.needs_node_change:
            self.blocked = blocked


class Spot(msgspec.Struct, gc=False):
    node: Node
    tier: Tier
    resources: Resources
    scavenged: Resources
    devices: Devices | None
    inside: bool
    """Whether it is inside its role's guarantee."""
    reserved_for: str | None = None
    reserved: Resources = NOTHING
    inside_reservation: bool = False
    allocations: tuple[Allocation, ...] = ()
    is_tight: bool = False
    """Whether, beyond a reservation, it takes what other guarantees need."""

    @property
    def charge(self) -> Resources:
        physical = self.resources - self.scavenged
        return physical + Inventory.charge(self.allocations) if self.allocations else physical

    @property
    def entitled(self) -> bool:
        return self.tier == "firm" and (self.inside or self.inside_reservation)


Seating = list[tuple[ClaimState, Spot]]
