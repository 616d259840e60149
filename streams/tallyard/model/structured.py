"""Structured devices, as in `resource.k8s.io/v1`. `schemas/` documents each field."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, field

from tallyard.model.constraints import NodeSelector
from tallyard.model.device_values import parse_quantity, parse_version
from tallyard.model.event import Event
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

DeviceId = tuple[str, str, str]
"""Driver, device pool and name."""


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

    def __post_init__(self) -> None:
        if len(self.attributes) + len(self.capacity) > MAX_ATTRIBUTES:
            raise ValueError(f"a device has at most {MAX_ATTRIBUTES} attributes and capacities")
        for amount in self.capacity.values():
            parse_quantity(amount)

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
        if self.topology is not None:
            try:
                self.topology.check(len(self.devices))
            except ValueError as error:
                raise ValueError(f"topology: {error}") from None


class DeviceOption(Value, frozen=True, kw_only=True):
    """One way to meet a request."""

    name: Name
    device_class: Text = ""
    selectors: _Selectors = ()
    count: _Count = 1
    all: bool = False

    def __post_init__(self) -> None:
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
        if self.first_available and (exact or self.count != 1):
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

    def __post_init__(self) -> None:
        if "/" not in self.match_attribute:
            raise ValueError("match_attribute: give the domain too, as in `example.com/numa`")


class AllocatedDevice(Value, frozen=True, kw_only=True):
    request: str
    driver: Name
    device_pool: Name
    device: Name
    admin_access: bool = False


class Allocation(Value, frozen=True, kw_only=True, cache_hash=True):
    """The devices given to one `DeviceClaim`."""

    name: Name
    devices: Annotated[tuple[AllocatedDevice, ...], Meta(max_length=MAX_CLAIM_DEVICES)] = ()
    node_selector: NodeSelector | None = None
    """The nodes that reach all of the devices; without it, every node does."""

    def exclusive(self) -> list[DeviceId]:
        """The devices that nobody else may have."""
        return [(d.driver, d.device_pool, d.device) for d in self.devices if not d.admin_access]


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


def _refuse_repeats(where: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"{where}: the name {excerpt(name)} is used twice")
        seen.add(name)
