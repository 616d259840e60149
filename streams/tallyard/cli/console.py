"""`tallyard console`"""

import asyncio
import signal
from collections.abc import Sequence
from typing import Annotated

import typer

from tallyard.cli.journal_options import Archives, readable_twice
from tallyard.cli.options import with_connection
from tallyard.cli.web_options import WebAllowHost, WebHost, WebTokenFile
from tallyard.console.server import serving
from tallyard.history.journal import Journal
from tallyard.kafka.connection import Connection
from tallyard.web_guard import LOOPBACK, Guard

DEFAULT_PORT = 8066

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def console(
    kafka: Connection,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...", help="Journal files to read instead of Kafka, oldest first."
        ),
    ] = None,
    archives: Archives = None,
    web_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help=f"The port; 0 is any. Default: {DEFAULT_PORT}, or a free one."
        ),
    ] = None,
    web_host: WebHost = LOOPBACK,
    web_token_file: WebTokenFile = None,
    web_allow_host: WebAllowHost = None,
    keep_mb: Annotated[
        int,
        typer.Option(min=1, help="Temporary disk for past rounds, in MiB; the oldest are dropped."),
    ] = 1024,
) -> None:
    """Serve the read-only web console. It follows the journal, and needs no worker."""
    guard = Guard.from_options(web_host, web_token_file, web_allow_host)
    ports = (DEFAULT_PORT, 0) if web_port is None else (web_port,)
    with readable_twice([*(archives or ()), *(files or ())]) as paths:
        asyncio.run(_serve(Journal(None if files else kafka, paths), guard, ports, keep_mb << 20))


async def _serve(journal: Journal, guard: Guard, ports: Sequence[int], keep_bytes: int) -> None:
    async with serving(journal, guard, ports, keep_bytes) as (address, reading):
        stopped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        print(f"console at {address}", flush=True)
        stopping = asyncio.create_task(stopped.wait())
        await asyncio.wait([reading, stopping], return_when=asyncio.FIRST_COMPLETED)
        if reading.done():
            reading.result()
        await stopping
