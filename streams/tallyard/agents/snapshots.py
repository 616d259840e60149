"""Decides when a partition's ledgers are saved, and saves them without stopping its rounds."""

import asyncio
import gc
import logging
import os
import signal
import time
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from tempfile import TemporaryFile
from typing import IO, NoReturn

import msgspec

from tallyard.agents.memory import size_of
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Snapshot, pack, split
from tallyard.kafka.connection import Connection
from tallyard.kafka.topics import delete_before
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump

log = logging.getLogger(__name__)

KEPT = 3
_FORK_FROM = 1000
"""Nodes, claims and ids. Below this, dumping is as quick as forking."""
_REST = 5
"""After a dump, so many times its duration pass before the next begins."""
_CHILD_SECONDS = 600


class Dump:
    """The ledgers as they are now. Large ones are written by a forked copy of the process."""

    def __init__(self, ledgers: Mapping[str, Ledger]) -> None:
        self._dumps: dict[str, bytes] = {}
        self._child = 0
        size = sum(len(ids.order) for ledger in ledgers.values() for ids in ledger.ids.values())
        size += size_of(ledgers.values())
        if size < _FORK_FROM:
            self._dumps = {pool: dump(ledger) for pool, ledger in ledgers.items()}
            return
        self._file = TemporaryFile()  # noqa: SIM115 - `close` closes it
        with warnings.catch_warnings(action="ignore"):  # The child needs no other thread's lock.
            self._child = os.fork()
        if not self._child:
            _dump_and_exit(ledgers, self._file)

    async def result(self) -> dict[str, bytes]:
        while self._child:
            await asyncio.sleep(0.02)
            ended, status = os.waitpid(self._child, os.WNOHANG)
            if ended:
                self._child = 0
                with self._file:
                    if status:
                        raise OSError(f"the process that wrote it ended with status {status}")
                    self._file.seek(0)
                    self._dumps = msgspec.msgpack.decode(self._file.read())
        return self._dumps

    def close(self) -> None:
        if self._child:
            os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0)
            self._file.close()
            self._child = 0


def _dump_and_exit(ledgers: Mapping[str, Ledger], file: IO[bytes]) -> NoReturn:
    try:
        gc.disable()
        # The parent's signals and sockets must end with the parent.
        signal.set_wakeup_fd(-1)
        os.closerange(0, file.fileno())
        os.closerange(file.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        signal.alarm(_CHILD_SECONDS)
        os.nice(5)
        file.write(msgspec.msgpack.encode({pool: dump(x) for pool, x in ledgers.items()}))
        file.flush()
        os._exit(0)
    finally:
        os._exit(1)


class Snapshots:
    def __init__(self, kafka: Connection, partition: int, least_work: int, work: int) -> None:
        self.work = work
        """The rounds, events and commands since the last snapshot: what recovery would replay."""
        self._kafka, self._partition, self._least_work = kafka, partition, least_work
        self._not_before = 0.0
        self._began = 0.0
        self._dump: Dump | None = None
        self._starts: deque[int] = deque(maxlen=KEPT)

    def is_due(self, ledgers: Iterable[Ledger]) -> bool:
        """Once replaying would cost about half as much as loading."""
        if self.work < self._least_work or self._dump or time.monotonic() < self._not_before:
            return False
        return self.work >= size_of(ledgers) // 4

    def begin(self, ledgers: Mapping[str, Ledger]) -> bool:
        """Call it at the end of a transaction's rounds, and then `finish`, once it commits."""
        self.work, self._began = 0, time.monotonic()
        try:
            self._dump = Dump(ledgers)
        except Exception as error:  # One pool's ledger must not stop the others' rounds.
            log.warning("partition %d: no snapshot was taken: %r", self._partition, error)
        return self._dump is not None

    async def finish(self, rest: Snapshot) -> list[bytes]:
        """Adds the ledgers to `rest`. No messages if it failed, which only slows recovery."""
        assert self._dump is not None
        try:
            whole = pack(rest._replace(ledgers=await self._dump.result()))
            return await asyncio.to_thread(split, whole)
        except OSError as error:
            log.warning("partition %d: no snapshot was taken: %s", self._partition, error)
            return []
        finally:
            self._not_before = time.monotonic() + _REST * (time.monotonic() - self._began)
            self.close()

    async def drop_old(self, newest_start: int) -> None:
        self._starts.append(newest_start)
        if len(self._starts) == KEPT:
            try:
                await delete_before(self._kafka, "snapshots", self._partition, self._starts[0])
            except TallyardError as error:
                log.warning("partition %d: old snapshots stay: %s", self._partition, error)

    def close(self) -> None:
        if self._dump:
            self._dump.close()
            self._dump = None
