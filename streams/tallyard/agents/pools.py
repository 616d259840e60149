"""The engines of one partition: input goes in, and rounds come out in an outbox. No I/O."""

import logging
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter

from tallyard.agents.quarantine import EngineFault, Quarantine
from tallyard.agents.transactions import Decided, Outbox
from tallyard.engine import Engine
from tallyard.formats.events import DEFAULT_POOL, names_a_pool
from tallyard.formats.journal_topic import CHUNK_BYTES, Held, split
from tallyard.formats.json_form import to_json
from tallyard.formats.signatures import SigningKey
from tallyard.formats.wire import encode_round
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.inputs import ORIGIN, is_oversized, origin_of, read_input, source_of, to_carry
from tallyard.kafka.reader import Message
from tallyard.kafka.topics import ALL_TOPICS, JSON_COMMANDS, partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, Invalid, JournalEvent, Release, Resume
from tallyard.model.record import Source
from tallyard.model.values import excerpt

log = logging.getLogger(__name__)

MOST_HELD_BYTES = 32 << 20
"""Of the input that waits for one pool while it is set aside."""
MOST_EMPTY_POOLS = 100
_HELD_OVERHEAD = 200
_WARN_EVERY_MS = 60_000
_DEFAULT_KEY = DEFAULT_POOL.encode()

Arrival = tuple[str, JournalEvent, Source | None, Message | None]
"""An event, with its kind of topic and where it came from."""


@dataclass(frozen=True)
class Output:
    """What a worker writes beyond the usual."""

    json_commands: bool = False
    key: SigningKey | None = None
    """It signs each pool's last round of a slice, so every committed head is signed."""

    @property
    def topics(self) -> tuple[str, ...]:
        """The kinds that the worker cannot do without."""
        return (*ALL_TOPICS, JSON_COMMANDS) if self.json_commands else ALL_TOPICS


