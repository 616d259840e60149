"""The fields that Tallyard honours, or knows not to bear on placement, up to Kubernetes 1.37.

Any other could be a constraint of a later version, so what has one is not placed, or not given out.
"""

from collections.abc import Iterator
from typing import Any

from tallyard.kubernetes.cluster import Cluster

Known = dict[str, Any]
"""Each field with those known below it; None if anything may be. `*` stands for a map's keys."""


def _fields(plain: str = "", **nested: Known) -> Known:
    return dict.fromkeys(plain.split()) | nested


def _required(below: Known) -> Known:
    return _fields(
        "preferredDuringSchedulingIgnoredDuringExecution",
        requiredDuringSchedulingIgnoredDuringExecution=below,
    )


_NODE_SELECTOR = _fields(nodeSelectorTerms=_fields("matchExpressions matchFields"))
_POD_TERM = _fields(
    "labelSelector namespaces namespaceSelector topologyKey matchLabelKeys mismatchLabelKeys"
)
_TOLERATION = _fields("key operator value effect tolerationSeconds")
_RESOURCES = _fields("requests limits claims")
_CONTAINER = {"*": None, "resources": _RESOURCES}
POD_SPEC = _fields(
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
    ephemeralContainers evictionResponders hostAliases hostIPC hostNetwork hostPID hostUsers
    hostname hostnameOverride imagePullSecrets nodeName nodeSelector os overhead preemptionPolicy
    priority priorityClassName readinessGates restartPolicy runtimeClassName schedulerName
    schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN
    shareProcessNamespace subdomain terminationGracePeriodSeconds volumes""",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    resourceClaims=_fields("name resourceClaimName resourceClaimTemplateName"),
    schedulingGroup=_fields("podGroupName"),
    tolerations=_TOLERATION,
    affinity=_fields(
        nodeAffinity=_required(_NODE_SELECTOR),
        podAffinity=_required(_POD_TERM),
        podAntiAffinity=_required(_POD_TERM),
    ),
    topologySpreadConstraints=_fields(
        """maxSkew topologyKey whenUnsatisfiable labelSelector minDomains nodeAffinityPolicy
        nodeTaintsPolicy matchLabelKeys"""
    ),
)
POD_GROUP_SPEC = _fields(
    "workloadRef podGroupTemplateRef disruptionMode priorityClassName priority preemptionPolicy",
    schedulingPolicy=_fields("basic", gang=_fields("minCount")),
    schedulingConstraints=_fields(topology=_fields("key")),
)

_SELECTOR = _fields(cel=_fields("expression"))
_OPTION = _fields(
    "name deviceClassName allocationMode count adminAccess",
    selectors=_SELECTOR,
    tolerations=_TOLERATION,
    capacity=_fields("requests"),
)
CLAIM_SPEC = _fields(
    devices=_fields(
        "config",
        requests=_fields("name", exactly=_OPTION, firstAvailable=_OPTION),
        constraints=_fields("requests matchAttribute distinctAttribute"),
    )
)
CLASS_SPEC = _fields("config extendedResourceName", selectors=_SELECTOR)
SLICE_SPEC = _fields(
    "driver devices nodeName allNodes perDeviceNodeSelection partitionTypeAttribute",
    pool=_fields("name generation resourceSliceCount"),
    nodeSelector=_NODE_SELECTOR,
    sharedCounters=_fields("name counters"),
)
_POLICY = _fields("default validValues", validRange=_fields("min max step"))
DEVICE = _fields(
    """name nodeName allNodes bindsToNode bindingConditions bindingFailureConditions
    allowMultipleAllocations""",
    attributes={"*": _fields("int bool string version")},
    capacity={"*": _fields("value", requestPolicy=_POLICY)},
    consumesCounters=_fields("counterSet counters"),
    nodeSelector=_NODE_SELECTOR,
    taints=_fields("key value effect timeAdded"),
)


def unknown_field(value: Any, known: Known, cluster: Cluster, path: str = "spec") -> str | None:
    """For people: the first field that is set and not known."""
    paths = (each for each in _unknown(value, known, path) if each not in cluster.ignored_fields)
    return next((f"Tallyard does not know the field {each[:200]!r}" for each in paths), None)


def _unknown(value: Any, known: Known, path: str) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        for key, below in item.items() if isinstance(item, dict) else ():
            if not below:
                continue
            if key not in known and "*" not in known:
                yield f"{path}.{key}"
            elif (inner := known[key] if key in known else known["*"]) is not None:
                yield from _unknown(below, inner, f"{path}.{key if key in known else '*'}")
