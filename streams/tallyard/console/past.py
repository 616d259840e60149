"""Rebuilds a pool at a past round, from the checkpoint before it.

A ledger can only go forward, and a large one takes a second to load. So a spare is made ready one
round behind the reader, and a rebuild answers the reader's latest questions for the rounds that
it passes last. Memory holds one picture that is being read, and at most one spare for each pool.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock
from time import thread_time
from typing import Any, NamedTuple

from tallyard.console.picture import Picture
from tallyard.console.store import Store
from tallyard.errors import TallyardError
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import restore
from tallyard.model.commands import Command

STEPS_FORESEEN = 32
_FORESIGHT_SECONDS = 1.0
"""About what a rebuild of a large pool takes."""
_QUESTIONS_OF_A_VIEW = 3


class Absent(TallyardError):
    """No such pool, node, claim or round."""


class Question(NamedTuple):
    key: Hashable
    """Questions with the same key have the same answer at a round."""
    answer: Callable[[Picture], Any]


class Trail:
    """The questions about the latest round that was asked about, and about the one before."""

    def __init__(self) -> None:
        self._pool, self._seq = "", 0
        self._here: dict[Hashable, Question] = {}
        self._stepped_from: dict[Hashable, Question] = {}

    def add(self, pool: str, seq: int, question: Question) -> None:
        if (pool, seq) != (self._pool, self._seq):
            is_step_back = pool == self._pool and 0 < self._seq - seq <= STEPS_FORESEEN
            self._stepped_from = self._here if is_step_back else {}
            self._pool, self._seq, self._here = pool, seq, {}
        self._here.pop(question.key, None)
        self._here[question.key] = question
        if len(self._here) > _QUESTIONS_OF_A_VIEW:
            del self._here[next(iter(self._here))]

    def likely(self, pool: str, seq: int, is_view_whole: bool) -> list[Question]:
        """What will be asked about the rounds before; nothing, unless the reader steps back."""
        if (pool, seq) != (self._pool, self._seq) or not self._stepped_from:
            return []
        questions = self._here if is_view_whole else self._stepped_from | self._here
        return list(questions.values())


class Past:
    """One thread may call `prepare`, while another calls `answer`.

    `likely` are the questions to expect about the rounds before `seq`.
    """

    def __init__(self) -> None:
        self._read: Picture | None = None
        self._spares: dict[str, Picture] = {}
        self._foreseen: dict[tuple[str, int, Hashable], Any] = {}
        self._rebuilding = Lock()
        """Guards the spares."""
        self._reader_waits = Event()

    def answer(
        self, pool: str, store: Store, seq: int, question: Question, likely: list[Question]
    ) -> Any:
        key = pool, seq, question.key
        if key not in self._foreseen and not self._read_at(pool, seq):
            with self._interrupting():
                pass  # `prepare` may be past that round, and have the answer.
        if key in (foreseen := self._foreseen):
            return foreseen[key]
        return question.answer(self._picture(pool, store, seq, likely))

    def prepare(self, pool: str, store: Store, seq: int, likely: list[Question]) -> None:
        """Brings the pool's spare to that round. It stops early if a reader needs a rebuild."""
        with self._rebuilding, suppress(Absent):
            spare = self._spares.pop(pool, None)
            if spare and _leads_to(spare, store, seq):
                likely = []  # Or a live view's questions would be answered for every round.
            else:
                spare = None  # Its memory is free before the next is loaded.
                spare = _load(pool, store, seq, bool(likely))
            self._advance(spare, store, seq, likely)
            self._spares[pool] = spare

    def _picture(self, pool: str, store: Store, seq: int, likely: list[Question]) -> Picture:
        if picture := self._read_at(pool, seq):
            return picture
        with self._interrupting():
            picture = self._take_nearest(pool, store, seq) or _load(pool, store, seq, bool(likely))
            self._advance(picture, store, seq, likely)
        if picture.ledger.round_seq != seq:
            raise _gone(seq)
        self._read = picture
        return picture

    def _read_at(self, pool: str, seq: int) -> Picture | None:
        read = self._read
        return read if read and (read.ledger.pool, read.ledger.round_seq) == (pool, seq) else None

    @contextmanager
    def _interrupting(self) -> Iterator[None]:
        """Takes the lock, which `prepare` then gives up at its next round."""
        self._reader_waits.set()
        with self._rebuilding:
            self._reader_waits.clear()
            yield

    def _take_nearest(self, pool: str, store: Store, seq: int) -> Picture | None:
        """The picture that is the shortest replay from that round. The other is the new spare."""
        read, self._read = self._read, None
        held = [
            each
            for each in (read, self._spares.pop(pool, None))
            if each and each.ledger.pool == pool
        ]
        usable = [each for each in held if _leads_to(each, store, seq)]
        nearest = max(usable, key=lambda each: each.ledger.round_seq, default=None)
        if other := next((each for each in reversed(held) if each is not nearest), None):
            self._spares[pool] = other
        return nearest

    def _advance(self, picture: Picture, store: Store, seq: int, likely: list[Question]) -> None:
        ledger, cost = picture.ledger, 0.0
        foreseen: dict[tuple[str, int, Hashable], Any] = {}
        for record in store.records(ledger.round_seq, seq):
            if self._reader_waits.is_set():
                break
            steps = seq - ledger.round_seq
            # Dear questions are answered only for the nearest rounds.
            if likely and steps <= STEPS_FORESEEN and cost * steps <= _FORESIGHT_SECONDS:
                began = thread_time()
                for key, answer in likely:
                    with suppress(TallyardError):
                        foreseen[ledger.pool, ledger.round_seq, key] = answer(picture)
                cost = thread_time() - began
            picture.skip(record)
        if foreseen:
            self._foreseen = foreseen


def ledger_before(pool: str, store: Store, seq: int, command_seq: int) -> Ledger | None:
    """As the engine saw it when it gave that command of round `seq`.

    It is left in the middle of a round, so it is not made from a picture that a reader needs.
    """
    with suppress(Absent):
        ledger = _load(pool, store, seq - 1).ledger
        for record in store.records(ledger.round_seq, seq):
            if record.seq != ledger.round_seq + 1:
                break  # Old rounds were dropped meanwhile.
            for step in ledger.replay_steps(record):
                if isinstance(step, Command) and step.seq == command_seq:
                    return ledger
    return None


def _leads_to(picture: Picture, store: Store, seq: int) -> bool:
    """Whether to replay from it. The rounds between two checkpoints cost less than a load."""
    return min(store.checkpoints(seq)[-2:], default=seq) <= picture.ledger.round_seq <= seq


def _load(pool: str, store: Store, seq: int, foresees: bool = False) -> Picture:
    """At the last checkpoint up to that round, or the last that leaves some steps to foresee."""
    saved = store.load(seq - STEPS_FORESEEN // 2) if foresees else None
    if (saved := saved or store.load(seq)) is None:
        raise _gone(seq)
    return Picture(restore([saved])[pool])


def _gone(seq: int) -> Absent:
    return Absent(f"the console no longer has round {seq}; see --keep-mb")
