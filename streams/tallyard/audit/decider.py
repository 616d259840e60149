"""Gives the deciding of a long journal a process of its own.

Deciding is about half of an audit's work and most of a worker's, so on one core an audit could
never catch up with a busy worker.
"""

import multiprocessing
import os
import signal
from collections import Counter, deque
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from threading import Thread
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from tallyard.audit.snapshots import check_snapshot
from tallyard.audit.verdict import Fault, Unsound
from tallyard.errors import TallyardError
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import load

if TYPE_CHECKING:
    from tallyard.audit.decisions import PoolDecisions

BATCH_BYTES = 512 << 10
"""A journal shorter than this is decided in the auditor's own process."""
_BATCHES_AHEAD = 16

Job = tuple[Literal["start", "round", "snapshot"], str, bytes, str]
"""What to do, for which pool, a saved ledger or a record's JSON, and where that was read."""


class Findings(NamedTuple):
    fault: Fault | None
    heads: dict[str, tuple[int, str]]
    """Each pool's last good round, and its hash."""
    decided: int
    undecided: Counter[str]
    snapshots: int


class Decider:
    """It lags behind the other checks, so a fault that it finds comes before any of theirs."""

    def __init__(self) -> None:
        self._batch: list[Job] = []
        self._size = 0
        self._process: ProcessPoolExecutor | None = None
        self._ahead: deque[Future[Fault | None]] = deque()

    def add(self, job: Job) -> None:
        self._batch.append(job)
        self._size += len(job[2])
        if self._size < BATCH_BYTES:
            return
        if self._process is None:
            self._process = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _begin)
        try:
            self._ahead.append(self._process.submit(_take, self._batch))
            self._batch, self._size = [], 0
            if len(self._ahead) > _BATCHES_AHEAD and (fault := self._ahead.popleft().result()):
                raise Unsound(fault.check, fault.pool, fault.round, fault.reason, fault.place)
        except BrokenExecutor:
            raise _ended() from None

    def finish(self) -> Findings:
        if self._process is None:
            return _Pools().finish(self._batch)
        try:
            for future in self._ahead:
                future.result()
            return self._process.submit(_finish, self._batch).result()
        except BrokenExecutor:
            raise _ended() from None
        finally:
            self._process.shutdown(cancel_futures=True)


def _ended() -> TallyardError:
    return TallyardError(
        "the process that decides rounds again was ended, perhaps for want of memory; "
        "--no-decide needs half as much"
    )


class _Pools:
    def __init__(self) -> None:
        self._pools: dict[str, PoolDecisions] = {}
        self._fault: Fault | None = None
        self._snapshots = 0

    def take(self, batch: list[Job]) -> Fault | None:
        for job in batch:
            try:
                if self._fault is None:
                    self._do(job)
            except Unsound as unsound:
                self._fault = replace(unsound.fault, place=job[3])
        return self._fault

    def finish(self, batch: list[Job]) -> Findings:
        fault, pools = self.take(batch), self._pools.values()
        return Findings(
            fault,
            {name: pool.head for name, pool in self._pools.items()},
            sum(pool.decided for pool in pools),
            sum((pool.undecided for pool in pools), Counter[str]()),
            self._snapshots,
        )

    def _do(self, job: Job) -> None:
        from tallyard.audit.decisions import PoolDecisions, read_question  # Loads the kernels.

        kind, name, data, _ = job
        if name not in self._pools:
            self._pools[name] = PoolDecisions(load(data) if kind == "start" else Ledger(name))
        pool = self._pools[name]
        if kind == "round":
            pool.follow(read_question(data), data)
        elif kind == "snapshot":
            self._snapshots += check_snapshot(pool.ledger, data, not pool.undecided)


_apart = _Pools()
"""Used only in the process of its own."""


def _take(batch: list[Job]) -> Fault | None:
    return _apart.take(batch)


def _finish(batch: list[Job]) -> Findings:
    return _apart.finish(batch)


def _begin() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
