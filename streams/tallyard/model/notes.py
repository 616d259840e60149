"""Decisions that change the ledger but that no consumer acts on.

They are in the journal so that a ledger can be rebuilt with no policy code.
"""

from tallyard.model.resources import NOTHING, Resources
from tallyard.model.structured import Allocation
from tallyard.model.values import Devices, Tier, Value


class Note(Value, frozen=True, kw_only=True, tag_field="type"):
    after: int
    """The `seq` of the last command before this note."""


class Hold(Note, frozen=True, kw_only=True, tag="hold"):
    """What revoked claims free on this node is kept for a waiting claim."""

    claim: str
    node: str
    tier: Tier
    resources: Resources
    devices: Devices | None = None
    scavenged: Resources = NOTHING
    reserved_for: str | None = None
    reserved: Resources = NOTHING
    allocations: tuple[Allocation, ...] = ()


class DropHold(Note, frozen=True, kw_only=True, tag="drop_hold"):
    claim: str


class SetAside(Note, frozen=True, kw_only=True, tag="set_aside"):
    """The nodes set aside for a starving claim, or for its gang; none ends it."""

    claim: str
    nodes: tuple[str, ...]


class Supply(Note, frozen=True, kw_only=True, tag="supply"):
    """A node's estimated scavenged supply, the part already bound included."""

    node: str
    resources: Resources


class NodeSilent(Note, frozen=True, kw_only=True, tag="node_silent"):
    """Nothing came from the node for `node_timeout_ms`; it counts as `node_down`."""

    node: str


AnyNote = Hold | DropHold | SetAside | Supply | NodeSilent
