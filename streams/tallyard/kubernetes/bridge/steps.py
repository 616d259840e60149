"""The life cycle's steps, as writes to the API server."""

import json
import logging
import time
from collections import Counter
from contextlib import suppress

from tallyard.client import Attempt, StepFailed, Steps
from tallyard.client.life_cycle import StepUnfinished
from tallyard.kubernetes.amounts import effective_requests
from tallyard.kubernetes.annotations import DEVICES
from tallyard.kubernetes.bridge.backlog import Backlog
from tallyard.kubernetes.bridge.claims import Claims
from tallyard.kubernetes.bridge.desired import owner_of, resource_claims_of
from tallyard.kubernetes.bridge.outbox import Outbox
from tallyard.kubernetes.bridge.server.api import Api, ApiError, Refused
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import (
    LiveCluster,
    node_of,
    uid_of,
    version_of,
)
from tallyard.kubernetes.bridge.writes.extended_claims import ExtendedClaims, extended_claim_of
from tallyard.kubernetes.bridge.writes.objections import objection
from tallyard.kubernetes.bridge.writes.reports import Reports
from tallyard.kubernetes.bridge.writes.resource_claims import (
    ResourceClaims,
    is_reserved_for,
    undoing,
    unmet_condition,
)
from tallyard.kubernetes.bridge.writes.volumes import VolumeBinder
from tallyard.kubernetes.cluster import Object, dig, key_of, name_of
from tallyard.kubernetes.devices import cards
from tallyard.kubernetes.devices.extended import extended_claim, is_extended_claim
from tallyard.kubernetes.pod_view import Pod
from tallyard.kubernetes.views import view
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Grant, Revoke

log = logging.getLogger(__name__)

_BINDING_TRIES = 4
_RETRY_SECONDS = 5


class _Outdated(StepFailed):
    """The grant is not for the pod as it is now, which is not the pod's concern."""


