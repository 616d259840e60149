"""Structured devices, as in `resource.k8s.io/v1`. `schemas/` documents each field."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, field

from tallyard.model.capacity import Capacity, CapacityPolicy, Quantity, check_amount
from tallyard.model.constraints import NodeSelector, Taint, Toleration, selects
from tallyard.model.device_values import parse_quantity, parse_version
from tallyard.model.event import Event
from tallyard.model.quantities import UNIT
from tallyard.model.topology import Wiring
from tallyard.model.values import Name, Text, Value, excerpt

MAX_ATTRIBUTES = 32
MAX_ATTRIBUTE_LENGTH = 64
MAX_CLAIM_DEVICES = 32
MAX_SLICE_DEVICES = 128
MAX_SELECTOR_LENGTH = 10_240
MAX_USERS = 256

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=1, le=2**63 - 1)]
_Short = Annotated[str, Meta(max_length=MAX_ATTRIBUTE_LENGTH)]
_Key = Annotated[str, Meta(min_length=1, max_length=96)]
_Selectors = Annotated[
    tuple[Annotated[str, Meta(max_length=MAX_SELECTOR_LENGTH)], ...], Meta(max_length=32)
]
_Capacities = Annotated[tuple[Capacity, ...], Meta(max_length=MAX_ATTRIBUTES)]
_CounterSets = Annotated[
    dict[_Key, Annotated[dict[_Key, Quantity], Meta(max_length=256)]], Meta(max_length=32)
]

DeviceId = tuple[str, str, str]
"""Driver, device pool and name."""


_NO_POLICY = CapacityPolicy()


class Attribute(Value, frozen=True, kw_only=True, rename={"integer": "int", "boolean": "bool"}):
    integer: _Int64 | None = None
    boolean: bool | None = None
    string: _Short | None = None
    version: _Short | None = None

    def __post_init__(self) -> None:
        if [self.integer, self.boolean, self.string, self.version].count(None) != 3:
            raise ValueError("give exactly one of `int`, `bool`, `string` and `version`")
        if self.version is not None:
            parse_version(self.version)


class Device(Value, frozen=True, kw_only=True):
    name: Name
    attributes: dict[_Key, Attribute] = field(default_factory=dict)
    capacity: dict[_Key, _Short] = field(default_factory=dict)
    taints: Annotated[tuple[Taint, ...], Meta(max_length=64)] = ()
    counters: _CounterSets = field(default_factory=dict)
    shared: bool = False
    policies: dict[_Key, CapacityPolicy] = field(default_factory=dict)
    node: Name | None = None
    node_selector: NodeSelector | None = None
    binds_to_node: bool = False
    needs_attaching: bool = False
    blocked: Text | None = None

    def __post_init__(self) -> None:
        if len(self.attributes) + len(self.capacity) > MAX_ATTRIBUTES:
            raise ValueError(f"a device has at most {MAX_ATTRIBUTES} attributes and capacities")
        for amount in self.capacity.values():
            parse_quantity(amount)
        _check_counters(self.counters)
        if self.policies and not (self.shared and self.policies.keys() <= self.capacity.keys()):
            raise ValueError("policies: they are for the capacities of a `shared` device")
        if self.node_selector is not None and (len(self.node_selector) != 1 or self.node):
            raise ValueError("node_selector: give exactly one term, and no `node`")

    def is_reached_from(self, node: str, labels: dict[str, str]) -> bool:
        if self.node_selector is not None:
            return selects(self.node_selector, node, labels)
        return self.node in (None, node)

    def consumption(self, asked: tuple[Capacity, ...]) -> tuple[Capacity, ...] | None:
        """What a request takes of each capacity, or None if the device cannot serve it.

        Of a capacity that it does not name, it takes the default, or else all.
        """
        wanted = {each.name: each.amount for each in asked}
        if not wanted.keys() <= self.capacity.keys():
            return None
        taken = []
        for name, whole in sorted(self.capacity.items()):
            policy = self.policies.get(name, _NO_POLICY)
            amount = policy.round_up(wanted[name]) if name in wanted else policy.default or whole
            if amount is None or not 0 <= parse_quantity(amount) <= parse_quantity(whole):
                return None
            taken.append(Capacity(name=name, amount=amount))
        return tuple(taken)

    def share_of(self, consumed: tuple[Capacity, ...]) -> int:
        """The largest part of any capacity, in thousandths, rounded up."""
        wholes = {name: parse_quantity(amount) for name, amount in self.capacity.items()}
        parts = (
            -(-parse_quantity(each.amount) * UNIT // wholes[each.name])
            for each in consumed
            if wholes.get(each.name, 0) > 0
        )
        return min(max(parts, default=0), UNIT)

    def attribute(self, driver: str, qualified: str) -> Attribute | None:
        """An attribute in the driver's own domain may be listed without the domain."""
        found = self.attributes.get(qualified)
        return found or self.attributes.get(qualified.removeprefix(driver + "/"))


