"""The parts of volumes, their claims and their classes that scheduling reads."""

from msgspec import field

from tallyard.kubernetes.amounts import read_amounts
from tallyard.kubernetes.views import Amount, LabelSelector, Named, NodeSelector, Terms, View

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_BINDING_DONE = "pv.kubernetes.io/bind-completed"


class _Common(View, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class _Resources(View, frozen=True):
    requests: dict[str, Amount] = field(default_factory=dict)


class _ClaimSpec(_Common, frozen=True):
    volume_name: str = ""
    selector: LabelSelector = LabelSelector()
    resources: _Resources = _Resources()


class _Status(View, frozen=True):
    phase: str = ""


class VolumeClaim(Named, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _Status = _Status()

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return read_amounts(self.spec.resources.requests).get("storage", 0)

    @property
    def is_bound(self) -> bool:
        is_done = self.status.phase != "Pending" or _BINDING_DONE in self.metadata.annotations
        return bool(self.spec.volume_name) and is_done


class _Affinity(View, frozen=True):
    required: NodeSelector | None = None


class _Reference(View, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Csi(View, frozen=True):
    driver: str = ""


class _VolumeSpec(_Common, frozen=True):
    node_affinity: _Affinity = _Affinity()
    capacity: dict[str, Amount] = field(default_factory=dict)
    claim_ref: _Reference | None = None
    csi: _Csi = _Csi()


class Volume(Named, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: _Status = _Status()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return read_amounts(self.spec.capacity).get("storage", 0)

    def reach(self) -> Terms | None:
        """None for every node. Kubernetes skips a volume's `matchFields`, so a term with nothing
        else matches any node."""
        if (required := self.spec.node_affinity.required) is None:
            return None
        terms = filter(None, required.to_json())
        kept = [[part for part in term if not part.get("field")] for term in terms]
        return kept if all(kept) else None

    def is_reserved_for(self, claim: VolumeClaim) -> bool:
        named = self.spec.claim_ref
        return (
            named is not None
            and (named.namespace, named.name) == (claim.namespace, claim.metadata.name)
            and named.uid in ("", claim.metadata.uid)
        )


class _TopologyLabel(View, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _Topology(View, frozen=True):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class StorageClass(Named, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class StorageCapacity(Named, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Amount | None = None
    maximum_volume_size: Amount | None = None

    @property
    def largest(self) -> int:
        most = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return -1 if most is None else read_amounts({"capacity": most})["capacity"]


class _Allocatable(View, frozen=True):
    count: int | None = None


class _NodeDriver(View, frozen=True):
    name: str
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(View, frozen=True):
    drivers: tuple[_NodeDriver, ...] = ()


class CsiNode(Named, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()
