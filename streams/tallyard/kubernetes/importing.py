"""Files of Kubernetes objects as events."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.text import Path, name_of
from tallyard.kubernetes.amounts import COUNTED
from tallyard.kubernetes.annotations import log
from tallyard.kubernetes.cluster import Cluster, Object, dig, key_of
from tallyard.kubernetes.devices.cards import cards_of
from tallyard.kubernetes.devices.claims import allocation_event
from tallyard.kubernetes.devices.slices import class_event, slice_event
from tallyard.kubernetes.files import workloads
from tallyard.kubernetes.files.admission import admit_node, admit_pod, as_v1
from tallyard.kubernetes.files.manifests import read_objects
from tallyard.kubernetes.nodes import node_event, too_many_to_number
from tallyard.kubernetes.pods.claim import claim_event
from tallyard.kubernetes.pods.membership import BUDGET, Membership, budget_event
from tallyard.kubernetes.pods.task_minimums import TaskMinimums
from tallyard.kubernetes.views import Named, Untranslatable, view
from tallyard.model.events import Claim, InputEvent
from tallyard.model.values import MAX_DEVICES, excerpt

_KINDS_BY_GROUP = {
    "": ("LimitRange", "Namespace", "Node", "PersistentVolume", "PersistentVolumeClaim", "Pod"),
    "apps": ("Deployment", "ReplicaSet", "StatefulSet"),
    "batch": ("Job",),
    "node.k8s.io": ("RuntimeClass",),
    "policy": (BUDGET,),
    "resource.k8s.io": (
        "DeviceClass",
        "ResourceClaim",
        "ResourceClaimTemplate",
        "ResourceSlice",
        "DeviceTaintRule",
    ),
    "scheduling.k8s.io": ("PodGroup", "PriorityClass"),
    "scheduling.sigs.k8s.io": ("PodGroup",),
    "scheduling.volcano.sh": ("PodGroup",),
    "scheduling.x-k8s.io": ("PodGroup",),
    "storage.k8s.io": ("CSIDriver", "CSINode", "CSIStorageCapacity", "StorageClass"),
}


def import_files(paths: Iterable[Path], pool: str = "default") -> list[InputEvent]:
    """The same events whatever the order of the objects. Raises TallyardError."""
    cluster, skipped = Cluster(), set()
    names = []
    for path in paths:
        names.append(name_of(path))
        for found in read_objects(path):
            if _is_known(found):
                _add(_with_group(as_v1(found)), cluster, name_of(path))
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


def _with_group(found: Object) -> Object:
    """Several projects have a PodGroup."""
    group = str(found.get("apiVersion")).rpartition("/")[0]
    return found | {"kind": f"PodGroup.{group}"} if found["kind"] == "PodGroup" else found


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
    ups = [node_event(admit_node(each), cluster, pool) for each in nodes]
    events += [*ups, *filter(None, map(cards_of, ups))]
    events += [slice_event(each, cluster, pool) for each in cluster.all("ResourceSlice")]
    allocations = (allocation_event(each, pool) for each in cluster.all("ResourceClaim"))
    events += [allocation for allocation in allocations if not allocation.gone]
    pods = sorted((admit_pod(each, cluster) for each in cluster.all("Pod")), key=_queue_order)
    events += [budget_event(each, pool) for each in cluster.all(BUDGET)]
    claims = [(pod, claim) for pod in pods if (claim := claim_event(pod, cluster, pool))]
    membership = Membership(cluster)
    for found in (*cluster.all(BUDGET), *(pod for pod, _ in claims)):
        membership.notice(found["kind"], None, found)
    # Nobody is there to answer a prebind.
    return events + [
        replace(claim, groups=membership.groups_of(pod), prebind=False, prebind_timeout_ms=None)
        for pod, claim in _required_tasks_first(claims, cluster)
    ]


def _required_tasks_first(
    claims: list[tuple[Object, Claim]], cluster: Cluster
) -> list[tuple[Object, Claim]]:
    """A pod that a bridge would hold back comes last, and is blocked if its gang lacks a task."""
    minimums, first, last = TaskMinimums(cluster), [], []
    for pod, _ in claims:
        minimums.notice("Pod", None, pod)
    for pod, claim in claims:
        if not claim.blocked and (reason := minimums.why_held(pod)):
            last.append((pod, claim, reason))
        else:
            first.append((pod, claim))
    present = Counter(claim.gang.name for _, claim in first if claim.gang)
    for pod, claim, reason in last:
        is_whole = claim.gang and present[claim.gang.name] >= claim.gang.size
        first.append((pod, claim if is_whole else replace(claim, gang=None, blocked=reason)))
    return first


def _queue_order(pod: Object) -> tuple[object, ...]:
    namespace, name = key_of(pod)
    return (
        not pod["spec"].get("nodeName"),
        -pod["spec"]["priority"],
        pod["metadata"].get("creationTimestamp") or "~",  # one not created yet comes last
        namespace,
        re.sub(r"\d+", lambda digits: digits[0].zfill(12), name),
    )
