"""`tallyard send`"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from queue import Queue
from typing import Annotated

import msgspec
import typer

from tallyard.cli.options import with_connection
from tallyard.cli.output import progress
from tallyard.errors import TallyardError
from tallyard.formats.events import read_round
from tallyard.formats.human import counted, plain
from tallyard.formats.json_lines import event_lines
from tallyard.formats.text import name_of
from tallyard.kafka.connection import Connection
from tallyard.kafka.sender import Outgoing, Sender
from tallyard.model.events import InputEvent, Invalid, Window
from tallyard.model.values import MAX_EVENT_BYTES

app = typer.Typer(add_completion=False)

_LINES_AHEAD = 2000
_FAULTS_SHOWN = 10
_SECONDS_SINCE_1970 = range(1_500_000_000, 2_500_000_000)
"""The years 2017 to 2049."""


@app.command()
@with_connection
def send(
    kafka: Connection,
    file: Annotated[
        str, typer.Argument(help="Events in JSON lines, or in an array; - for standard input.")
    ],
) -> None:
    """Send the events of a file to Kafka, in order, and exit once the broker has them.

    An invalid event is reported and still sent, so that the journal records its rejection. The
    exit status is then 1.
    """
    sending = _Sending(Sender(kafka), file)
    asyncio.run(sending.run())
    print(f"{counted(sending.sent, 'event')} sent", file=sys.stderr)
    if sending.invalid:
        raise TallyardError(
            f"{sending.invalid:,} of the events sent are invalid, and will be rejected"
        )


class _Sending:
    def __init__(self, sender: Sender, file: str) -> None:
        self.sent = self.invalid = 0
        self._sender, self._file = sender, file
        self._lines: Queue[tuple[int, str] | Exception | None] = Queue(_LINES_AHEAD)
        self._arrived = asyncio.Event()
        self._warned: set[str] = set()

    async def run(self) -> None:
        # A thread reads, so that what comes slowly through a pipe is sent as it comes.
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()
        try:
            with progress("events") as advance:
                while await self._send_arrived(advance):
                    pass
        except TallyardError as error:
            if self.sent:
                raise TallyardError(f"{error} (the first {self.sent:,} events were sent)") from None
            raise
        finally:
            await self._sender.close()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        def put(item: tuple[int, str] | Exception | None) -> None:
            self._lines.put(item)
            if not self._arrived.is_set() and not loop.is_closed():
                loop.call_soon_threadsafe(self._arrived.set)

        try:
            for line in event_lines(self._file):
                put(line)
            put(None)
        except Exception as error:
            put(error)

    async def _send_arrived(self, advance: Callable[[int], None]) -> bool:
        """False once the file has ended."""
        await self._arrived.wait()
        self._arrived.clear()
        items = [self._lines.get() for _ in range(self._lines.qsize())]
        messages = [m for item in items if isinstance(item, tuple) for m in self._prepare(*item)]
        if messages:
            await self._sender.send(messages)
        self.sent += len(messages)
        advance(len(messages))
        if items and isinstance(items[-1], Exception):
            raise items[-1]
        return not items or items[-1] is not None

    def _prepare(self, number: int, line: str) -> Iterator[Outgoing]:
        events = read_round(line).events
        for position, event in enumerate(events):
            if not isinstance(event, Invalid):
                self._check_times(number, event)
                yield self._sender.prepare(event)
                continue
            self.invalid += 1
            if self.invalid <= _FAULTS_SHOWN:
                print(
                    plain(f"{name_of(self._file)} line {number}: {event.reason}"), file=sys.stderr
                )
            text = _as_written(line, len(events))[position]
            yield Outgoing("claims", event.pool, text[: MAX_EVENT_BYTES + 1])

    def _check_times(self, number: int, event: InputEvent) -> None:
        """Warns once for each field."""
        period = {"from": event.start, "until": event.until} if type(event) is Window else {}
        for field, time in {"time": event.time, **period}.items():
            if time is not None and time in _SECONDS_SINCE_1970 and field not in self._warned:
                self._warned.add(field)
                warning = f"`{field}` {time} looks like seconds; times are in milliseconds"
                print(plain(f"{name_of(self._file)} line {number}: {warning}"), file=sys.stderr)


@lru_cache(maxsize=1)
def _as_written(line: str, events: int) -> list[bytes]:
    """Each event's own text, or the whole line where it cannot be taken apart."""
    whole = line.encode(errors="replace")
    try:
        parts = msgspec.json.decode(whole, type=list[msgspec.Raw])
    except (ValueError, msgspec.DecodeError, RecursionError):
        parts = []
    return list(map(bytes, parts)) if len(parts) == events else [whole] * events
