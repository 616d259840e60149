"""Pods whose gangs can never be whole in the pool go one by one.

That is so once a member has succeeded, and while another scheduler's pods make up the number.
"""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

from tallyard.kubernetes.bridge.desired import DesiredClaims
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, node_of
from tallyard.kubernetes.cluster import Object, dig, key_of
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.pods.gangs import gang_of
from tallyard.kubernetes.views import Untranslatable, view
from tallyard.ledger.gang import GangState
from tallyard.ledger.ledger import Ledger

_GATHERING_SECONDS = 1
"""Most gangs are whole by then, and cost no request."""
_JOB = "batch.kubernetes.io/controller-uid"


class Stragglers:
    def __init__(self, cluster: LiveCluster, ledger: Ledger, desired: DesiredClaims) -> None:
        self._cluster, self._ledger, self._desired = cluster, ledger, desired
        self._suspects: set[str] = set()
        self._has_suspects = asyncio.Event()

    def suspect(self, name: str) -> None:
        """A pod that waits for other members."""
        self._suspects.add(name)
        self._has_suspects.set()

    async def run(self) -> None:
        while await self._has_suspects.wait():
            await asyncio.sleep(_GATHERING_SECONDS)
            self._has_suspects.clear()
            suspects, self._suspects = self._suspects, set()
            self._join_strangers(suspects)
            await self._follow_succeeded(suspects)

    def _join_strangers(self, suspects: set[str]) -> None:
        """As when a rolling update changes a gang's `schedulerName`."""
        lacking = {name: gang for name in suspects if (gang := self._gang_that_lacks(name))}
        namespaces = {name.partition("/")[0] for name in lacking}
        strangers: Counter[str] = Counter()
        for pod in self._cluster.all("Pod") if lacking else ():
            runs = node_of(pod) and not dig(pod, "metadata", "deletionTimestamp")
            if runs and not self._desired.serves(pod) and key_of(pod)[0] in namespaces:
                with suppress(Untranslatable, ValueError):
                    if theirs := gang_of(view(pod, Pod, "Pod"), self._cluster):
                        strangers[theirs["name"]] += 1
        for name, gang in lacking.items():
            if gang.present + strangers[gang.spec.name] >= gang.spec.size:
                self._desired.ungroup(name)

    async def _follow_succeeded(self, suspects: set[str]) -> None:
        by_query: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for name in filter(self._gang_that_lacks, suspects):
            if (pod := self._cluster.named("Pod", name)) and (controller := _controller(pod)):
                job = dig(pod, "metadata", "labels", _JOB)
                by_query[key_of(pod)[0], f"{_JOB}={job}" if job else ""][name] = controller
        for query, controllers in by_query.items():
            finishing = set(map(_controller, await self._cluster.succeeded_pods(*query)))
            for name, controller in controllers.items():
                if controller in finishing and self._gang_that_lacks(name):
                    self._desired.ungroup(name)

    def _gang_that_lacks(self, name: str) -> GangState | None:
        """The waiting pod's gang, if that is not whole."""
        pod, claim = self._cluster.named("Pod", name), self._ledger.waiting.get(name)
        if pod and not node_of(pod) and claim and claim.spec.gang:
            gang = self._ledger.gangs[claim.spec.gang.name]
            return None if gang.is_complete else gang
        return None


def _controller(pod: Object) -> str | None:
    owners = dig(pod, "metadata", "ownerReferences") or ()
    return next((str(owner["uid"]) for owner in owners if owner.get("controller")), None)
