"""Keeps the pool's claims in step with the cluster's pods.

A pod is compared with the ledger only while no event of ours and no write for it is under way,
so the ledger is never behind what we have said, and an ack never meets a later claim of its name.
"""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from tallyard.kubernetes.bridge.backlog import Backlog
from tallyard.kubernetes.bridge.live_cluster import LiveCluster, node_of, uid_of
from tallyard.kubernetes.bridge.outbox import Outbox, is_from_a_bridge
from tallyard.kubernetes.bridge.reports import scheduling_condition
from tallyard.kubernetes.bridge.resource_claims import is_reserved_for
from tallyard.kubernetes.bridge.supply import Supply
from tallyard.kubernetes.bridge.wishes import Wish, Wishes, owner_of, resource_claims_of
from tallyard.kubernetes.cluster import Object
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, JournalEvent, Release, SetPool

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
        self.wishes = Wishes(cluster, ledger.pool, scheduler_name, self.wake)
        self._cluster, self._ledger, self._outbox = cluster, ledger, outbox
        self._backlog, self._supply = backlog, supply
        self._put_off: set[str] = set()
        self._just_bound: dict[str, str] = {}
        """The uids of pods that we have bound, until the watch shows it."""
        self._rejected: dict[str, tuple[Claim, frozenset[str]]] = {}
        """Each with the members that its gang then had."""
        self._untold: set[str] = set()
        self._waiting_since: dict[str, float] = {}
        self._alarms: dict[str, asyncio.TimerHandle] = {}

    def begin(self) -> None:
        for name, live in self._ledger.claims.items():
            self.wake(name)
            pod = self._cluster.named("Pod", name)
            # Its `pending` was lost with the last bridge. Claiming again brings another.
            if pod and live.grant is None and not scheduling_condition(pod):
                self._untold.add(name)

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
            members = self._ledger.gangs.get(claim.gang.name, ()) if claim.gang else ()
            self._rejected[claim.claim] = claim, frozenset(members)
        self.wake(claim.claim)

    def retry_rejected(self, events: Sequence[JournalEvent]) -> None:
        """New settings may admit a claim, and so may a gang that has lost a member."""
        released = {event.claim for event in events if isinstance(event, Release)}
        has_settings = any(isinstance(event, SetPool) for event in events)
        for name, (claim, members) in (
            list(self._rejected.items()) if released or has_settings else ()
        ):
            if claim.adopt is None and (has_settings or members & released):
                del self._rejected[name]
                self.wake(name)

    def compare(self, name: str) -> None:
        """Sends what makes the ledger's claim of this name the pod's."""
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if pod and not node_of(pod) and self._just_bound.get(name) == uid_of(pod):
            return
        self._just_bound.pop(name, None)
        since = self._waiting_since.pop(name, time.monotonic())
        wish = self._unless_rejected(name, self.wishes.of(pod) if pod else None)
        is_untold = name in self._untold and live is not None and live.grant is None
        self._untold.discard(name)
        for resource_claim in resource_claims_of(pod):
            self._backlog.add("ResourceClaim", resource_claim)
        if live is not None:
            if wish.is_met_by(live) and not is_untold if wish else not is_from_a_bridge(live.spec):
                return
            if self._awaits_deallocation(live, wish) and self._waits(
                name, since, _DEALLOCATION_SECONDS
            ):
                return
            for each in live.spec.device_claims:
                self._supply.compare("ResourceClaim", each.name, leaving=name)
            nodes = [("Node", live.grant.node)] if live.grant else []
            self._outbox.put(Release(pool=self._ledger.pool, claim=name), ("Pod", name), *nodes)
        if wish and not (
            wish.claim.blocked and not live and self._waits(name, since, _BLOCKED_SECONDS)
        ):
            nodes = [("Node", wish.claim.adopt.node)] if wish.claim.adopt else []
            self._outbox.put(wish.claim, ("Pod", name), *nodes, mark=wish.mark)

    def _unless_rejected(self, name: str, wish: Wish | None) -> Wish | None:
        rejected = self._rejected[name][0] if name in self._rejected else None
        if wish is None or rejected is None or not str(rejected.id).endswith(wish.mark):
            self._rejected.pop(name, None)
            return wish
        if wish.claim.adopt and rejected.gang:
            # What runs must be counted, even if its gang will not have it.
            return wish._replace(claim=replace(wish.claim, gang=None))
        return None

    def _awaits_deallocation(self, live: ClaimState, wish: Wish | None) -> bool:
        uid = owner_of(live.spec)
        if live.grant is None or (wish and wish.mark.endswith(uid)):
            return False
        held = (self._cluster.named("ResourceClaim", each.name) for each in live.grant.allocations)
        return any(is_reserved_for(claim, uid) for claim in held)

    def _waits(self, name: str, since: float, seconds: float) -> bool:
        if (left := since + seconds - time.monotonic()) > 0:
            self._waiting_since[name] = since
            self.wake_later(name, left)
        return left > 0
