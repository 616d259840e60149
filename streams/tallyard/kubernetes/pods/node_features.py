"""What a pod needs of its kubelet, which nodes declare since Kubernetes 1.36."""

from collections.abc import Iterator

from tallyard.kubernetes.cluster import Cluster, Object, dig, summary
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.views import Terms, by_name


@summary("Node")
def _declaring(nodes: list[Object]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for node in nodes:
        features = dig(node, "status", "declaredFeatures")
        for feature in features if isinstance(features, list) else ():
            found.setdefault(str(feature), []).append(node["metadata"]["name"])
    return found


def feature_affinity(pod: Pod, cluster: Cluster) -> Iterator[Terms]:
    """In a cluster whose nodes declare nothing, any node will do."""
    for feature in _needed(pod):
        if declaring := cluster.summary(_declaring):
            yield [by_name(declaring.get(feature, ()))]


def _needed(pod: Pod) -> Iterator[str]:
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    rules = [rule for each in containers for rule in each.restart_policy_rules]
    if any(rule.get("action") == "RestartAllContainers" for rule in rules):
        yield "RestartAllContainersOnContainerExits"
    if pod.spec.host_network and not pod.spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.get("bindMountOptions") for each in containers for mount in each.volume_mounts):
        yield "VolumeBindMountOptions"
