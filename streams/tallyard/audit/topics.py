"""Audits the topics, a partition at a time, while workers may be writing to them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing

from tallyard.audit.archived import ArchivedCommands
from tallyard.audit.archived_inputs import ArchivedInputs
from tallyard.audit.auditor import Auditor, placed
from tallyard.audit.commands import PublishedCommands, commands_check
from tallyard.audit.cursor import Cursor, patiently
from tallyard.audit.files import follow_files
from tallyard.audit.forwarding import Forwarding
from tallyard.audit.inputs import JournalledInputs, Shared, inputs_check
from tallyard.audit.snapshots import round_of_snapshot
from tallyard.audit.verdict import Unsound, Verdict
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Damaged, Snapshot
from tallyard.formats.text import Path
from tallyard.history.journal import Journal
from tallyard.history.topics import oldest
from tallyard.kafka.connection import Connection
from tallyard.kafka.inputs import registry_of
from tallyard.kafka.journal import read_entries, read_snapshots
from tallyard.kafka.reader import TopicReader, open_topic
from tallyard.kafka.topics import partition_counts, partition_of
from tallyard.model.events import INPUT_TOPICS
from tallyard.model.record import Record

_KINDS = ("journal", "snapshots", "commands", *INPUT_TOPICS)


def audit_topics(
    kafka: Connection, archives: Sequence[Path] = (), auditor: Auditor | None = None
) -> Verdict:
    """`archives` hold the rounds that were trimmed, the oldest first."""
    auditor, fault = auditor or Auditor(), None
    tally: Counter[str] = Counter()
    try:
        follow_files(auditor, archives)
        lasts = {name: (p.last_round, p.ledger.command_seq) for name, p in auditor.pools.items()}
        archived = ArchivedCommands(lasts)
        earlier = Journal(files=tuple(archives))
        with ExitStack() as kept:
            inputs = asyncio.run(_follow_topics(kafka, auditor, archived, tally, kept))
            archived.check(earlier.records(), kafka.topic("commands"))
            inputs.check(earlier.records())
        auditor.finish()
    except Unsound as unsound:
        fault = unsound.fault
    return auditor.verdict(fault, [commands_check(tally), inputs_check(tally)])


async def _follow_topics(
    kafka: Connection,
    auditor: Auditor,
    archived: ArchivedCommands,
    tally: Counter[str],
    kept: ExitStack,
) -> ArchivedInputs:
    """Returns the inputs that are left for the archives to account for; `kept` closes them."""

    def next_round(pool: str) -> int:
        return auditor.pools[pool].last_round + 1 if pool in auditor.pools else 1

    async with AsyncExitStack() as stack:
        counts = await partition_counts(kafka)
        topics = {
            kind: await stack.enter_async_context(
                open_topic(kafka, kind, partitions=counts.get(kind))
            )
            for kind in _KINDS
        }
        count = topics["journal"].partitions
        if any(topic.partitions != count for topic in topics.values()):
            raise TallyardError("the topics have unequal partition counts; see `tallyard doctor`")
        forwarding = stack.enter_context(closing(Forwarding()))
        shared = Shared(count, registry_of(kafka), forwarding, tally, next_round)
        earlier = kept.enter_context(closing(ArchivedInputs(set(auditor.pools), shared)))
        for number in range(count):
            await _Partition(number, topics, auditor, shared).follow(archived, earlier)
        await forwarding.check(topics, next_round)
    return earlier


class _Partition:
    def __init__(
        self, number: int, topics: dict[str, TopicReader], auditor: Auditor, shared: Shared
    ) -> None:
        self._number, self._topics, self._auditor, self._shared = number, topics, auditor, shared
        self._place = f"{topics['journal'].topic} partition {number}"
        self._saved: dict[tuple[str, int], bytes] = {}
        self._position = 0
        self._trimmed = False

    async def follow(self, archived: ArchivedCommands, earlier: ArchivedInputs) -> None:
        # In this order: every snapshot and command that is seen has its round committed already.
        snapshots = [s async for s in read_snapshots(self._topics["snapshots"], self._number)]
        spans = {kind: await self._span(kind) for kind in ("commands", "journal", *INPUT_TOPICS)}
        self._position = spans["journal"].start
        self._trimmed = self._position > 0
        if self._trimmed:
            await self._start_from_snapshot()
        self._expect(snapshots)
        inputs = self._open_inputs(spans, snapshots)
        published = spans["commands"]
        cursor = Cursor(self._topics["commands"], self._number, published.start, published.stop)
        pools = {name: self._auditor.pools[name].ledger for name in self._pools()}
        floors = {name: ledger.command_seq for name, ledger in pools.items() if self._trimmed}
        commands = PublishedCommands(
            cursor, published.start > 0, floors, archived, self._shared.registry, self._shared.tally
        )
        async with AsyncExitStack() as stack:
            stack.push_async_callback(cursor.close)
            stack.push_async_callback(inputs.close)
            stack.enter_context(placed(self._place))
            with self._auditor.part(pools, self._place):
                await self._read_to_end(spans["journal"].stop, published.stop, commands, inputs)
            inputs.finish()
            for pool, seq in sorted(self._saved):
                reason = f"the journal ends before it, but a snapshot was taken after round {seq}"
                raise Unsound("snapshots", pool, self._shared.next_round(pool), reason)
        await self._look_back(inputs, earlier)

    async def _look_back(self, inputs: JournalledInputs, earlier: ArchivedInputs) -> None:
        for kind, span in inputs.earlier.items():
            if not span:
                continue
            start = (await self._span(kind)).start  # More may have expired meanwhile.
            cursor = Cursor(self._topics[kind], self._number, start, span.stop)
            try:
                await earlier.read(kind, cursor)
            finally:
                await cursor.close()
        self._shared.tally["expired inputs"] -= sum(earlier.match(*each) for each in inputs.opening)

    async def _read_to_end(
        self, end: int, published_end: int, commands: PublishedCommands, inputs: JournalledInputs
    ) -> None:
        surplus = None
        async for _ in patiently():
            await self._read(end, commands, inputs)
            if not (surplus := await commands.surplus(published_end, self._shared.next_round)):
                return
            end = (await self._topics["journal"].ends())[self._number]
        raise surplus or AssertionError

    async def _read(self, end: int, commands: PublishedCommands, inputs: JournalledInputs) -> None:
        span = {self._number: self._position}, {self._number: end}
        try:
            async with aclosing(read_entries(self._topics["journal"], *span)) as entries:
                async for _, offset, item in entries:
                    if not isinstance(item, Checkpoint):
                        if self._follow_round(item, offset) or not self._trimmed:
                            await commands.follow(item)
                        inputs.follow(item)
                    elif item.offsets:
                        await inputs.checkpoint(item.offsets)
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
        place = f"{self._topics['snapshots'].topic} partition {self._number}"
        with placed(place):
            self._auditor.check_snapshot(pool, saved, place)

    async def _start_from_snapshot(self) -> None:
        try:
            _, ledgers = await oldest(self._topics["snapshots"], self._number, self._position, None)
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

    def _open_inputs(self, spans: dict[str, range], snapshots: list[Snapshot]) -> JournalledInputs:
        def open_cursor(kind: str, start: int) -> Cursor:
            return Cursor(self._topics[kind], self._number, start, spans[kind].stop)

        at_start = (s.offsets for s in snapshots if s.journal_offset == self._position)
        offsets = next(at_start, None) if self._trimmed else {}
        retained = {kind: spans[kind].start for kind in INPUT_TOPICS}
        return JournalledInputs(self._number, open_cursor, retained, offsets, self._shared)

    def _pools(self) -> list[str]:
        count = self._shared.partitions
        return [name for name in self._auditor.pools if partition_of(name, count) == self._number]

    async def _span(self, kind: str) -> range:
        topic = self._topics[kind]
        return range((await topic.starts())[self._number], (await topic.ends())[self._number])
