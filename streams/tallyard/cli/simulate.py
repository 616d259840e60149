"""`tallyard simulate`: rounds from a file, with no broker."""

from collections.abc import Iterator
from typing import Annotated

import typer

from tallyard.cli.output import print_json, progress
from tallyard.cli.simulation_summary import Summary
from tallyard.formats.events import Round, read_rounds
from tallyard.simulation.closed_loop import ClosedLoop
from tallyard.simulation.pools import Pools

app = typer.Typer(add_completion=False)

_LOOP_PANEL = "Closed loop"


@app.command()
def simulate(
    file: Annotated[
        str, typer.Argument(help="Events in JSON, one round a line; - is standard input.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each round's journal record, not a summary.")
    ] = False,
    closed_loop: Annotated[
        bool,
        typer.Option(
            "--closed-loop",
            help="Act as the nodes would: ack prebinds, and release claims after their `run_ms` or "
            "when they are revoked.",
            rich_help_panel=_LOOP_PANEL,
        ),
    ] = False,
    resubmit: Annotated[
        bool,
        typer.Option(
            "--resubmit", help="Submit revoked claims again.", rich_help_panel=_LOOP_PANEL
        ),
    ] = False,
    release_after_ms: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="How long a revoked claim takes to stop; otherwise, its whole grace period.",
            rich_help_panel=_LOOP_PANEL,
        ),
    ] = None,
) -> None:
    """Schedule a file of events, with no broker."""
    if not closed_loop and (resubmit or release_after_ms is not None):
        raise typer.BadParameter("--resubmit and --release-after-ms need --closed-loop")
    pools = ClosedLoop(resubmit, release_after_ms) if closed_loop else Pools()
    summary = Summary(pools)

    def rounds() -> Iterator[Round]:
        for summary.line, found in read_rounds(file):
            yield found

    # A program that talks to us line by line has no use for progress, and may not read it.
    with progress("rounds", quiet=as_json and file == "-") as advance:
        take = print_json if as_json else summary.add
        for record in pools.run(rounds()):
            take(record)
            advance(1)
    if not as_json:
        summary.print()
