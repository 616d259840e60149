"""The claim that each pod should have, and which pods a change in the cluster bears on."""

import logging
from collections.abc import Callable, Hashable
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from tallyard.formats.wire import encode_body
from tallyard.kubernetes.bridge.outbox import Subject
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, node_of, uid_of
from tallyard.kubernetes.bridge.writes.resource_claims import reservations
from tallyard.kubernetes.cluster import Object, Summary, dig, is_heartbeat, key_of, name_of
from tallyard.kubernetes.devices.extended import plug_ins
from tallyard.kubernetes.index import Index
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.pods.claim import claim_event
from tallyard.kubernetes.pods.gangs import pod_group_named_by
from tallyard.kubernetes.pods.task_minimums import TaskMinimums
from tallyard.kubernetes.storage.volumes import volume_claim_names, volume_limits
from tallyard.kubernetes.views import Named, Untranslatable, view
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim
from tallyard.model.values import MAX_NAME_LENGTH, Devices

log = logging.getLogger(__name__)

_WAITING, _MOUNTING, _ATTACHED = ("waiting", ""), ("mounting", ""), ("attached", "")
_READ_OF_A_CLAIM = ("uid", "deletionTimestamp", "ownerReferences")
"""Of its metadata. Its spec never changes."""
_UNSETTLED: dict[str, Any] = {
    "affinity": (),
    "prebind": False,
    "prebind_timeout_ms": None,
    "spread": (),
    "volumes": None,
}
"""Fields that change as volumes are bound, by the pod's own prebind too."""


class Desired(NamedTuple):
    claim: Claim
    mark: str
    """A digest of the claim, and the pod's uid. A pod's name can be used again; this cannot."""

    def is_met_by(self, live: ClaimState, ledger: Ledger) -> bool:
        if (live.spec.id or "").endswith(self.mark):
            if live.grant is None:
                return all(getattr(live.spec, f) == getattr(self.claim, f) for f in _UNSETTLED)
            node = ledger.nodes[live.grant.node]
            if self.claim.adopt is None:
                affinity = self.claim.affinity
                admits = self.claim.constraints().selects
                return live.spec.affinity == affinity or admits(node.name, node.spec.labels)
        adopt = self.claim.adopt
        if adopt is None or not live.bound or owner_of(live.spec) != self.mark.partition("/")[2]:
            return False
        grant = live.placed
        held = {each.name: each.picks() for each in grant.allocations}
        return (
            (grant.node, live.spec.resources) == (adopt.node, self.claim.resources)
            and (live.spec.apart, live.spec.volumes) == (self.claim.apart, self.claim.volumes)
            and all(
                each.allocation is None or held.get(each.name) == each.allocation.picks()
                for each in self.claim.device_claims
            )
            # Once acked, the ledger knows better: it follows devices that are renumbered.
            and (live.acked or grant.adopted or _sets(grant.devices) == _sets(adopt.devices))
        )


def owner_of(claim: Claim) -> str:
    """The uid of the pod that a bridge made this claim for."""
    return (claim.id or "").rpartition("/")[2]


def resource_claims_of(pod: Object | None) -> list[str]:
    """As `namespace/name`, as far as they have names yet."""
    if pod is None:
        return []
    references = list(pod["spec"].get("resourceClaims", ()))
    if extended := dig(pod, "status", "extendedResourceClaimStatus"):
        references.append(extended)
    if not references:
        return []
    made = dig(pod, "status", "resourceClaimStatuses") or ()
    names = filter(None, (each.get("resourceClaimName") for each in (*references, *made)))
    return [f"{key_of(pod)[0]}/{name}" for name in dict.fromkeys(names)]


