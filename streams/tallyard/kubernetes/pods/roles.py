"""Which roles a namespace's pods may use."""

from tallyard.kubernetes.annotations import ROLE, ROLES
from tallyard.kubernetes.cluster import Cluster, dig
from tallyard.kubernetes.pod_view import Pod
from tallyard.model.values import excerpt, role_is_within


def role_of(pod: Pod, cluster: Cluster) -> str:
    """Raises ValueError for a role that the pod's namespace may not use."""
    role = pod.metadata.annotations.get(ROLE, pod.metadata.labels.get(ROLE, pod.namespace))
    if role_is_within(role, pod.namespace):
        return role
    listed = dig(cluster.get("Namespace", pod.namespace), "metadata", "annotations", ROLES)
    if listed is None and not cluster.confines_roles:
        return role
    allowed = str(listed or "").replace(",", " ").split()
    if not any(role_is_within(role, each) for each in allowed):
        raise ValueError(
            f"namespace {pod.namespace} may not use role {excerpt(role)}; "
            f"the Namespace's annotation {ROLES} lists the roles that it may use"
        )
    return role
