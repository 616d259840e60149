"""Reads the journal from near its end, so that the cost follows a job's age, not the pool's."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import chain

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Chunk, unpack
from tallyard.jobs.names import USUAL_POOL, home_of, job_names, known_pools, with_nearest
from tallyard.jobs.story import Story
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import partition_of
from tallyard.model.record import Record
from tallyard.model.values import excerpt

_FIRST_WINDOW, _GROWTH = 256, 8


async def rounds(
    journal: TopicReader, pool: str, start: int, end: int | None = None
) -> AsyncGenerator[Record]:
    home = partition_of(pool, journal.partitions)
    ends = None if end is None else {home: end}
    async with aclosing(read_entries(journal, {home: start}, ends)) as entries:
        async for entry in entries:
            if isinstance(entry.item, Record) and entry.item.pool == pool:
                yield entry.item


async def end_of(journal: TopicReader, pool: str) -> int:
    return (await journal.ends())[partition_of(pool, journal.partitions)]


async def find_story(kafka: Connection, pool: str | None, name: str) -> tuple[Story, int]:
    """The latest job of that name, and the offset from which to follow it. With no pool, the
    usual one is tried first, since that needs no ledger."""
    story, end = await _read_back(kafka, pool or USUAL_POOL, name)
    if story.first is None:
        pools = await known_pools(kafka, pool)
        if pool is None and (home := home_of(pools, name)) and home.pool != USUAL_POOL:
            story, end = await _read_back(kafka, home.pool, name)
    if story.first is None:
        missing = f"the journal has no job {excerpt(name)}" + (
            f" of pool {excerpt(pool)}" if pool else ""
        )
        if home_of(pools, name):
            raise TallyardError(
                f"{missing}; either that is a claim or gang outside any job, which has no output "
                "to show, or the job's records were archived"
            )
        others = chain(story.other_names, job_names(pools.values()))
        otherwise = "`tallyard queue --ended` lists past jobs"
        raise TallyardError(with_nearest(missing, name, others, otherwise))
    return story, end


async def _read_back(kafka: Connection, pool: str, name: str) -> tuple[Story, int]:
    async with open_topic(kafka, "journal") as journal:
        first = (await journal.starts())[partition_of(pool, journal.partitions)]
        end, window = await end_of(journal, pool), _FIRST_WINDOW
        while True:
            story, start = Story(name), max(first, end - window)
            async for record in rounds(journal, pool, await _align(journal, pool, start, end), end):
                story.follow(record)
            if story.is_whole or start == first:
                return story, end
            window *= _GROWTH


async def _align(journal: TopicReader, pool: str, start: int, end: int) -> int:
    """The first offset that is not in the middle of a round."""
    home = partition_of(pool, journal.partitions)
    async with aclosing(journal.batches({home: start}, {home: end})) as batches:
        async for batch in batches:
            for message in batch:
                if not isinstance(found := unpack(message.value), Chunk) or not found.part:
                    return message.offset
    return end
