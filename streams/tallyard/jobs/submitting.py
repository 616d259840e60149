"""Sends a job's claims, and reads the pool's answer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from tallyard.client import Client
from tallyard.errors import TallyardError
from tallyard.jobs.feed import end_of, rounds
from tallyard.jobs.names import known_pools
from tallyard.jobs.slips import slips
from tallyard.jobs.story import Story
from tallyard.kafka.reader import open_topic, pool_partitions
from tallyard.kafka.topics import ensure_topics
from tallyard.model.events import Cancel, Claim
from tallyard.model.record import Record


@dataclass
class Submission:
    client: Client
    claims: list[Claim]
    story: Story
    rounds: AsyncIterator[Record]

    async def answer(self) -> None:
        """Returns once the pool has taken the job. If it takes only a part, that is cancelled."""
        story = self.story
        while len(story.claims) + len(story.rejects) < len(self.claims):
            story.follow(await anext(self.rounds))
        if story.rejects:
            if story.claims and story.end is None:
                await self.cancel()
            reason = f"the job is rejected: {story.rejects[0].reason}"
            raise TallyardError("; ".join([reason, *await self.slips()]))

    async def slips(self) -> list[str]:
        return list(slips(await known_pools(self.client.kafka), self.claims[0]))

    async def cancel(self) -> None:
        """Another job that has the name is left alone."""
        job = self.claims[0].job
        assert job is not None
        pool = self.claims[0].pool
        await self.client.send(Cancel(pool=pool, job=job.name, submission=job.submission))


@asynccontextmanager
async def submitted(client: Client, claims: list[Claim]) -> AsyncIterator[Submission]:
    """Entered once the broker has the claims. An interrupted submission is cancelled."""
    kafka, pool, job = client.kafka, claims[0].pool, claims[0].job
    assert job is not None
    if (partitions := await pool_partitions(kafka)) is None:
        await ensure_topics(kafka, ("journal",))
    async with open_topic(kafka, "journal", follow=True, partitions=partitions) as journal:
        start = await end_of(journal, pool)
        async with aclosing(rounds(journal, pool, start)) as later:
            submission = Submission(client, claims, Story(job.name, job.submission), later)
            try:
                await client.send(*claims)
            except asyncio.CancelledError:
                await submission.cancel()
                raise
            yield submission
