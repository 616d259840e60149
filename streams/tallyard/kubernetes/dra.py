"""`resource.k8s.io/v1` objects as events, and allocations in the API's form."""

from typing import Any, Literal

from msgspec import field

from tallyard.kubernetes.annotations import TOPOLOGY, json_map, log
from tallyard.kubernetes.cluster import Cluster, Object, dig, name_of
from tallyard.kubernetes.views import (
    Amount,
    Named,
    NodeSelector,
    Untranslatable,
    View,
    checked,
    view,
)
from tallyard.model.constraints import Requirement
from tallyard.model.structured import Allocation, DeviceAllocation, DeviceClass, DeviceSlice
from tallyard.model.values import excerpt


class _Cel(View, frozen=True):
    expression: str


class _Selector(View, frozen=True):
    cel: _Cel


class _ClassSpec(View, frozen=True):
    selectors: tuple[_Selector, ...] = ()


class _Class(Named, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _Capacity(View, frozen=True):
    value: Amount


class _DeviceTaint(View, frozen=True):
    effect: str = ""


class _Device(View, frozen=True):
    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    capacity: dict[str, _Capacity] = field(default_factory=dict)
    taints: tuple[_DeviceTaint, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    binding_conditions: tuple[Any, ...] = ()

    def needs_alpha_feature(self) -> bool:
        tainted = any(taint.effect in ("NoSchedule", "NoExecute") for taint in self.taints)
        return tainted or bool(self.consumes_counters or self.binding_conditions)


class _Pool(View, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(View, frozen=True):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()


class _Slice(Named, frozen=True):
    spec: _SliceSpec


class _Exact(View, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = ""
    count: int = 0
    admin_access: bool = False
    capacity: Any = None


class _Request(View, frozen=True):
    name: str
    exactly: _Exact | None = None
    first_available: tuple[_Exact, ...] = ()


class _Constraint(View, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class _Wanted(View, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(View, frozen=True):
    devices: _Wanted = _Wanted()


class _Result(View, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Given(View, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(View, frozen=True):
    devices: _Given = _Given()
    node_selector: NodeSelector | None = None


class _ClaimStatus(View, frozen=True):
    allocation: _Allocation | None = None


class _Claim(Named, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


def class_event(found: Object, pool: str = "default") -> DeviceClass:
    """Raises Untranslatable."""
    seen = view(found, _Class, "DeviceClass")
    selectors = [selector.cel.expression for selector in seen.spec.selectors]
    fields = {"pool": pool, "name": seen.metadata.name, "selectors": selectors}
    try:
        return checked(DeviceClass, fields)
    except ValueError as error:
        raise Untranslatable("DeviceClass", found, error) from None


def slice_event(found: Object, cluster: Cluster, pool: str = "default") -> DeviceSlice:
    """Devices that need an alpha feature are left out. Raises Untranslatable."""
    seen = view(found, _Slice, "ResourceSlice")
    name, spec = seen.metadata.name, seen.spec
    usable = [device for device in spec.devices if not device.needs_alpha_feature()]
    if spec.per_device_node_selection or len(usable) < len(spec.devices):
        log.warning("ResourceSlice %s: leaving out devices that use alpha features", excerpt(name))
    if spec.per_device_node_selection:
        return DeviceSlice(pool=pool, name=name, gone=True)
    fields = {
        "pool": pool,
        "name": name,
        "driver": spec.driver,
        "device_pool": spec.pool.name,
        "generation": spec.pool.generation,
        "slice_count": spec.pool.resource_slice_count,
        "node": spec.node_name or None,
        "node_selector": spec.node_selector and spec.node_selector.to_json(),
        "all_nodes": spec.all_nodes,
        "devices": [_device(device) for device in usable],
    }
    try:
        plain = checked(DeviceSlice, fields)
    except ValueError as error:
        raise Untranslatable("ResourceSlice", found, error) from None
    node = cluster.get("Node", spec.node_name)
    wiring = node and json_map(view(node, Named, "Node").metadata, TOPOLOGY).get(spec.driver)
    try:
        return checked(DeviceSlice, fields | {"topology": wiring}) if wiring else plain
    except ValueError as error:
        log.warning("ResourceSlice %s: ignoring its node's %s: %s", excerpt(name), TOPOLOGY, error)
        return plain


def _device(device: _Device) -> Object:
    return {
        "name": device.name,
        "attributes": dict(sorted(device.attributes.items())),
        "capacity": {name: str(each.value) for name, each in sorted(device.capacity.items())},
    }


def allocation_event(found: Object, pool: str = "default") -> DeviceAllocation:
    """What a ResourceClaim holds; `gone` if it is not allocated. Raises Untranslatable."""
    held = allocation_fields(found)
    empty = {"name": name_of(found, "ResourceClaim")}
    fields = {"pool": pool, "allocation": held or empty, "gone": not held}
    try:
        return checked(DeviceAllocation, fields)
    except ValueError as error:
        raise Untranslatable("ResourceClaim", found, error) from None


def allocation_fields(found: Object) -> Object | None:
    held = view(found, _Claim, "ResourceClaim").status.allocation
    if held is None:
        return None
    devices = [
        {
            "request": result.request,
            "driver": result.driver,
            "device_pool": result.pool,
            "device": result.device,
            "admin_access": result.admin_access,
        }
        for result in held.devices.results
    ]
    terms = held.node_selector and held.node_selector.to_json()
    return {"name": name_of(found, "ResourceClaim"), "devices": devices, "node_selector": terms}


def device_claim_fields(found: Object) -> Object:
    """A ResourceClaim as one of a claim's `device_claims`. Raises ValueError for what we lack."""
    wanted = view(found, _Claim, "ResourceClaim").spec.devices
    if not all(constraint.match_attribute for constraint in wanted.constraints):
        raise ValueError("Tallyard does not enforce distinctAttribute, only matchAttribute")
    requests = []
    for request in wanted.requests:
        if (request.exactly is None) == (not request.first_available):
            raise ValueError(f"request {excerpt(request.name)} needs `exactly` or `firstAvailable`")
        fields: Object = {"first_available": [_option(each) for each in request.first_available]}
        if request.exactly is not None:
            fields = _option(request.exactly) | {"admin_access": request.exactly.admin_access}
        requests.append(fields | {"name": request.name})
    constraints = [
        {"match_attribute": each.match_attribute, "requests": each.requests}
        for each in wanted.constraints
    ]
    name = name_of(found, "ResourceClaim")
    return {"name": name, "requests": requests, "constraints": constraints}


def _option(exact: _Exact) -> Object:
    if exact.capacity:
        raise ValueError("Tallyard does not enforce requests for part of a device's capacity")
    return {
        "name": exact.name,
        "device_class": exact.device_class_name,
        "selectors": [selector.cel.expression for selector in exact.selectors],
        "count": exact.count or 1,
        "all": exact.allocation_mode == "All",
    }


def allocation_status(allocation: Allocation, found: Object, cluster: Cluster) -> Object:
    """A ResourceClaim's `status.allocation`, as kube-scheduler would write it."""
    results = [
        {"request": d.request, "driver": d.driver, "pool": d.device_pool, "device": d.device}
        | ({"adminAccess": True} if d.admin_access else {})
        for d in allocation.devices
    ]
    devices: Object = {"results": results} if results else {}
    if config := _config([d.request for d in allocation.devices], found, cluster):
        devices["config"] = config
    if allocation.node_selector is None:
        return {"devices": devices}
    terms = [_term(term) for term in allocation.node_selector]
    return {"devices": devices, "nodeSelector": {"nodeSelectorTerms": terms}}


def _config(served: list[str], found: Object, cluster: Cluster) -> list[Object]:
    """The classes' entries, then those of the claim that concern a request that was served."""
    by_class: dict[str, list[str]] = {}
    for request in view(found, _Claim, "ResourceClaim").spec.devices.requests:
        options = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        for name, option in [(request.name, request.exactly)] if request.exactly else options:
            if name in served:
                by_class.setdefault(option.device_class_name, []).append(name)
    config = [
        {"source": "FromClass", "requests": names, **entry}
        for device_class, names in by_class.items()
        for entry in dig(cluster.get("DeviceClass", device_class), "spec", "config") or ()
    ]
    concerned = {*served, *(name.partition("/")[0] for name in served)}
    for entry in dig(found, "spec", "devices", "config") or ():
        if not entry.get("requests") or concerned.intersection(entry["requests"]):
            config.append({"source": "FromClaim", **entry})
    return config


def _term(parts: tuple[Requirement, ...]) -> Object:
    term: Object = {}
    for part in parts:
        values = {"values": list(part.values)} if part.values else {}
        listed = term.setdefault("matchFields" if part.field else "matchExpressions", [])
        listed.append({"key": part.key, "operator": part.operator, **values})
    return term
