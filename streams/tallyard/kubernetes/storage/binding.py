"""Volumes for claims that wait for their first pod: free ones that match, or else new ones."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from tallyard.kubernetes.cluster import Cluster, Object, dig, summary
from tallyard.kubernetes.storage.views import (
    SELECTED_NODE,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
)
from tallyard.kubernetes.views import Labels, Named, NodeSelector, Terms, by_name, view
from tallyard.model import constraints

NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")

Choice = list[tuple[VolumeClaim, Volume | None]]
"""Each claim with its volume, or with None if one is to be provisioned."""


@summary("PersistentVolume")
def _unbound_volumes(volumes: list[Object]) -> dict[str, list[Volume]]:
    """By class, the smallest first. Of equals, one with more access modes is kept for last."""
    unbound = (each for each in volumes if dig(each, "status", "phase") != "Bound")
    found: dict[str, list[Volume]] = {}
    views = (view(each, Volume, "PersistentVolume") for each in unbound)
    for volume in sorted(views, key=lambda each: (each.size, len(each.spec.access_modes))):
        found.setdefault(volume.storage_class, []).append(volume)
    return found


@summary("PersistentVolume")
def _bound_volumes(volumes: list[Object]) -> dict[str, Object]:
    """By the uid of their claims, which the controller marks as bound only after the volume."""
    bound = (each for each in volumes if dig(each, "status", "phase") == "Bound")
    return {uid: each for each in bound if (uid := dig(each, "spec", "claimRef", "uid"))}


@summary("CSIStorageCapacity")
def _capacities(found: list[Object]) -> list[StorageCapacity]:
    return [view(each, StorageCapacity, "CSIStorageCapacity") for each in found]


@summary("Node")
def _node_labels(nodes: list[Object]) -> tuple[dict[str, Labels], dict[tuple[str, str], list[str]]]:
    """Each node's labels, and each label's nodes."""
    labels = {m.name: m.labels for m in (view(each, Named, "Node").metadata for each in nodes)}
    having: dict[tuple[str, str], list[str]] = {}
    for name, own in labels.items():
        for label in own.items():
            having.setdefault(label, []).append(name)
    return labels, having


def storage_class_of(claim: VolumeClaim, cluster: Cluster) -> StorageClass | None:
    found = cluster.get("StorageClass", claim.storage_class)
    return None if found is None else view(found, StorageClass, "StorageClass")


def binding_affinity(claims: list[VolumeClaim], cluster: Cluster) -> list[Terms]:
    """Node selectors that all match where every one of these claims can get a volume."""
    provisioning = [terms for claim in claims for terms in _provisioning(claim, cluster)]
    candidates = [(claim, _candidates(claim, cluster)) for claim in sorted(claims, key=_size)]
    if not provisioning or not any(volumes for _, volumes in candidates):
        return provisioning
    labels, _ = cluster.summary(_node_labels)
    reached: dict[NodeSelector | None, list[str]] = {}
    local: dict[str, list[list[Volume]]] = {}
    for number, (_, volumes) in enumerate(candidates):
        alike: dict[NodeSelector | None, int] = {}
        for volume in volumes:
            reach = volume.spec.node_affinity.required
            alike[reach] = alike.get(reach, 0) + 1
            if alike[reach] > len(claims):
                continue
            if reach not in reached:
                reached[reach] = nodes_of(volume, cluster)
            for node in reached[reach]:
                local.setdefault(node, [[] for _ in claims])[number].append(volume)
    ordered = [claim for claim, _ in candidates]
    served = [
        node
        for node, volumes in local.items()
        if _choose(zip(ordered, volumes, strict=True), node, labels[node], cluster) is not None
    ]
    return [[by_name(served), *terms] for terms in provisioning]


def choose_volumes(
    claims: list[VolumeClaim], node: str, labels: Labels, cluster: Cluster
) -> Choice | None:
    """None if some claim can get no volume on this node."""
    candidates = (
        (claim, [v for v in _candidates(claim, cluster) if reaches(v.reach(), node, labels)])
        for claim in sorted(claims, key=_size)
    )
    return _choose(candidates, node, labels, cluster)


def _choose(
    candidates: Iterable[tuple[VolumeClaim, list[Volume]]],
    node: str,
    labels: Labels,
    cluster: Cluster,
) -> Choice | None:
    """As in Kubernetes, the smallest claim picks first, and takes the smallest volume."""
    choice: Choice = []
    for claim, volumes in candidates:
        volume = next((v for v in volumes if all(v is not other for _, other in choice)), None)
        if volume is None and not all(
            reaches(terms, node, labels) for terms in _provisioning(claim, cluster)
        ):
            return None
        choice.append((claim, volume))
    return choice


def _candidates(claim: VolumeClaim, cluster: Cluster) -> list[Volume]:
    """A volume that is reserved for the claim, or else all free ones that would do."""
    if SELECTED_NODE in claim.metadata.annotations:
        return []
    if bound := cluster.summary(_bound_volumes).get(claim.metadata.uid):
        return [view(bound, Volume, "PersistentVolume")]
    spec, size = claim.spec, claim.size
    fitting = [
        volume
        for volume in cluster.summary(_unbound_volumes).get(claim.storage_class, ())
        if volume.size >= size
        and volume.spec.volume_mode == spec.volume_mode
        and volume.spec.volume_attributes_class_name == spec.volume_attributes_class_name
        and not volume.metadata.deletion_timestamp
    ]
    return [volume for volume in fitting if volume.is_reserved_for(claim)][:1] or [
        volume
        for volume in fitting
        if volume.spec.claim_ref is None
        and volume.status.phase in ("Available", "")
        and spec.selector.matches(volume.metadata.labels)
        and set(spec.access_modes) <= set(volume.spec.access_modes)
    ]


def _provisioning(claim: VolumeClaim, cluster: Cluster) -> list[Terms]:
    """Node selectors that all match where the claim's provisioner can make it a volume."""
    storage_class = storage_class_of(claim, cluster)
    if storage_class is None or storage_class.provisioner in NO_PROVISIONER:
        return [[]]
    selectors: list[Terms] = []
    if allowed := storage_class.allowed_topologies:
        parts = (each.match_label_expressions for each in allowed)
        selectors.append(
            [[{"key": p.key, "operator": "In", "values": p.values} for p in term] for term in parts]
        )
    if (node := claim.metadata.annotations.get(SELECTED_NODE)) is not None:
        # The capacity that is reported may already lack what is being provisioned.
        return [*selectors, [by_name([node])]]
    driver = cluster.get("CSIDriver", storage_class.provisioner)
    if dig(driver, "spec", "storageCapacity") and "storage" in claim.spec.resources.requests:
        size = claim.size
        roomy = [
            each.node_topology.to_json()
            for each in cluster.summary(_capacities)
            if each.storage_class_name == claim.storage_class
            and each.node_topology is not None
            and each.largest >= size
        ]
        selectors += [roomy] if all(roomy) else []
    return selectors


def nodes_of(volume: Volume, cluster: Cluster) -> list[str]:
    labels, having = cluster.summary(_node_labels)
    if (terms := volume.reach()) is None:
        return list(labels)
    likely: list[str] = []
    for term in terms:
        part = next((part for part in term if part["operator"] == "In"), None)
        if part is None:
            likely = list(labels)
            break
        likely += (
            node for value in part["values"] for node in having.get((part["key"], value), ())
        )
    return [node for node in dict.fromkeys(likely) if reaches(terms, node, labels[node])]


def reaches(terms: Terms | None, node: str, labels: Labels) -> bool:
    return terms is None or constraints.selects(_read(msgspec.json.encode(terms)), node, labels)


@lru_cache(maxsize=8192)
def _read(terms: bytes) -> constraints.NodeSelector:
    return msgspec.json.decode(terms, type=constraints.NodeSelector)


def _size(claim: VolumeClaim) -> int:
    return claim.size
