"""Steady load on six pools: what the broker acknowledged, and when a pool stood still."""

import asyncio
import threading
import time
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from load.chaos.traffic import SENDER, Traffic
from tallyard.client import Client
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import partition_of
from tallyard.model.events import Claim, Invalid

PARTITIONS = 3
POOLS = ("a", "b", "c", "d", "e", "f")
STEP_SECONDS = 0.5


class Stall(NamedTuple):
    """A claim of the pool was unanswered, or could not be sent, and no command came."""

    pool: str
    start: float
    end: float

    @property
    def seconds(self):
        return self.end - self.start


class Load(threading.Thread):
    """About 20 events a second. One pool's always go to the wrong partition."""

    def __init__(self, kafka, seed):
        super().__init__(daemon=True)
        self.kafka, self.acknowledged, self.stalls, self.error = kafka, {}, [], None
        self.finishing, self.upgraded = threading.Event(), threading.Event()
        self._traffic = {pool: Traffic(pool, seed + n) for n, pool in enumerate(POOLS)}
        self._ids, self._answers = count(), []
        self._unanswered = {pool: set() for pool in POOLS}
        self._waits_since = {}
        home = partition_of(POOLS[0], PARTITIONS)
        self._keys = {POOLS[0]: next(p for p in POOLS if partition_of(p, PARTITIONS) != home)}

    def run(self):
        try:
            asyncio.run(self._run())
        except Exception as error:
            self.error = error

    async def _run(self):
        senders = {name: Sender(replace(self.kafka, sender=name)) for name in (None, SENDER)}
        is_upgraded = False
        async with Client(self.kafka) as client, asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(self._read(client.commands(from_start=True)))
            await self._send(senders, self._of_each(Traffic.set_up))
            while not self.finishing.is_set():
                if self.upgraded.is_set() and not is_upgraded:
                    is_upgraded = True
                    await self._send(senders, self._of_each(Traffic.upgrade))
                answers, self._answers = self._answers, []
                await self._send(senders, answers + self._of_each(Traffic.step))
                await asyncio.sleep(STEP_SECONDS)
            async with asyncio.timeout(120):
                while any(self._unanswered.values()):
                    await asyncio.sleep(0.1)
            reading.cancel()
        for sender in senders.values():
            await sender.close()

    def _of_each(self, step):
        return [
            one | {"pool": pool} for pool, users in self._traffic.items() for one in step(users)
        ]

    async def _read(self, commands):
        async for command in commands:
            pool, now = command.pool, time.time()
            self._answers += [one | {"pool": pool} for one in self._traffic[pool].answer(command)]
            self._unanswered[pool].discard(getattr(command, "claim", None))
            if (since := self._waits_since.pop(pool, now)) < now - 1:
                self.stalls.append(Stall(pool, since, now))
            if self._unanswered[pool]:
                self._waits_since[pool] = now

    async def _send(self, senders, fields):
        events = [event_from(one | {"id": f"e{next(self._ids)}"}) for one in fields]
        for event in events:
            assert not isinstance(event, Invalid), event.reason
            if isinstance(event, Claim):
                self._unanswered[event.pool].add(event.claim)
                self._waits_since.setdefault(event.pool, time.time())
        for name, sender in senders.items():
            if theirs := [event for event in events if event.sender == name]:
                await self._send_as(sender, theirs)

    async def _send_as(self, sender, events):
        messages = [sender.prepare(event) for event in events]
        messages = [m._replace(pool=self._keys.get(m.pool, m.pool)) for m in messages]
        for attempt in range(1, 200):
            try:
                await sender.send(messages)
            except TallyardError:
                await asyncio.sleep(0.5)
            else:
                self.acknowledged |= {event.id: attempt for event in events}
                return
        raise AssertionError("the broker stayed away")