class DeviceClass(Event, frozen=True, kw_only=True, tag="device_class"):
    name: Name
    selectors: _Selectors = ()
    gone: bool = False


class DeviceSlice(Event, frozen=True, kw_only=True, tag="device_slice"):
    """Some of a device pool's devices. It replaces the slice of the same name."""

    name: Name
    driver: _Short = ""
    device_pool: Text = ""
    generation: _Int64 = 0
    slice_count: _Count = 1
    node: Name | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    devices: Annotated[tuple[Device, ...], Meta(max_length=MAX_SLICE_DEVICES)] = ()
    topology: Wiring | None = None
    gone: bool = False
    counters: _CounterSets = field(default_factory=dict)
    device_class: Name | None = None

    def __post_init__(self) -> None:
        if self.gone:
            return
        if not self.driver or not self.device_pool:
            raise ValueError("give `driver` and `device_pool`, or else `gone`")
        if (self.node is not None) + (self.node_selector is not None) + self.all_nodes != 1:
            raise ValueError("give exactly one of `node`, `node_selector` and `all_nodes`")
        if self.node_selector is not None and len(self.node_selector) != 1:
            raise ValueError("node_selector: give exactly one term")
        _refuse_repeats("devices", (device.name for device in self.devices))
        _check_counters(self.counters)
        if not self.all_nodes and any(each.node or each.node_selector for each in self.devices):
            raise ValueError("devices: only with `all_nodes` may a device name its own nodes")
        if self.topology is not None:
            try:
                self.topology.check(len(self.devices))
            except ValueError as error:
                raise ValueError(f"topology: {error}") from None

    def homes(self) -> list[str | None]:
        """The nodes that reach it; None stands for nodes that it does not name."""
        if self.node is not None:
            return [self.node]
        named = dict.fromkeys(device.node for device in self.devices)
        return [None] if None in named or not named else list(named)


class DeviceOption(Value, frozen=True, kw_only=True):
    """One way to meet a request."""

    name: Name
    device_class: Text = ""
    selectors: _Selectors = ()
    count: _Count = 1
    all: bool = False
    tolerations: Annotated[tuple[Toleration, ...], Meta(max_length=16)] = ()
    capacity: _Capacities = ()

    def __post_init__(self) -> None:
        _refuse_repeats("capacity", (each.name for each in self.capacity))
        if self.all and self.count != 1:
            raise ValueError("give `all` or `count`, not both")
        if "/" in self.name:
            raise ValueError("name: a request's name may not contain `/`")


