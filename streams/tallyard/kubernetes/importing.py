"""Files of Kubernetes objects as events."""

import re
from collections.abc import Iterable

from tallyard.errors import TallyardError
from tallyard.formats.text import Path, name_of
from tallyard.kubernetes import workloads
from tallyard.kubernetes.admission import admit_node, admit_pod, as_v1
from tallyard.kubernetes.amounts import COUNTED
from tallyard.kubernetes.annotations import log
from tallyard.kubernetes.cluster import Cluster, Object, dig, key_of
from tallyard.kubernetes.dra import allocation_event, class_event, slice_event
from tallyard.kubernetes.manifests import read_objects
from tallyard.kubernetes.nodes import node_event, too_many_to_number
from tallyard.kubernetes.pods import claim_event
from tallyard.kubernetes.views import Named, Untranslatable, view
from tallyard.model.events import InputEvent
from tallyard.model.values import MAX_DEVICES, excerpt

_KINDS_BY_GROUP = {
    "": ("LimitRange", "Namespace", "Node", "PersistentVolume", "PersistentVolumeClaim", "Pod"),
    "apps": ("Deployment", "ReplicaSet", "StatefulSet"),
    "batch": ("Job",),
    "node.k8s.io": ("RuntimeClass",),
    "resource.k8s.io": ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"),
    "scheduling.k8s.io": ("PriorityClass",),
}


def import_files(paths: Iterable[Path], pool: str = "default") -> list[InputEvent]:
    """The same events whatever the order of the objects. Raises TallyardError."""
    cluster, skipped = Cluster(), set()
    names = []
    for path in paths:
        names.append(name_of(path))
        for found in read_objects(path):
            if _is_known(found):
                _add(as_v1(found), cluster, name_of(path))
            else:
                skipped.add(excerpt(found["kind"]))
    if skipped:
        log.warning("skipping objects of kind %s", ", ".join(sorted(skipped)))
    try:
        return events_of(cluster, pool)
    except Untranslatable as error:
        raise TallyardError(f"{names[0]}: {error}" if len(names) == 1 else str(error)) from None


def _is_known(found: Object) -> bool:
    """Other projects reuse the names of kinds: Volcano has a Job, and Longhorn a Node."""
    version = found.get("apiVersion")
    groups = [str(version).rpartition("/")[0]] if version else _KINDS_BY_GROUP
    return any(found["kind"] in _KINDS_BY_GROUP.get(group, ()) for group in groups)


def _add(found: Object, cluster: Cluster, where: str) -> None:
    kind = found["kind"]
    try:
        name = view(found, Named, kind).metadata.name
    except Untranslatable as error:
        raise TallyardError(f"{where}: {error}") from None
    if not name:
        prefix = dig(found, "metadata", "generateName")
        if not prefix:
            raise TallyardError(f"{where}: a {kind} has no `metadata.name`")
        namespace, number = key_of(found | {"metadata": found["metadata"] | {"name": ""}})[0], 0
        while cluster.get(kind, f"{prefix}{number}", namespace):
            number += 1
        found = found | {"metadata": found["metadata"] | {"name": f"{prefix}{number}"}}
    elif cluster.get(kind, name, key_of(found)[0]) not in (None, found):
        log.warning("%s: %s %s replaces an earlier one of that name", where, kind, excerpt(name))
    cluster.put(found)


def events_of(cluster: Cluster, pool: str = "default") -> list[InputEvent]:
    """Supply comes first, then what runs, then what waits, in kube-scheduler's order."""
    workloads.add_missing_pods(cluster)
    nodes = cluster.all("Node")
    cluster.counted = frozenset(name for node in nodes for name in too_many_to_number(node))
    for name in sorted(cluster.counted):
        log.warning(
            "a node has more than %d devices, so %s is a plain amount on all nodes, named %s",
            MAX_DEVICES, excerpt(name), excerpt(name + COUNTED),
        )  # fmt: skip
    events: list[InputEvent] = [class_event(each, pool) for each in cluster.all("DeviceClass")]
    events += [node_event(admit_node(each), pool, cluster.counted) for each in nodes]
    events += [slice_event(each, cluster, pool) for each in cluster.all("ResourceSlice")]
    allocations = (allocation_event(each, pool) for each in cluster.all("ResourceClaim"))
    events += [allocation for allocation in allocations if not allocation.gone]
    pods = sorted((admit_pod(each, cluster) for each in cluster.all("Pod")), key=_queue_order)
    return events + list(filter(None, (claim_event(pod, cluster, pool) for pod in pods)))


def _queue_order(pod: Object) -> tuple[object, ...]:
    namespace, name = key_of(pod)
    return (
        not pod["spec"].get("nodeName"),
        -pod["spec"]["priority"],
        pod["metadata"].get("creationTimestamp") or "~",  # one not created yet comes last
        namespace,
        re.sub(r"\d+", lambda digits: digits[0].zfill(12), name),
    )
