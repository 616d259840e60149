"""`tallyard worker`"""

import asyncio
from typing import Annotated

import typer

from tallyard.cli.options import with_connection
from tallyard.cli.web_options import WebAllowHost, WebHost, WebTokenFile
from tallyard.kafka.connection import Connection

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def worker(
    kafka: Connection,
    web_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="For metrics and health: 6066, or else a free port."),
    ] = None,
    web_host: WebHost = "127.0.0.1",
    web_token_file: WebTokenFile = None,
    web_allow_host: WebAllowHost = None,
    partitions: Annotated[
        int | None,
        typer.Option(min=1, max=4096, help="Of topics that it creates: 8. It can never change."),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(min=1, max=9, help="Of topics that it creates: 3, or as many as brokers."),
    ] = None,
    session_timeout_ms: Annotated[
        int, typer.Option(min=1000, max=1_800_000, help="A worker silent so long is replaced.")
    ] = 6000,
    snapshot_every: Annotated[
        int, typer.Option(min=1, help="The fewest events and commands between two snapshots.")
    ] = 10_000,
    skip_lost_input: Annotated[
        bool, typer.Option("--skip-lost-input", help="Go on past input that was deleted unread.")
    ] = False,
) -> None:
    """Run the scheduler. It creates missing topics; start more workers to share the pools."""
    from tallyard.agents.worker import WorkerSettings, serve

    settings = WorkerSettings(
        web_host,
        web_port,
        partitions,
        replicas,
        session_timeout_ms,
        snapshot_every,
        skip_lost_input,
        web_token_file,
        tuple(web_allow_host or ()),
    )
    asyncio.run(serve(kafka, settings))
