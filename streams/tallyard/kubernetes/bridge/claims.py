"""Keeps the pool's claims in step with the cluster's pods.

A pod is compared with the ledger only while no event of ours and no write for it is under way,
so the ledger is never behind what we have said, and an ack never meets a later claim of its name.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from math import inf

from msgspec.structs import replace

from tallyard.kubernetes.bridge.backlog import GROUPS, Backlog
from tallyard.kubernetes.bridge.desired import Desired, DesiredClaims, owner_of, resource_claims_of
from tallyard.kubernetes.bridge.outbox import Outbox, is_from_a_bridge
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, node_of, uid_of
from tallyard.kubernetes.bridge.supply import Supply
from tallyard.kubernetes.bridge.writes.resource_claims import is_reserved_for
from tallyard.kubernetes.cluster import Object, dig, key_of
from tallyard.kubernetes.devices.extended import extended_claim_prefix
from tallyard.kubernetes.pods.membership import Membership
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, JournalEvent, Release, SetPool, SetRole
from tallyard.model.peers import Regroup

_BLOCKED_SECONDS = 1
"""A new pod often lacks only a claim that a controller is making. It is not told so at once."""
_DEALLOCATION_SECONDS = 120
"""A pod that is gone keeps its claim until its devices are deallocated, for so long at most.
They then come free together with the rest, as a claim that revoked it expects; otherwise that claim
would revoke another. It outlasts a fail-over of the controller-manager, which deallocates."""


class Claims:
    def __init__(
        self,
        cluster: LiveCluster,
        ledger: Ledger,
        outbox: Outbox,
        backlog: Backlog,
        supply: Supply,
        scheduler_name: str,
    ) -> None:
        self.desired = DesiredClaims(cluster, ledger.pool, scheduler_name, self.wake)
        self._cluster, self._ledger, self._outbox = cluster, ledger, outbox
        self._backlog, self._supply = backlog, supply
        self._membership = Membership(cluster)
        cluster.listeners.append(self._notice)
        self._put_off: set[str] = set()
        self._just_bound: dict[str, str] = {}
        """The uids of pods that we have bound, until the watch shows it."""
        self._rejected: dict[str, tuple[Claim, frozenset[str]]] = {}
        """Each with the members that its gang then had."""
        self._waiting_since: dict[str, float] = {}
        self._alarms: dict[str, asyncio.TimerHandle] = {}

    def begin(self) -> None:
        for name, live in self._ledger.claims.items():
            self.wake(name)
            self._backlog.add(GROUPS, name)
            pod = self._cluster.named("Pod", name)
            if pod and not node_of(pod) and _asks_dra_for_extended(pod, live):
                self.desired.prefer_dra.add(name)

    def end(self) -> None:
        for alarm in self._alarms.values():
            alarm.cancel()

    def wake(self, name: str) -> None:
        pod = self._cluster.named("Pod", name)
        if pod is None or node_of(pod):
            self._backlog.add("Pod", name)
        else:
            created = pod["metadata"]["creationTimestamp"]
            self._backlog.add_waiting(name, pod["spec"].get("priority", 0), created)

    def wake_later(self, name: str, seconds: float) -> None:
        def ring() -> None:
            del self._alarms[name]
            self.wake(name)

        loop = asyncio.get_running_loop()
        if alarm := self._alarms.get(name):
            if alarm.when() <= loop.time() + seconds:
                return
            alarm.cancel()
        self._alarms[name] = loop.call_later(seconds, ring)

    def put_off(self, name: str) -> None:
        self._put_off.add(name)

    def resume(self, name: str) -> None:
        if name in self._put_off:
            self._put_off.remove(name)
            self.wake(name)

    def note_bound(self, name: str, pod: Object) -> None:
        self._just_bound[name] = uid_of(pod)

    def note_rejected(self, claim: Claim) -> None:
        if claim.claim not in self._ledger.claims:
            self._rejected[claim.claim] = claim, frozenset(m.name for m in self._members(claim))
        self.wake(claim.claim)

    def retry_rejected(self, events: Sequence[JournalEvent]) -> None:
        """New settings or roles may admit a claim, and so may a gang that has lost a member."""
        released = {event.claim for event in events if isinstance(event, Release)}
        has_policy = any(isinstance(event, SetPool | SetRole) for event in events)
        for name, (_, members) in list(self._rejected.items()) if released or has_policy else ():
            if name not in self._ledger.claims and (has_policy or members & released):
                del self._rejected[name]
                self.wake(name)

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        for name in self._membership.notice(kind, before, after):
            self._backlog.add(GROUPS, name)

    def compare_groups(self, name: str) -> None:
        """Even while other events or writes for the pod are under way: later claims count on it."""
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        is_undecided = any(self._outbox.is_undecided((kind, name)) for kind in ("Pod", GROUPS))
        if pod is None or not (is_undecided or (live and is_from_a_bridge(live.spec))):
            return
        groups = self._membership.groups_of(pod)
        if is_undecided or (live and live.spec.groups != groups):
            regroup = Regroup(pool=self._ledger.pool, claim=name, groups=groups)
            self._outbox.put(regroup, (GROUPS, name))

    def compare(self, name: str) -> None:
        """Sends what makes the ledger's claim of this name the pod's."""
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if pod and not node_of(pod) and self._just_bound.get(name) == uid_of(pod):
            return
        if self.desired.is_undecided(name):
            return
        self._just_bound.pop(name, None)
        since = self._waiting_since.pop(name, time.monotonic())
        wanted = self._unless_rejected(name, self.desired.of(pod) if pod else None)
        for resource_claim in resource_claims_of(pod):
            self._backlog.add("ResourceClaim", resource_claim)
        if live is not None:
            if wanted is None and not is_from_a_bridge(live.spec):
                return
            is_met = wanted and wanted.is_met_by(live, self._ledger)
            if pod and wanted and is_met and not _must_be_adopted_again(pod, live, wanted.claim):
                return
            if self._awaits_deallocation(live, wanted) and self._waits(
                name, since, _DEALLOCATION_SECONDS
            ):
                return
            for each in live.spec.device_claims:
                self._supply.compare("ResourceClaim", each.name, leaving=name)
            nodes = [("Node", live.grant.node)] if live.grant else []
            self._outbox.put(Release(pool=self._ledger.pool, claim=name), ("Pod", name), *nodes)
        if wanted and not (
            wanted.claim.blocked and not live and self._waits(name, since, _BLOCKED_SECONDS)
        ):
            nodes = [("Node", wanted.claim.adopt.node)] if wanted.claim.adopt else []
            claim = self._on_its_gangs_terms(wanted.claim)
            if pod and (groups := self._membership.groups_of(pod)):
                claim = replace(claim, groups=groups)
            if pod and claim.adopt and claim.max_run_ms:
                claim = replace(claim, max_run_ms=max(claim.max_run_ms - _age_ms(pod), 1))
            self._outbox.put(claim, ("Pod", name), *nodes, mark=wanted.mark)

    def _on_its_gangs_terms(self, claim: Claim) -> Claim:
        """A gang that runs keeps the size that it started with, and members must agree in it."""
        for member in self._members(claim):
            if member.grant is not None and member.name != claim.claim:
                return replace(claim, gang=member.spec.gang)
        return claim

    def _members(self, claim: Claim) -> Iterable[ClaimState]:
        gang = self._ledger.gangs.get(claim.gang.name) if claim.gang else None
        return gang.members.values() if gang else ()

    def _unless_rejected(self, name: str, wanted: Desired | None) -> Desired | None:
        rejected = self._rejected[name][0] if name in self._rejected else None
        if wanted is None or rejected is None or not str(rejected.id).endswith(wanted.mark):
            self._rejected.pop(name, None)
            return wanted
        if wanted.claim.adopt and (rejected.gang or rejected.max_run_ms):
            # What runs must be counted, even if its gang or its role's time limit will not have it.
            return wanted._replace(claim=replace(wanted.claim, gang=None, max_run_ms=None))
        return None

    def _awaits_deallocation(self, live: ClaimState, wanted: Desired | None) -> bool:
        uid = owner_of(live.spec)
        if live.grant is None or (wanted and wanted.mark.endswith(uid)):
            return False
        held = (self._cluster.named("ResourceClaim", each.name) for each in live.grant.allocations)
        return any(is_reserved_for(claim, uid) for claim in held)

    def _waits(self, name: str, since: float, seconds: float) -> bool:
        if (left := since + seconds - time.monotonic()) > 0:
            self._waiting_since[name] = since
            self.wake_later(name, left)
        return left > 0


def _must_be_adopted_again(pod: Object, live: ClaimState, wanted: Claim) -> bool:
    """Whether a bound pod has left its gang, got a nearer deadline, or outlives its gang's."""
    if wanted.adopt is None or not live.bound:
        return False
    if (revoke := live.revoked) is not None:
        # A gang is revoked with the first member whose time is up. A kubelet ends only that pod.
        if revoke.reason != "time_limit" or live.limit_ms is None:
            return revoke.reason == "time_limit"
        return live.spec.max_run_ms is not None and live.placed.time + live.limit_ms > revoke.time
    if live.spec.gang and dig(pod, "metadata", "deletionTimestamp"):
        return True
    return wanted.max_run_ms is not None and wanted.max_run_ms < (live.spec.max_run_ms or inf)


def _asks_dra_for_extended(pod: Object, live: ClaimState) -> bool:
    prefix = f"{key_of(pod)[0]}/{extended_claim_prefix(key_of(pod)[1])}"
    return any(each.name.startswith(prefix) for each in live.spec.device_claims)


def _age_ms(pod: Object) -> int:
    """Its deadline counts from its start, and its claim's time limit from its adoption."""
    started = dig(pod, "status", "startTime")
    return (
        max(round(1000 * (time.time() - datetime.fromisoformat(started).timestamp())), 0)
        if started
        else 0
    )
