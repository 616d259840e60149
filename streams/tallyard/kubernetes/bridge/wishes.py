"""The claim that each pod should have, and which pods a change in the cluster bears on."""

import logging
from collections.abc import Callable
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from tallyard.formats.wire import encode_body
from tallyard.kubernetes.bridge.groups import Groups
from tallyard.kubernetes.bridge.live_cluster import LiveCluster, node_of, uid_of
from tallyard.kubernetes.bridge.outbox import Subject
from tallyard.kubernetes.bridge.resource_claims import reservations
from tallyard.kubernetes.cluster import Object, dig, key_of, name_of, repels
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.pods import claim_event
from tallyard.kubernetes.views import Untranslatable, view
from tallyard.kubernetes.volumes import volume_claim_names
from tallyard.ledger.claim import ClaimState
from tallyard.model.events import Claim
from tallyard.model.values import MAX_NAME_LENGTH, Devices

log = logging.getLogger(__name__)

_WAITING, _MOUNTING = ("waiting", ""), ("mounting", "")
_READ_OF_A_CLAIM = ("uid", "deletionTimestamp", "ownerReferences")
"""Of its metadata. Its spec never changes."""


class Wish(NamedTuple):
    claim: Claim
    mark: str
    """A digest of the claim, and the pod's uid. A pod's name can be used again; this cannot."""

    def is_met_by(self, live: ClaimState) -> bool:
        if (live.spec.id or "").endswith(self.mark):
            return True
        adopt = self.claim.adopt
        if adopt is None or not live.bound or owner_of(live.spec) != self.mark.partition("/")[2]:
            return False
        grant = live.placed
        held = {each.name: set(each.devices) for each in grant.allocations}
        return (
            (grant.node, live.spec.resources) == (adopt.node, self.claim.resources)
            and all(
                each.allocation is None or held.get(each.name) == set(each.allocation.devices)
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
    if pod is None or not (references := pod["spec"].get("resourceClaims")):
        return []
    made = dig(pod, "status", "resourceClaimStatuses") or ()
    names = filter(None, (each.get("resourceClaimName") for each in (*references, *made)))
    return [f"{key_of(pod)[0]}/{name}" for name in dict.fromkeys(names)]


class Wishes:
    def __init__(
        self, cluster: LiveCluster, pool: str, scheduler_name: str, wake: Callable[[str], None]
    ) -> None:
        """`wake` is told of each pod whose claim may have to change."""
        self._cluster, self._pool, self._scheduler_name = cluster, pool, scheduler_name
        self._wake = wake
        self._of_waiting: dict[str, Wish] = {}
        self._pods: Groups[Subject] = Groups()
        cluster.listeners.append(self._notice)

    def serves(self, pod: Object) -> bool:
        return bool(pod["spec"].get("schedulerName") == self._scheduler_name)

    def waiting(self) -> list[str]:
        return self._pods[_WAITING]

    def of(self, pod: Object) -> Wish | None:
        name, node = name_of(pod), node_of(pod)
        if not node and name in self._of_waiting:
            return self._of_waiting[name]
        is_relevant = self._cluster.get("Node", node) if node else self.serves(pod)
        if not is_relevant or (claim := self._claim(pod)) is None:
            return None
        digest = blake2b(encode_body(claim), digest_size=8).hexdigest()
        wish = Wish(claim, f"{digest}/{uid_of(pod)}")
        if not node:
            self._of_waiting[name] = wish
        return wish

    def _claim(self, pod: Object) -> Claim | None:
        try:
            claim = claim_event(pod, self._cluster, self._pool)
        except Untranslatable as error:
            if node_of(pod):
                log.warning("cannot account for %s", error)
                return None
            plain: Object = pod | {"spec": {"containers": []}, "status": {}}
            claim = claim_event(plain, self._cluster, self._pool)
            return claim and replace(claim, blocked=str(error)[:MAX_NAME_LENGTH])
        if claim is None:
            return None
        if not self.serves(pod):
            # We evict no pod of another scheduler, so no claim may count on that.
            return replace(claim, tier="firm", gang=None)
        has_something_to_prepare = claim.gang or (claim.device_claims and not claim.adopt)
        return replace(claim, prebind=True) if has_something_to_prepare else claim

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        found = after or before or {}
        name = name_of(found)
        if kind == "Pod":
            self._pods.move(name, self._groups(before), self._groups(after))
            self._rethink([name])
            has_moved = node_of(before) != node_of(after)
            if has_moved and repels(found):
                self._rethink(self.waiting())
            elif (has_moved or not (before and after)) and self._mounts_alone(found):
                self._rethink(self._pods[_MOUNTING])
        elif kind == "ResourceClaim":
            users = self._pods[kind, name]
            if any(_differ(before, after, "metadata", key) for key in _READ_OF_A_CLAIM):
                self._rethink(users)
            for user in [
                *users,
                *(f"{key_of(found)[0]}/{u['name']}" for u in reservations(before)),
            ]:
                self._wake(user)
        elif kind in ("PersistentVolume", "PersistentVolumeClaim"):
            self._rethink(self._pods[_MOUNTING])
        elif kind in ("Node", "Namespace"):
            if kind == "Node" and not (before and after):
                self._rethink(self._pods[kind, name])
            if self._cluster.repelling and _differ(before, after, "metadata", "labels"):
                self._rethink(self.waiting())

    def _rethink(self, names: list[str]) -> None:
        for name in names:
            self._of_waiting.pop(name, None)
            self._wake(name)

    def _groups(self, pod: Object | None) -> list[Subject]:
        if pod is None or not (node_of(pod) or self.serves(pod)):
            return []
        groups = [("ResourceClaim", name) for name in resource_claims_of(pod)]
        if node := node_of(pod):
            return [*groups, ("Node", node)]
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
