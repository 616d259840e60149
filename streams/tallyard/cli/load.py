"""`tallyard load`"""

import asyncio
import signal
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from math import inf
from typing import Annotated, cast

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json, progress
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.kafka.connection import Connection
from tallyard.kafka.open_loop import MOST_IN_FLIGHT, OpenLoop, Outcome, Planned
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import partition_of
from tallyard.model.events import Claim, InputEvent, NodeDown, NodeUp, Release
from tallyard.percentiles import percentile
from tallyard.simulation.synthetic import Churn, JsonEvent

app = typer.Typer(add_completion=False)

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}


@app.command()
@with_connection
def load(
    kafka: Connection,
    rate: Annotated[int, typer.Option(min=1, max=10**6, help="Events to send a second.")] = 1000,
    seconds: Annotated[int, typer.Option(min=1, max=86_400, help="How long to send.")] = 10,
    nodes: Annotated[
        int, typer.Option(min=1, max=10**5, help="How many synthetic 16-PPU nodes the pool has.")
    ] = 100,
    seed: Annotated[int, typer.Option(help="The same seed gives the same claims.")] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Send claims and releases to running workers at a steady rate, and time the answers.

    It fills a new pool of its own to 90%, and empties it at the end, also after Ctrl-C.
    The rounds stay in the journal.
    """
    pool = _Pool(kafka, nodes, seed)
    try:
        outcome = asyncio.run(pool.measure(rate, rate * seconds))
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
    waits = sorted(outcome.waits_ms)
    latency = {name: round(percentile(waits, at), 1) for name, at in _PERCENTILES.items() if waits}
    reached = round(outcome.events / outcome.seconds)
    if json:
        counts = {"pool": pool.name, "events": outcome.events, "claims": len(waits)}
        print_json(counts | {"events_per_second": reached, "latency_ms": latency})
        return
    print(f"{outcome.events:,} events in {outcome.seconds:.1f} s: {reached:,} a second of {rate:,}")
    shown = "  ".join(f"{name} {value:,}" for name, value in latency.items())
    print(f"{len(waits):,} claims answered" + (f", in ms:  {shown}" if waits else ""))
    if outcome.seconds > 1.1 * seconds + 1:
        print("The rate was not kept up: the workers, Kafka or this generator are at their limit.")


class _Pool:
    def __init__(self, kafka: Connection, nodes: int, seed: int) -> None:
        self.name = f"load-{uuid.uuid4().hex[:8]}"
        self._kafka, self._sender = kafka, Sender(kafka)
        self._churn = Churn(nodes, seed, self.name)
        self._nodes: list[str] = []
        self._claims: set[str] = set()
        self._released: deque[str] = deque(maxlen=MOST_IN_FLIGHT)
        """The latest releases, which an interruption may have kept from the broker."""

    async def measure(self, rate: int, count: int) -> Outcome:
        task = asyncio.current_task()
        assert task is not None
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with open_topic(self._kafka, "commands", follow=True) as commands:
            home = partition_of(self.name, commands.partitions)
            async with aclosing(commands.batches({home: (await commands.ends())[home]})) as answers:
                loop = OpenLoop(self._kafka, self._sender, answers)
                print(f"filling pool {self.name}", file=sys.stderr)
                try:
                    await loop.run(self._plan(self._churn.filling()), inf)
                    with progress("events", count) as advance:
                        churn = (self._churn.next() for _ in range(count))
                        outcome = await loop.run(self._plan(churn), rate, advance)
                    self._released.clear()
                    return outcome
                finally:
                    await self._empty()

    def _plan(self, events: Iterable[JsonEvent]) -> Iterator[Planned]:
        for fields in events:
            # Other pools share the commands topic, and an answer is known by its claim's name.
            named = {"claim": f"{self.name}/{fields['claim']}"} if "claim" in fields else {}
            event = cast(InputEvent, event_from(fields | named))
            if isinstance(event, NodeUp):
                self._nodes.append(event.node)
            elif isinstance(event, Claim):
                self._claims.add(event.claim)
            elif isinstance(event, Release):
                self._claims.remove(event.claim)
                self._released.append(event.claim)
            yield Planned(
                self._sender.prepare(event), event.claim if isinstance(event, Claim) else None
            )

    async def _empty(self) -> None:
        events: list[InputEvent] = [
            *(Release(pool=self.name, claim=claim) for claim in [*self._released, *self._claims]),
            *(NodeDown(pool=self.name, node=node) for node in self._nodes),
        ]
        try:
            await self._sender.send([self._sender.prepare(event) for event in events])
        except TallyardError as error:
            raise TallyardError(f"pool {self.name} could not be emptied: {error}") from None
        finally:
            await self._sender.close()
