"""A cancel ends any call to Kafka, wherever it lands, and leaves nothing running."""

import asyncio
import types
from itertools import count

import pytest

from tallyard.client import Client
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.topics import existing_topics
from tests.kafka.helpers import claim, eventually


@types.coroutine
def cancelled_at(wait, work, reached):
    """Runs the coroutine, and cancels the task when it has begun that wait."""
    task, resume, given = asyncio.current_task(), work.send, None

    def cancel():
        reached.append(task.cancel())

    for number in count():
        try:
            awaited = resume(given)
        except StopIteration:
            return
        if number == wait:
            task.get_loop().call_soon(cancel)
        try:
            resume, given = work.send, (yield awaited)
        except BaseException as error:
            resume, given = work.throw, error


async def waits_that_lose_a_cancel(work):
    async def run(wait, reached):
        await cancelled_at(wait, work(), reached)

    lost, before = [], asyncio.all_tasks()
    for wait in count():
        reached = []
        task = asyncio.create_task(run(wait, reached))
        await asyncio.wait([task])
        await eventually(lambda: asyncio.all_tasks() <= before)
        if not any(reached):
            break
        if not task.cancelled():
            lost.append((wait, task.exception()))
    assert task.result() is None and wait > 0
    return lost


async def send(kafka):
    async with Client(kafka) as client:
        await client.send(claim("a"))


async def read_commands(kafka):
    async with Client(kafka) as client:
        assert [one async for one in client.commands(from_start=True, idle=0)] == []


@pytest.mark.parametrize("call", [existing_topics, current_ledgers, send, read_commands])
async def test_no_cancel_is_lost(kafka, client, call):
    assert await waits_that_lose_a_cancel(lambda: call(kafka)) == []
