"""Sends events on a timetable, and times each claim's first committed answer.

The timetable never waits for an answer, and a wait counts from when the claim was due to be sent.
So a stall counts against every claim that it held up.
"""

import asyncio
from array import array
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice
from time import perf_counter
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.wire import layout_of
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import Message
from tallyard.kafka.sender import Outgoing, Sender
from tallyard.kafka.writer_schemas import WriterSchemas

PATIENCE_SECONDS = 60
"""With claims outstanding and no answer for so long, the run is given up."""
MOST_IN_FLIGHT = 10_000
"""Events that the broker has not acknowledged. Beyond that, later ones are late, and it counts."""
_STEP_SECONDS = 0.002


class Planned(NamedTuple):
    message: Outgoing
    claim: str | None
    """The claim whose answer to wait for."""


class Outcome(NamedTuple):
    events: int
    seconds: float
    """From the first send to the last answer."""
    waits_ms: "array[float]"
    """In the order of the answers."""


class OpenLoop:
    def __init__(self, kafka: Connection, sender: Sender, answers: AsyncIterator[list[Message]]):
        """`answers` follows the commands topic. Claims' names must be new to it."""
        self._sender, self._answers, self._schemas = sender, answers, WriterSchemas(kafka)
        self._due: dict[str, float] = {}
        self._sent, self._sending = 0, False

    async def run(
        self, plan: Iterable[Planned], rate: float, advance: Callable[[int], None] = lambda _: None
    ) -> Outcome:
        """`rate` is in events a second."""
        self._sent, self._sending, began = 0, True, perf_counter()
        try:
            async with asyncio.TaskGroup() as tasks:
                reading = tasks.create_task(self._read())
                await self._send(plan, rate, began, tasks, advance)
        except* TallyardError as errors:
            raise errors.exceptions[0] from None
        waits, last_answer = reading.result()
        return Outcome(self._sent, max(last_answer - began, self._sent / rate), waits)

    async def _send(
        self,
        plan: Iterable[Planned],
        rate: float,
        began: float,
        tasks: asyncio.TaskGroup,
        advance: Callable[[int], None],
    ) -> None:
        remaining, in_flight = iter(plan), 0

        async def send(step: list[Planned]) -> None:
            nonlocal in_flight
            await self._sender.send([message for message, _ in step])
            in_flight -= len(step)
            advance(len(step))

        while self._sending:
            await asyncio.sleep(max(_STEP_SECONDS, began + self._sent / rate - perf_counter()))
            due = 1 + (perf_counter() - began) * rate - self._sent
            if (count := int(min(due, 1000, MOST_IN_FLIGHT - in_flight))) < 1:
                continue
            step = list(islice(remaining, count))
            for number, (_, claim) in enumerate(step, self._sent):
                if claim is not None:
                    self._due[claim] = began + number / rate
            self._sent, self._sending = self._sent + len(step), bool(step)
            in_flight += len(step)
            tasks.create_task(send(step))

    async def _read(self) -> tuple["array[float]", float]:
        waits, answered = array("d"), perf_counter()
        heard = answered
        while self._sending or self._due:
            batch, now = await anext(self._answers), perf_counter()
            for message in batch:
                if (due := self._due.pop(self._claim_of(message), None)) is not None:
                    waits.append(1000 * (now - due))
                    heard = answered = now
            if not self._due:
                heard = now
            elif now - heard > PATIENCE_SECONDS:
                raise TallyardError(
                    f"{len(self._due):,} claims had no answer for {PATIENCE_SECONDS} s; "
                    "see whether a worker runs, with `tallyard doctor`"
                )
        return waits, answered

    def _claim_of(self, message: Message) -> str:
        value = message.value or b""
        layout, start = layout_of(value, self._schemas)
        return str(layout.read(value, start).get("claim"))
