"""The parts of a Pod that scheduling reads."""

from typing import Any

from msgspec import field

from tallyard.kubernetes.views import (
    Amount,
    Labels,
    LabelSelector,
    Named,
    NodeSelector,
    Toleration,
    View,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Requirements(View, frozen=True):
    requests: dict[str, Amount] = field(default_factory=dict)
    limits: dict[str, Amount] = field(default_factory=dict)


class Port(View, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(View, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[dict[str, Any], ...] = ()
    volume_mounts: tuple[dict[str, Any], ...] = ()


class NodeAffinity(View, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class PodTerm(View, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(View, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)


class Affinity(View, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(View, frozen=True):
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    max_skew: int = 1
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Gate(View, frozen=True):
    name: str


class ClaimReference(View, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(View, frozen=True):
    pod_group_name: str = ""


class PodSpec(View, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: dict[str, Amount] = field(default_factory=dict)
    node_name: str = ""
    node_selector: Labels = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    host_network: bool = False
    priority: int | None = None
    priority_class_name: str = ""
    runtime_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    host_users: bool = True
    scheduling_group: SchedulingGroup = SchedulingGroup()


class ContainerStatus(View, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: dict[str, Amount] = field(default_factory=dict)


class Condition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""


class RequestMapping(View, frozen=True):
    resource_name: str = ""


class ExtendedClaimStatus(View, frozen=True):
    resource_claim_name: str = ""
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(View, frozen=True):
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimReference, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus = ExtendedClaimStatus()
    resources: Requirements | None = None
    allocated_resources: dict[str, Amount] = field(default_factory=dict)


class Pod(Named, frozen=True):
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def claim_name(self) -> str:
        return f"{self.namespace}/{self.metadata.name}"


class MustWait(Exception):
    """No node may take the pod as things stand. The message says why."""
