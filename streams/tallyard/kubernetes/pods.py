"""A Pod as a `claim` event."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tallyard.kubernetes.amounts import as_quantities, effective_requests, renamed
from tallyard.kubernetes.annotations import DEVICES, claim_settings, json_map, log
from tallyard.kubernetes.cluster import Cluster, Object, dig, has_ended
from tallyard.kubernetes.dra import allocation_fields, device_claim_fields
from tallyard.kubernetes.pod_view import ClaimReference, MustWait, Pod, PodTerm
from tallyard.kubernetes.views import Named, Untranslatable, checked, view
from tallyard.kubernetes.volumes import Terms, volume_affinity
from tallyard.model.device_claims import problem
from tallyard.model.events import Claim
from tallyard.model.quantities import MAX_AMOUNT
from tallyard.model.values import MAX_NAME_LENGTH, excerpt


def claim_event(found: Object, cluster: Cluster, pool: str = "default") -> Claim | None:
    """None for a pod that needs nothing: it has ended, or was deleted before it was bound.

    A bound pod is adopted. One that no node may take is `blocked`, with the reason. Raises
    Untranslatable only for what the API server would refuse.
    """
    pod = view(found, Pod, "Pod")
    if has_ended(found) or (pod.metadata.deletion_timestamp and not pod.spec.node_name):
        return None
    try:
        amounts = renamed(effective_requests(pod), cluster.counted)
        basics = {
            "pool": pool,
            "claim": f"{pod.namespace}/{pod.metadata.name}",
            "resources": as_quantities({name: min(n, MAX_AMOUNT) for name, n in amounts.items()}),
            "role": pod.namespace,
            "priority": pod.spec.priority or 0,
            "host_ports": _host_ports(pod),
        }
        if pod.spec.node_name:
            return _adoption(pod, cluster, basics)
        try:
            if max(amounts.values()) > MAX_AMOUNT:
                raise MustWait("it asks for more than any node can have")
            return _request(pod, cluster, basics)
        except (MustWait, ValueError) as reason:
            return checked(Claim, basics | {"blocked": str(reason)[:MAX_NAME_LENGTH]})
    except ValueError as error:
        raise Untranslatable("Pod", found, error) from None


def _adoption(pod: Pod, cluster: Cluster, basics: Object) -> Claim:
    """What runs must be counted, so a bad annotation is dropped and never refused."""
    names = filter(None, (_claim_name(pod, each) for each in pod.spec.resource_claims))
    claims = (cluster.get("ResourceClaim", name, pod.namespace) for name in dict.fromkeys(names))
    held = filter(None, (allocation_fields(claim) for claim in claims if claim))
    adopt = {"node": pod.spec.node_name, "wait": True}
    fields = basics | {
        "adopt": adopt,
        "device_claims": [{"name": each["name"], "allocation": each} for each in held],
    }
    with_devices = {"adopt": adopt | {"devices": json_map(pod.metadata, DEVICES)}}
    with suppress(ValueError):
        return checked(Claim, fields | with_devices | claim_settings(pod.metadata))
    for extra in (lambda: with_devices, lambda: claim_settings(pod.metadata)):
        try:
            checked(Claim, fields | extra())
            fields |= extra()
        except ValueError as error:
            log.warning("Pod %s: ignoring an annotation: %s", excerpt(basics["claim"]), error)
    return checked(Claim, fields)


def _request(pod: Pod, cluster: Cluster, basics: Object) -> Claim:
    _refuse_what_is_not_enforced(pod)
    required = pod.spec.affinity.node_affinity.required
    affinity = [] if required is None else [required.to_json()]
    fields = {
        "selector": dict(sorted(pod.spec.node_selector.items())) or None,
        "tolerations": msgspec.to_builtins(pod.spec.tolerations),
        "affinity": [*affinity, *volume_affinity(pod, cluster), *_kept_away(pod, cluster)],
        "device_claims": _device_claims(pod, cluster),
    }
    claim = checked(Claim, basics | claim_settings(pod.metadata) | fields)
    if reason := problem(claim.device_claims):
        raise MustWait(reason)
    return claim


def _refuse_what_is_not_enforced(pod: Pod) -> None:
    spec = pod.spec
    if spec.scheduling_gates:
        gates = ", ".join(excerpt(gate.name) for gate in spec.scheduling_gates)
        raise MustWait(f"it has scheduling gates (schedulingGates): {gates}")
    unenforced = []
    if spec.affinity.pod_affinity.required:
        unenforced.append("required pod affinity (podAffinity)")
    if spec.affinity.pod_anti_affinity.required:
        unenforced.append("required pod anti-affinity (podAntiAffinity)")
    if any(s.when_unsatisfiable != "ScheduleAnyway" for s in spec.topology_spread_constraints):
        unenforced.append("DoNotSchedule topology spreading (topologySpreadConstraints)")
    if unenforced:
        raise MustWait(f"Tallyard does not enforce {' or '.join(unenforced)}")


def _host_ports(pod: Pod) -> list[Object]:
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    return [
        {"port": number, "protocol": port.protocol or "TCP", "address": port.host_ip}
        for container in (*sidecars, *pod.spec.containers)
        for port in container.ports
        if (number := port.host_port or pod.spec.host_network * port.container_port)
    ]


def _kept_away(pod: Pod, cluster: Cluster) -> Iterator[Terms]:
    """The domains that running pods' anti-affinity closes to this pod."""
    closed: dict[str, set[str]] = {}
    for found in cluster.repelling.values():
        other = view(found, Pod, "Pod")
        labels = dig(cluster.get("Node", other.spec.node_name), "metadata", "labels") or {}
        for term in other.spec.affinity.pod_anti_affinity.required:
            if term.topology_key in labels and _repels(term, other.namespace, pod, cluster):
                closed.setdefault(term.topology_key, set()).add(labels[term.topology_key] or "")
    for key, values in sorted(closed.items()):
        yield [[{"key": key, "operator": "NotIn", "values": sorted(values)}]]


