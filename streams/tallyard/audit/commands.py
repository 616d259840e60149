"""Checks that a partition of the commands topic is exactly the journal's commands, in order."""

from collections import Counter
from collections.abc import Callable

from tallyard.audit.archived import ArchivedCommands
from tallyard.audit.cursor import Cursor, place_of
from tallyard.audit.difference import difference, name_message
from tallyard.audit.verdict import Check, Unsound, counted
from tallyard.errors import TallyardError
from tallyard.formats.confluent import Registry, RegistryUnavailable
from tallyard.formats.wire import decode_command, encode
from tallyard.kafka.reader import Message
from tallyard.model.commands import AnyCommand
from tallyard.model.record import Record


class PublishedCommands:
    """`floors` gives, by pool, the last command of rounds that will not be passed to `follow`."""

    def __init__(
        self,
        cursor: Cursor,
        has_expired: bool,
        floors: dict[str, int],
        archived: ArchivedCommands,
        registry: Registry | None,
        tally: Counter[str],
    ) -> None:
        self._cursor, self._floors, self._registry, self._tally = cursor, floors, registry, tally
        self._archived, self._searching = archived, has_expired
        """The journal has not yet come to the first command that the topic still has."""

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
            self._tally["expired commands"] += 1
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
        while cursor.messages or await (cursor.wait() if wait else cursor.fill()):
            found = self._decode(cursor.messages[0])
            if not 0 < found.seq <= self._floors.get(found.pool, 0):
                return found
            cursor.messages.popleft()
            self._tally["commands" if self._archived.see(found) else "earlier commands"] += 1
        return None

    def _decode(self, message: Message) -> AnyCommand:
        try:
            return decode_command(message.value or b"", self._registry)
        except RegistryUnavailable:
            raise
        except TallyardError as error:
            reason = f"the commands topic has a message that is not a command: {error}"
            raise _NotACommand(reason, place_of(message)) from None


class _NotACommand(Exception):
    """Its arguments are the reason and the place."""


def commands_check(tally: Counter[str]) -> Check:
    expired, earlier = tally["expired commands"], tally["earlier commands"]
    same = counted(max(0, tally["commands"] - expired), "command")
    parts = [f"{same} on the topic, exactly the journal's"]
    parts += [f"{expired:,} more have expired from it"] * bool(expired)
    parts += [f"{earlier:,} more are of trimmed rounds, and were not compared"] * bool(earlier)
    return Check("commands", "partial" if earlier else "passed", "; ".join(parts))
