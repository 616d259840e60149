"""The pods that controllers would make for Deployments, Jobs and their like."""

from collections.abc import Iterator
from itertools import count
from typing import Annotated, Any

from msgspec import Meta

from tallyard.kubernetes.cluster import Cluster, Object, has_ended, key_of
from tallyard.kubernetes.pod_view import Condition, PodSpec
from tallyard.kubernetes.views import Metadata, Named, Untranslatable, View, view

MAX_PODS = 150_000
"""Made from templates, in all; it is the most that a Kubernetes cluster supports."""
KINDS = ("StatefulSet", "Deployment", "ReplicaSet", "Job")

_Count = Annotated[int, Meta(ge=0)]
_Identity = tuple[str, str, str]
"""Kind, namespace and name."""


class _Template(View, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class _Spec(View, frozen=True):
    template: _Template
    replicas: _Count = 1
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False
    volume_claim_templates: tuple[Named, ...] = ()


class _Status(View, frozen=True):
    succeeded: _Count = 0
    conditions: tuple[Condition, ...] = ()


class _Workload(Named, frozen=True):
    spec: _Spec
    status: _Status = _Status()


def add_missing_pods(cluster: Cluster) -> None:
    """Pods that the cluster already has count towards their workload's replicas."""
    existing: dict[_Identity, int] = {}
    for pod in cluster.all("Pod"):
        metadata = view(pod, Named, "Pod").metadata
        if not has_ended(pod) and not metadata.deletion_timestamp:
            for owner in _owners(metadata):
                existing[owner] = existing.get(owner, 0) + 1
    plans, total = [], 0
    for kind in KINDS:
        for found in cluster.all(kind):
            workload = view(found, _Workload, kind)
            if not _is_managed(workload, cluster):
                missing = max(0, _wanted(kind, workload) - existing.get((kind, *key_of(found)), 0))
                plans.append((found, workload, missing))
                if (total := total + missing) > MAX_PODS:
                    raise Untranslatable(kind, found, f"at most {MAX_PODS} pods are made in all")
    for found, workload, missing in plans:
        for _, name in zip(range(missing), _free_names(found, cluster), strict=False):
            cluster.put(_pod(found, workload, name))


def _owners(pod: Metadata) -> Iterator[_Identity]:
    namespace = pod.namespace or "default"
    for owner in pod.owner_references:
        yield owner.kind, namespace, owner.name
        if owner.kind == "ReplicaSet":  # named after its Deployment, plus a hash
            yield "Deployment", namespace, owner.name.rpartition("-")[0]


def _is_managed(workload: _Workload, cluster: Cluster) -> bool:
    namespace = workload.metadata.namespace or "default"
    return any(
        owner.kind == "Deployment" and cluster.get(owner.kind, owner.name, namespace)
        for owner in workload.metadata.owner_references
    )


def _wanted(kind: str, workload: _Workload) -> int:
    spec, status = workload.spec, workload.status
    if workload.metadata.deletion_timestamp:
        return 0
    if kind != "Job":
        return spec.replicas
    true = {condition.type for condition in status.conditions if condition.status == "True"}
    if spec.suspend or true & {"Complete", "Failed"}:
        return 0
    if spec.completions is None:
        return 0 if status.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - status.succeeded)


def _free_names(found: Object, cluster: Cluster) -> Iterator[str]:
    namespace, base = key_of(found)
    names = (f"{base}-{number}" for number in count())
    return (name for name in names if cluster.get("Pod", name, namespace) is None)


def _pod(found: Object, workload: _Workload, name: str) -> Object:
    template: Any = found["spec"]["template"]
    volumes = [
        {"name": each, "persistentVolumeClaim": {"claimName": f"{each}-{name}"}}
        for each in (claim.metadata.name for claim in workload.spec.volume_claim_templates)
    ]
    metadata = {
        "name": name,
        "namespace": key_of(found)[0],
        "labels": workload.spec.template.metadata.labels,
        "annotations": workload.spec.template.metadata.annotations,
        "creationTimestamp": workload.metadata.creation_timestamp,
    }
    spec = template["spec"] | {"volumes": [*workload.spec.template.spec.volumes, *volumes]}
    return {"kind": "Pod", "metadata": metadata, "spec": spec}
