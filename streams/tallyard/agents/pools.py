"""The engines of one partition: input goes in, and rounds come out in an outbox. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from tallyard.agents.transactions import Decided, Outbox
from tallyard.engine import Engine
from tallyard.formats.journal_topic import CHUNK_BYTES, split
from tallyard.formats.wire import encode_round
from tallyard.kafka.connection import Connection
from tallyard.kafka.inputs import ORIGIN, read_input, registry_of, source_of
from tallyard.kafka.reader import Message
from tallyard.kafka.topics import partition_of
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, Invalid, JournalEvent, Release, Resume
from tallyard.model.record import Source
from tallyard.model.values import MAX_EVENT_BYTES, excerpt

Arrival = tuple[str, JournalEvent, Source | None, Message | None]
"""An event, with its kind of topic and where it came from."""


class EngineFault(Exception):
    """A round raised, so its ledger is in an unknown state."""

    def __init__(self, message: str, blamed: bool) -> None:
        super().__init__(message)
        self.blamed = blamed
        """If no event could be, the next try will most likely fail too."""


@dataclass
class Quarantine:
    """Finds the one event that makes the engine raise, so that it cannot stop its pool for ever.

    A failed round's events are tried again one a round; one that fails alone is rejected.
    """

    suspects: set[Source] = field(default_factory=set)
    culprits: dict[Source, str] = field(default_factory=dict)

    def blame(self, sources: Sequence[Source | None], error: Exception) -> bool:
        """False if no event is left to blame."""
        known = [source for source in sources if source and source not in self.culprits]
        if len(known) == 1:
            self.culprits[known[0]] = f"internal error, please report it: {excerpt(error)}"
        self.suspects.update(known)
        return bool(known)


class Pools:
    def __init__(
        self,
        kafka: Connection,
        partition: int,
        partitions: int,
        ledgers: Iterable[Ledger],
        quarantine: Quarantine,
    ) -> None:
        self.engines = {ledger.pool: Engine.of(ledger) for ledger in ledgers}
        self.outbox = Outbox()
        self._partition, self._partitions = partition, partitions
        self._registry, self._commands_topic = registry_of(kafka), kafka.topic("commands")
        self._quarantine = quarantine
        self._unresumed = set(self.engines)
        # A pool whose timers run resumes at once; for an idle one, its next round is soon enough.
        self._due = {pool: 0 for pool, e in self.engines.items() if e.next_due() is not None}

    def next_due(self) -> int | None:
        return min(self._due.values(), default=None)

    def discount_pause(self) -> None:
        """The time since their last rounds will count against none of the pools' timers."""
        self._unresumed.update(self._due)

    def decide(self, messages: Iterable[tuple[str, Message]], now: int) -> None:
        """Runs rounds for these messages, then for the pools whose timers are due."""
        by_pool: dict[str, list[Arrival]] = defaultdict(list)
        culprits = self._quarantine.culprits
        for kind, message in messages:
            event, source = read_input(kind, message.value, self._registry), source_of(message)
            if culprits and source in culprits:
                claim = getattr(event, "claim", None)
                event = Invalid(pool=event.pool, reason=culprits[source], claim=claim)
            if type(event) is Invalid and source[1] == self._partition:
                self._keep(message, event)
            by_pool[event.pool].append((kind, event, source, message))
        for pool, arrivals in by_pool.items():
            if (home := partition_of(pool, self._partitions)) != self._partition:
                self._forward(arrivals, home)
                continue
            for part in self._rounds(arrivals):
                self._round(pool, part, now)
        for pool in [pool for pool, due in self._due.items() if due <= now]:
            self._round(pool, [], now)

    def _rounds(self, arrivals: list[Arrival]) -> Iterator[list[Arrival]]:
        """A round decides only after all its events, so it ends before one that could undo an
        earlier claim of its own: that claim's release, or a change of nodes or policy."""
        start, claimed, alone, suspects = 0, set[str](), False, self._quarantine.suspects
        for position, (kind, event, source, _) in enumerate(arrivals):
            if type(event) is Release:
                undoes = event.claim in claimed
            else:
                undoes = bool(claimed) and kind in ("nodes", "policy")
            was_alone, alone = alone, bool(suspects) and source in suspects
            if position > start and (undoes or alone or was_alone):
                yield arrivals[start:position]
                start, claimed = position, set()
            if type(event) is Claim:
                claimed.add(event.claim)
        yield arrivals[start:]

    def _round(self, pool: str, arrivals: list[Arrival], now: int) -> None:
        if pool not in self.engines:
            self.engines[pool] = Engine(pool)
        elif pool in self._unresumed:
            self._unresumed.remove(pool)
            arrivals = [("", Resume(pool=pool), None, None), *arrivals]
        engine = self.engines[pool]
        _, events, sources, messages = zip(*arrivals, strict=True) if arrivals else ((),) * 4
        try:
            began = perf_counter()
            record = engine.round(now, events, sources)
            seconds = perf_counter() - began
            whole, commands = encode_round(record, [m and m.value for m in messages])
            due = engine.next_due()
        except Exception as error:
            blamed = self._quarantine.blame(sources, error)
            raise EngineFault(f"a round of pool {excerpt(pool)} failed", blamed) from error
        if due is None:
            self._due.pop(pool, None)
        else:
            self._due[pool] = max(due, now + 1)
        if self._registry:
            commands = [self._registry.reframe(one, self._commands_topic) for one in commands]
        outbox, key = self.outbox, pool.encode()
        outbox.add(("commands", self._partition), key, commands)
        outbox.add(("journal", self._partition), key, split(whole))
        outbox.decided.append(Decided(engine.ledger, messages, record.commands, seconds))
        outbox.rounds += 1
        outbox.events += len(events)
        outbox.commands.update(map(type, record.commands))

    def _forward(self, arrivals: list[Arrival], home: int) -> None:
        for kind, event, source, message in arrivals:
            assert message is not None and source is not None
            # What is too long is still too long when cut, and then surely fits in a message.
            value = (message.value or b"")[: MAX_EVENT_BYTES + 1]
            origin = [(ORIGIN, f"{source[1]}:{source[2]}".encode())]
            self.outbox.add((kind, home), event.pool.encode(), [value], origin)
        self.outbox.forwarded += len(arrivals)

    def _keep(self, message: Message, invalid: Invalid) -> None:
        """Copies unreadable input, whole, to the `rejected` topic."""
        value = message.value or b""
        starts = range(0, len(value) or 1, 2 * CHUNK_BYTES - 8192)
        key = f"{message.topic}:{message.partition}:{message.offset}".encode()
        for part, start in enumerate(starts, 1):
            headers = [
                ("reason", invalid.reason.encode(errors="replace")[:2048]),
                ("part", f"{part}/{len(starts)}".encode()),
            ]
            piece = value[start : start + starts.step]
            self.outbox.add(("rejected", self._partition), key, [piece], headers)
