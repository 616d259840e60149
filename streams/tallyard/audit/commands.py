"""Checks that a partition of the commands topic is exactly the journal's commands, in order."""

from collections import Counter
from collections.abc import Callable

from tallyard.audit.archived import ArchivedCommands
from tallyard.audit.cursor import Cursor, place_of
from tallyard.audit.difference import difference, name_message
from tallyard.audit.lanes import Loss, in_order
from tallyard.audit.verdict import Check, Unsound
from tallyard.formats.avro.layout import Unreadable
from tallyard.formats.human import counted
from tallyard.formats.journal_topic import Checkpoint
from tallyard.formats.wire import decode_command, encode
from tallyard.kafka.positions import COMMANDS
from tallyard.kafka.reader import Message
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.commands import AnyCommand, UnknownCommand
from tallyard.model.record import Record
from tallyard.model.values import excerpt


class PublishedCommands:
    """`floors` gives, by pool, the last command of rounds that will not be passed to `follow`.
    `replacements` says how often the topic was replaced from there on."""

    def __init__(
        self,
        cursor: Cursor,
        has_expired: bool,
        replacements: int,
        floors: dict[str, int],
        archived: ArchivedCommands,
        schemas: WriterSchemas,
        tally: Counter[str],
    ) -> None:
        self._cursor, self._floors, self._schemas, self._tally = cursor, floors, schemas, tally
        self._has_expired, self._replacements = has_expired, replacements
        self._archived, self._searching = archived, has_expired or replacements > 0
        """The journal has not yet come to the first command that the topic still has."""

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """Once the last replacement is on record, the topic must have all that follows."""
        if any(gap.lane == COMMANDS for gap in checkpoint.gaps):
            self._replacements -= 1
            self._searching &= self._has_expired or self._replacements > 0

    async def follow(self, record: Record) -> None:
        messages, commands = self._cursor.messages, record.commands
        for command in commands:
            if messages and not self._searching and messages[0].value == encode(command):
                messages.popleft()
            else:
                await self._follow_slowly(command, record)
        if commands and not self._searching:
            self._floors.pop(record.pool, None)
        self._tally["commands"] += len(commands)

    async def _follow_slowly(self, command: AnyCommand, record: Record) -> None:
        try:
            found = await self._next(wait=not self._searching)
        except _NotACommand as error:
            raise Unsound("commands", record.pool, record.seq, *error.args) from None
        if self._searching and (not found or found.pool != command.pool or found.seq > command.seq):
            self._tally["deleted commands" if self._replacements else "expired commands"] += 1
            return
        if found != command:
            reason = difference(found, command, "the commands topic has", "the journal has")
            place = place_of(self._cursor.messages[0]) if found else ""
            raise Unsound("commands", record.pool, record.seq, reason, place)
        self._searching = False
        self._cursor.messages.popleft()

    async def surplus(self, end: int, next_round: Callable[[str], int]) -> Unsound | None:
        """The fault, should the journal go no further, of a command left before offset `end`."""
        messages = self._cursor.messages
        try:
            found = await self._next(wait=False)
        except _NotACommand as error:
            return (
                Unsound("commands", None, None, *error.args) if messages[0].offset < end else None
            )
        if found is None or messages[0].offset >= end:
            return None
        reason = f"the commands topic has {name_message(found)}, which no round gave"
        place = place_of(messages[0])
        return Unsound("commands", found.pool, next_round(found.pool), reason, place)

    async def _next(self, wait: bool) -> AnyCommand | None:
        """It stays first in the cursor."""
        cursor = self._cursor
        while await cursor.fill() or (wait and await cursor.wait()):
            found = self._decode(cursor.messages[0])
            if not 0 < found.seq <= self._floors.get(found.pool, 0):
                return found
            cursor.messages.popleft()
            self._tally["commands" if self._archived.see(found) else "earlier commands"] += 1
        return None

    def _decode(self, message: Message) -> AnyCommand:
        try:
            command = decode_command(message.value or b"", self._schemas)
            if isinstance(command, UnknownCommand):
                raise Unreadable(f"its type is {excerpt(command.type)}")
        except Unreadable as error:
            reason = f"the commands topic has a message that is not a command: {error}"
            raise _NotACommand(reason, place_of(message)) from None
        return command


class _NotACommand(Exception):
    """Its arguments are the reason and the place."""


def commands_check(tally: Counter[str], losses: list[Loss]) -> Check:
    expired, earlier = tally["expired commands"], tally["earlier commands"]
    deleted = tally["deleted commands"]
    gaps = in_order(loss for loss in losses if loss.kind == COMMANDS)
    same = counted(max(0, tally["commands"] - expired - deleted), "command")
    parts = [f"{same} on the topic, exactly the journal's"]
    parts += [f"{expired:,} more have expired from it"] * bool(expired)
    parts += [f"{deleted:,} more were on a topic that has since been deleted"] * bool(deleted)
    parts += [f"{earlier:,} more are of trimmed rounds, and were not compared"] * bool(earlier)
    parts += [counted(len(gaps), "gap")] * bool(gaps)
    return Check("commands", "partial" if earlier or gaps else "passed", "; ".join(parts), gaps)
