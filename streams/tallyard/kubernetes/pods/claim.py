"""A Pod as a `claim` event."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from tallyard.kubernetes.amounts import as_quantities, effective_requests, renamed
from tallyard.kubernetes.annotations import DEVICES, claim_settings, json_map, log
from tallyard.kubernetes.cluster import Cluster, Object, has_ended
from tallyard.kubernetes.devices import cards
from tallyard.kubernetes.devices.claims import allocation_fields, device_claim_fields
from tallyard.kubernetes.devices.extended import extended_claim
from tallyard.kubernetes.devices.slices import has_binding_conditions
from tallyard.kubernetes.known_fields import POD_SPEC, unknown_field
from tallyard.kubernetes.pod_view import ClaimReference, MustWait, Pod
from tallyard.kubernetes.pods.gangs import gang_of
from tallyard.kubernetes.pods.node_features import feature_affinity
from tallyard.kubernetes.pods.peers import peer_fields
from tallyard.kubernetes.pods.roles import role_of
from tallyard.kubernetes.storage.volumes import attached_volumes, volumes_of
from tallyard.kubernetes.views import Named, Untranslatable, checked, view
from tallyard.model.device_claims import problem
from tallyard.model.events import Claim
from tallyard.model.quantities import MAX_AMOUNT
from tallyard.model.resources import Amounts
from tallyard.model.values import MAX_DURATION_MS, MAX_NAME_LENGTH, excerpt

_SLOW_PREBIND_MS = 600_000
"""As long as kube-scheduler waits for a volume, or for a device's binding conditions."""


def claim_event(
    found: Object, cluster: Cluster, pool: str = "default", prefer_dra: bool = False
) -> Claim | None:
    """None for a pod that needs nothing: it has ended, or was deleted before it was bound.

    A bound pod is adopted. One that no node may take is `blocked`, with the reason. Raises
    Untranslatable only for what the API server would refuse. `prefer_dra` settles who serves an
    extended resource that both a device plug-in and a DeviceClass do.
    """
    pod = view(found, Pod, "Pod")
    if has_ended(found) or (pod.metadata.deletion_timestamp and not pod.spec.node_name):
        return None
    try:
        amounts = effective_requests(pod)
        basics = {
            "pool": pool,
            "claim": pod.claim_name,
            "role": pod.namespace,
            "priority": pod.spec.priority or 0,
            "host_ports": _host_ports(pod),
        }
        if pod.spec.node_name:
            return _adoption(pod, cluster, basics, amounts)
        try:
            if max(amounts.values()) > MAX_AMOUNT:
                raise MustWait("it asks for more than any node can have")
            if unknown := unknown_field(found["spec"], POD_SPEC, cluster):
                raise MustWait(unknown)
            return _request(pod, cluster, basics, amounts, prefer_dra)
        except (MustWait, ValueError) as reason:
            basics["blocked"] = str(reason)[:MAX_NAME_LENGTH]
            basics["resources"] = _resources(amounts, cluster, [])
            with suppress(ValueError):
                return checked(Claim, basics | {"role": role_of(pod, cluster)})
            return checked(Claim, basics)
    except ValueError as error:
        raise Untranslatable("Pod", found, error) from None


def _resources(amounts: Amounts, cluster: Cluster, served_by_dra: list[str]) -> dict[str, str]:
    kept = {name: min(n, MAX_AMOUNT) for name, n in amounts.items() if name not in served_by_dra}
    return as_quantities(renamed(kept, cluster.counted))


