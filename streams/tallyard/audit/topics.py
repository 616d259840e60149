"""Audits the topics, a partition at a time, while workers may be writing to them."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing

from tallyard.audit.archived import ArchivedCommands
from tallyard.audit.archived_inputs import ArchivedInputs
from tallyard.audit.auditor import Auditor, placed
from tallyard.audit.commands import PublishedCommands, commands_check
from tallyard.audit.cursor import Cursor, patiently
from tallyard.audit.files import follow_files
from tallyard.audit.forwarding import Forwarding
from tallyard.audit.inputs import JournalledInputs, Shared, inputs_check
from tallyard.audit.lanes import Loss, survey
from tallyard.audit.snapshots import round_of_snapshot
from tallyard.audit.verdict import Unsound, Verdict
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Damaged, Snapshot
from tallyard.formats.text import Path
from tallyard.history.journal import Journal
from tallyard.history.topics import oldest
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries, read_snapshots
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.network.partition_reader import PartitionReader
from tallyard.kafka.positions import COMMANDS, Positions, retained_by
from tallyard.kafka.reader import TopicMissing, TopicReader, open_topic, spans
from tallyard.kafka.topics import existing_topics, missing_text, partition_of, plain_client
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import INPUT_TOPICS
from tallyard.model.record import Record


def audit_topics(
    kafka: Connection, archives: Sequence[Path] = (), auditor: Auditor | None = None
) -> Verdict:
    """`archives` hold the rounds that were trimmed, the oldest first."""
    auditor, fault = auditor or Auditor(), None
    tally: Counter[str] = Counter()
    gaps: list[Loss] = []
    try:
        follow_files(auditor, archives)
        lasts = {name: (p.last_round, p.ledger.command_seq) for name, p in auditor.pools.items()}
        archived = ArchivedCommands(lasts)
        earlier = Journal(files=tuple(archives))
        with ExitStack() as kept:
            inputs = asyncio.run(_follow_topics(kafka, auditor, archived, tally, gaps, kept))
            archived.check(earlier.records(), kafka.topic("commands"))
            inputs.check(earlier.records())
        auditor.finish()
    except Unsound as unsound:
        fault = unsound.fault
    return auditor.verdict(fault, [commands_check(tally, gaps), inputs_check(tally, gaps)])


async def _follow_topics(
    kafka: Connection,
    auditor: Auditor,
    archived: ArchivedCommands,
    tally: Counter[str],
    gaps: list[Loss],
    kept: ExitStack,
) -> ArchivedInputs:
    """Returns the inputs that are left for the archives to account for; `kept` closes them."""

    def next_round(pool: str) -> int:
        return auditor.pools[pool].last_round + 1 if pool in auditor.pools else 1

    async with AsyncExitStack() as stack:
        journal = await stack.enter_async_context(open_topic(kafka, "journal"))
        snapshots = await stack.enter_async_context(open_topic(kafka, "snapshots"))
        topics = await existing_topics(kafka, None)
        for kind in ("commands", *INPUT_TOPICS):
            if kind not in topics:
                raise TopicMissing(missing_text(kafka, kind))
        reader = PartitionReader(await stack.enter_async_context(plain_client(kafka)))
        forwarding = stack.enter_context(closing(Forwarding(kafka, reader)))
        count, schemas = journal.partitions, WriterSchemas(kafka)
        shared = Shared(kafka, count, reader, schemas, forwarding, tally, gaps, next_round)
        earlier = kept.enter_context(closing(ArchivedInputs(set(auditor.pools), shared)))
        for number in range(count):
            await _Partition(number, journal, snapshots, auditor, shared).follow(
                topics, archived, earlier
            )
        await forwarding.check(next_round)
    return earlier


class _Partition:
    def __init__(
        self,
        number: int,
        journal: TopicReader,
        snapshots: TopicReader,
        auditor: Auditor,
        shared: Shared,
    ) -> None:
        self._number, self._auditor, self._shared = number, auditor, shared
        self._journal, self._snapshots = journal, snapshots
        self._place = f"{journal.topic} partition {number}"
        self._saved: dict[tuple[str, int], bytes] = {}
        self._position = 0
        self._trimmed = False

    async def follow(
        self, topics: Mapping[str, Topic], archived: ArchivedCommands, earlier: ArchivedInputs
    ) -> None:
        kafka, number = self._shared.kafka, self._number
        # In this order: every snapshot and command that is seen has its round committed already.
        snapshots = [s async for s in read_snapshots(self._snapshots, number)]
        published = (await spans(kafka, ["commands"], number))["commands"]
        self._position = (await self._journal.starts())[number]
        end = (await self._journal.ends())[number]
        self._trimmed = self._position > 0
        if self._trimmed:
            await self._start_from_snapshot()
        self._expect(snapshots)
        at_start = (Positions.of(s) for s in snapshots if s.journal_offset == self._position)
        start = next(at_start, None) if self._trimmed else Positions()
        lanes = await survey(kafka, topics, self._journal, number, self._position, start)
        self._shared.gaps.extend(lanes.gaps)
        inputs = JournalledInputs(number, lanes, start, self._shared)
        place = kafka.topic("commands"), number
        cursor = Cursor(self._shared.reader, place, published.start, published.stop)
        pools = {name: self._auditor.pools[name].ledger for name in self._pools()}
        floors = {name: ledger.command_seq for name, ledger in pools.items() if self._trimmed}
        commands = PublishedCommands(
            cursor,
            published.start > 0,
            lanes.replacements[COMMANDS],
            floors,
            archived,
            self._shared.schemas,
            self._shared.tally,
        )
        with placed(self._place):
            with self._auditor.part(pools, self._place):
                await self._read_to_end(end, published.stop, commands, inputs)
            inputs.finish()
            for pool, seq in sorted(self._saved):
                reason = f"the journal ends before it, but a snapshot was taken after round {seq}"
                raise Unsound("snapshots", pool, self._shared.next_round(pool), reason)
        await self._look_back(inputs, earlier)

    async def _look_back(self, inputs: JournalledInputs, earlier: ArchivedInputs) -> None:
        kafka, lanes = self._shared.kafka, [lane for lane, span in inputs.earlier.items() if span]
        # More may have expired meanwhile.
        for lane, retained in (await retained_by(kafka, lanes)).items():
            place = kafka.topic(lane.kind), lane.partition
            cursor = Cursor(self._shared.reader, place, retained.start, inputs.earlier[lane].stop)
            await earlier.read(lane.kind, cursor)
        self._shared.tally["expired inputs"] -= sum(earlier.match(*each) for each in inputs.opening)

    async def _read_to_end(
        self, end: int, published_end: int, commands: PublishedCommands, inputs: JournalledInputs
    ) -> None:
        surplus = None
        async for _ in patiently():
            await self._read(end, commands, inputs)
            if not (surplus := await commands.surplus(published_end, self._shared.next_round)):
                return
            end = (await self._journal.ends())[self._number]
        raise surplus or AssertionError

    async def _read(self, end: int, commands: PublishedCommands, inputs: JournalledInputs) -> None:
        span = {self._number: self._position}, {self._number: end}
        try:
            async with aclosing(read_entries(self._journal, *span)) as entries:
                async for _, offset, item in entries:
                    if not isinstance(item, Checkpoint):
                        if self._follow_round(item, offset) or not self._trimmed:
                            await commands.follow(item)
                        inputs.follow(item)
                    else:
                        commands.checkpoint(item)
                        await inputs.checkpoint(item)
        except Damaged as error:
            place, _, reason = str(error).partition(": ")
            raise self._auditor.unreadable(place, reason, self._pools()) from None
        self._position = max(self._position, end)

    def _follow_round(self, record: Record, offset: int) -> bool:
        place, pools = f"{self._place} offset {offset}", self._auditor.pools
        if record.pool not in pools or record.seq == 1:
            home = partition_of(record.pool, self._shared.partitions)
            if home != self._number:
                reason = f"its pool lives on partition {home}"
                raise Unsound("chain", record.pool, record.seq, reason, place)
        is_new = self._auditor.follow(record, place)
        if is_new and (saved := self._saved.pop((record.pool, record.seq), None)):
            self._check_snapshot(record.pool, saved)
        return is_new

    def _check_snapshot(self, pool: str, saved: bytes) -> None:
        place = f"{self._snapshots.topic} partition {self._number}"
        with placed(place):
            self._auditor.check_snapshot(pool, saved, place)

    async def _start_from_snapshot(self) -> None:
        try:
            _, ledgers = await oldest(self._snapshots, self._number, self._position, None)
        except TallyardError:
            return  # Unless archives cover them, the first record shows which rounds are missing.
        for name, ledger in ledgers.items():
            if name not in self._auditor.pools:
                self._auditor.start_from(ledger)

    def _expect(self, snapshots: list[Snapshot]) -> None:
        for snapshot in reversed(snapshots):
            for pool, saved in snapshot.ledgers.items():
                seq, audit = round_of_snapshot(saved) or 0, self._auditor.pools.get(pool)
                if seq >= self._shared.next_round(pool):
                    self._saved[pool, seq] = saved
                elif audit and seq == audit.last_round >= audit.first_round:
                    self._check_snapshot(pool, saved)

    def _pools(self) -> list[str]:
        count = self._shared.partitions
        return [name for name in self._auditor.pools if partition_of(name, count) == self._number]