class DeviceRequest(DeviceOption, frozen=True, kw_only=True):
    admin_access: bool = False
    first_available: Annotated[tuple[DeviceOption, ...], Meta(max_length=8)] = ()

    def __post_init__(self) -> None:
        DeviceOption.__post_init__(self)
        exact = self.device_class or self.selectors or self.all or self.admin_access
        if self.first_available and (exact or self.tolerations or self.capacity or self.count != 1):
            raise ValueError("with `first_available`, give only `name`; the options say the rest")
        if not all(option.device_class for _, option in self.options()):
            raise ValueError("give `device_class`, or `first_available` with one in each option")
        _refuse_repeats("first_available", (option.name for option in self.first_available))

    def options(self) -> list[tuple[str, DeviceOption]]:
        """In order of preference, each with the name that an allocation gives it."""
        named = [(f"{self.name}/{option.name}", option) for option in self.first_available]
        return named or [(self.name, self)]


class DeviceConstraint(Value, frozen=True, kw_only=True):
    match_attribute: _Key
    requests: Annotated[tuple[str, ...], Meta(max_length=32)] = ()
    """Requests, or options as `request/option`; none means all."""
    distinct: bool = False

    def __post_init__(self) -> None:
        if "/" not in self.match_attribute:
            raise ValueError("match_attribute: give the domain too, as in `example.com/numa`")


class AllocatedDevice(Value, frozen=True, kw_only=True):
    request: str
    driver: Name
    device_pool: Name
    device: Name
    admin_access: bool = False
    share: Annotated[int, Meta(ge=0, le=UNIT)] | None = None
    """Of a shared device, the thousandths that count in quota."""
    consumed: _Capacities = ()

    @property
    def id(self) -> DeviceId:
        return self.driver, self.device_pool, self.device


class Allocation(Value, frozen=True, kw_only=True, cache_hash=True):
    """The devices given to one `DeviceClaim`."""

    name: Name
    devices: Annotated[tuple[AllocatedDevice, ...], Meta(max_length=MAX_CLAIM_DEVICES)] = ()
    node_selector: NodeSelector | None = None
    """The nodes that reach all of the devices; without it, every node does."""

    def taken(self) -> list[AllocatedDevice]:
        """All but those with admin access, which takes nothing."""
        return [device for device in self.devices if not device.admin_access]

    def exclusive(self) -> list[DeviceId]:
        """The devices that nobody else may have."""
        return [device.id for device in self.taken() if device.share is None]

    def picks(self) -> set[tuple[str, DeviceId]]:
        """Each device with its request."""
        return {(device.request, device.id) for device in self.devices}


class DeviceAllocation(Event, frozen=True, kw_only=True, tag="device_allocation"):
    """An allocation that stands whether or not a claim uses it, until it is `gone`."""

    allocation: Allocation
    gone: bool = False


class DeviceClaim(Value, frozen=True, kw_only=True):
    """A named set of device requests; claims that give the same name share its devices."""

    name: Name
    requests: Annotated[tuple[DeviceRequest, ...], Meta(max_length=32)] = ()
    constraints: Annotated[tuple[DeviceConstraint, ...], Meta(max_length=32)] = ()
    allocation: Allocation | None = None
    """What it has been given already, for work that is adopted."""

    def __post_init__(self) -> None:
        _refuse_repeats("requests", (request.name for request in self.requests))
        options = [request.options() for request in self.requests]
        least = sum(min(0 if o.all else o.count for _, o in choice) for choice in options)
        if least > MAX_CLAIM_DEVICES:
            raise ValueError(f"requests: {least} devices are past the limit of {MAX_CLAIM_DEVICES}")
        known = {r.name for r in self.requests} | {name for choice in options for name, _ in choice}
        for constraint in self.constraints:
            for name in constraint.requests:
                if name not in known:
                    raise ValueError(f"constraints: there is no request {excerpt(name)}")
        if self.allocation is not None and self.allocation.name != self.name:
            raise ValueError("allocation: its `name` must be that of the device claim")


InventoryEvent = DeviceClass | DeviceSlice | DeviceAllocation


def _check_counters(sets: _CounterSets) -> None:
    for counters in sets.values():
        for amount in counters.values():
            check_amount(amount)


def _refuse_repeats(where: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{where}: the name {excerpt(name)} is used twice")
        seen.add(name)
