"""The life cycle's steps, as writes to the API server."""

import json
import logging
from contextlib import suppress

from tallyard.client import Attempt, LifeCycle, StepFailed, Steps
from tallyard.kubernetes.annotations import DEVICES
from tallyard.kubernetes.bridge.api import Api, ApiError, Refused
from tallyard.kubernetes.bridge.backlog import Backlog
from tallyard.kubernetes.bridge.claims import Claims
from tallyard.kubernetes.bridge.live_cluster import (
    LiveCluster,
    node_of,
    path_of,
    uid_of,
    version_of,
)
from tallyard.kubernetes.bridge.objections import objection
from tallyard.kubernetes.bridge.outbox import Outbox
from tallyard.kubernetes.bridge.reports import Reports
from tallyard.kubernetes.bridge.resource_claims import ResourceClaims, undoing
from tallyard.kubernetes.bridge.wishes import owner_of, resource_claims_of
from tallyard.kubernetes.cluster import Object, dig, key_of, name_of
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Grant, Revoke

log = logging.getLogger(__name__)

_BINDING_TRIES = 4
_RETRY_SECONDS = 5


class PodLifeCycle(LifeCycle):
    async def _stopped(self, revoke: Revoke) -> None:
        """An evicted pod runs on while it terminates. `Claims` releases it when it is gone."""


class _Outdated(StepFailed):
    """The grant is not for the pod as it is now, which is not the pod's concern."""


class PodSteps(Steps):
    def __init__(
        self,
        api: Api,
        cluster: LiveCluster,
        ledger: Ledger,
        outbox: Outbox,
        backlog: Backlog,
        claims: Claims,
        reports: Reports,
    ) -> None:
        self._api, self._cluster, self._ledger, self._outbox = api, cluster, ledger, outbox
        self._backlog, self._claims, self._reports = backlog, claims, reports
        self._resource_claims = ResourceClaims(api, cluster)

    async def prebind(self, attempt: Attempt) -> None:
        pod = attempt.state["pod"] = self._pod_of(attempt)
        try:
            await self._prepare(attempt)
        except _Outdated:
            raise
        except StepFailed as failure:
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
                raise
        del attempt.state["pod"]
        self._claims.note_bound(attempt.claim, pod)
        message = f"Successfully assigned {attempt.claim} to {grant.node}"
        self._reports.event(pod, "Scheduled", message, is_warning=False)

    async def unreserve(self, attempt: Attempt) -> None:
        if pod := attempt.state.get("pod") or self._cluster.named("Pod", attempt.claim):
            await self.undo(pod)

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
        except ApiError as error:
            self._claims.wake_later(attempt.claim, _RETRY_SECONDS)
            # A pod that has two disruption budgets gets a 500, however often it is tried.
            is_refused = isinstance(error, Refused) or error.status == 500
            if not is_refused or error.status in (404, 409):
                return
            outcome = "EvictionRefused", f"Revoked {why}, but not evicted: {error}"
        if attempt.state.get("eviction") != outcome:
            attempt.state["eviction"] = outcome
            self._reports.event(pod, *outcome)

    def owed_eviction(self, name: str) -> Revoke | None:
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if not (pod and live and live.revoked) or owner_of(live.spec) != uid_of(pod):
            return None
        is_running = node_of(pod) and not dig(pod, "metadata", "deletionTimestamp")
        return live.revoked if is_running and self._claims.wishes.serves(pod) else None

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

    async def fence(self, pod: Object) -> None:
        """The last bridge may have an allocation under way. That cannot land once the claim has
        changed, so a claim with the finalizer and no allocation loses the finalizer."""
        for name in resource_claims_of(pod):
            with suppress(StepFailed):
                await self._resource_claims.unprotect(name)

    def _pod_of(self, attempt: Attempt) -> Object:
        pod, live = (
            self._cluster.named("Pod", attempt.claim),
            self._ledger.claims.get(attempt.claim),
        )
        if pod is None or live is None or owner_of(live.spec) != uid_of(pod):
            raise _Outdated("the pod is gone")
        return pod

    async def _prepare(self, attempt: Attempt) -> Object:
        """Checks the grant against all that we have seen of the cluster, and writes its devices."""
        grant = _grant(attempt)
        await self._backlog.facts_told.wait()
        await self._outbox.until_decided(("Node", grant.node))
        pod = self._pod_of(attempt)
        if node_of(pod):
            return pod
        live, wish = self._ledger.claims[attempt.claim], self._claims.wishes.of(pod)
        if wish is None or not wish.is_met_by(live):
            raise _Outdated("the pod has changed")
        if live.grant is None or live.grant.seq != grant.seq:
            raise _Outdated("the attempt is over")
        if reason := objection(self._ledger, live):
            raise StepFailed(reason)
        for allocation in grant.allocations:
            await self._resource_claims.reserve(pod, allocation)
        return pod

    async def _bind(self, attempt: Attempt, pod: Object, grant: Grant) -> None:
        cause = ""
        for _ in range(_BINDING_TRIES):
            if node_of(pod := await self._prepare(attempt)):
                if _is_bound_as(pod, grant):
                    return
                raise _Outdated(f"the pod is bound to {node_of(pod)} already")
            try:
                await self._api.write("POST", f"{path_of(pod)}/binding", _binding(pod, grant))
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


def _binding(pod: Object, grant: Grant) -> Object:
    metadata = _identity(pod) | {"uid": uid_of(pod), "resourceVersion": version_of(pod)}
    # A pod made from a copy of another brings that one's devices along.
    if grant.devices or dig(pod, "metadata", "annotations", DEVICES) is not None:
        metadata["annotations"] = {DEVICES: _annotation(grant)}
    target = {"kind": "Node", "name": grant.node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}


def _is_bound_as(pod: Object | None, grant: Grant) -> bool:
    written = dig(pod, "metadata", "annotations", DEVICES) or "{}"
    return node_of(pod) == grant.node and written == _annotation(grant)
