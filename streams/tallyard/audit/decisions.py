"""Decides a pool's rounds again, and compares. They have passed the other checks already."""

from collections import Counter

import msgspec

from tallyard.audit.difference import first_difference
from tallyard.audit.extensions import compare_installations, missing_for
from tallyard.audit.releases import release_for
from tallyard.audit.verdict import Unsound
from tallyard.engine import Engine
from tallyard.formats.json_form import json_decoder, record_from_json, shorten
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import JournalEvent, SetPool
from tallyard.model.record import ENGINE_VERSION, Record, Source


class Question(msgspec.Struct, kw_only=True):
    """A record without its commands. The hash stands for them, so they are seldom decoded."""

    engine: int
    pool: str
    seq: int
    time: int
    events: tuple[JournalEvent, ...]
    sources: tuple[Source | None, ...] = ()
    hash: str


read_question = json_decoder(Question).decode


class PoolDecisions:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self._engine = ledger, Engine.of(ledger)
        self.head = ledger.round_seq, ledger.hash
        """Of the last good round."""
        self.decided = 0
        self.undecided: Counter[str] = Counter()
        """How many rounds were not decided again, by reason."""
        self._lacks = self._lacking(missing_for(ledger.settings))

    def follow(self, asked: Question, line: bytes) -> None:
        """`line` is the whole record, as JSON."""
        if excuse := self._why_not_decide(asked, line):
            self.undecided[excuse] += 1
            self._engine.replay(record_from_json(line))
        else:
            self._decide(asked, line)
            self.decided += 1
        self.head = asked.seq, asked.hash

    def _why_not_decide(self, asked: Question, line: bytes) -> str | None:
        refused_wrongly = False
        if not self._lacks and SetPool in map(type, asked.events):
            missing, refused_wrongly = compare_installations(record_from_json(line))
            self._lacks = self._lacking(missing)
        if self._lacks:
            return self._lacks
        if asked.engine != ENGINE_VERSION:
            return (
                f"made by engine version {asked.engine}, and this is {ENGINE_VERSION}: "
                f"`export --engine {asked.engine}`, and audit them with {release_for(asked.engine)}"
            )
        return "made without an extension that is installed here" if refused_wrongly else None

    def _lacking(self, missing: str | None) -> str | None:
        ledger = self.ledger
        return missing and f"from round {ledger.round_seq + 1} of pool {ledger.pool} on, {missing}"

    def _decide(self, asked: Question, line: bytes) -> None:
        try:
            again = self._engine.round(asked.time, asked.events, asked.sources)
        except Exception as error:  # An edited round can hold what no reader would let through.
            reason = f"the engine fails on its events: {shorten(repr(error))}"
            raise Unsound("decisions", asked.pool, asked.seq, reason) from error
        if again.hash != asked.hash:
            _check_same(record_from_json(line), again)
            self.ledger.hash = asked.hash  # Only its format is an older one.


def _check_same(record: Record, again: Record) -> None:
    sides = "the journal has", "the engine gives"
    found = first_difference(record.commands, again.commands, *sides)
    if found := found or first_difference(record.notes, again.notes, *sides):
        raise Unsound("decisions", record.pool, record.seq, found)
    if record.repeats != again.repeats:
        reason = "its `repeats` are not the events that the engine ignores"
        raise Unsound("decisions", record.pool, record.seq, reason)
