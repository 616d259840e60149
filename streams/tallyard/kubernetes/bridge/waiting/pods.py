"""Looks after pods that the pool leaves waiting: keeps their messages current, and tries the
other ways that some of them have."""

import asyncio
import time
from collections.abc import Hashable

from tallyard.kubernetes.bridge.desired import DesiredClaims, owner_of
from tallyard.kubernetes.bridge.outbox import is_from_a_bridge
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster
from tallyard.kubernetes.bridge.waiting.census import HAS_ROOM
from tallyard.kubernetes.bridge.waiting.messages import Messages, Word
from tallyard.kubernetes.bridge.waiting.stragglers import Stragglers
from tallyard.kubernetes.bridge.writes.reports import Reports
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Pending

_SWEEP_SECONDS = 1
_REST_FOR_WORK = 50
"""A sweep takes a fiftieth of the time at most, however large the backlog."""
_SLICE_SECONDS = 0.02


class WaitingPods:
    def __init__(
        self, cluster: LiveCluster, ledger: Ledger, desired: DesiredClaims, reports: Reports
    ) -> None:
        self._cluster, self._ledger, self._desired = cluster, ledger, desired
        self._reports = reports
        self.stragglers = Stragglers(cluster, ledger, desired)
        self._messages = Messages(ledger)
        self._told: dict[ClaimState, Hashable] = {}
        self._news: dict[str, Word | None] = {}
        """Pods to be looked at before the next sweep, each with what the pool said of it."""
        self._has_news = asyncio.Event()

    def hear(self, name: str, pending: Pending | None = None) -> None:
        version = self._ledger.shape_version
        self._news[name] = Word(pending.reason, pending.detail, version) if pending else None
        self._has_news.set()

    async def follow_news(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            news, self._news = self._news, {}
            await self._look_at(news)

    async def sweep(self) -> None:
        ledger, seen, worked = self._ledger, None, 0.0
        while True:
            await asyncio.sleep(max(_SWEEP_SECONDS, _REST_FOR_WORK * worked))
            worked = 0
            # An estimated start can pass without a round.
            if seen != (seen := (ledger.round_seq, time.time() // 60)):
                began = time.thread_time()
                self._told = {c: gist for c, gist in self._told.items() if self._waits(c)}
                self._messages.starts.refresh(round(1000 * time.time()))
                worked = time.thread_time() - began
                worked += await self._look_at(dict.fromkeys(ledger.waiting))

    async def _look_at(self, pods: dict[str, Word | None]) -> float:
        """Returns the processor time that it took."""
        worked, began = 0.0, time.thread_time()
        for name, said in pods.items():
            if (claim := self._ledger.waiting.get(name)) and self._waits(claim):
                self._tell(claim, said)
            if (spent := time.thread_time() - began) > _SLICE_SECONDS:
                await asyncio.sleep(_SLICE_SECONDS / 20)
                worked, began = worked + spent, time.thread_time()
        return worked + time.thread_time() - began

    def _waits(self, claim: ClaimState) -> bool:
        """One that is about to be tried again keeps the message of its failure."""
        is_ours = is_from_a_bridge(claim.spec) and claim.spec.adopt is None
        return is_ours and self._ledger.waiting.get(claim.name) is claim and claim.retry_at is None

    def _tell(self, claim: ClaimState, said: Word | None) -> None:
        verdict = self._messages.verdict(claim)
        if verdict.causes and HAS_ROOM not in verdict.causes and self._switch_to_room(claim):
            return
        if said is not None or self._told.get(claim) != verdict.gist():
            self._told[claim] = verdict.gist()
            if verdict.reason == "gang":
                self.stragglers.suspect(claim.name)
            message = self._messages.with_word(verdict, said).message()
            self._reports.unschedulable(claim.name, owner_of(claim.spec), message, verdict.node)

    def _switch_to_room(self, claim: ClaimState) -> bool:
        """Between a device plug-in and DRA, where both serve the pod's extended resource."""
        pod = self._cluster.named("Pod", claim.name)
        other = pod and self._desired.alternative(pod)
        if not other or HAS_ROOM not in self._messages.censuses.of(ClaimState(other, 0, 0)).causes:
            return False
        self._desired.switch(claim.name)
        return True
