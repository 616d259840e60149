"""A pod's gang: by our own annotations, or by a PodGroup of Kubernetes, Volcano or coscheduling."""

from contextlib import suppress

from msgspec import field

from tallyard.kubernetes.annotations import GANG, GANG_GATHER, GANG_SAME, GANG_SIZE
from tallyard.kubernetes.cluster import Cluster, Object, dig
from tallyard.kubernetes.known_fields import POD_GROUP_SPEC, unknown_field
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.views import Metadata, Named, View, view
from tallyard.model.values import MAX_GANG_SIZE, excerpt

NATIVE = "PodGroup.scheduling.k8s.io"
VOLCANO = "PodGroup.scheduling.volcano.sh"
COSCHEDULING = "PodGroup.scheduling.x-k8s.io"
OLD_COSCHEDULING = "PodGroup.scheduling.sigs.k8s.io"

_NAMED_BY = {
    "scheduling.k8s.io/group-name": VOLCANO,
    "scheduling.volcano.sh/group-name": VOLCANO,
    "scheduling.x-k8s.io/pod-group": COSCHEDULING,
    "pod-group.scheduling.sigs.k8s.io": OLD_COSCHEDULING,
}
_VOLCANO_TASK = "volcano.sh/task-spec"
_WITHOUT_OBJECT = ("pod-group.scheduling.sigs.k8s.io", "gang.scheduling.koordinator.sh")
"""Prefixes of `name` and `min-available`, as ACK and Koordinator read them."""


class _Gang(View, frozen=True):
    min_count: int = 1


class _Policy(View, frozen=True):
    gang: _Gang = _Gang()


class _Topology(View, frozen=True):
    key: str


class _Constraints(View, frozen=True):
    topology: tuple[_Topology, ...] = ()


class _Spec(View, frozen=True):
    min_member: int = 1
    min_task_member: dict[str, int] = field(default_factory=dict)
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints = _Constraints()


class _PodGroup(Named, frozen=True):
    spec: _Spec = _Spec()


def pod_group_named_by(metadata: Metadata) -> tuple[str, str] | None:
    """The kind and the name of a PodGroup that has a CRD."""
    said = metadata.labels | metadata.annotations
    return next(((kind, said[key]) for key, kind in _NAMED_BY.items() if said.get(key)), None)


def volcano_task_of(metadata: Metadata) -> tuple[str, str] | None:
    """The names of its Volcano PodGroup and of its task there, unless it declares its own gang."""
    if (named := pod_group_named_by(metadata)) is None or named[0] != VOLCANO:
        return None
    said = metadata.labels | metadata.annotations
    with suppress(ValueError):
        return None if _declared(said) else (named[1], said.get(_VOLCANO_TASK, ""))
    return None


def task_minimums(pod_group: Object | None) -> tuple[int, dict[str, int]]:
    """Its `minMember`, and the minimum of each task that has one. Raises Untranslatable."""
    spec = view(pod_group, _PodGroup, VOLCANO).spec if pod_group else _Spec()
    return spec.min_member, {task: n for task, n in spec.min_task_member.items() if n > 0}


def gang_of(pod: Pod, cluster: Cluster) -> Object | None:
    """A claim's `gang`. Its size is a minimum. Raises ValueError."""
    said = pod.metadata.labels | pod.metadata.annotations
    gang = _declared(said) or _of_pod_group(pod, cluster)
    if gang is None:
        return None
    return gang | {
        "name": f"{pod.namespace}/{gang['name']}",
        "max": MAX_GANG_SIZE,
        "same": said.get(GANG_SAME, gang.get("same")),
        "gather": said.get(GANG_GATHER, "").replace(",", " ").split(),
    }


def _declared(said: dict[str, str]) -> Object | None:
    if GANG in said or GANG_SIZE in said:
        return _named_and_sized(said, GANG, GANG_SIZE)
    for prefix in _WITHOUT_OBJECT:
        # To their own schedulers, a pod with no minimum is a plain one.
        if said.get(f"{prefix}/min-available", "0") != "0":
            return _named_and_sized(said, f"{prefix}/name", f"{prefix}/min-available")
    return None


def _named_and_sized(said: dict[str, str], name_key: str, size_key: str) -> Object:
    size = said.get(size_key, "")
    if not said.get(name_key) or not size.isdecimal() or len(size) > 9:
        raise ValueError(f"a gang needs both {name_key}, a name, and {size_key}, a number")
    return {"name": said[name_key], "size": int(size)}


def _of_pod_group(pod: Pod, cluster: Cluster) -> Object | None:
    native = pod.spec.scheduling_group.pod_group_name
    if (named := (NATIVE, native) if native else pod_group_named_by(pod.metadata)) is None:
        return None
    kind, name = named
    found = cluster.get(kind, name, pod.namespace)
    if found is None:
        if kind in cluster.unserved and kind != NATIVE:
            return None
        raise ValueError(f"its {kind} {excerpt(name)} does not exist")
    written = found.get("spec")
    if kind != NATIVE:
        # Of a CRD's other fields, only Volcano's hard topology says where pods may go.
        topology = dig(written, "networkTopology")
        written = {} if dig(topology, "mode") == "soft" else {"networkTopology": topology}
    if unknown := unknown_field(written, POD_GROUP_SPEC, cluster):
        raise ValueError(f"PodGroup {excerpt(name)}: {unknown}")
    spec = view(found, _PodGroup, kind).spec
    size = max(spec.min_member, spec.scheduling_policy.gang.min_count, 1)
    same = next((each.key for each in spec.scheduling_constraints.topology), None)
    return {"name": name, "size": size, "same": same} if size > 1 or same else None
