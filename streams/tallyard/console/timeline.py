"""Every pool's present, and the way back to any round of its past.

Memory holds a picture for each pool, and those of `Past`; the rest is in the store, up to a limit.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from tallyard.console.jobs import JobEnds
from tallyard.console.past import Absent, Past, Question, Trail, ledger_before
from tallyard.console.picture import Picture
from tallyard.console.pool_map import PoolMap
from tallyard.console.store import Database, Store
from tallyard.console.views import Mark, Span
from tallyard.errors import TallyardError
from tallyard.history.journal import name_some
from tallyard.history.moment import NOW, Moment
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import ledger_for
from tallyard.model.record import Record
from tallyard.model.values import excerpt

T = TypeVar("T")
P = ParamSpec("P")

LEAST_SPACING = 2000
"""Messages between two checkpoints; in a large pool, half as many as it has nodes and claims."""
MOST_CHECKPOINTS = 256


def weight(record: Record) -> int:
    return 1 + len(record.events) + len(record.commands)


def _mark(ledger: Ledger) -> Mark:
    return Mark(round=ledger.round_seq, time=ledger.time)


class Pool:
    def __init__(self, ledger: Ledger, store: Store) -> None:
        self.name = ledger.pool
        self.picture = Picture(ledger)
        self.store = store
        self._job_ends = JobEnds()
        self._spacing = LEAST_SPACING
        self._unsaved = 0
        store.save(ledger, self.picture.pool_map())
        if ledger.round_seq:
            store.add(self.picture.sample(), None, None)
            store.mention(ledger.claims, ledger.round_seq)

    def take(self, record: Record) -> None:
        ledger, store = self.picture.ledger, self.store
        store.mention(self.picture.apply(record), record.seq)
        store.add(self.picture.sample(), record, self.picture.redraw())
        store.add_ends(self._job_ends.in_round(record), record.seq)
        self._unsaved += weight(record)
        if self._unsaved >= max(self._spacing, (len(ledger.nodes) + len(ledger.claims)) // 2):
            self._checkpoint()

    def forget_oldest(self) -> bool:
        """Drops about a quarter of the past; False if there is none."""
        if self._unsaved and len(self.store.checkpoints()) == 1:
            self._checkpoint()
        saved = self.store.checkpoints()
        self.store.drop_before(saved[(len(saved) + 2) // 4])
        return len(saved) > 1

    def _checkpoint(self) -> None:
        self.store.save(self.picture.ledger, self.picture.pool_map())
        if len(saved := self.store.checkpoints()) > MOST_CHECKPOINTS:
            self.store.drop_checkpoints(saved[1:-1:2])
            self._spacing *= 2
        self._unsaved = 0


class Timeline:
    """One thread changes and reads the present, another the past, and a third does what can wait.

    So questions wait their turn between batches of rounds, and a look back delays no round.
    """

    def __init__(self, keep_bytes: int) -> None:
        self.rounds_read = 0
        self.spans: dict[str, Span] = {}
        """Replaced whole, so that any thread may read it."""
        self.database = Database()
        self._keep_bytes = keep_bytes
        self._pools: dict[str, Pool] = {}
        self._ahead: dict[str, Picture] = {}
        self._past = Past()
        self._trail = Trail()
        self._present = ThreadPoolExecutor(1, "present")
        self._rebuilder = ThreadPoolExecutor(1, "past")
        self._background = ThreadPoolExecutor(1, "background")

    def close(self) -> None:
        for thread in (self._present, self._rebuilder, self._background):
            thread.shutdown(wait=False, cancel_futures=True)

    async def in_turn(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`begin`, `take` and `look_ahead` are called through this."""
        return await asyncio.wrap_future(self._present.submit(work, *args, **kwargs))

    def begin(self, ledgers: Iterable[Ledger]) -> None:
        """For pools whose earlier rounds are gone."""
        for ledger in ledgers:
            self._add(ledger)
        self._publish(self._pools)

    def take(self, records: Iterable[Record]) -> None:
        """Skips rounds that it has, as an archive and the topic may overlap."""
        changed = set()
        try:
            for record in records:
                pool = self._pools.get(record.pool) or self._add(ledger_for({}, record))
                if record.seq > pool.picture.ledger.round_seq:
                    pool.take(record)
                    changed.add(record.pool)
                    self.rounds_read += 1
        finally:
            self._publish(changed)
        while self.database.size() > self._keep_bytes:
            largest = max(self._pools.values(), key=lambda pool: pool.store.size())
            if not largest.forget_oldest():
                break
            self._publish([largest.name])

    def look_ahead(self, ledgers: Iterable[Ledger], records: Iterable[Record]) -> None:
        """Keeps the present from the newest snapshots on, while `take` works through the past."""
        self._ahead |= {ledger.pool: Picture(ledger) for ledger in ledgers}
        for record in records:
            if record.pool not in self._ahead:
                self._ahead[record.pool] = Picture(ledger_for({}, record))
            self._ahead[record.pool].apply(record)
        self._publish(self._ahead)

    def stop_looking_ahead(self) -> None:
        self._ahead = {}
        self._publish(self.spans)

    def span(self, pool: str | None) -> Span:
        """With no name, of the only pool."""
        spans = self.spans
        if pool is None and len(spans) > 1:
            raise TallyardError(f"pool: choose one of {name_some(spans)}")
        found = next(iter(spans.values()), None) if pool is None else spans.get(pool)
        if found is None:
            raise Absent("the journal has no round" + (f" of pool {excerpt(pool)}" if pool else ""))
        return found

    def store(self, pool: str) -> Store:
        """An empty one for a pool whose past has not been reached yet."""
        found = self._pools.get(pool)
        return found.store if found else Store(self.database, -1)

    async def round_at(self, pool: str, at: Moment) -> int:
        span = self.span(pool)
        if at.round is not None and at.round > span.now.round:
            raise Absent(f"pool {excerpt(pool)} has {span.now.round} rounds, not {at.round}")
        if at.includes(span.now.round, span.now.time):
            return span.now.round
        found = await asyncio.to_thread(self.store(pool).find, at)
        if found is None:
            raise Absent(
                f"that is before round {span.first.round}, the first of pool {excerpt(pool)} "
                "that the console has"
            )
        if found[0].round == span.last.round and at.round != span.last.round:
            raise Absent("the console is still reading the journal, and has not got that far")
        return found[0].round

    async def ask(
        self,
        pool: str,
        at: Moment,
        question: Callable[[Picture], T],
        key: Hashable = None,
        expected: Question | None = None,
    ) -> T:
        """`expected` is the question as it may be asked next, about an earlier round."""
        seq = None if at == NOW else await self.round_at(pool, at)
        if expected:
            self._trail.add(pool, seq or self.span(pool).now.round, expected)

        def if_present() -> list[T]:
            picture = self._latest(pool)
            if picture is None or seq not in (None, picture.ledger.round_seq):
                return []
            return [question(picture)]

        likely = self._trail.likely(pool, seq or 0, is_view_whole=False)
        if answers := await self.in_turn(if_present):
            return answers[0]
        asked = pool, self.store(pool), seq or 0, Question(key, question), likely
        answer: T = await asyncio.wrap_future(self._rebuilder.submit(self._past.answer, *asked))
        return answer

    async def prepare(self, pool: str, seq: int) -> None:
        """Rebuilds the round before, for a reader who stays at this one."""
        span = self.span(pool)
        if span.first.round < seq <= span.last.round:
            likely = self._trail.likely(pool, seq, is_view_whole=True)
            asked = pool, self.store(pool), seq - 1, likely
            await asyncio.wrap_future(self._background.submit(self._past.prepare, *asked))

    async def before(self, pool: str, seq: int, command_seq: int) -> Ledger | None:
        asked = pool, self.store(pool), seq, command_seq
        return await asyncio.wrap_future(self._background.submit(ledger_before, *asked))

    async def past_map(self, pool: str, seq: int) -> PoolMap | None:
        """Far quicker than `ask`, where the store has it and the round is not the latest."""
        if seq == self.span(pool).now.round:
            return None
        return await asyncio.to_thread(self.store(pool).pool_map, seq)

    def _latest(self, pool: str) -> Picture | None:
        known = [self._pools[pool].picture] if pool in self._pools else []
        known += [self._ahead[pool]] if pool in self._ahead else []
        return max(known, key=lambda picture: picture.ledger.round_seq, default=None)

    def _add(self, ledger: Ledger) -> Pool:
        self._pools[ledger.pool] = Pool(ledger, Store(self.database, len(self._pools)))
        return self._pools[ledger.pool]

    def _publish(self, names: Iterable[str]) -> None:
        spans = dict(self.spans)
        for name in names:
            if (latest := self._latest(name)) is None or latest.ledger.gone:
                spans.pop(name, None)
                continue
            now = first = last = _mark(latest.ledger)
            if (pool := self._pools.get(name)) and pool.picture.ledger.round_seq:
                pool.store.flush()
                first, last = pool.store.first(), _mark(pool.picture.ledger)
            spans[name] = Span(pool=name, now=now, first=first, last=last)
        self.spans = spans
