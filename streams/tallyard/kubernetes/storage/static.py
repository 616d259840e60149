"""Volumes that no provisioner makes, as a limit of each node that they reach.

Without it the pool would put a burst of pods on one node, and only prebind would find that the
node has too few disks. It counts bound volumes too, so it stays the same as they are bound.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tallyard.kubernetes.cluster import Cluster, Object, summary
from tallyard.kubernetes.storage.binding import NO_PROVISIONER, nodes_of, reaches
from tallyard.kubernetes.storage.views import StorageClass, Volume
from tallyard.kubernetes.views import Labels, Terms, view


class _Placed(NamedTuple):
    name: str
    reach: Terms | None


@summary("StorageClass")
def static_classes(found: list[Object]) -> dict[str, str]:
    """Those that wait for a pod, each with the name of its limit."""
    return {
        each.metadata.name: f"class {each.metadata.name}"
        for each in (view(each, StorageClass, "StorageClass") for each in found)
        if each.provisioner in NO_PROVISIONER and each.volume_binding_mode == "WaitForFirstConsumer"
    }


@summary("PersistentVolume")
def _by_label(found: list[Object]) -> dict[tuple[str, str, str], list[_Placed]]:
    """Under its class and each label of which its nodes must have one; or else an empty label."""
    filed: dict[tuple[str, str, str], list[_Placed]] = defaultdict(list)
    for volume in (view(each, Volume, "PersistentVolume") for each in found):
        placed = _Placed(volume.metadata.name, volume.reach())
        for term in [[]] if placed.reach is None else placed.reach:
            anywhere: Object = {"key": "", "values": [""]}
            part = next((part for part in term if part["operator"] == "In"), anywhere)
            for value in part["values"]:
                filed[volume.storage_class, part["key"], value].append(placed)
    return dict(filed)


def static_limits(node: str, labels: Labels, cluster: Cluster) -> dict[str, int]:
    limits: Counter[str] = Counter()
    for name, limit in cluster.summary(static_classes).items():
        filed = cluster.summary(_by_label)
        likely = dict(
            v for label in (*labels.items(), ("", "")) for v in filed.get((name, *label), ())
        )
        limits[limit] = sum(reaches(reach, node, labels) for reach in likely.values())
    return dict(+limits)


def nodes_concerned(before: Object | None, after: Object | None, cluster: Cluster) -> list[str]:
    """Those whose limits this change to a PersistentVolume may have moved."""
    if not (classes := cluster.summary(static_classes)):
        return []
    both = [view(each, Volume, "PersistentVolume") for each in (before, after) if each]
    if len(both) == 2 and len({(v.storage_class, v.spec.node_affinity) for v in both}) == 1:
        return []
    return [
        n for volume in both if volume.storage_class in classes for n in nodes_of(volume, cluster)
    ]
