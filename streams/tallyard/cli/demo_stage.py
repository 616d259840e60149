"""Where the demo runs: on a local Kafka with a worker, or on an embedded engine."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tallyard.client import BlockingClient, Connection
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.json_form import to_json
from tallyard.kafka.local_broker import LocalBroker
from tallyard.model.commands import AnyCommand, UnknownCommand
from tallyard.simulation.synthetic import JsonEvent

TALLYARD = (sys.executable, "-m", "tallyard")
_PATIENCE_SECONDS = 300


@dataclass
class Stage:
    send: Callable[[list[JsonEvent]], None]
    commands: Iterator[AnyCommand]
    brokers: str | None = None
    journal: Path | None = None


def own_environment() -> dict[str, str]:
    """The user's settings must not point the demo at a real deployment."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TALLYARD_")}


def on_kafka(directory: Path, stack: ExitStack) -> Stage:
    """Raises BrokerMissing if this machine cannot run Kafka."""
    broker = LocalBroker(directory / "kafka")
    broker.start()
    stack.callback(broker.stop, kill=True)
    log = directory / "worker.log"
    with log.open("wb") as output:
        worker = subprocess.Popen(
            [*TALLYARD, "worker", f"--brokers={broker.address}", "--web-port=0"],
            env=own_environment(),
            stdout=output,
            stderr=output,
        )
    stack.enter_context(worker)
    stack.callback(worker.kill)
    client = stack.enter_context(BlockingClient(Connection(broker.address)))

    def commands() -> Iterator[AnyCommand]:
        seen, deadline = 0, time.monotonic() + _PATIENCE_SECONDS
        while worker.poll() is None and time.monotonic() < deadline:
            for command in client.commands(from_start=True, after={"default": seen}, idle=5):
                seen = command.seq
                if not isinstance(command, UnknownCommand):
                    yield command
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise TallyardError(f"the worker does not answer; it last said: {last_words}")

    return Stage(lambda events: client.send(*events), commands(), brokers=broker.address)


def embedded(directory: Path) -> Stage:
    from tallyard.engine import Engine

    engine, journal = Engine("default"), directory / "journal.jsonl"
    unread: deque[AnyCommand] = deque()

    def send(events: list[JsonEvent]) -> None:
        record = engine.round(time.time_ns() // 1_000_000, list(map(event_from, events)))
        unread.extend(record.commands)
        with journal.open("ab") as file:
            file.write(to_json(record) + b"\n")

    return Stage(send, iter(unread.popleft, None), journal=journal)
