"""The events that producers send. `schemas/` documents each field."""

from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import force_setattr

from tallyard.model.constraints import (
    UNCONSTRAINED,
    Constraints,
    NodeSelector,
    Taint,
    Toleration,
)
from tallyard.model.event import Event
from tallyard.model.jobs import Files, Index, Job, Outcome
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.peers import Budget, Count, Groups, PeerRules, Regroup, Spreads
from tallyard.model.ports import HostPort
from tallyard.model.quantities import UNIT, as_number, parse_amount
from tallyard.model.resources import (
    NOTHING,
    UNMEASURED,
    Measures,
    Resources,
    is_device_name,
    refuse_reservations,
)
from tallyard.model.settings import Backfill, DeviceScore, Placement
from tallyard.model.structured import DeviceAllocation, DeviceClaim, DeviceClass, DeviceSlice
from tallyard.model.topology import Wiring
from tallyard.model.values import (
    MAX_DEVICES,
    MAX_GANG_SIZE,
    DeviceNumber,
    Duration,
    Int32,
    Links,
    Name,
    Text,
    Tier,
    Time,
    Timeout,
    Value,
    check_role,
    excerpt,
    role_is_within,
)

DEFAULT_REFUSE_MS = 5000
MAX_WEIGHT = 1_000_000
MAX_WINDOW_NODES = 65_536
MAX_PORT_COUNT = 1024
DEFAULT_MAX_WAITING = 100_000

Selector = dict[Name, Text | tuple[Text, ...]]


class NodeUp(Event, frozen=True, kw_only=True, tag="node_up"):
    node: Name
    resources: Resources
    labels: dict[Name, Text] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    topology: dict[Name, Wiring] = field(default_factory=dict)
    reservations: dict[Name, Resources] = field(default_factory=dict)
    keep_drain: bool = False
    volume_limits: dict[Name, Count] = field(default_factory=dict)
    address: Name | None = None

    def __post_init__(self) -> None:
        if self.resources.reserved or self.reservations:
            self._gather_reservations()
        counts = {name: self.resources.amounts.get(name, 0) for name in self.device_resources()}
        if sum(counts.values()) > MAX_DEVICES * UNIT:
            raise ValueError(f"resources: a node has at most {MAX_DEVICES} devices")
        for name, amount in counts.items():
            parts = [part.amounts.get(name, 0) for part in self.reservations.values()]
            if amount % UNIT or any(part % UNIT for part in parts):
                raise ValueError(f"resources: {excerpt(name)} counts devices: give whole numbers")
        for name, wiring in self.topology.items():
            try:
                wiring.check(counts[name] // UNIT)
            except ValueError as error:
                raise ValueError(f"topology: {excerpt(name)}: {error}") from None

    def device_resources(self) -> list[str]:
        return sorted({*filter(is_device_name, self.resources.amounts), *self.topology})

    def _gather_reservations(self) -> None:
        by_role, total = dict(self.reservations), NOTHING
        for role, part in self.resources.reserved:
            by_role[role] = by_role.get(role, NOTHING) + part
        for role, part in by_role.items():
            check_role(role, "reservations")
            refuse_reservations(part, "reservations")
            if role == "*":
                raise ValueError("reservations: name a role; `*` is what is left unreserved")
            if total.ports & part.ports:
                raise ValueError("reservations: a port may be reserved for one role only")
            total += part
        if not total <= self.resources:
            raise ValueError("reservations: together they must be part of `resources`")
        force_setattr(self, "resources", self.resources + NOTHING)
        force_setattr(self, "reservations", dict(sorted(by_role.items())))


class NodeDrain(Event, frozen=True, kw_only=True, tag="node_drain"):
    node: Name
    evict: bool = False


class NodeUndrain(Event, frozen=True, kw_only=True, tag="node_undrain"):
    node: Name


class NodeDown(Event, frozen=True, kw_only=True, tag="node_down"):
    node: Name


class DeviceHealth(Event, frozen=True, kw_only=True, tag="device_health"):
    node: Name
    resource: Name
    device: DeviceNumber
    healthy: bool
    detected: bool = False


class Gang(Value, frozen=True, kw_only=True):
    name: Name
    size: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)]
    same: Name | None = None
    gather: Annotated[tuple[Name, ...], Meta(max_length=8)] = ()
    """Labels of network levels, the tightest first."""
    max: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)] | None = None
    """Makes it elastic: members beyond `size` are placed and revoked one by one."""
    apart: bool = False
    """No two members share a node."""

    def __post_init__(self) -> None:
        if self.max is not None and self.max < self.size:
            raise ValueError(f"`max` must be at least its `size` of {self.size}")


