"""Applies the pool's commands to this node's runs, and releases those that have ended."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress

from tallyard.client import Client, CommandStream, LifeCycle, StepFailed
from tallyard.kafka.commands import read_command
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.commands import (
    AnyCommand,
    Bind,
    Grant,
    Pending,
    Prebind,
    Revoke,
    Throttle,
    UnknownCommand,
    Unreserve,
)
from tallyard.model.events import Ack, Release
from tallyard.model.jobs import Files, Outcome
from tallyard.model.settings import Settings
from tallyard.reporter.launch import Unrunnable
from tallyard.reporter.loops import until_one_fails
from tallyard.reporter.machine import Machine
from tallyard.reporter.outcomes import not_started
from tallyard.reporter.releases import Releases
from tallyard.reporter.run import Run
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor

log = logging.getLogger(__name__)

_SEARCH_WINDOW = 1024
_RELEASES_S = 1.0
_RELEASED_GRACE_S = Settings().grace_ms / 1000


class Follower:
    def __init__(
        self, client: Client, machine: Machine, store: Store, supervisor: Supervisor, run: bool
    ) -> None:
        self._client, self._store, self._supervisor, self._run = client, store, supervisor, run
        self._pool, self._node, self._position = machine.pool, machine.name, store.commands
        self._life_cycle = LifeCycle(client, supervisor)
        self._releases = Releases(client.kafka, machine.pool, store.claims)
        self._grants: dict[str, Prebind | Bind] = {}
        self._answers: list[Ack | Release] = []
        self._acked: set[str] = set()
        """Jobs' runs whose output files the pool has been told of."""
        self._given_up: dict[str, tuple[int, Run]] = {}
        """Claims revoked as `node_lost`, with the deadline."""
        self._caught_up = asyncio.Event()
        self.lost = asyncio.Event()
        """Set when the pool has given this node up."""

    async def find_place(self) -> None:
        """A node that has never run here begins at the end of each topic."""
        await ensure_topics(self._client.kafka, ("claims", "commands"))
        if self._position.value is None:
            self._position.set(await self._last_seq())
        if self._store.claims.value is None:
            async with open_topic(self._client.kafka, "claims") as claims:
                await self._releases.catch_up(claims)

    async def follow(self) -> None:
        backlog_ends = await self._check_place()
        self._grants, self._answers, self._caught_up = {}, [], asyncio.Event()
        if self._position.value == backlog_ends:
            self._caught_up.set()
        after = {self._pool: self._position.value} if self._position.value else {}
        stream = self._client.commands(self._pool, from_start=not after, after=after)
        try:
            async with open_topic(self._client.kafka, "claims") as claims:
                await until_one_fails(self._read(stream, claims, backlog_ends), self._sweep(claims))
        finally:
            await stream.close()

    async def _check_place(self) -> int:
        """Moves the position into what Kafka has now. Returns the pool's last `seq`."""
        last, position = await self._last_seq(), self._position.value or 0
        if last < position:
            log.warning(
                "the pool's last command is number %d, but this node had read up to %d, "
                "so the topic was probably replaced; reading on from its end",
                last,
                position,
            )
            self._supervisor.renumber()
            self._position.set(last)
        elif last > position > 0:
            oldest = self._client.commands(self._pool, from_start=True)
            try:
                expired = (await anext(oldest)).seq - 1
            finally:
                await oldest.close()
            if expired > position:
                log.warning("the pool's commands %d to %d have expired", position + 1, expired)
                self._position.set(expired)
        return last

    async def _last_seq(self) -> int:
        schemas = WriterSchemas(self._client.kafka)
        async with open_topic(self._client.kafka, "commands") as topic:
            home = partition_of(self._pool, topic.partitions)
            async with aclosing(topic.backwards(home, _SEARCH_WINDOW)) as messages:
                async for message in messages:
                    if (command := read_command(message, schemas)).pool == self._pool:
                        return command.seq
        return 0

    async def _read(self, stream: CommandStream, claims: TopicReader, backlog_ends: int) -> None:
        ours = False
        async for first in stream:
            command: AnyCommand | UnknownCommand | None = first
            while command:
                ours |= self._note(command)
                command = stream.next_fetched()
            # Nothing is started before the backlog is read: it may have been revoked since.
            if (seq := stream.seen[self._pool]) >= backlog_ends:
                await self._carry_out(claims)
                (self._position.set if ours else self._position.set_now_and_then)(seq)
                if ours:
                    self._supervisor.news.set()
                ours = False
                self._caught_up.set()

    def _note(self, command: AnyCommand | UnknownCommand) -> bool:
        """Returns whether the command matters here."""
        if not isinstance(command, Grant | Pending | Unreserve | Revoke | Throttle):
            return False
        here = not isinstance(command, Pending) and command.node == self._node
        run = self._supervisor.holder(command.claim, command.seq)
        if isinstance(command, Throttle):
            if run and here:
                self._supervisor.cap(run, command.resources.amounts.get("cpu"))
            return here
        waiting = self._grants.pop(command.claim, None)
        if isinstance(command, Revoke):
            if here:
                self._note_revoke(command, run, waiting)
        elif run:
            # It is unreserved, or it has been released and its name is in use again.
            self._supervisor.stop(run, 0, held=False)
        if here and self._run and isinstance(command, Prebind | Bind) and _is_to_run(command):
            self._grants[command.claim] = command
        return here or run is not None

    def _note_revoke(self, revoke: Revoke, run: Run | None, waiting: Grant | None) -> None:
        """With `node_lost`, the claim has ended, unless it was another member's node. A job's
        release names its attempt, so it is sent in either case; any other waits for a repeat."""
        is_lost = revoke.reason == "node_lost"
        is_job = run.record.is_job if run else bool(waiting and waiting.job)
        held = revoke.reason != "released" and (is_job or not is_lost)
        if is_lost:
            self.lost.set()
        if run:
            # The two clocks may differ, so the deadline counts as a length of time.
            self._supervisor.stop(run, max(0, revoke.deadline - revoke.time) / 1000, held)
            if is_lost and not held:
                self._given_up[revoke.claim] = revoke.deadline, run
        elif held and waiting:
            self._answers.append(self._release_unstarted(waiting, None))
        elif earlier := self._given_up.pop(revoke.claim, None):
            deadline, run = earlier
            run.record.held = deadline == revoke.deadline
            if run.record.held and run not in self._supervisor.runs:
                self._answers.append(self._release(run))

    async def _carry_out(self, claims: TopicReader) -> None:
        grants, self._grants = list(self._grants.values()), {}
        if any(grant.job is None for grant in grants):
            await self._releases.catch_up(claims)
        for grant in grants:
            if grant.sender:
                self._releases.forget(grant.claim)
            if grant.job and isinstance(grant, Bind):
                await self._start_job(grant)
            elif grant.job or grant.claim not in self._releases:
                await self._life_cycle.handle(grant)
                self._life_cycle.forget(grant.claim, self._pool)  # The store has what is needed.
        answers, self._answers = self._answers, []
        await self._client.send(*answers)

    async def _start_job(self, bind: Bind) -> None:
        """If the fault is this node's, the job is tried again, elsewhere if it can."""
        try:
            await self._supervisor.start(bind)
        except StepFailed as failure:
            outcome = not_started(str(failure))
            if isinstance(failure, Unrunnable):
                self._answers.append(self._release_unstarted(bind, outcome))
            else:
                self._answers.append(self._ack(bind.claim, bind.attempt, reason=outcome.detail))

    async def _sweep(self, claims: TopicReader) -> None:
        # A run that ended while no agent ran may have lost its claim's name meanwhile.
        await self._caught_up.wait()
        supervisor, releases_due = self._supervisor, 0.0
        while True:
            supervisor.news.clear()
            # Until its bind is behind the stored position, only the record stops a second start.
            done = self._position.value or 0
            ended = [run for run in supervisor.runs if run.ended and run.record.seq <= done]
            if time.monotonic() >= releases_due or any(not run.record.is_job for run in ended):
                await self._stop_released(claims)
                releases_due = time.monotonic() + _RELEASES_S
            acks = self._new_acks()
            await self._client.send(
                *acks.values(), *(self._release(run) for run in ended if run.record.held)
            )
            self._acked.update(acks)
            for run in ended:
                supervisor.forget(run)
                self._acked.discard(run.record.id)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELEASES_S):
                    await supervisor.news.wait()

    async def _stop_released(self, claims: TopicReader) -> None:
        """A job that someone releases is revoked instead, so this is about other claims."""
        await self._releases.catch_up(claims)
        for run in self._supervisor.runs:
            if run.record.held and not run.record.is_job and run.record.claim in self._releases:
                self._supervisor.stop(run, _RELEASED_GRACE_S, held=False)
        self._releases.acted_on()

    def _new_acks(self) -> dict[str, Ack]:
        """A job's bind is acked once its output files are known."""
        acks = {}
        for run in self._supervisor.live():
            record = run.record
            is_due = record.is_job and record.held and record.id not in self._acked
            if is_due and record.attempt and (files := run.files()):
                acks[record.id] = self._ack(record.claim, record.attempt, files=files)
        return acks

    def _ack(
        self, claim: str, attempt: int, reason: str | None = None, files: Files | None = None
    ) -> Ack:
        return Ack(
            pool=self._pool,
            claim=claim,
            attempt=attempt,
            step="bind",
            ok=reason is None,
            reason=reason,
            files=files,
        )

    def _release(self, run: Run) -> Release:
        """With an `id`, sending it twice cannot end a later claim of the same name."""
        record = run.record
        return Release(
            pool=self._pool,
            id=f"node-release-{record.id}",
            claim=record.claim,
            attempt=record.attempt,
            outcome=run.outcome(),
        )

    def _release_unstarted(self, grant: Grant, outcome: Outcome | None) -> Release:
        return Release(
            pool=self._pool,
            id=f"node-release-{grant.seq}-{grant.time}",
            claim=grant.claim,
            attempt=grant.attempt,
            outcome=outcome,
        )


def _is_to_run(grant: Grant) -> bool:
    return bool(grant.command) and not grant.adopted