def _adoption(pod: Pod, cluster: Cluster, basics: Object, amounts: Amounts) -> Claim:
    """What runs must be counted, so a bad annotation is dropped and never refused."""
    extended = pod.status.extended_resource_claim_status
    names = [_claim_name(pod, each) for each in pod.spec.resource_claims]
    claims = (
        cluster.get("ResourceClaim", name, pod.namespace)
        for name in dict.fromkeys(filter(None, (*names, extended.resource_claim_name)))
    )
    held = filter(None, (allocation_fields(claim) for claim in claims if claim))
    adopt = {"node": pod.spec.node_name, "wait": True}
    served_by_dra = [each.resource_name for each in extended.request_mappings]
    fields = basics | {
        "adopt": adopt,
        "resources": _resources(amounts, cluster, served_by_dra),
        "device_claims": [{"name": each["name"], "allocation": each} for each in held]
        + cards.card_claim(pod, amounts.get(cards.MEMORY, 0)),
        "volumes": attached_volumes(pod, cluster),
    }
    extras: list[Callable[[], Object]] = [
        lambda: {"adopt": adopt | {"devices": json_map(pod.metadata, DEVICES)}},
        lambda: claim_settings(pod.metadata),
        lambda: {"role": role_of(pod, cluster)},
        # A pod that terminates must not make up the number for a gang that starts again.
        lambda: {"gang": None if pod.metadata.deletion_timestamp else gang_of(pod, cluster)},
        lambda: peer_fields(pod),
        lambda: {"max_run_ms": _deadline_ms(pod)},
    ]
    with suppress(ValueError):
        return checked(Claim, fields | {k: v for extra in extras for k, v in extra().items()})
    for extra in extras:
        try:
            checked(Claim, fields | extra())
            fields |= extra()
        except ValueError as error:
            log.warning("Pod %s: ignoring an annotation: %s", excerpt(pod.claim_name), error)
    return checked(Claim, fields)


def _request(
    pod: Pod, cluster: Cluster, basics: Object, amounts: Amounts, prefer_dra: bool
) -> Claim:
    if pod.spec.scheduling_gates:
        gates = ", ".join(excerpt(gate.name) for gate in pod.spec.scheduling_gates)
        raise MustWait(f"it has scheduling gates (schedulingGates): {gates}")
    required = pod.spec.affinity.node_affinity.required
    volumes = volumes_of(pod, cluster)
    own = [] if required is None else [required.to_json()]
    affinity = [*own, *volumes.affinity, *feature_affinity(pod, cluster)]
    device_claims = _device_claims(pod, cluster)
    if extended := extended_claim(pod, amounts, cluster, prefer_dra):
        device_claims.append(device_claim_fields(extended.resource_claim, cluster))
        affinity += extended.affinity
    gang = gang_of(pod, cluster)
    is_slow = volumes.unbound or (device_claims and cluster.summary(has_binding_conditions))
    fields = {
        "resources": _resources(amounts, cluster, extended.resources if extended else []),
        "role": role_of(pod, cluster),
        "gang": gang,
        "selector": dict(sorted(pod.spec.node_selector.items())) or None,
        "tolerations": msgspec.to_builtins(pod.spec.tolerations),
        "affinity": affinity,
        "device_claims": device_claims + cards.card_claim(pod, amounts.get(cards.MEMORY, 0)),
        "prebind": bool(gang or device_claims or volumes.unbound),
        "prebind_timeout_ms": _SLOW_PREBIND_MS if is_slow else None,
        "volumes": attached_volumes(pod, cluster),
        "may_revoke": pod.spec.preemption_policy != "Never",
        "max_run_ms": _deadline_ms(pod),
    } | peer_fields(pod, None if affinity == own else own)
    claim = checked(Claim, basics | claim_settings(pod.metadata) | fields)
    if reason := problem(claim.device_claims):
        raise MustWait(reason)
    return claim


def _deadline_ms(pod: Pod) -> int | None:
    seconds = pod.spec.active_deadline_seconds
    return None if seconds is None else min(1000 * seconds, MAX_DURATION_MS)


def _host_ports(pod: Pod) -> list[Object]:
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    return [
        {"port": number, "protocol": port.protocol or "TCP", "address": port.host_ip}
        for container in (*sidecars, *pod.spec.containers)
        for port in container.ports
        if (number := port.host_port or pod.spec.host_network * port.container_port)
    ]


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
            claims[name] = device_claim_fields(found, cluster)
        except ValueError as error:
            raise MustWait(f"ResourceClaim {excerpt(name)}: {error}") from None
    return list(claims.values())