class Adopt(Value, frozen=True, kw_only=True):
    node: Name
    devices: dict[Name, tuple[DeviceNumber, ...]] = field(default_factory=dict)
    wait: bool = False
    """Wait for a node that is not known yet, instead of being rejected."""


class Claim(Event, frozen=True, kw_only=True, tag="claim"):
    claim: Name
    resources: Resources
    role: Name = "*"
    tier: Tier | None = None
    priority: Int32 = 0
    selector: Selector | None = None
    tolerations: tuple[Toleration, ...] = ()
    throttleable: bool = False
    prebind: bool = False
    gang: Gang | None = None
    links: Links = "prefer"
    adopt: Adopt | None = None
    affinity: tuple[NodeSelector, ...] = ()
    """Node selectors that must all match."""
    host_ports: tuple[HostPort, ...] = ()
    device_claims: tuple[DeviceClaim, ...] = ()
    blocked: Text | None = None
    """Why no node may take this claim; it waits, with this text, until it is released."""
    rdma: bool = False
    command: tuple[str, ...] = ()
    run_ms: Duration | None = None
    """How long it runs. Only the closed-loop simulator reads this."""
    max_run_ms: Timeout | None = None
    user: Name | None = None
    port_count: Annotated[int, Meta(ge=0, le=MAX_PORT_COUNT)] = 0
    """So many free ports, whichever they are, beside those in `resources`."""
    job: Job | None = None
    groups: Groups = ()
    near: PeerRules = ()
    apart: PeerRules = ()
    spread: Spreads = ()
    volumes: dict[Name, tuple[Name, ...]] | None = None
    may_revoke: bool = True
    prebind_timeout_ms: Timeout | None = None

    def __post_init__(self) -> None:
        check_role(self.role)
        refuse_reservations(self.resources, "resources")
        if self.sender is not None:
            force_setattr(self, "user", self.sender)
        if self.job is not None and (self.adopt or (self.gang and self.gang.max)):
            raise ValueError("job: a job's claims can neither `adopt` nor be an elastic gang")
        if self.adopt is not None:
            if self.port_count:
                raise ValueError("port_count: with `adopt`, name the ports in `resources`")
            for name, numbers in self.adopt.devices.items():
                count = -(-self.resources.amounts.get(name, 0) // UNIT)
                if not len(numbers) == len(set(numbers)) == count:
                    raise ValueError(
                        f"adopt: `devices` must list {count} different devices of {excerpt(name)}"
                    )

    def constraints(self) -> Constraints:
        if not (self.selector or self.tolerations or self.affinity):
            return UNCONSTRAINED
        selector = selector_key(self.selector)
        return Constraints(selector=selector, tolerations=self.tolerations, affinity=self.affinity)


class Extend(Event, frozen=True, kw_only=True, tag="extend"):
    claim: Name
    max_run_ms: Timeout


class Release(Event, frozen=True, kw_only=True, tag="release"):
    claim: Name
    attempt: Int32 | None = None
    outcome: Outcome | None = None


class Cancel(Event, frozen=True, kw_only=True, tag="cancel"):
    job: Name
    index: Index | None = None
    submission: Name | None = None


class Ack(Event, frozen=True, kw_only=True, tag="ack"):
    claim: Name
    attempt: Int32
    step: Literal["prebind", "bind"]
    ok: bool
    reason: str | None = None
    files: Files | None = None


class Subscribe(Event, frozen=True, kw_only=True, tag="subscribe"):
    framework: Name
    roles: Annotated[tuple[Name, ...], Meta(max_length=4096)]
    capabilities: tuple[Literal["lent", "scavenged", "labels"], ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def __post_init__(self) -> None:
        for role in self.roles:
            check_role(role, "roles")


class Accept(Event, frozen=True, kw_only=True, tag="accept"):
    framework: Name
    offers: tuple[Name, ...]
    claims: tuple[Claim, ...]
    refuse_ms: Duration = DEFAULT_REFUSE_MS

    def __post_init__(self) -> None:
        for claim in self.claims:
            set_sender(claim, self.sender)


class Decline(Event, frozen=True, kw_only=True, tag="decline"):
    framework: Name
    offers: tuple[Name, ...]
    refuse_ms: Duration = DEFAULT_REFUSE_MS


class Suppress(Event, frozen=True, kw_only=True, tag="suppress"):
    framework: Name
    roles: tuple[Name, ...] = ()


class Revive(Event, frozen=True, kw_only=True, tag="revive"):
    framework: Name
    roles: tuple[Name, ...] = ()


class Unsubscribe(Event, frozen=True, kw_only=True, tag="unsubscribe"):
    framework: Name
    roles: tuple[Name, ...] = ()


class Usage(Event, frozen=True, kw_only=True, tag="usage"):
    node: Name
    claims: dict[Name, Measures]
    system: Measures = UNMEASURED


class SetRole(Event, frozen=True, kw_only=True, tag="role"):
    role: Name
    weight: int | float = 1
    guarantee: Measures = UNMEASURED
    limit: Measures = UNMEASURED
    selector: Selector | None = None
    """Confines its guarantee to the nodes that match."""
    tolerations: tuple[Toleration, ...] | None = None
    """The taints under which a node still helps to meet its guarantee."""
    max_run_ms: Timeout | None = None
    gone: bool = False
    """Undoes its declaration."""

    def __post_init__(self) -> None:
        check_role(self.role)
        if not 0 < self.weight <= MAX_WEIGHT:
            raise ValueError(f"weight: give a number above 0 and at most {MAX_WEIGHT}")
        for name, quota in (("guarantee", self.guarantee), ("limit", self.limit)):
            refuse_reservations(quota, name)
            if quota.ports:
                raise ValueError(f"{name}: ports do not count in quota; name amounts only")


class Window(Event, frozen=True, kw_only=True, tag="window", rename={"start": "from"}):
    window: Name
    nodes: Annotated[tuple[Name, ...], Meta(max_length=MAX_WINDOW_NODES)] = ()
    start: Time | None = None
    until: Time | None = None
    role: Name | None = None
    evict: bool = False
    reason: Text | None = None
    gone: bool = False

    def __post_init__(self) -> None:
        if self.gone:
            return
        if not self.nodes:
            raise ValueError("nodes: name at least one node")
        if self.start is None:
            raise ValueError("from: give the time at which the window begins, in milliseconds")
        if self.until is not None and self.until <= self.start:
            raise ValueError("until: give a time later than `from`")
        if self.role == "*":
            raise ValueError("role: name a role, or leave it out for maintenance")
        if self.role is not None:
            check_role(self.role)


class SetSender(Event, frozen=True, kw_only=True, tag="sender"):
    name: Name
    roles: Annotated[tuple[Name, ...], Meta(max_length=4096)] = ()
    admin: bool = False
    max_waiting: Annotated[int, Meta(ge=1, lt=2**31)] = DEFAULT_MAX_WAITING
    gone: bool = False

    def __post_init__(self) -> None:
        for role in self.roles:
            check_role(role, "roles")

    def may_use(self, role: str) -> bool:
        return any(role_is_within(role, own) for own in self.roles)


class SetPool(Event, frozen=True, kw_only=True, tag="pool"):
    placement: Placement | None = None
    weights: dict[Name, int | float] | None = None
    device_counts: dict[Name, tuple[int | float, ...]] | None = None
    device_score: DeviceScore | None = None
    revocable_by_default: bool | None = None
    prebind_timeout_ms: Timeout | None = None
    retry_ms: Duration | None = None
    offer_timeout_ms: Timeout | None = None
    grace_ms: Duration | None = None
    starvation_ms: Duration | None = None
    usage_stale_ms: Timeout | None = None
    node_timeout_ms: Duration | None = None
    oversubscription: Oversubscription | None = None
    plugins: tuple[Name, ...] | None = None
    stuck_ms: Duration | None = None
    min_run_ms: Duration | None = None
    fairness_half_life_ms: Duration | None = None
    declared_roles_only: bool | None = None
    backfill: Backfill | None = None
    gone: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= weight <= MAX_WEIGHT for weight in (self.weights or {}).values()):
            raise ValueError(f"weights: give numbers from 0 to {MAX_WEIGHT}")
        for counts in (self.device_counts or {}).values():
            in_range = 0 < len(counts) <= UNIT and all(0 < n <= MAX_DEVICES for n in counts)
            if not in_range or not all(is_device_amount(parse_amount(n)) for n in counts):
                raise ValueError(
                    f"device_counts: list whole numbers up to {MAX_DEVICES}, or fractions below 1"
                )


class Tick(Event, frozen=True, kw_only=True, tag="tick"):
    pass


class Resume(Event, frozen=True, kw_only=True, tag="resume"):
    """A worker has taken the pool over: the time since its last round counts against nothing."""


class Invalid(Event, frozen=True, kw_only=True, tag="invalid"):
    """Stands in the journal for input that could not be read as an event."""

    reason: str
    claim: str | None = None
    excerpt: str = ""
    declines: Decline | None = None
    """The offers of an unreadable `accept`, which count as declined."""


def set_sender(event: Event, sender: str | None) -> None:
    """For an event that has just been read: whatever it says, it and its claims are this one's."""
    force_setattr(event, "sender", sender)
    if type(event) is Claim and sender is not None:
        force_setattr(event, "user", sender)
    for claim in event.claims if type(event) is Accept else ():
        set_sender(claim, sender)


def selector_key(selector: Selector | None) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """One spelling for all selectors that mean the same."""
    return tuple(
        (key, (values,) if isinstance(values, str) else tuple(sorted(set(values))))
        for key, values in sorted((selector or {}).items())
    )


def is_device_amount(thousandths: int) -> bool:
    return thousandths < UNIT or not thousandths % UNIT


def describe_counts(counts: tuple[int | float, ...]) -> str:
    return ", ".join(str(as_number(parse_amount(count))) for count in counts[:32])


NodeEvent = (
    NodeUp | NodeDrain | NodeUndrain | NodeDown | DeviceHealth | DeviceSlice | DeviceAllocation
)
OfferEvent = Subscribe | Accept | Decline | Suppress | Revive | Unsubscribe
PolicyEvent = SetRole | SetSender | SetPool | DeviceClass | Window | Budget
ClaimEvent = Claim | Release | Cancel | Extend | Regroup | Ack
InputEvent = NodeEvent | ClaimEvent | OfferEvent | Usage | PolicyEvent | Tick
"""What a producer may send."""
JournalEvent = InputEvent | Resume | Invalid

INPUT_TOPICS = ("policy", "nodes", "claims", "usage")


def topic_of(event: Event) -> str:
    if isinstance(event, NodeEvent):
        return "nodes"
    if isinstance(event, PolicyEvent):
        return "policy"
    return "usage" if isinstance(event, Usage) else "claims"
