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
from tallyard.model.oversubscription import Oversubscription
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
from tallyard.model.settings import DeviceScore, Placement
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
    Timeout,
    Value,
    check_role,
    excerpt,
)

DEFAULT_REFUSE_MS = 5000
MAX_WEIGHT = 1_000_000


class NodeUp(Event, frozen=True, kw_only=True, tag="node_up"):
    node: Name
    resources: Resources
    labels: dict[Name, Text] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    topology: dict[Name, Wiring] = field(default_factory=dict)
    reservations: dict[Name, Resources] = field(default_factory=dict)
    keep_drain: bool = False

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


class NodeDown(Event, frozen=True, kw_only=True, tag="node_down"):
    node: Name


class DeviceHealth(Event, frozen=True, kw_only=True, tag="device_health"):
    node: Name
    resource: Name
    device: DeviceNumber
    healthy: bool


class Gang(Value, frozen=True, kw_only=True):
    name: Name
    size: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)]
    same: Name | None = None
    gather: Annotated[tuple[Name, ...], Meta(max_length=8)] = ()
    """Labels of network levels, the tightest first."""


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
    selector: dict[Name, Text | tuple[Text, ...]] | None = None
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

    def __post_init__(self) -> None:
        check_role(self.role)
        refuse_reservations(self.resources, "resources")
        if self.adopt is not None:
            for name, numbers in self.adopt.devices.items():
                count = -(-self.resources.amounts.get(name, 0) // UNIT)
                if not len(numbers) == len(set(numbers)) == count:
                    raise ValueError(
                        f"adopt: `devices` must list {count} different devices of {excerpt(name)}"
                    )

    def constraints(self) -> Constraints:
        if not (self.selector or self.tolerations or self.affinity):
            return UNCONSTRAINED
        selector = tuple(
            (key, (values,) if isinstance(values, str) else tuple(sorted(set(values))))
            for key, values in sorted((self.selector or {}).items())
        )
        return Constraints(selector=selector, tolerations=self.tolerations, affinity=self.affinity)


class Release(Event, frozen=True, kw_only=True, tag="release"):
    claim: Name


class Ack(Event, frozen=True, kw_only=True, tag="ack"):
    claim: Name
    attempt: Int32
    step: Literal["prebind", "bind"]
    ok: bool
    reason: str | None = None


class Subscribe(Event, frozen=True, kw_only=True, tag="subscribe"):
    framework: Name
    roles: Annotated[tuple[Name, ...], Meta(max_length=4096)]
    capabilities: tuple[Literal["lent", "scavenged"], ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def __post_init__(self) -> None:
        for role in self.roles:
            check_role(role, "roles")


class Accept(Event, frozen=True, kw_only=True, tag="accept"):
    framework: Name
    offers: tuple[Name, ...]
    claims: tuple[Claim, ...]
    refuse_ms: Duration = DEFAULT_REFUSE_MS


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

    def __post_init__(self) -> None:
        check_role(self.role)
        if not 0 < self.weight <= MAX_WEIGHT:
            raise ValueError(f"weight: give a number above 0 and at most {MAX_WEIGHT}")
        for name, quota in (("guarantee", self.guarantee), ("limit", self.limit)):
            refuse_reservations(quota, name)
            if quota.ports:
                raise ValueError(f"{name}: ports do not count in quota; name amounts only")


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


def is_device_amount(thousandths: int) -> bool:
    return thousandths < UNIT or not thousandths % UNIT


def describe_counts(counts: tuple[int | float, ...]) -> str:
    return ", ".join(str(as_number(parse_amount(count))) for count in counts[:32])


NodeEvent = NodeUp | NodeDrain | NodeDown | DeviceHealth | DeviceSlice | DeviceAllocation
OfferEvent = Subscribe | Accept | Decline | Suppress | Revive | Unsubscribe
PolicyEvent = SetRole | SetPool | DeviceClass
InputEvent = NodeEvent | Claim | Release | Ack | OfferEvent | Usage | PolicyEvent | Tick
"""What a producer may send."""
JournalEvent = InputEvent | Resume | Invalid

INPUT_TOPICS = ("policy", "nodes", "claims", "usage")


def topic_of(event: Event) -> str:
    if isinstance(event, NodeEvent):
        return "nodes"
    if isinstance(event, PolicyEvent):
        return "policy"
    return "usage" if isinstance(event, Usage) else "claims"
