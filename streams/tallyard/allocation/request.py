"""A claim as it is being tried, and the spot that it could take."""

from typing import Literal

import msgspec

from tallyard.allocation.quota import Terms
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.structured import Allocation
from tallyard.model.values import Devices, Tier
from tallyard.placement.demand import Demand

Scope = Literal["own", "unreserved", "borrowed", "any"]
"""Beside unreserved resources: its role's reservation, none, another's, or no rule at all."""
Way = tuple[Tier, Scope]


class Request:
    """Good until the ledger next changes."""

    __slots__ = ("claim", "demand", "is_special", "role", "terms", "ways")

    def __init__(
        self,
        claim: ClaimState,
        role: Role,
        demand: Demand,
        terms: Terms,
        ways: tuple[Way, ...],
    ) -> None:
        self.claim = claim
        self.role = role
        self.demand = demand
        self.terms = terms
        self.ways = ways
        """The ways that it may be bound, the preferred first."""
        self.is_special = False
        """Whether a node was passed over for a reason that another claim might not share."""

    @property
    def may_be_entitled(self) -> bool:
        """Whether it could be firm inside a guarantee or, on some node, a reservation."""
        firm = [scope for tier, scope in self.ways if tier == "firm"]
        return "own" in firm or (bool(firm) and self.terms.inside)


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

    @property
    def entitled(self) -> bool:
        return self.tier == "firm" and (self.inside or self.inside_reservation)
