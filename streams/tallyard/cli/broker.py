"""`tallyard broker`"""

import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from tallyard.errors import TallyardError
from tallyard.kafka.local_cluster import LocalCluster

app = typer.Typer(add_completion=False)


@app.command()
def broker(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on; 0 is any free one.")
    ] = 9092,
    directory: Annotated[
        Path | None,
        typer.Option("--dir", help="Keep the data here. Without it, the data is deleted at exit."),
    ] = None,
    nodes: Annotated[
        int, typer.Option(min=1, max=9, help="How many brokers to run, on consecutive ports.")
    ] = 1,
) -> None:
    """Run Apache Kafka on loopback, in the foreground, for trials and tests."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    kept = f"its data is in {directory}" if directory else "its data is deleted at exit (see --dir)"
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        directory = directory or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tallyard-kafka-"))
        )
        cluster = stack.enter_context(LocalCluster(directory, nodes, port))
        running = {one: one.process for one in cluster.brokers if one.process}
        for node, (one, process) in enumerate(running.items(), 1):
            if nodes > 1:
                print(f"node {node} is process {process.pid}, on {one.address}")
        print(f"Kafka is ready on {cluster.address}; {kept}", flush=True)
        while True:
            time.sleep(0.2)
            for one in [one for one, process in running.items() if process.poll() is not None]:
                ending = f"stopped with status {running.pop(one).returncode}"
                if not running:
                    raise TallyardError(f"Kafka {ending}: {one.last_error()}")
                print(f"the node on {one.address} {ending}", flush=True)