class Pools:
    def __init__(
        self,
        schemas: WriterSchemas,
        kafka: Connection,
        partition: int,
        partitions: int,
        quarantine: Quarantine,
        output: Output,
    ) -> None:
        self.engines: dict[str, Engine] = {}
        self.outbox = Outbox()
        self.deciding = ""
        """The pool of the latest round."""
        self.held: dict[str, deque[Held]] = {}
        self._schemas, self._kafka, self._output = schemas, kafka, output
        self._partition, self._partitions = partition, partitions
        self._quarantine = quarantine
        self._unresumed: set[str] = set()
        self._due: dict[str, int] = {}
        self._held_bytes: dict[str, int] = defaultdict(int)
        self._warned_at = -_WARN_EVERY_MS
        self._empty_pools: int | None = None

    def resume(self, ledgers: Iterable[Ledger], held: dict[str, deque[Held]], now: int) -> None:
        aside = self._quarantine.pools
        self.held = {pool: waiting for pool, waiting in held.items() if waiting}
        for pool, waiting in self.held.items():
            self._held_bytes[pool] = sum(len(one.value or b"") + _HELD_OVERHEAD for one in waiting)
            self._due[pool] = 0
        for ledger in ledgers:
            self.engines[ledger.pool] = engine = Engine.of(ledger)
            self._unresumed.add(ledger.pool)
            try:
                # An idle pool resumes at its next round, unless its head is to be signed.
                if ledger.pool not in aside and (self._output.key or engine.next_due() is not None):
                    self._due[ledger.pool] = 0
            except Exception as error:
                raise self._fault(ledger.pool, (), error, now) from error
        self._due |= {pool: one.until for pool, one in aside.items()}

    def set_aside(self) -> dict[str, str]:
        return {pool: one.reason for pool, one in list(self._quarantine.pools.items())}

    def next_due(self) -> int | None:
        return min(self._due.values(), default=None)

    def discount_pause(self) -> None:
        """The time since their last rounds will count against none of the pools' timers."""
        self._unresumed.update(self._due.keys() & self.engines.keys())

    def decide(self, messages: Iterable[tuple[str, Message]], now: int) -> None:
        """Runs rounds for these messages, then for the pools whose timers are due."""
        aside = self._quarantine.pools
        for pool in [pool for pool, one in aside.items() if one.until <= now]:
            del aside[pool]
        by_pool: dict[str, list[Arrival]] = defaultdict(list)
        self._empty_pools = None
        for pool in [pool for pool in self.held if pool not in aside]:
            by_pool[pool] = [*map(self._read_held, self.held.pop(pool))]
            del self._held_bytes[pool]
            # What is not committed as held must not be, or recovery would decide it again.
            self.outbox.held = [x for x in self.outbox.held if x.pool != pool or x.value is None]
        for kind, message in messages:
            source = source_of(kind, message)
            event = self._read(kind, message.value, source)
            home = partition_of(event.pool, self._partitions)
            if type(event) is Invalid:
                if _is_to_keep(event, message, home):
                    self._keep(source, message, event.reason)
            elif event.pool == DEFAULT_POOL and message.key and message.key != _DEFAULT_KEY:
                self._check_key(message, now)
            if home != message.partition:
                self._forward(kind, event, source, message, home)
            elif event.pool in aside:
                self._hold(kind, event, source, message)
            elif (
                event.sender
                and event.pool not in self.engines
                and self._is_one_too_many(kind, event.pool, by_pool)
            ):
                self._drop(kind, event, source, message, "there is no such pool")
            else:
                by_pool[event.pool].append((kind, event, source, message))
        for pool, arrivals in by_pool.items():
            *earlier, last = self._rounds(arrivals)
            for part in earlier:
                self._round(pool, part, now, is_head=False)
            self._round(pool, last, now)
        for pool in [pool for pool, due in self._due.items() if due <= now]:
            self._round(pool, [], now)

    def _is_one_too_many(self, kind: str, pool: str, begun: Container[str]) -> bool:
        """Even a reject makes a pool, which stays for good. A sender must not make them at will."""
        if pool in begun or pool == DEFAULT_POOL or not kind.startswith(FROM):
            return False
        if self._empty_pools is None:
            ledgers = (engine.ledger for engine in self.engines.values())
            self._empty_pools = sum(not (one.nodes or one.roles or one.senders) for one in ledgers)
        self._empty_pools += 1
        return self._empty_pools > MOST_EMPTY_POOLS

    def _read(self, kind: str, value: bytes | None, source: Source) -> JournalEvent:
        event, culprits = read_input(kind, value, self._schemas), self._quarantine.culprits
        if culprits and source in culprits:
            claim = getattr(event, "claim", None)
            return Invalid(
                pool=event.pool, sender=event.sender, reason=culprits[source], claim=claim
            )
        return event

    def _read_held(self, held: Held) -> Arrival:
        source = self._kafka.topic(held.kind), held.partition, held.offset
        return held.kind, self._read(held.kind, held.value, source), source, None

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

    def _round(self, pool: str, arrivals: list[Arrival], now: int, is_head: bool = True) -> None:
        if pool not in self.engines:
            self.engines[pool] = Engine(pool)
        elif pool in self._unresumed:
            self._unresumed.remove(pool)
            arrivals = [("", Resume(pool=pool), None, None), *arrivals]
        engine, self.deciding = self.engines[pool], pool
        _, events, sources, messages = zip(*arrivals, strict=True) if arrivals else ((),) * 4
        try:
            began = perf_counter()
            record = engine.round(now, events, sources)
            seconds = perf_counter() - began
            if is_head and self._output.key:
                self._output.key.sign(record)
            whole, commands = encode_round(record, [*map(_as_read, arrivals)])
            due = engine.next_due()
        except Exception as error:
            raise self._fault(pool, sources, error, now) from error
        if due is None:
            self._due.pop(pool, None)
        else:
            self._due[pool] = max(due, now + 1)
        if registry := self._schemas.registry:
            commands = [registry.reframe(one, self._kafka.topic("commands")) for one in commands]
        outbox, key = self.outbox, pool.encode()
        outbox.add(("commands", self._partition), key, commands)
        if self._output.json_commands:
            outbox.add((JSON_COMMANDS, self._partition), key, [*map(to_json, record.commands)])
        outbox.add(("journal", self._partition), key, split(whole))
        outbox.decided.append(Decided(engine.ledger, messages, record.commands, seconds))
        outbox.rounds += 1
        outbox.events += len(events)
        outbox.commands.update(map(type, record.commands))

    def _fault(
        self, pool: str, sources: Iterable[Source | None], error: Exception, now: int
    ) -> EngineFault:
        self._quarantine.blame(pool, list(sources), error, now)
        outcome = ", so it is set aside" * (pool in self._quarantine.pools)
        return EngineFault(f"a round of pool {excerpt(pool)} failed{outcome}")

    def _forward(
        self, kind: str, event: JournalEvent, source: Source, message: Message, home: int
    ) -> None:
        origin = [(ORIGIN, f"{source[1]}:{source[2]}".encode())]
        self.outbox.add((kind, home), event.pool.encode(), [to_carry(event, message.value)], origin)
        self.outbox.forwarded += 1

    def _hold(self, kind: str, event: JournalEvent, source: Source, message: Message) -> None:
        """A usage report would be stale by the time that its pool is back, so it is dropped."""
        pool, value = event.pool, to_carry(event, message.value)
        size = len(value) + _HELD_OVERHEAD
        # Senders cannot take the room of a trusted producer's input.
        most = MOST_HELD_BYTES // (2 if kind.startswith(FROM) else 1)
        if kind == "usage":
            self.outbox.held.append(Held(pool, kind, *source[1:]))
        elif self._held_bytes[pool] + size > most:
            self._drop(kind, event, source, message, "its pool is set aside, with too much input")
        else:
            self.outbox.held.append(held := Held(pool, kind, *source[1:], value))
            self.held.setdefault(pool, deque()).append(held)
            self._held_bytes[pool] += size
            self.outbox.size += size

    def _drop(
        self, kind: str, event: JournalEvent, source: Source, message: Message, reason: str
    ) -> None:
        if type(event) is not Invalid:  # That has been kept already.
            self._keep(source, message, reason)
        self.outbox.held.append(Held(event.pool, kind, *source[1:]))

    def _check_key(self, message: Message, now: int) -> None:
        if names_a_pool(message.value or b""):
            return
        self.outbox.keys_ignored += 1
        if now >= self._warned_at + _WARN_EVERY_MS:
            self._warned_at = now
            log.warning(
                "%s partition %d offset %d has the key %s but no `pool` field, so it counts in "
                "pool `default`; a key chooses no pool",
                *origin_of(message),
                excerpt((message.key or b"").decode(errors="replace")),
            )

    def _keep(self, source: Source, message: Message, reason: str) -> None:
        """Copies input that no round will have, whole, to the `rejected` topic."""
        value = message.value or b""
        starts = range(0, len(value) or 1, 2 * CHUNK_BYTES - 8192)
        key = "{}:{}:{}".format(*source).encode()
        for part, start in enumerate(starts, 1):
            headers = [
                ("reason", reason.encode(errors="replace")[:2048]),
                ("part", f"{part}/{len(starts)}".encode()),
            ]
            piece = value[start : start + starts.step]
            self.outbox.add(("rejected", self._partition), key, [piece], headers)


def _is_to_keep(event: Invalid, message: Message, home: int) -> bool:
    """Once, on the last partition that has it whole. No header has a say: anyone can set one."""
    if is_oversized(message.value):
        return message.value != to_carry(event, message.value)
    return home == message.partition


def _as_read(arrival: Arrival) -> bytes | None:
    """The event's bytes, unless it has been changed since."""
    _, event, _, message = arrival
    return message.value if message and event.sender is None else None