class DesiredClaims:
    def __init__(
        self, cluster: LiveCluster, pool: str, scheduler_name: str, wake: Callable[[str], None]
    ) -> None:
        """`wake` is told of each pod whose claim may have to change."""
        self._cluster, self._pool, self._scheduler_name = cluster, pool, scheduler_name
        self._wake = wake
        self.prefer_dra: set[str] = set()
        """Waiting pods that ask DRA for what a device plug-in also serves."""
        self._ungrouped: set[str] = set()
        self._of_waiting: dict[str, Desired] = {}
        self._pods: Index[Subject] = Index()
        self._reads: dict[str, list[Hashable]] = {}
        self._readers: Index[Hashable] = Index()
        """The waiting pods whose claims follow from each object and each summary."""
        self._summaries: dict[str, dict[Summary[Any], Any]] = {}
        self._limited: set[str] = set()
        """Volume drivers for which some node has had a limit."""
        self._undecided: set[str] = set()
        self._task_minimums = TaskMinimums(cluster)
        cluster.listeners.append(self._notice)
        cluster.on_served.append(lambda: self.rethink(self.waiting()))

    def serves(self, pod: Object) -> bool:
        return bool(pod["spec"].get("schedulerName") == self._scheduler_name)

    def waiting(self) -> list[str]:
        return self._pods[_WAITING]

    def of(self, pod: Object) -> Desired | None:
        name, node = name_of(pod), node_of(pod)
        if not node and name in self._of_waiting:
            return self._of_waiting[name]
        is_relevant = self._cluster.get("Node", node) if node else self.serves(pod)
        if not is_relevant:
            return None
        with self._cluster.recording() as reads:
            claim = self._claim(pod)
        if claim is None:
            return None
        digest = blake2b(encode_body(replace(claim, **_UNSETTLED)), digest_size=8).hexdigest()
        wanted = Desired(claim, f"{digest}/{uid_of(pod)}")
        if not node:
            self._of_waiting[name], self._reads[name] = wanted, list(reads)
            self._readers.move(name, (), reads)
            for read, value in reads.items():
                if isinstance(read, Summary):
                    self._summaries.setdefault(read.kind, {})[read] = value
        return wanted

    def alternative(self, pod: Object) -> Claim | None:
        """Its claim if the other one of a device plug-in and DRA served its extended resource."""
        name = name_of(pod)
        if plug_ins not in self._reads.get(name, ()):
            return None
        with suppress(Untranslatable):
            other = claim_event(pod, self._cluster, self._pool, name not in self.prefer_dra)
            if other and not other.blocked and other != self._of_waiting[name].claim:
                return other
        return None

    def switch(self, name: str) -> None:
        self.prefer_dra ^= {name}
        self.rethink([name])

    def ungroup(self, name: str) -> None:
        """The waiting pod goes without its gang."""
        self._ungrouped.add(name)
        self.rethink([name])

    def is_undecided(self, name: str) -> bool:
        """Whether the pod names a PodGroup, of a kind whose CRD may just have come."""
        return name in self._undecided

    def _claim(self, pod: Object) -> Claim | None:
        try:
            claim = claim_event(pod, self._cluster, self._pool, name_of(pod) in self.prefer_dra)
        except Untranslatable as error:
            if node_of(pod):
                log.warning("a running pod's resources are not counted: %s", error)
                return None
            plain: Object = pod | {"spec": {"containers": []}, "status": {}}
            claim = claim_event(plain, self._cluster, self._pool)
            return claim and replace(claim, blocked=str(error)[:MAX_NAME_LENGTH])
        if claim is None:
            return None
        if not self.serves(pod):
            # We evict no pod of another scheduler, so no claim may count on that.
            return replace(claim, tier="firm", gang=None)
        if not claim.blocked and (reason := self._task_minimums.why_held(pod)):
            return replace(claim, gang=None, blocked=reason)
        if claim.claim in self._ungrouped:
            return replace(claim, gang=None)
        # A gang's members must agree in `prebind`, those that run already too.
        return replace(claim, prebind=True) if claim.gang else claim

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        found = after or before or {}
        name = name_of(found)
        if kind != "Pod" or node_of(found) or self.serves(found):
            self.rethink(self._task_minimums.notice(kind, before, after))
        if kind == "Pod":
            self._notice_pod(name, before, after)
        elif kind == "ResourceClaim":
            if any(_differ(before, after, "metadata", key) for key in _READ_OF_A_CLAIM):
                self.rethink(self._readers[kind, name])
            former = (f"{key_of(found)[0]}/{user['name']}" for user in reservations(before))
            for user in [*self._pods[kind, name], *former]:
                self._wake(user)
        elif not is_heartbeat(before, after):
            self.rethink(self._readers[kind, name])
            self._follow_summaries(kind)
            if kind == "CSINode" and not volume_limits(after).keys() <= self._limited:
                self._limited |= volume_limits(after).keys()
                self.rethink(self._pods[_ATTACHED])
            if kind == "Node" and not (before and after):
                self.rethink(self._pods[kind, name])

    def _notice_pod(self, name: str, before: Object | None, after: Object | None) -> None:
        found = after or before or {}
        self._pods.move(name, self._groups(before), self._groups(after))
        if after is None or node_of(after):
            self.prefer_dra.discard(name)
            self._ungrouped.discard(name)
        elif before is None and self.serves(after):
            self._look_for_pod_groups(name, after)
        self.rethink([name])
        has_moved = node_of(before) != node_of(after)
        if (has_moved or not (before and after)) and self._mounts_alone(found):
            self.rethink(self._pods[_MOUNTING])

    def _look_for_pod_groups(self, name: str, pod: Object) -> None:
        def settled() -> None:
            self._undecided.discard(name)
            self.rethink([name])

        group = pod_group_named_by(view(pod, Named, "Pod").metadata)
        if group and group[0] in self._cluster.unserved:
            self._undecided.add(name)
            self._cluster.ask_again(group[0], settled)

    def _follow_summaries(self, kind: str) -> None:
        kept = self._summaries.get(kind, {})
        for which, value in list(kept.items()):
            if which not in self._readers or self._cluster.summary(which) != value:
                del kept[which]
                self.rethink(self._readers[which])

    def rethink(self, names: list[str]) -> None:
        for name in names:
            self._of_waiting.pop(name, None)
            self._readers.move(name, self._reads.pop(name, ()), ())
            self._wake(name)

    def _groups(self, pod: Object | None) -> list[Subject]:
        if pod is None or not (node_of(pod) or self.serves(pod)):
            return []
        groups = [("ResourceClaim", name) for name in resource_claims_of(pod)]
        if node := node_of(pod):
            return [*groups, ("Node", node), *([_ATTACHED] if _volume_claims(pod) else [])]
        return [*groups, _WAITING, *([_MOUNTING] if _volume_claims(pod) else [])]

    def _mounts_alone(self, pod: Object) -> bool:
        namespace = key_of(pod)[0]
        claims = (
            self._cluster.get("PersistentVolumeClaim", n, namespace) for n in _volume_claims(pod)
        )
        return any(
            "ReadWriteOncePod" in (dig(each, "spec", "accessModes") or ()) for each in claims
        )


def _volume_claims(pod: Object) -> list[str]:
    if not any(
        v.keys() & {"ephemeral", "persistentVolumeClaim"} for v in pod["spec"].get("volumes", ())
    ):
        return []
    return volume_claim_names(view(pod, Pod, "Pod"))


def _differ(before: Object | None, after: Object | None, *path: str) -> bool:
    return bool(dig(before, *path) != dig(after, *path))


def _sets(devices: Devices | None) -> dict[str, set[int]]:
    return {name: set(numbers) for name, numbers in (devices or {}).items()}