class PodSteps(Steps):
    # An evicted pod runs on while it terminates. `Claims` releases it when it is gone.
    releases_after_revoke = False

    def __init__(
        self,
        api: Api,
        cluster: LiveCluster,
        ledger: Ledger,
        outbox: Outbox,
        backlog: Backlog,
        claims: Claims,
        reports: Reports,
        outcomes: Counter[str],
    ) -> None:
        self._api, self._cluster, self._ledger, self._outbox = api, cluster, ledger, outbox
        self._backlog, self._claims, self._reports = backlog, claims, reports
        self._resource_claims = ResourceClaims(api, cluster, ledger.inventory)
        self._extended_claims = ExtendedClaims(api, cluster)
        self._volumes = VolumeBinder(api, cluster)
        self._outcomes = outcomes
        self.unfinished: dict[str, str] = {}
        """Pods whose step is to be run again at their next change, each with what it waits for."""

    async def prebind(self, attempt: Attempt) -> None:
        pod = attempt.state["pod"] = self._pod_of(attempt)
        try:
            await self._prepare(attempt)
        except _Outdated:
            raise
        except StepFailed as failure:
            self._outcomes["prebind_failed"] += 1
            self._reports.failed(pod, _failure(attempt, failure))
            raise

    async def bind(self, attempt: Attempt) -> None:
        pod = attempt.state["pod"] = self._pod_of(attempt)
        grant = _grant(attempt)
        try:
            await self._bind(attempt, pod, grant)
        except StepFailed as failure:
            # A Binding without an answer, ours or the last bridge's, must not land after the ack.
            message = _failure(attempt, failure)
            after = await self._reports.write_condition(pod, "SchedulerError", message)
            if not _is_bound_as(after, grant):
                self._outcomes["bind_failed"] += 1
                raise
        self._outcomes["bound"] += 1
        del attempt.state["pod"]
        self._claims.note_bound(attempt.claim, pod)
        message = f"Successfully assigned {attempt.claim} to {grant.node}"
        self._reports.event(pod, "Scheduled", message, is_warning=False)

    async def unreserve(self, attempt: Attempt) -> None:
        if pod := attempt.state.get("pod") or self._cluster.named("Pod", attempt.claim):
            await self.undo(self._current(pod))

    async def revoke(self, attempt: Attempt, deadline: int) -> None:
        if (revoke := self.owed_eviction(attempt.claim)) is None:
            return
        pod = self._pod_of(attempt)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": _identity(pod)}
        eviction["deleteOptions"] = {"preconditions": {"uid": uid_of(pod)}}
        why = f"({revoke.reason})" + (f" for {revoke.gainer}" if revoke.gainer else "")
        try:
            await self._api.write("POST", f"{path_of(pod)}/eviction", eviction)
            outcome = "Evicted", f"Revoked {why}"
            if revoke.gainer:
                await self._reports.mark_preempted(pod, f"revoked {why}")
        except ApiError as error:
            self._claims.wake_later(attempt.claim, _RETRY_SECONDS)
            # A pod that has two disruption budgets gets a 500, however often it is tried.
            is_refused = isinstance(error, Refused) or error.status == 500
            if not is_refused or error.status in (404, 409):
                return
            outcome = "EvictionRefused", f"Revoked {why}, but not evicted: {error}"
        if attempt.state.get("eviction") != outcome:
            attempt.state["eviction"] = outcome
            self._outcomes["evicted" if outcome[0] == "Evicted" else "eviction_refused"] += 1
            self._reports.event(pod, *outcome)

    def owed_eviction(self, name: str) -> Revoke | None:
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if not (pod and live and live.revoked) or owner_of(live.spec) != uid_of(pod):
            return None
        is_roles_limit = live.limit_ms is not None and live.spec.max_run_ms is None
        if live.revoked.reason == "time_limit" and not is_roles_limit:
            return None  # the kubelet ends it, by its own clock and with the proper reason
        is_running = node_of(pod) and not dig(pod, "metadata", "deletionTimestamp")
        return live.revoked if is_running and self._claims.desired.serves(pod) else None

    def leftovers(self, pod: Object, even_unreserved: bool = False) -> list[str]:
        """The pod's ResourceClaims that `undo` would write to."""
        return [
            name
            for name in resource_claims_of(pod)
            if undoing(self._cluster.named("ResourceClaim", name), uid_of(pod), even_unreserved)
        ]

    async def undo(self, pod: Object, even_unreserved: bool = False) -> None:
        """With `even_unreserved`, also clears allocations that no pod uses."""
        names = self.leftovers(pod, even_unreserved)
        if not names or node_of(pod) or node_of(await self._cluster.read_back(pod)):
            return
        for name in names:
            try:
                await self._resource_claims.unreserve(name, uid_of(pod), even_unreserved)
            except StepFailed as failure:
                log.warning("cannot unreserve for pod %s: %s", name_of(pod), failure)
                self._claims.wake_later(name_of(pod), _RETRY_SECONDS)

    def abandoned(self, name: str) -> str | None:
        """The claim of extended resources that a pod still holds though it has ended or gone.

        The controller-manager of 1.34 frees it only once the pod has been deleted and collected.
        """
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if live is None or live.grant is None or (pod and uid_of(pod) == owner_of(live.spec)):
            return None
        held = (self._cluster.named("ResourceClaim", each.name) for each in live.grant.allocations)
        for claim in held:
            if claim and is_extended_claim(claim) and is_reserved_for(claim, owner_of(live.spec)):
                return name_of(claim)
        return None

    async def free_abandoned(self, name: str) -> None:
        if claim := self.abandoned(name):
            try:
                await self._resource_claims.unreserve(
                    claim, owner_of(self._ledger.claims[name].spec)
                )
            except StepFailed as failure:
                log.warning("cannot free the devices of pod %s: %s", name, failure)
                self._claims.wake_later(name, _RETRY_SECONDS)

    async def fence(self, pod: Object) -> None:
        """The last bridge may have an allocation under way. That cannot land once the claim has
        changed, so a claim with the finalizer and no allocation loses the finalizer."""
        for name in resource_claims_of(pod):
            with suppress(StepFailed):
                await self._resource_claims.unprotect(name)

    def _current(self, pod: Object) -> Object:
        """The latest version of this very pod, even if it is gone."""
        known = self._cluster.named("Pod", name_of(pod))
        return known if known and uid_of(known) == uid_of(pod) else pod

    def _pod_of(self, attempt: Attempt) -> Object:
        pod, live = (
            self._cluster.named("Pod", attempt.claim),
            self._ledger.claims.get(attempt.claim),
        )
        if pod is None or live is None or owner_of(live.spec) != uid_of(pod):
            raise _Outdated("the pod is gone")
        return pod

    async def _prepare(self, attempt: Attempt) -> Object:
        """Checks the grant against all that we have seen of the cluster, and writes its devices
        and volumes. Raises StepUnfinished while a controller or a driver has yet to do its part."""
        grant = _grant(attempt)
        self.unfinished.pop(attempt.claim, None)
        await self._backlog.facts_told.wait()
        await self._outbox.until_decided(("Node", grant.node))
        pod = self._pod_of(attempt)
        if node_of(pod):
            return pod
        live, wanted = self._ledger.claims[attempt.claim], self._claims.desired.of(pod)
        if wanted is None or not wanted.is_met_by(live, self._ledger):
            raise _Outdated("the pod has changed")
        if live.grant is None or live.grant.seq != grant.seq:
            raise _Outdated("the attempt is over")
        if reason := objection(self._ledger, live):
            raise StepFailed(reason)
        node = self._ledger.nodes[grant.node].spec
        awaited = await self._prepare_devices(pod, grant) if grant.allocations else None
        if wanted.claim.prebind and pod["spec"].get("volumes"):
            selected = attempt.state.setdefault("selected", set())
            awaited = await self._volumes.bind(pod, node, selected) or awaited
        if awaited:
            self.unfinished[attempt.claim] = awaited
            if attempt.state.get("awaited") != awaited:
                attempt.state["awaited"] = awaited
                message = f"On node {grant.node}, waiting for {awaited}"
                self._reports.event(pod, "WaitingToBind", message, is_warning=False)
            raise StepUnfinished
        # A volume may have come where the node does not reach it.
        now = self._claims.desired.of(pod := self._pod_of(attempt))
        is_met = now is wanted or (now and live.grant and now.is_met_by(live, self._ledger))
        if not is_met:
            raise _Outdated("the pod has changed")
        return pod

    async def _prepare_devices(self, pod: Object, grant: Grant) -> str | None:
        """Returns what the pod still waits for."""
        claimed = [a for a in grant.allocations if all(d.driver != cards.DRIVER for d in a.devices)]
        named = set(resource_claims_of(pod)) - {extended_claim_of(pod)}
        if any(allocation.name not in named for allocation in claimed):
            seen, prefer_dra = view(pod, Pod, "Pod"), grant.claim in self._claims.desired.prefer_dra
            extended = extended_claim(seen, effective_requests(seen), self._cluster, prefer_dra)
            if extended and not await self._extended_claims.make(pod, extended):
                return "the ResourceClaim of its extended resources"
        for allocation in claimed:
            await self._resource_claims.reserve(pod, allocation)
        found = (self._cluster.named("ResourceClaim", allocation.name) for allocation in claimed)
        return next(filter(None, [*map(unmet_condition, found)]), None)

    async def _bind(self, attempt: Attempt, pod: Object, grant: Grant) -> None:
        cause = ""
        for _ in range(_BINDING_TRIES):
            if node_of(pod := await self._prepare(attempt)):
                if _is_bound_as(pod, grant):
                    return
                raise _Outdated(f"the pod is bound to {node_of(pod)} already")
            node = self._ledger.nodes.get(grant.node)
            card = cards.card_annotations(grant, node.spec, time.time_ns()) if node else {}
            try:
                await self._api.write("POST", f"{path_of(pod)}/binding", _binding(pod, grant, card))
                return
            except ApiError as error:
                cause = str(error)
                if isinstance(error, Refused) and error.status != 409:
                    break
                if await self._cluster.read_back(pod) is None:
                    break
        raise StepFailed(cause)


def _grant(attempt: Attempt) -> Grant:
    assert attempt.grant is not None
    return attempt.grant


def _failure(attempt: Attempt, failure: StepFailed) -> str:
    return f"attempt {attempt.number}, on node {attempt.node}, failed: {failure}"


def _identity(pod: Object) -> Object:
    namespace, name = key_of(pod)
    return {"namespace": namespace, "name": name}


def _annotation(grant: Grant) -> str:
    return json.dumps(grant.devices or {}, separators=(",", ":"), sort_keys=True)


def _binding(pod: Object, grant: Grant, annotations: dict[str, str]) -> Object:
    metadata = _identity(pod) | {"uid": uid_of(pod), "resourceVersion": version_of(pod)}
    # A pod made from a copy of another brings that one's devices along.
    if grant.devices or dig(pod, "metadata", "annotations", DEVICES) is not None:
        annotations = annotations | {DEVICES: _annotation(grant)}
    metadata["annotations"] = annotations
    target = {"kind": "Node", "name": grant.node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}


def _is_bound_as(pod: Object | None, grant: Grant) -> bool:
    written = dig(pod, "metadata", "annotations", DEVICES) or "{}"
    return node_of(pod) == grant.node and written == _annotation(grant)
