"""`tallyard simulate`: rounds from a file, with no broker."""

from typing import Annotated

import typer

from tallyard.cli.output import print_json
from tallyard.formats.events import read_rounds
from tallyard.simulation.pools import Pools

app = typer.Typer(add_completion=False)


@app.command()
def simulate(
    file: Annotated[str, typer.Argument(help="One round a line; - is standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print each journal record.")] = False,
) -> None:
    """Run rounds from a file of events, with no broker."""
    for record in Pools().run(found for _, found in read_rounds(file)):
        print_json(record)
