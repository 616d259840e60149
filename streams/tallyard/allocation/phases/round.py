"""The commands and notes of the round being decided."""

from typing import Any

from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand
from tallyard.model.notes import AnyNote


class Round:
    """Each decision is applied as it is made, so the next one sees it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.commands: list[AnyCommand] = []
        self.notes: list[AnyNote] = []

    def command(self, kind: type[AnyCommand], **fields: Any) -> None:
        ledger = self.ledger
        self.add(kind(pool=ledger.pool, time=ledger.time, seq=ledger.command_seq + 1, **fields))

    def add(self, command: AnyCommand) -> None:
        self.commands.append(command)
        self.ledger.apply_command(command)

    def note(self, kind: type[AnyNote], **fields: Any) -> None:
        note = kind(after=self.ledger.command_seq, **fields)
        self.notes.append(note)
        self.ledger.apply_note(note)

    def take(self) -> tuple[tuple[AnyCommand, ...], tuple[AnyNote, ...]]:
        """Ends the round."""
        decided = tuple(self.commands), tuple(self.notes)
        self.commands.clear()
        self.notes.clear()
        return decided
