"""Extended resources that a DeviceClass serves, through a claim that the scheduler makes."""

from hashlib import blake2b
from typing import NamedTuple

from tallyard.kubernetes.amounts import read_amounts
from tallyard.kubernetes.cluster import Cluster, Object, dig, summary
from tallyard.kubernetes.devices.slices import ClassView
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.views import Terms, by_name, view
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Amounts

_MARK = "resource.kubernetes.io/extended-resource-claim"
_IMPLICIT = "deviceclass.resource.kubernetes.io/"


class ExtendedClaim(NamedTuple):
    resources: list[str]
    resource_claim: Object
    status: Object
    """The pod's `extendedResourceClaimStatus`."""
    affinity: list[Terms]
    """Keeps it off the nodes where a device plug-in serves one of the resources."""


@summary("DeviceClass")
def _classes(found: list[Object]) -> dict[str, str]:
    """By resource name. Of classes with the same one, the newest counts, then the first by name."""
    classes = [view(each, ClassView, "DeviceClass") for each in reversed(found)]
    classes.sort(key=lambda each: each.metadata.creation_timestamp)
    return {
        resource: each.metadata.name
        for each in classes
        for resource in (_IMPLICIT + each.metadata.name, each.spec.extended_resource_name)
    }


@summary("Node")
def plug_ins(nodes: list[Object]) -> dict[str, list[str]]:
    """By extended resource, the nodes that list some of it."""
    listing: dict[str, list[str]] = {}
    for node in nodes:
        amounts = dig(node, "status", "allocatable") or dig(node, "status", "capacity") or {}
        for name, amount in amounts.items():
            if "/" in name and amount not in ("0", 0):
                listing.setdefault(name, []).append(node["metadata"]["name"])
    return listing


def extended_claim_prefix(pod_name: str) -> str:
    return f"{pod_name[:200].rstrip('.-')}-extended-resources-"


def is_extended_claim(found: Object) -> bool:
    """Whether we made this ResourceClaim. kube-scheduler's have generated names."""
    metadata = found["metadata"]
    return _MARK in (metadata.get("annotations") or ()) and not metadata.get("generateName")


def extended_claim(
    pod: Pod, amounts: Amounts, cluster: Cluster, prefer_dra: bool = False
) -> ExtendedClaim | None:
    """For what only a class serves, or with `prefer_dra` for all that a class serves.

    A pod whose status names such a claim stays with DRA, since that status cannot be cleared.
    """
    prefer_dra |= bool(pod.status.extended_resource_claim_status.resource_claim_name)
    asked = sorted(name for name, amount in amounts.items() if amount and "/" in name)
    classes = cluster.summary(_classes) if asked else {}
    served = [name for name in asked if name in classes]
    listing = cluster.summary(plug_ins) if served else {}
    if not (served := [name for name in served if prefer_dra or name not in listing]):
        return None
    requests: list[Object] = []
    mappings: list[Object] = []
    for resource in served:
        counts, uses = _requests(pod, resource)
        exactly = {"deviceClassName": classes[resource], "allocationMode": "ExactCount"}
        requests += [{"name": n, "exactly": exactly | {"count": c}} for n, c in counts.items()]
        mappings += [
            {"containerName": container, "resourceName": resource, "requestName": request}
            for container, request in uses
        ]
    # The same on each attempt, so that a write that is repeated makes no second claim.
    digest = blake2b(repr((pod.metadata.uid, requests)).encode(), digest_size=4).hexdigest()
    name = extended_claim_prefix(pod.metadata.name) + digest
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid}
    claim = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": name,
            "namespace": pod.namespace,
            "annotations": {_MARK: "true"},
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": {"devices": {"requests": requests}},
    }
    others = {node for resource in served for node in listing.get(resource, ())}
    status = {"resourceClaimName": name, "requestMappings": mappings}
    return ExtendedClaim(served, claim, status, [[by_name(others, "NotIn")]] if others else [])


def _requests(pod: Pod, resource: str) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Each request's count, and each container's requests.

    An init container borrows the devices of containers that start after it, and init containers
    share one more request for the rest.
    """
    inits = pod.spec.init_containers
    lasting: dict[str, int] = {}
    extra: dict[str, int] = {}
    uses = []
    for number, container in reversed(list(enumerate((*inits, *pod.spec.containers)))):
        asked = read_amounts(container.resources.limits | container.resources.requests)
        if not (count := asked.get(resource, 0) // UNIT):
            continue
        name = f"container-{number}-request-{sorted(asked).index(resource)}"
        if number >= len(inits) or container.restart_policy == "Always":
            lasting[name] = count
            uses.append((container.name, name))
            continue
        for later, has in reversed(lasting.items()):
            if count > 0:
                uses.append((container.name, later))
                count -= has
        if count > 0:
            name = next(iter(extra), name)
            extra[name] = max(extra.get(name, 0), count)
            uses.append((container.name, name))
    return dict(sorted((lasting | extra).items())), uses
