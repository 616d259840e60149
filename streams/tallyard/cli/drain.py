"""`tallyard drain`: keep new claims off nodes, now or for a period."""

from typing import Annotated

import typer

from tallyard.cli import window_options as shared
from tallyard.cli.options import with_connection
from tallyard.errors import TallyardError
from tallyard.formats.human import human_time
from tallyard.history.wording import some
from tallyard.kafka.connection import Connection
from tallyard.model.events import NodeDrain
from tallyard.model.values import excerpt

app = typer.Typer(add_completion=False)


@app.command()
@with_connection
def drain(
    kafka: Connection,
    nodes: shared.Nodes,
    start: shared.From = None,
    length: shared.For = None,
    until: shared.Until = None,
    reason: shared.Reason = None,
    evict: shared.Evict = False,
    name: Annotated[
        str | None, typer.Option(help="The window's name; it replaces one of that name.")
    ] = None,
    pool: shared.InPool = "default",
    dry_run: shared.DryRun = False,
) -> None:
    """Keep new claims off nodes. With a time, a reason or a name, this is a maintenance window."""
    nodes = list(dict.fromkeys(nodes))
    if not (start or length or until or reason or name):
        known = nodes if dry_run else shared.ledger_of(kafka, pool).nodes
        if unknown := [node for node in nodes if node not in known]:
            names = shared.name_unknown(unknown, known)
            raise TallyardError(
                f"pool {excerpt(pool)} has no live node {names}; nothing was drained"
            )
        steps = [NodeDrain(pool=pool, node=node, evict=evict) for node in nodes]
        shared.send(kafka, steps, dry_run, f"Drained {some(nodes)}, until `tallyard undrain`.")
        return
    period = shared.period(start, length, until)
    others = f"+{len(nodes) - 1}" * (len(nodes) > 1)
    name = name or f"{nodes[0][:400]}{others}@{human_time(period['from'] or 0).replace(' ', 'T')}"
    event = shared.window(pool=pool, window=name, nodes=nodes, evict=evict, reason=reason, **period)
    if not dry_run:
        shared.warn_of_unknown(shared.ledger_of(kafka, pool), nodes)
    shared.send(kafka, [event], dry_run, shared.in_words(event))
