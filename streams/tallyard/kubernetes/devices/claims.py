"""ResourceClaims as device claims, and allocations in the API's form."""

import uuid
from typing import Literal

import msgspec
from msgspec import field

from tallyard.kubernetes.cluster import Cluster, Object, dig, name_of
from tallyard.kubernetes.devices.slices import Selector, binding_conditions, class_problem
from tallyard.kubernetes.known_fields import CLAIM_SPEC, unknown_field
from tallyard.kubernetes.views import (
    Amount,
    Named,
    NodeSelector,
    Toleration,
    Untranslatable,
    View,
    checked,
    view,
)
from tallyard.model.constraints import Requirement
from tallyard.model.quantities import UNIT
from tallyard.model.structured import AllocatedDevice, Allocation, DeviceAllocation
from tallyard.model.values import excerpt


class _Capacity(View, frozen=True):
    requests: dict[str, Amount] = field(default_factory=dict)


class _Exact(View, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = ""
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: _Capacity = _Capacity()


class _Request(View, frozen=True):
    name: str
    exactly: _Exact | None = None
    first_available: tuple[_Exact, ...] = ()


class _Constraint(View, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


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
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Amount] = field(default_factory=dict)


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
            "share": UNIT if result.share_id else None,
            "consumed": _capacities(result.consumed_capacity),
        }
        for result in held.devices.results
    ]
    terms = held.node_selector and held.node_selector.to_json()
    return {"name": name_of(found, "ResourceClaim"), "devices": devices, "node_selector": terms}


def device_claim_fields(found: Object, cluster: Cluster) -> Object:
    """A ResourceClaim as one of a claim's `device_claims`. Raises ValueError for what we lack."""
    wanted = view(found, _Claim, "ResourceClaim").spec.devices
    classes = (
        o.device_class_name for r in wanted.requests for o in (r.exactly, *r.first_available) if o
    )
    if problem := unknown_field(found.get("spec"), CLAIM_SPEC, cluster) or next(
        filter(None, (class_problem(name, cluster) for name in classes)), None
    ):
        raise ValueError(problem)
    requests = []
    for request in wanted.requests:
        if (request.exactly is None) == (not request.first_available):
            raise ValueError(f"request {excerpt(request.name)} needs `exactly` or `firstAvailable`")
        fields: Object = {"first_available": [_option(each) for each in request.first_available]}
        if request.exactly is not None:
            fields = _option(request.exactly) | {"admin_access": request.exactly.admin_access}
        requests.append(fields | {"name": request.name})
    constraints = [
        {
            "match_attribute": each.match_attribute or each.distinct_attribute,
            "requests": each.requests,
            "distinct": bool(each.distinct_attribute),
        }
        for each in wanted.constraints
    ]
    name = name_of(found, "ResourceClaim")
    return {"name": name, "requests": requests, "constraints": constraints}


def _option(exact: _Exact) -> Object:
    return {
        "name": exact.name,
        "device_class": exact.device_class_name,
        "selectors": [selector.cel.expression for selector in exact.selectors],
        "count": exact.count or 1,
        "all": exact.allocation_mode == "All",
        "tolerations": msgspec.to_builtins(exact.tolerations),
        "capacity": _capacities(exact.capacity.requests),
    }


def _capacities(amounts: dict[str, Amount]) -> list[Object]:
    return [{"name": name, "amount": str(amount)} for name, amount in sorted(amounts.items())]


def allocation_status(allocation: Allocation, found: Object, cluster: Cluster) -> Object:
    """A ResourceClaim's `status.allocation`, as kube-scheduler would write it."""
    options = _options(found)
    results = [_result(each, options.get(each.request, {}), cluster) for each in allocation.devices]
    devices: Object = {"results": results} if results else {}
    if config := _config([d.request for d in allocation.devices], found, cluster):
        devices["config"] = config
    if allocation.node_selector is None:
        return {"devices": devices}
    terms = [_term(term) for term in allocation.node_selector]
    return {"devices": devices, "nodeSelector": {"nodeSelectorTerms": terms}}


def _options(found: Object) -> dict[str, Object]:
    """As they are written, by the name that an allocation gives them."""
    options = {}
    for request in dig(found, "spec", "devices", "requests") or ():
        for each in request.get("firstAvailable") or ():
            options[f"{request['name']}/{each['name']}"] = each
        if request.get("exactly"):
            options[request["name"]] = request["exactly"]
    return options


def _result(device: AllocatedDevice, option: Object, cluster: Cluster) -> Object:
    extras = {
        "adminAccess": device.admin_access,
        # The controller that evicts for NoExecute taints reads them here.
        "tolerations": option.get("tolerations"),
        "shareID": device.share is not None and str(uuid.uuid4()),
        "consumedCapacity": {each.name: each.amount for each in device.consumed},
    } | cluster.summary(binding_conditions).get(device.id, {})
    where = dict(zip(("driver", "pool", "device"), device.id, strict=True))
    return {"request": device.request} | where | {k: v for k, v in extras.items() if v}


def _config(served: list[str], found: Object, cluster: Cluster) -> list[Object]:
    """The classes' entries, then those of the claim that concern a request that was served."""
    by_class: dict[str, list[str]] = {}
    for name, option in _options(found).items():
        if name in served:
            by_class.setdefault(option["deviceClassName"], []).append(name)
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