def _repels(term: PodTerm, own_namespace: str, pod: Pod, cluster: Cluster) -> bool:
    if term.label_selector is None or not term.label_selector.matches(pod.metadata.labels):
        return False
    if term.namespace_selector is None or pod.namespace in term.namespaces:
        return pod.namespace in (term.namespaces or (own_namespace,))
    namespace = cluster.get("Namespace", pod.namespace)
    if namespace is None:  # its labels are unknown, so it may match
        return True
    labels = view(namespace, Named, "Namespace").metadata.labels
    return term.namespace_selector.matches(labels | {"kubernetes.io/metadata.name": pod.namespace})


def _claim_name(pod: Pod, reference: ClaimReference) -> str | None:
    """Empty if the cluster has said that none is needed; None if it is still to be made."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    return reference.resource_claim_name or made.get(reference.name)


def _device_claims(pod: Pod, cluster: Cluster) -> list[Object]:
    claims = {}
    for reference in pod.spec.resource_claims:
        name = _claim_name(pod, reference)
        if name is None:
            template = excerpt(reference.resource_claim_template_name)
            raise MustWait(f"no ResourceClaim has been made from ResourceClaimTemplate {template}")
        if not name:
            continue
        found = cluster.get("ResourceClaim", name, pod.namespace)
        if found is None:
            raise MustWait(f"ResourceClaim {excerpt(name)} does not exist")
        metadata = view(found, Named, "ResourceClaim").metadata
        if metadata.deletion_timestamp:
            raise MustWait(f"ResourceClaim {excerpt(name)} is being deleted")
        owners = [owner.uid for owner in metadata.owner_references]
        if not reference.resource_claim_name and pod.metadata.uid not in ("", *owners):
            raise MustWait(f"ResourceClaim {excerpt(name)} was made for another pod")
        try:
            claims[name] = device_claim_fields(found)
        except ValueError as error:
            raise MustWait(f"ResourceClaim {excerpt(name)}: {error}") from None
    return list(claims.values())
