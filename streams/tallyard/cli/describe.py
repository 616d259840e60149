"""`tallyard describe`: a node, a claim or a pool, now or in the past."""

from typing import Annotated

import typer
from msgspec.structs import replace

from tallyard.cli.journal_options import AsJson, At, ClaimName, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_claim
from tallyard.cli.show.node import show_node
from tallyard.cli.show.parts import show_each
from tallyard.cli.show.pool import show_pool
from tallyard.history.describe import claim_view, node_view, pool_view
from tallyard.history.journal import Journal, choose, locate
from tallyard.ledger.names import claims_named

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Show a node, a claim or a pool, now or in the past.",
)


@app.command()
@with_journal
def node(
    journal: Journal,
    name: Annotated[str, typer.Argument(help="The node's name.")],
    pool: Pool = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Show a node's resources, and who holds each of its devices."""
    moment = journal.moment(at, pool)
    ledger = locate(journal.ledgers(pool, moment), "node", name, pool, moment)
    (print_json if as_json else show_node)(node_view(ledger, name, journal.clock(moment)))


@app.command()
@with_journal
def claim(
    journal: Journal, name: ClaimName, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Show what a live claim, or each claim of a gang or job, asked for and was given."""
    moment = journal.moment(at, pool)
    ledger = locate(journal.ledgers(pool, moment), "claim", name, pool, moment)
    found = [claim_view(ledger, c.name, journal.clock(moment)) for c in claims_named(ledger, name)]
    if waiting := [view.claim for view in found if view.state == "waiting"]:
        from tallyard.history.estimates import estimate_starts  # Loads the kernels.

        estimates = estimate_starts(ledger, waiting, found[0].now)
        found = [replace(view, estimate=estimates.get(view.claim)) for view in found]
    show_each(found, print_json if as_json else show_claim, apart=not as_json)


@app.command("pool")
@with_journal
def describe_pool(
    journal: Journal,
    name: Annotated[str | None, typer.Argument(help="The same as --pool.")] = None,
    pool: Pool = None,
    at: At = None,
    every_node: Annotated[
        bool, typer.Option("--all", help="List each node, even in a large pool.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a pool's resources, a map of its devices, what fits now and what is stranded."""
    pool = name or pool
    moment = journal.moment(at, pool)
    ledger = choose(journal.ledgers(pool, moment), pool, moment)
    view = pool_view(ledger, journal.clock(moment))
    if as_json:
        print_json(view)
    else:
        show_pool(view, every_node)
