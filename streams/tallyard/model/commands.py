"""The commands that consumers apply. `schemas/` documents each field."""

from typing import Any, Literal

from msgspec import field

from tallyard.model.jobs import EndState, Job, Rendezvous
from tallyard.model.resources import NOTHING, Resources
from tallyard.model.structured import Allocation
from tallyard.model.values import Basis, Devices, Tier, Value

PendingReason = Literal["gang", "constraints", "revoking", "limit", "guarantee", "capacity", "job"]


class Command(Value, frozen=True, kw_only=True, tag_field="type", forbid_unknown_fields=False):
    """Unknown fields are skipped, so a consumer can read a newer worker's commands."""

    pool: str
    time: int
    seq: int


class Grant(Command, frozen=True, kw_only=True):
    claim: str
    attempt: int
    node: str
    role: str
    tier: Tier
    basis: Basis
    resources: Resources
    devices: Devices | None = None
    """In the order of their best ring."""
    scavenged: Resources = NOTHING
    reserved_for: str | None = None
    reserved: Resources = NOTHING
    """The part of `resources` that comes from the reservation."""
    adopted: bool = False
    numa: Devices | None = None
    """Each device's NUMA node, in the order of `devices`."""
    device_names: dict[str, tuple[str, ...]] | None = None
    nics: tuple[str, ...] = ()
    rank: int | None = None
    """A gang member's place in network order, from 0."""
    allocations: tuple[Allocation, ...] = ()
    framework: str | None = None
    command: tuple[str, ...] = ()
    job: Job | None = None
    restarts: int = 0
    rendezvous: Rendezvous | None = None
    sender: str | None = None


class Prebind(Grant, frozen=True, kw_only=True, tag="prebind"):
    pass


class Bind(Grant, frozen=True, kw_only=True, tag="bind"):
    pass


class Unreserve(Command, frozen=True, kw_only=True, tag="unreserve"):
    claim: str
    attempt: int
    node: str
    reason: str
    """`failed`, `timeout`, `released`, or the reason that a bound claim would be revoked for."""
    detail: str = ""
    retry_at: int | None = None
    """After a failure, when the claim is tried again."""


class Revoke(Command, frozen=True, kw_only=True, tag="revoke", rename={"gainer": "for"}):
    claim: str
    node: str
    reason: str
    deadline: int
    gainer: str | None = None


class Throttle(Command, frozen=True, kw_only=True, tag="throttle"):
    claim: str
    node: str
    resources: Resources


class Offer(Command, frozen=True, kw_only=True, tag="offer"):
    offer: str
    framework: str
    role: str
    node: str
    tier: Tier
    basis: Basis
    resources: Resources
    reserved_for: str | None = None
    reserved: Resources = NOTHING
    labels: dict[str, str] = field(default_factory=dict)


class Rescind(Command, frozen=True, kw_only=True, tag="rescind"):
    offer: str
    reason: str
    framework: str


class Pending(Command, frozen=True, kw_only=True, tag="pending"):
    claim: str
    reason: PendingReason
    detail: str


class Reject(Command, frozen=True, kw_only=True, tag="reject"):
    reason: str
    event: int
    """The event's position in its round, from 0."""
    claim: str | None = None
    event_id: str | None = None
    framework: str | None = None
    offers: tuple[str, ...] = ()
    """With `framework`, names a rejected `accept`."""
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None


class Requeue(Command, frozen=True, kw_only=True, tag="requeue"):
    job: str
    index: int | None = None
    reason: str
    restarts: int


class JobEnd(Command, frozen=True, kw_only=True, tag="job_end"):
    job: str
    index: int | None = None
    state: EndState
    member: str | None = None
    status: int | None = None
    signal: int | None = None
    detail: str = ""


JobCommand = Requeue | JobEnd
AnyCommand = (
    Prebind | Bind | Unreserve | Revoke | Throttle | Offer | Rescind | Pending | Reject | JobCommand
)


class UnknownCommand(Value, frozen=True, kw_only=True):
    """A command of a type that a later version added. It takes its place in the pool's `seq`."""

    type: str
    pool: str
    time: int
    seq: int
    fields: dict[str, Any]
    """The whole command, in its JSON form."""
