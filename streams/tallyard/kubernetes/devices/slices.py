"""DeviceClasses and ResourceSlices as events, with the taints that rules add."""

from typing import Any

import msgspec
from msgspec import field

from tallyard.kubernetes.annotations import TOPOLOGY, json_map, log
from tallyard.kubernetes.cluster import Cluster, Object, dig, summary
from tallyard.kubernetes.known_fields import CLASS_SPEC, DEVICE, SLICE_SPEC, unknown_field
from tallyard.kubernetes.views import (
    Amount,
    Named,
    NodeSelector,
    Untranslatable,
    View,
    checked,
    view,
)
from tallyard.model import cel
from tallyard.model.structured import Device, DeviceClass, DeviceId, DeviceSlice
from tallyard.model.values import excerpt

_ATTRIBUTE_TYPES = ("int", "bool", "string", "version")


class _Cel(View, frozen=True):
    expression: str


class Selector(View, frozen=True):
    cel: _Cel


class _ClassSpec(View, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str = ""


class ClassView(Named, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _Range(View, frozen=True):
    min: Amount | None = None
    max: Amount | None = None
    step: Amount | None = None


class _Policy(View, frozen=True):
    default: Amount | None = None
    valid_values: tuple[Amount, ...] = ()
    valid_range: _Range = _Range()


class _Capacity(View, frozen=True):
    value: Amount
    request_policy: _Policy | None = None


class _Taint(View, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class _Counters(View, frozen=True):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Capacity] = field(default_factory=dict)


class _Device(View, frozen=True):
    name: str
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    capacity: dict[str, _Capacity] = field(default_factory=dict)
    taints: tuple[_Taint, ...] = ()
    consumes_counters: tuple[_Counters, ...] = ()
    allow_multiple_allocations: bool = False
    node_name: str = ""
    node_selector: NodeSelector | None = None
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()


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
    shared_counters: tuple[_Counters, ...] = ()


class _Slice(Named, frozen=True):
    spec: _SliceSpec


class _RuleSelector(View, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[Selector, ...] = ()


class _RuleSpec(View, frozen=True):
    taint: _Taint
    device_selector: _RuleSelector | None = None


class _Rule(Named, frozen=True):
    spec: _RuleSpec


@summary("DeviceTaintRule")
def taint_rules(rules: list[Object]) -> list[_RuleSpec]:
    return [view(each, _Rule, "DeviceTaintRule").spec for each in rules]


@summary("ResourceSlice")
def binding_conditions(slices: list[Object]) -> dict[DeviceId, Object]:
    """Of each device that has any, the fields that its allocation repeats."""
    found = {}
    specs = (each["spec"] for each in slices)
    for spec in sorted(specs, key=lambda spec: spec["pool"].get("generation") or 0):
        for device in spec.get("devices") or ():
            if device.get("bindingConditions"):
                keys = ("bindingConditions", "bindingFailureConditions")
                fields = {key: device[key] for key in keys if device.get(key)}
                found[spec["driver"], spec["pool"]["name"], device["name"]] = fields
    return found


@summary("ResourceSlice")
def has_binding_conditions(slices: list[Object]) -> bool:
    devices = (device for each in slices for device in each["spec"].get("devices") or ())
    return any(device.get("bindingConditions") for device in devices)


def class_event(found: Object, pool: str = "default") -> DeviceClass:
    """Raises Untranslatable."""
    seen = view(found, ClassView, "DeviceClass")
    selectors = [selector.cel.expression for selector in seen.spec.selectors]
    try:
        return checked(
            DeviceClass, {"pool": pool, "name": seen.metadata.name, "selectors": selectors}
        )
    except ValueError as error:
        raise Untranslatable("DeviceClass", found, error) from None


def class_problem(name: str, cluster: Cluster) -> str | None:
    unknown = unknown_field(dig(cluster.get("DeviceClass", name), "spec"), CLASS_SPEC, cluster)
    return unknown and f"DeviceClass {excerpt(name)}: {unknown}"


def slice_event(found: Object, cluster: Cluster, pool: str = "default") -> DeviceSlice:
    """Raises Untranslatable."""
    seen = view(found, _Slice, "ResourceSlice")
    name, spec = seen.metadata.name, seen.spec
    of_slice = unknown_field(found["spec"], SLICE_SPEC, cluster)
    devices = [
        _device(device, of_slice or unknown_field(written, DEVICE, cluster, "spec.devices"))
        for device, written in zip(spec.devices, found["spec"].get("devices") or (), strict=True)
    ]
    if why := next((device["blocked"] for device in devices if device["blocked"]), None):
        log.warning("ResourceSlice %s: not giving devices out, as %s", excerpt(name), why)
    fields = {
        "pool": pool,
        "name": name,
        "driver": spec.driver,
        "device_pool": spec.pool.name,
        "generation": spec.pool.generation,
        "slice_count": spec.pool.resource_slice_count,
        "node": spec.node_name or None,
        "node_selector": spec.node_selector and spec.node_selector.to_json(),
        "all_nodes": spec.all_nodes or spec.per_device_node_selection,
        "devices": devices,
        "counters": _counters(spec.shared_counters),
    }
    try:
        plain = checked(DeviceSlice, fields)
        if rules := cluster.summary(taint_rules):
            for device, read in zip(devices, plain.devices, strict=True):
                chosen = (rule for rule in rules if _selects(rule, plain, read, cluster))
                device["taints"] += _taints(tuple(dict.fromkeys(rule.taint for rule in chosen)))
            plain = checked(DeviceSlice, fields)
    except ValueError as error:
        raise Untranslatable("ResourceSlice", found, error) from None
    node = cluster.get("Node", spec.node_name)
    wiring = node and json_map(view(node, Named, "Node").metadata, TOPOLOGY).get(spec.driver)
    try:
        return checked(DeviceSlice, fields | {"topology": wiring}) if wiring and devices else plain
    except ValueError as error:
        log.warning("ResourceSlice %s: ignoring its node's %s: %s", excerpt(name), TOPOLOGY, error)
        return plain


def _device(device: _Device, blocked: str | None) -> Object:
    capacities = sorted(device.capacity.items())
    attributes = sorted(device.attributes.items())
    return {
        "name": device.name,
        "attributes": {n: a for n, a in attributes if not a or a.keys() & _ATTRIBUTE_TYPES},
        "capacity": {name: str(each.value) for name, each in capacities},
        "policies": {n: _policy(c.request_policy) for n, c in capacities if c.request_policy},
        "shared": device.allow_multiple_allocations,
        "taints": _taints(device.taints),
        "counters": _counters(device.consumes_counters),
        "node": device.node_name or None,
        "node_selector": device.node_selector and device.node_selector.to_json(),
        "binds_to_node": device.binds_to_node,
        "needs_attaching": bool(device.binding_conditions),
        "blocked": blocked,
    }


def _policy(policy: _Policy) -> Object:
    amounts = {"default": policy.default} | msgspec.structs.asdict(policy.valid_range)
    given = {name: str(amount) for name, amount in amounts.items() if amount is not None}
    return given | {"values": [*map(str, policy.valid_values)]}


def _taints(taints: tuple[_Taint, ...]) -> list[Object]:
    """As Kubernetes asks, an effect that is not known counts as none."""
    return [msgspec.to_builtins(t) for t in taints if t.effect in ("NoSchedule", "NoExecute")]


def _counters(sets: tuple[_Counters, ...]) -> Object:
    return {
        each.name or each.counter_set: {n: str(c.value) for n, c in sorted(each.counters.items())}
        for each in sets
    }


def _selects(rule: _RuleSpec, piece: DeviceSlice, device: Device, cluster: Cluster) -> bool:
    wanted = rule.device_selector
    if wanted is None or not (
        wanted.driver in (None, piece.driver)
        and wanted.pool in (None, piece.device_pool)
        and wanted.device in (None, device.name)
    ):
        return False
    selectors = wanted.selectors
    if wanted.device_class_name is not None:
        if (found := cluster.get("DeviceClass", wanted.device_class_name)) is None:
            return False
        selectors += view(found, ClassView, "DeviceClass").spec.selectors
    return all(
        cel.verdict(each.cel.expression, cel.facts(piece.driver, device)) is True
        for each in selectors
    )
