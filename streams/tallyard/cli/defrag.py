"""`tallyard defrag`: proposes moves, and makes none."""

from typing import TYPE_CHECKING, Annotated

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.output import console, print_json, table
from tallyard.errors import TallyardError
from tallyard.formats.human import counted, human_resources, plain
from tallyard.history.journal import Journal
from tallyard.jobs.names import with_nearest
from tallyard.model.values import excerpt

if TYPE_CHECKING:
    from tallyard.allocation.defrag import Proposal

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def defrag(
    journal: Journal,
    node: Annotated[str | None, typer.Option(help="Free this node.")] = None,
    resource: Annotated[str | None, typer.Option(help="Free a node with this resource.")] = None,
    pool: Pool = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Propose the fewest moves of claims that would free a whole node. Nothing is moved."""
    from tallyard.allocation.defrag import propose
    from tallyard.engine import Engine

    ledger = journal.ledger(pool, journal.moment(at, pool))
    nodes = [found for found in ledger.slots if found and node in (None, found.name)]
    if node is not None and not nodes:
        missing = f"--node: pool {excerpt(ledger.pool)} has no node {excerpt(node)}"
        raise TallyardError(with_nearest(missing, node, ledger.nodes))
    if resource is not None:
        nodes = [found for found in nodes if resource in found.spec.resources.amounts]
        if not nodes:
            raise TallyardError(f"--resource: none of the chosen nodes has {excerpt(resource)}")
    proposal = propose(ledger, Engine.of(ledger).scheduler, nodes)
    if as_json:
        print_json(proposal)
    else:
        _show(proposal, len(nodes))


def _show(proposal: "Proposal", nodes: int) -> None:
    if proposal.already_empty:
        console.print(f"Already empty: {proposal.already_empty:,} of {nodes:,} nodes.")
    if proposal.node is not None:
        count = len(proposal.moves)
        rows = [
            (
                move.claim,
                move.source,
                move.to,
                human_resources(move.resources),
                " ".join(",".join(map(str, numbers)) for numbers in (move.devices or {}).values()),
            )
            for move in proposal.moves
        ]
        title = f"{counted(count, 'move')} would free {plain(proposal.node)}:"
        table(title, ("claim", "from", "to", "resources", "devices there"), rows)
    elif proposal.already_empty < nodes or not nodes:
        console.print("Found no way to free a node by moving its claims to other nodes in use.")
    if not proposal.complete:
        console.print("The search was cut short, so it may have missed a way with fewer moves.")
