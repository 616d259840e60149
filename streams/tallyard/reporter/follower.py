"""Applies the pool's commands to this node's runs, and releases those that have ended."""

import asyncio
import logging
import time
from contextlib import aclosing

from tallyard.client import Client, CommandStream, LifeCycle
from tallyard.kafka.commands import read_command
from tallyard.kafka.inputs import registry_of
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.model.commands import (
    AnyCommand,
    Bind,
    Grant,
    Pending,
    Prebind,
    Revoke,
    Throttle,
    Unreserve,
)
from tallyard.model.events import Release
from tallyard.model.settings import Settings
from tallyard.reporter.loops import until_one_fails
from tallyard.reporter.machine import Machine
from tallyard.reporter.releases import Releases
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor

log = logging.getLogger(__name__)

_SEARCH_WINDOW = 1024
_SWEEP_S, _RELEASES_S = 0.1, 1.0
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
        self._never_started: list[Release] = []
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
        self._grants, self._never_started, self._caught_up = {}, [], asyncio.Event()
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
            log.warning("the pool's commands end at %d, not %d; going on there", last, position)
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
        registry = registry_of(self._client.kafka)
        async with open_topic(self._client.kafka, "commands") as topic:
            home = partition_of(self._pool, topic.partitions)
            async with aclosing(topic.backwards(home, _SEARCH_WINDOW)) as messages:
                async for message in messages:
                    if (command := read_command(message, registry)).pool == self._pool:
                        return command.seq
        return 0

    async def _read(self, stream: CommandStream, claims: TopicReader, backlog_ends: int) -> None:
        ours = False
        async for first in stream:
            command: AnyCommand | None = first
            while command:
                ours |= self._note(command)
                command = stream.next_fetched()
            # Nothing is started before the backlog is read: it may have been revoked since.
            if (seq := stream.seen[self._pool]) >= backlog_ends:
                await self._carry_out(claims)
                (self._position.set if ours else self._position.set_now_and_then)(seq)
                ours = False
                self._caught_up.set()

    def _note(self, command: AnyCommand) -> bool:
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
            held = command.reason != "node_lost"
            if here and not held:
                self.lost.set()
            if run:
                # The two clocks may differ, so the deadline counts as a length of time.
                self._supervisor.stop(run, max(0, command.deadline - command.time) / 1000, held)
            elif held and waiting:
                key = f"{waiting.seq}-{waiting.time}"
                self._never_started.append(self._release(command.claim, key))
        elif run:
            # It is unreserved, or it has been released and its name is in use again.
            self._supervisor.stop(run, 0, held=False)
        if here and self._run and isinstance(command, Prebind | Bind) and _is_to_run(command):
            self._grants[command.claim] = command
        return here or run is not None

    async def _carry_out(self, claims: TopicReader) -> None:
        await self._client.send(*self._never_started)
        grants, self._grants, self._never_started = self._grants, {}, []
        if grants:
            await self._releases.catch_up(claims)
        for grant in grants.values():
            if grant.claim not in self._releases:
                await self._life_cycle.handle(grant)
                self._life_cycle.forget(grant.claim, self._pool)  # The store has what is needed.

    async def _sweep(self, claims: TopicReader) -> None:
        # A run that ended while no agent ran may have lost its claim's name meanwhile.
        await self._caught_up.wait()
        supervisor, releases_due = self._supervisor, 0.0
        while True:
            # Until its bind is behind the stored position, only the record stops a second start.
            done = self._position.value or 0
            ended = [run for run in supervisor.runs if run.ended and run.record.seq <= done]
            if ended or time.monotonic() >= releases_due:
                await self._stop_released(claims)
                releases_due = time.monotonic() + _RELEASES_S
            held = [run.record for run in ended if run.record.held]
            await self._client.send(*(self._release(each.claim, each.id) for each in held))
            for run in ended:
                supervisor.forget(run)
            await asyncio.sleep(_SWEEP_S)

    async def _stop_released(self, claims: TopicReader) -> None:
        await self._releases.catch_up(claims)
        for run in self._supervisor.runs:
            if run.record.held and run.record.claim in self._releases:
                self._supervisor.stop(run, _RELEASED_GRACE_S, held=False)
        self._releases.acted_on()

    def _release(self, claim: str, key: str) -> Release:
        """With an `id`, sending it twice cannot end a later claim of the same name."""
        return Release(pool=self._pool, claim=claim, id=f"node-release-{key}")


def _is_to_run(grant: Grant) -> bool:
    return bool(grant.command) and not grant.adopted
