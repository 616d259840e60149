"""`tallyard broker`"""

import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from tallyard.errors import TallyardError
from tallyard.kafka.local_broker import LocalBroker

app = typer.Typer(add_completion=False)


@app.command()
def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 9092,
    directory: Annotated[
        Path | None,
        typer.Option("--dir", help="Keep the data here. Without it, the data is deleted at exit."),
    ] = None,
) -> None:
    """Run a one-node Apache Kafka on loopback, in the foreground, for trials and tests."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    kept = f"its data is in {directory}" if directory else "its data is deleted at exit (see --dir)"
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        directory = directory or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tallyard-kafka-"))
        )
        kafka = stack.enter_context(LocalBroker(directory, port))
        print(f"Kafka is ready on {kafka.address}; {kept}", flush=True)
        assert kafka.process is not None
        status = kafka.process.wait()
        raise TallyardError(f"Kafka stopped with status {status}: {kafka.last_error()}")
