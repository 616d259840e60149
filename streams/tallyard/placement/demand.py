"""What a claim needs of one node. Claims with equal demands are placed alike."""

import msgspec

from tallyard.model.constraints import UNCONSTRAINED, Constraints
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.values import Links


class Demand(msgspec.Struct, frozen=True, cache_hash=True):
    physical: Resources
    scavenged: Resources = NOTHING
    """Taken from `room.scavengeable`."""
    constraints: Constraints = UNCONSTRAINED
    links: Links = "prefer"
