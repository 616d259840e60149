"""The kinds of object that the bridge follows, and where the API serves them."""

from typing import NamedTuple

from tallyard.kubernetes.cluster import Object, key_of
from tallyard.kubernetes.pods import gangs


class Kind(NamedTuple):
    plural: str
    group: str = ""
    versions: tuple[str, ...] = ("v1",)
    """The preferred first."""
    is_optional: bool = False
    """Whether the bridge works on while the kind is not served, or may not be read."""

    def root(self, version: str) -> str:
        return f"/apis/{self.group}/{version}" if self.group else f"/api/{version}"

    def paths(self) -> list[str]:
        return [f"{self.root(version)}/{self.plural}" for version in self.versions]


DRA = "resource.k8s.io"
_STORAGE = "storage.k8s.io"
KINDS = {
    "Node": Kind("nodes"),
    "Pod": Kind("pods"),
    "Namespace": Kind("namespaces"),
    "PersistentVolume": Kind("persistentvolumes"),
    "PersistentVolumeClaim": Kind("persistentvolumeclaims"),
    "DeviceClass": Kind("deviceclasses", DRA),
    "ResourceSlice": Kind("resourceslices", DRA),
    "ResourceClaim": Kind("resourceclaims", DRA),
    "DeviceTaintRule": Kind("devicetaintrules", DRA, ("v1", "v1beta2", "v1alpha3"), True),
    "StorageClass": Kind("storageclasses", _STORAGE, is_optional=True),
    "CSIDriver": Kind("csidrivers", _STORAGE, is_optional=True),
    "CSINode": Kind("csinodes", _STORAGE, is_optional=True),
    "PodDisruptionBudget": Kind("poddisruptionbudgets", "policy", is_optional=True),
    "CSIStorageCapacity": Kind("csistoragecapacities", _STORAGE, is_optional=True),
    gangs.NATIVE: Kind("podgroups", "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2"), True),
    gangs.VOLCANO: Kind("podgroups", "scheduling.volcano.sh", ("v1beta1",), True),
    gangs.COSCHEDULING: Kind("podgroups", "scheduling.x-k8s.io", ("v1alpha1",), True),
    gangs.OLD_COSCHEDULING: Kind("podgroups", "scheduling.sigs.k8s.io", ("v1alpha1",), True),
}


def path_of(found: Object) -> str:
    kind, (namespace, name) = KINDS[found["kind"]], key_of(found)
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{kind.root(kind.versions[0])}{scope}/{kind.plural}/{name}"
