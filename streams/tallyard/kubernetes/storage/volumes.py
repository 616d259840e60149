"""Where a pod's volumes let it run."""

from typing import NamedTuple

from tallyard.kubernetes.cluster import Cluster, Object, dig, has_ended, summary
from tallyard.kubernetes.pod_view import MustWait, Pod
from tallyard.kubernetes.storage.binding import binding_affinity, storage_class_of
from tallyard.kubernetes.storage.static import static_classes
from tallyard.kubernetes.storage.views import CsiNode, Volume, VolumeClaim
from tallyard.kubernetes.views import Terms, view
from tallyard.model.values import excerpt

_EXCLUSIVE_DISKS = ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")
_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": None,
    "topology.kubernetes.io/region": None,
}
"""Each with the label that has replaced it."""


class Volumes(NamedTuple):
    affinity: list[Terms]
    """Node selectors that must all match."""
    unbound: list[VolumeClaim]
    """The claims that wait for this pod to be placed."""


def volume_claim_names(pod: Pod) -> list[str]:
    """The PersistentVolumeClaims that the pod mounts, in its namespace."""
    return [
        f"{pod.metadata.name}-{volume.get('name')}"
        if volume.get("ephemeral") is not None
        else str(dig(volume, "persistentVolumeClaim", "claimName"))
        for volume in pod.spec.volumes
        if volume.get("ephemeral") is not None or volume.get("persistentVolumeClaim")
    ]


def volumes_of(pod: Pod, cluster: Cluster) -> Volumes:
    """Raises MustWait."""
    for disk in _EXCLUSIVE_DISKS:
        if any(volume.get(disk) for volume in pod.spec.volumes):
            raise MustWait(f"Tallyard does not enforce the limits of an inline {disk} volume")
    selectors: list[Terms] = []
    unbound = []
    for name in dict.fromkeys(volume_claim_names(pod)):
        claim = _usable_claim(name, pod, cluster)
        if claim.is_bound:
            selectors += _bound_affinity(claim, cluster)
        else:
            unbound.append(claim)
    if unbound:
        selectors += (binding := binding_affinity(unbound, cluster))
        if not all(any(all(map(_can_match, term)) for term in terms) for terms in binding):
            names = ", ".join(excerpt(claim.metadata.name) for claim in unbound)
            raise MustWait(f"no node has or can provision a volume for each claim of {names}")
    return Volumes(selectors, unbound)


def attached_volumes(pod: Pod, cluster: Cluster) -> dict[str, list[str]] | None:
    """By driver or class, those that count towards a node's limit, by the names of their claims."""
    attached: dict[str, list[str]] = {}
    for name in dict.fromkeys(volume_claim_names(pod)):
        if found := cluster.get("PersistentVolumeClaim", name, pod.namespace):
            claim = view(found, VolumeClaim, "PersistentVolumeClaim")
            if (driver := _driver(claim, cluster)) in cluster.summary(_limited_drivers):
                attached.setdefault(driver, []).append(f"{pod.namespace}/{name}")
            if limit := cluster.summary(static_classes).get(claim.storage_class):
                attached.setdefault(limit, []).append(f"{pod.namespace}/{name}")
    return attached or None


def volume_limits(csi_node: Object | None) -> dict[str, int]:
    """Raises Untranslatable."""
    drivers = view(csi_node, CsiNode, "CSINode").spec.drivers if csi_node else ()
    return {each.name: n for each in drivers if (n := each.allocatable.count) is not None}


@summary("CSINode")
def _limited_drivers(csi_nodes: list[Object]) -> set[str]:
    return {driver for each in csi_nodes for driver in volume_limits(each)}


def _driver(claim: VolumeClaim, cluster: Cluster) -> str:
    if found := cluster.get("PersistentVolume", claim.spec.volume_name):
        return view(found, Volume, "PersistentVolume").spec.csi.driver
    storage_class = storage_class_of(claim, cluster)
    return storage_class.provisioner if storage_class else ""


def _can_match(part: Object) -> bool:
    return part["operator"] != "In" or bool(part["values"])


def _title(name: str) -> str:
    return f"volume claim (PersistentVolumeClaim) {excerpt(name)}"


def _usable_claim(name: str, pod: Pod, cluster: Cluster) -> VolumeClaim:
    what = _title(name)
    found = cluster.get("PersistentVolumeClaim", name, pod.namespace)
    if found is None:
        raise MustWait(f"{what} does not exist, so its volume is unbound")
    claim = view(found, VolumeClaim, "PersistentVolumeClaim")
    if claim.metadata.deletion_timestamp or claim.status.phase == "Lost":
        raise MustWait(f"{what} is being deleted or has lost its volume")
    ephemeral = (v.get("name") for v in pod.spec.volumes if v.get("ephemeral") is not None)
    owners = ("", *(owner.uid for owner in claim.metadata.owner_references))
    if name in (f"{pod.metadata.name}-{n}" for n in ephemeral) and pod.metadata.uid not in owners:
        raise MustWait(f"{what} was made for another pod")
    if not claim.is_bound:
        storage_class = None if claim.spec.volume_name else storage_class_of(claim, cluster)
        if storage_class is None or storage_class.volume_binding_mode != "WaitForFirstConsumer":
            raise MustWait(
                f"{what} is unbound, and is not one that the scheduler binds (WaitForFirstConsumer)"
            )
    if "ReadWriteOncePod" in claim.spec.access_modes and (rival := _rival(name, pod, cluster)):
        raise MustWait(f"{what} is ReadWriteOncePod, and pod {excerpt(rival)} uses it or is older")
    return claim


def _bound_affinity(claim: VolumeClaim, cluster: Cluster) -> list[Terms]:
    found = cluster.get("PersistentVolume", claim.spec.volume_name)
    if found is None:
        what, missing = _title(claim.metadata.name), excerpt(claim.spec.volume_name)
        raise MustWait(f"{what} is bound to PersistentVolume {missing}, which does not exist")
    volume = view(found, Volume, "PersistentVolume")
    reach = volume.reach()
    return ([] if reach is None else [reach]) + [
        _in_zones(label, zones.split("__"))
        for label, zones in sorted(volume.metadata.labels.items())
        if label in _ZONE_LABELS
    ]


def _rival(name: str, pod: Pod, cluster: Cluster) -> str | None:
    """Of the pods that mount a claim, one that runs has it; otherwise the oldest."""
    users = [pod]
    for found in cluster.all("Pod"):
        mounts = dig(found, "spec", "volumes") and not has_ended(found)
        other = view(found, Pod, "Pod") if mounts else None
        if other and other.namespace == pod.namespace and name in volume_claim_names(other):
            users.append(other)
    first = min(
        (not user.spec.node_name, user.metadata.creation_timestamp, user.metadata.name)
        for user in users
    )[-1]
    return None if first == pod.metadata.name else first


def _in_zones(label: str, zones: list[str]) -> Terms:
    """A node with no zone or region label at all is in every zone."""
    terms: Terms = [
        [{"key": label, "operator": "In", "values": zones}],
        [{"key": each, "operator": "DoesNotExist"} for each in _ZONE_LABELS],
    ]
    if newer := _ZONE_LABELS[label]:
        absent: Object = {"key": label, "operator": "DoesNotExist"}
        terms.append([absent, {"key": newer, "operator": "In", "values": zones}])
    return terms
