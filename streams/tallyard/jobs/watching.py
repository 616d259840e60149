"""Follows a job to its end, showing its output and what happens to it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from tallyard.jobs.output import Output
from tallyard.jobs.story import Story
from tallyard.model.commands import JobEnd
from tallyard.model.jobs import task_name
from tallyard.model.record import Record

_POLL_S, _START_PATIENCE_S = 0.1, 15.0


async def watch(
    story: Story, rounds: AsyncIterator[Record], output: Output, say: Callable[[str], None]
) -> JobEnd:
    reading = asyncio.ensure_future(_read_to_end(story, rounds))
    requeues, unstarted_since, warned = len(story.requeues), None, False
    try:
        while not reading.done():
            await asyncio.wait([reading], timeout=_POLL_S)
            output.show_more()
            for each in story.requeues[requeues:]:
                name = task_name(each.job, each.index)
                say(f"{name} was stopped ({each.reason}), and is queued again")
            requeues = len(story.requeues)
            first = next(iter(story.runs.values()), None)
            if first and not (first.files or first.is_over or warned):
                unstarted_since = unstarted_since or time.monotonic()
                if warned := time.monotonic() - unstarted_since > _START_PATIENCE_S:
                    say(
                        f"node {first.bind.node} has not started the job; "
                        "check that `tallyard node --run` is running there"
                    )
        output.finish()
        return reading.result()
    finally:
        reading.cancel()
        await asyncio.wait([reading])


async def _read_to_end(story: Story, rounds: AsyncIterator[Record]) -> JobEnd:
    while story.end is None:
        story.follow(await anext(rounds))
    return story.end
