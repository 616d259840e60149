"""One term as the active bridge: from taking over the ledger until the Lease or Kafka is lost."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from tallyard.client import LifeCycle
from tallyard.kubernetes.bridge.backlog import GROUPS, Backlog
from tallyard.kubernetes.bridge.claims import Claims
from tallyard.kubernetes.bridge.desired import owner_of
from tallyard.kubernetes.bridge.outbox import Outbox, is_from_a_bridge
from tallyard.kubernetes.bridge.server.api import Api
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, Queries, node_of
from tallyard.kubernetes.bridge.status import Census, Status
from tallyard.kubernetes.bridge.steps import PodSteps
from tallyard.kubernetes.bridge.supply import Supply, SupplyEvent
from tallyard.kubernetes.bridge.waiting.pods import WaitingPods
from tallyard.kubernetes.bridge.work_queue import WorkQueue
from tallyard.kubernetes.bridge.writes.pod_groups import PodGroups
from tallyard.kubernetes.bridge.writes.reports import Reports
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import (
    AnyCommand,
    Bind,
    Grant,
    Pending,
    Prebind,
    Reject,
    Revoke,
    Unreserve,
)
from tallyard.model.events import Claim, JournalEvent, NodeDown, Release
from tallyard.model.notes import DropHold, Hold, NodeSilent
from tallyard.model.record import Record

log = logging.getLogger(__name__)

_PODS_FOR_A_REPORTER = 8


@dataclass(frozen=True)
class Settings:
    pool: str
    scheduler_name: str
    node_selector: str
    lease_namespace: str
    lease_seconds: int
    concurrency: int
    confine_roles: bool
    ignored_fields: frozenset[str]


class Term:
    def __init__(
        self,
        api: Api,
        queries: Queries,
        ledger: Ledger,
        outbox: Outbox,
        settings: Settings,
        status: Status,
    ) -> None:
        self._queries, self._ledger, self._outbox, self._settings = (
            queries,
            ledger,
            outbox,
            settings,
        )
        name = settings.scheduler_name
        self._cluster = cluster = LiveCluster(api, queries)
        cluster.confines_roles, cluster.ignored_fields = (
            settings.confine_roles,
            settings.ignored_fields,
        )
        self._status = status
        self._backlog = backlog = Backlog()
        self._supply = Supply(cluster, ledger, outbox, backlog)
        self._claims = claims = Claims(cluster, ledger, outbox, backlog, self._supply, name)
        self._reports = Reports(api, cluster, name, self._is_placed)
        self._steps = PodSteps(
            api, cluster, ledger, outbox, backlog, claims, self._reports, status.outcomes
        )
        self._waiting = WaitingPods(cluster, ledger, claims.desired, self._reports)
        self._pod_groups = PodGroups(api, cluster, name)
        self._life_cycle = LifeCycle(outbox, self._steps)
        self._work = WorkQueue(claims.resume)

    async def run(self, records: AsyncIterator[Record | None]) -> None:
        """`records` changes the ledger as it yields them. Ends only in an ExceptionGroup."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for kind in self._queries:
                    tasks.create_task(self._cluster.follow(kind))
                await self._cluster.until_listed()
                await self._take_over()
                tasks.create_task(self._outbox.run())
                tasks.create_task(self._backlog.run(self._compare))
                tasks.create_task(self._waiting.follow_news())
                tasks.create_task(self._waiting.sweep())
                tasks.create_task(self._waiting.stragglers.run())
                tasks.create_task(self._pod_groups.run())
                for number in range(self._settings.concurrency):
                    tasks.create_task(self._work.work())
                    if number % _PODS_FOR_A_REPORTER == 0:
                        tasks.create_task(self._reports.work())
                settings, self._status.census = self._settings, self._census
                log.info("ready: pool %s serves pods of %s", settings.pool, settings.scheduler_name)
                async for record in records:
                    if record is not None:
                        self._follow(record)
        finally:
            self._status.census = None
            self._claims.end()

    def _census(self) -> Census:
        return Census(len(self._claims.desired.waiting()), len(self._backlog), len(self._work))

    async def _take_over(self) -> None:
        for name in self._claims.desired.waiting():
            if pod := self._cluster.named("Pod", name):
                await self._steps.fence(pod)
        self._supply.begin()
        self._claims.begin()
        for live in self._ledger.claims.values():
            if isinstance(live.grant, Prebind | Bind) and not live.acked:
                self._apply(live.grant)

    def _is_placed(self, name: str) -> bool:
        return name in self._ledger.claims and name not in self._ledger.waiting

    def _compare(self, kind: str, name: str) -> None:
        if kind == GROUPS:
            self._claims.compare_groups(name)
        elif kind != "Pod":
            self._supply.compare(kind, name)
        elif name in self._work.busy or self._outbox.is_undecided((kind, name)):
            self._claims.put_off(name)
        else:
            self._claims.compare(name)
            if self._outbox.is_undecided((kind, name)):
                return
            if name in self._work:
                self._claims.put_off(name)
            else:
                self._catch_up(name)

    def _catch_up(self, name: str) -> None:
        """Starts what the ledger's state calls for, whether or not we saw the command."""
        pod, live = self._cluster.named("Pod", name), self._ledger.claims.get(name)
        if self._steps.unfinished.pop(name, None) and live and live.grant and not live.acked:
            self._apply(live.grant)
        if self._steps.abandoned(name):
            self._work.add(name, partial(self._steps.free_abandoned, name))
        if revoke := self._steps.owed_eviction(name):
            self._work.add(name, partial(self._life_cycle.handle, revoke))
        elif live is None:
            self._life_cycle.forget(name, self._ledger.pool)
        if (
            pod
            and not node_of(pod)
            and self._claims.desired.serves(pod)
            and not self._is_placed(name)
        ):
            # As kube-scheduler does, free an unused allocation that pins a pod where it cannot go.
            is_stuck = live is not None and live.retry_at is None and not live.spec.blocked
            if self._steps.leftovers(pod, is_stuck):
                self._work.add(name, partial(self._steps.undo, pod, is_stuck))

    def _follow(self, record: Record) -> None:
        for event in record.events:
            self._hear(event)
        self._claims.retry_rejected(record.events)
        for note in record.notes:
            if isinstance(note, NodeSilent):
                self._supply.overhear(NodeDown(pool=record.pool, node=note.node))
            elif isinstance(note, Hold | DropHold):
                self._waiting.hear(note.claim)
        for command in record.commands:
            if isinstance(command, Reject):
                self._rejected(record.events[command.event :], command.reason)
            else:
                self._apply(command)

    def _hear(self, event: JournalEvent) -> None:
        if isinstance(event, Release):
            self._claims.wake(event.claim)
        if self._outbox.is_own(event):
            for kind, name in self._outbox.decided(event):
                if kind == "Pod":
                    self._claims.resume(name)
        elif isinstance(event, Claim):
            self._claims.wake(event.claim)
        elif isinstance(event, SupplyEvent) and event.sender is None:
            self._supply.overhear(event)

    def _rejected(self, events: Sequence[JournalEvent], reason: str) -> None:
        """The first of these events was, and the others followed it in its round."""
        if not self._outbox.is_own(event := events[0]):
            return
        is_by_gang = reason.startswith("gang:")
        if isinstance(event, Claim) and is_by_gang and any(type(e) is Release for e in events):
            # The members that it disagreed with may have gone since, as when all change their size.
            self._claims.wake(event.claim)
            return
        if isinstance(event, Claim):
            self._claims.note_rejected(event)
        if isinstance(event, Claim) and event.adopt is None:
            self._reports.unschedulable(event.claim, owner_of(event), f"refused: {reason}")
        else:
            log.warning("the pool rejected an event: %s", reason)

    def _apply(self, command: AnyCommand | Grant) -> None:
        if not isinstance(command, Prebind | Bind | Unreserve | Revoke | Pending):
            return
        name = command.claim
        live = self._ledger.claims.get(name)
        if live is not None and not is_from_a_bridge(live.spec):
            return
        if isinstance(command, Prebind | Bind) and not command.adopted:
            self._work.add(name, partial(self._carry_out, command))
            return
        if isinstance(command, Unreserve):
            self._work.add(name, partial(self._life_cycle.handle, command))
        elif isinstance(command, Pending) and live and live.spec.adopt is None:
            self._waiting.hear(name, command)
        self._claims.wake(name)

    async def _carry_out(self, grant: Prebind | Bind) -> None:
        """Skips a grant that has been overtaken, or whose claim we have released."""
        live = self._ledger.claims.get(grant.claim)
        is_current = live is not None and live.grant is not None and live.grant.seq == grant.seq
        if is_current and not self._outbox.is_undecided(("Pod", grant.claim)):
            await self._life_cycle.handle(grant)
