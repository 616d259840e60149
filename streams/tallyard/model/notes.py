"""Decisions that change the ledger but that no consumer acts on.

They are in the journal so that a ledger can be rebuilt with no policy code.
"""

from msgspec import field

from tallyard.model.resources import NOTHING, UNMEASURED, Measures, Resources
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
    soft: bool = False
    """It revoked nothing itself, so what is free already is not kept for it."""


class DropHold(Note, frozen=True, kw_only=True, tag="drop_hold"):
    claim: str


class SetAside(Note, frozen=True, kw_only=True, tag="set_aside"):
    """Engine 1 set whole nodes aside for a starving claim. It is read as a plan."""

    claim: str
    nodes: tuple[str, ...]


class Plan(Note, frozen=True, kw_only=True, tag="plan"):
    """Where and when a starving claim, or its gang, is to start."""

    claim: str
    seats: dict[str, Resources] | None = None
    """What it needs of each node. None keeps the seats of its last plan."""
    whole: bool = False
    """Its needs are more than amounts, so nothing may stay beside it."""
    start: int | None = None
    """None if that is unknown or has slipped too often: then no claim is let in."""
    time: int = 0
    review: int = 0
    """When it is worked out again at the latest."""
    first_seq: int = 0
    """The last command before the claim's first plan."""
    slips: int = 0
    charge: Measures = UNMEASURED
    freed: dict[str, Measures] = field(default_factory=dict)
    """For each role above it with a limit, what is expected to end there before `start`."""


class DropPlan(Note, frozen=True, kw_only=True, tag="drop_plan"):
    claim: str


class Stuck(Note, frozen=True, kw_only=True, tag="stuck"):
    """A revoked claim is `stuck_ms` past its deadline, and is no longer waited for."""

    claim: str


class Supply(Note, frozen=True, kw_only=True, tag="supply"):
    """A node's estimated scavenged supply, the part already bound included."""

    node: str
    resources: Resources


class NodeSilent(Note, frozen=True, kw_only=True, tag="node_silent"):
    """Nothing came from the node for `node_timeout_ms`; it counts as `node_down`."""

    node: str


class TaskReady(Note, frozen=True, kw_only=True, tag="task_ready"):
    """A task's claims no longer wait for other jobs, or for their array's cap."""

    job: str
    index: int | None = None


AnyNote = Hold | DropHold | SetAside | Supply | NodeSilent | TaskReady | Plan | DropPlan | Stuck
