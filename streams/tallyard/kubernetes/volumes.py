"""Where a pod's volumes let it run."""

from tallyard.kubernetes.cluster import Cluster, Object, dig, has_ended
from tallyard.kubernetes.pod_view import MustWait, Pod
from tallyard.kubernetes.views import Named, NodeSelector, View, view
from tallyard.model.values import excerpt

_BINDING_DONE = "pv.kubernetes.io/bind-completed"
_EXCLUSIVE_DISKS = ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")
_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": None,
    "topology.kubernetes.io/region": None,
}
"""Each with the label that has replaced it."""

Terms = list[list[Object]]


class _ClaimSpec(View, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class _ClaimStatus(View, frozen=True):
    phase: str = ""


class _Claim(Named, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


class _Affinity(View, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(View, frozen=True):
    node_affinity: _Affinity = _Affinity()


class _Volume(Named, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


def volume_claim_names(pod: Pod) -> list[str]:
    """The PersistentVolumeClaims that the pod mounts, in its namespace."""
    return [
        f"{pod.metadata.name}-{volume.get('name')}"
        if volume.get("ephemeral") is not None
        else str(dig(volume, "persistentVolumeClaim", "claimName"))
        for volume in pod.spec.volumes
        if volume.get("ephemeral") is not None or volume.get("persistentVolumeClaim")
    ]


def volume_affinity(pod: Pod, cluster: Cluster) -> list[Terms]:
    """Node selectors that must all match. Raises MustWait."""
    for disk in _EXCLUSIVE_DISKS:
        if any(volume.get(disk) for volume in pod.spec.volumes):
            raise MustWait(f"Tallyard does not enforce the limits of an inline {disk} volume")
    selectors = []
    for name in volume_claim_names(pod):
        volume = _bound_volume(name, pod, cluster)
        if volume.spec.node_affinity.required is not None:
            selectors += _by_labels_alone(volume.spec.node_affinity.required.to_json())
        selectors += [
            _in_zones(label, zones.split("__"))
            for label, zones in sorted(volume.metadata.labels.items())
            if label in _ZONE_LABELS
        ]
    return selectors


def _by_labels_alone(terms: Terms) -> list[Terms]:
    """Kubernetes skips a volume's `matchFields`, so a term with nothing else matches any node."""
    kept = [[part for part in term if not part.get("field")] for term in terms if term]
    return [kept] if all(kept) else []


def _bound_volume(name: str, pod: Pod, cluster: Cluster) -> _Volume:
    what = f"volume claim (PersistentVolumeClaim) {excerpt(name)}"
    found = cluster.get("PersistentVolumeClaim", name, pod.namespace)
    if found is None:
        raise MustWait(f"{what} does not exist, so its volume is unbound")
    claim = view(found, _Claim, "PersistentVolumeClaim")
    if claim.metadata.deletion_timestamp or claim.status.phase == "Lost":
        raise MustWait(f"{what} is being deleted or has lost its volume")
    done = claim.status.phase != "Pending" or _BINDING_DONE in claim.metadata.annotations
    if not (claim.spec.volume_name and done):
        raise MustWait(f"{what} is unbound, and Tallyard does not bind volumes")
    if "ReadWriteOncePod" in claim.spec.access_modes and (rival := _rival(name, pod, cluster)):
        raise MustWait(f"{what} is ReadWriteOncePod, and pod {excerpt(rival)} has it first")
    volume = cluster.get("PersistentVolume", claim.spec.volume_name)
    if volume is None:
        missing = excerpt(claim.spec.volume_name)
        raise MustWait(f"{what} is bound to PersistentVolume {missing}, which does not exist")
    return view(volume, _Volume, "PersistentVolume")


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
