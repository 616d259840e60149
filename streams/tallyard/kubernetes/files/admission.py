"""What a cluster would add to objects that come from files and have never been in one."""

from typing import Any

from msgspec import field

from tallyard.kubernetes.cluster import Cluster, Object, dig
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.views import Amount, Labels, Metadata, Named, View, view

DEFAULT_POD_COUNT = 110

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_TOLERATED_AT_FIRST = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class _PriorityClass(Named, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class _Overhead(View, frozen=True):
    pod_fixed: dict[str, Amount] = field(default_factory=dict)


class _Scheduling(View, frozen=True):
    node_selector: Labels = field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()


class _RuntimeClass(Named, frozen=True):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


class _Limit(View, frozen=True):
    type: str = ""
    max: dict[str, Amount] = field(default_factory=dict)
    min: dict[str, Amount] = field(default_factory=dict)
    default: dict[str, Amount] = field(default_factory=dict)
    default_request: dict[str, Amount] = field(default_factory=dict)


class _Limits(View, frozen=True):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(Named, frozen=True):
    spec: _Limits = _Limits()


def admit_node(found: Object) -> Object:
    """A node that lists resources but no pod count gets the kubelet's default."""
    for listing in ("allocatable", "capacity"):
        listed = dig(found, "status", listing)
        if listed and isinstance(listed, dict):
            with_pods = {listing: {"pods": DEFAULT_POD_COUNT} | listed}
            return found | {"status": found["status"] | with_pods}
    return found


def admit_pod(found: Object, cluster: Cluster) -> Object:
    """Also adds to the cluster the ResourceClaims that the pod's templates call for."""
    pod = view(found, Pod, "Pod")
    spec = dict(found["spec"])
    if pod.spec.priority is None:  # the API server sets it on every pod that it admits
        chosen = _priority_class(pod, cluster)
        spec["priority"] = chosen.value
        spec["preemptionPolicy"] = pod.spec.preemption_policy or chosen.preemption_policy
        _apply_limit_ranges(pod, spec, cluster)
    tolerations = list(spec.get("tolerations") or ())
    for key in _TOLERATED_AT_FIRST:
        if not any(
            t.key in ("", key) and t.effect in ("", "NoExecute") for t in pod.spec.tolerations
        ):
            tolerations.append({"key": key, "operator": "Exists", "effect": "NoExecute"})
    if (runtime := cluster.get("RuntimeClass", pod.spec.runtime_class_name)) is not None:
        added = view(runtime, _RuntimeClass, "RuntimeClass")
        spec["overhead"] = pod.spec.overhead or added.overhead.pod_fixed
        spec["nodeSelector"] = added.scheduling.node_selector | pod.spec.node_selector
        tolerations += [each for each in added.scheduling.tolerations if each not in tolerations]
    status = (found.get("status") or {}) | {"resourceClaimStatuses": _make_claims(pod, cluster)}
    return found | {"spec": spec | {"tolerations": tolerations}, "status": status}


def _priority_class(pod: Pod, cluster: Cluster) -> _PriorityClass:
    classes = [view(each, _PriorityClass, "PriorityClass") for each in cluster.all("PriorityClass")]
    name = pod.spec.priority_class_name
    chosen = (c for c in classes if (c.metadata.name == name if name else c.global_default))
    implied = _PriorityClass(Metadata(), _SYSTEM_PRIORITIES.get(name, 0))
    return min(chosen, key=lambda each: each.value, default=implied)


def _apply_limit_ranges(pod: Pod, spec: Object, cluster: Cluster) -> None:
    defaults: dict[str, Amount] = {}
    for found in cluster.all("LimitRange"):
        seen = view(found, _LimitRange, "LimitRange")
        for limit in seen.spec.limits:
            if (
                limit.type == "Container"
                and (seen.metadata.namespace or "default") == pod.namespace
            ):
                defaults = limit.min | limit.max | limit.default | limit.default_request | defaults
    lists = {"containers": pod.spec.containers, "initContainers": pod.spec.init_containers}
    for key, containers in lists.items():
        spec[key] = [
            written | {"resources": {"requests": defaults | asked.limits | asked.requests}}
            for written, asked in zip(
                spec.get(key) or (), (each.resources for each in containers), strict=True
            )
        ]


def _make_claims(pod: Pod, cluster: Cluster) -> list[Object]:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for reference in pod.spec.resource_claims:
        template_name = reference.resource_claim_template_name
        template = cluster.get("ResourceClaimTemplate", template_name, pod.namespace)
        # No ResourceClaim can have a slash in its name, so this one is free.
        name = made.get(reference.name, f"{pod.metadata.name}/{reference.name}")
        if template and name and cluster.get("ResourceClaim", name, pod.namespace) is None:
            owners = [{"kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid}]
            metadata = {"name": name, "namespace": pod.namespace, "ownerReferences": owners}
            spec = dig(template, "spec", "spec")
            cluster.put({"kind": "ResourceClaim", "metadata": metadata, "spec": spec})
            made[reference.name] = name
    return [{"name": name, "resourceClaimName": claim} for name, claim in made.items()]


def as_v1(found: Object) -> Object:
    """`resource.k8s.io/v1beta1` nests a device's fields, and does not nest a request's."""
    if found.get("apiVersion") != "resource.k8s.io/v1beta1":
        return found
    for device in _maps(dig(found, "spec", "devices")):
        if isinstance(device.get("basic"), dict):
            device.update(device.pop("basic"))
    for spec in (dig(found, "spec"), dig(found, "spec", "spec")):
        for request in _maps(dig(spec, "devices", "requests")):
            if "deviceClassName" in request:
                moved = [key for key in request if key not in ("name", "firstAvailable")]
                request["exactly"] = {key: request.pop(key) for key in moved}
    return found


def _maps(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
