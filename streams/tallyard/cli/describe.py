"""`tallyard describe`: a node, a claim or a pool, now or in the past."""

from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_claim
from tallyard.cli.show.node import show_node
from tallyard.cli.show.pool import show_pool
from tallyard.history.describe import claim_view, node_view, pool_view
from tallyard.history.journal import Journal, choose, locate
from tallyard.history.reports import Reports

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Show a node, a claim or a pool, now or in the past.",
)


@app.command()
@with_journal
def node(
    journal: Journal, name: str, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Show a node's resources, and who holds each of its devices."""
    moment, reports = journal.moment(at, pool), Reports()
    ledger = locate(journal.ledgers(pool, moment, reports.observe), "node", name, pool, moment)
    reports.complete(ledger)
    (print_json if as_json else show_node)(node_view(ledger, name, reports, journal.clock(moment)))


@app.command()
@with_journal
def claim(
    journal: Journal, name: str, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Show a live claim: what it asked for, and what it has."""
    moment, reports = journal.moment(at, pool), Reports()
    ledger = locate(journal.ledgers(pool, moment, reports.observe), "claim", name, pool, moment)
    reports.complete(ledger)
    (print_json if as_json else show_claim)(
        claim_view(ledger, name, reports, journal.clock(moment))
    )


@app.command("pool")
@with_journal
def describe_pool(
    journal: Journal,
    name: Annotated[str | None, typer.Argument(help="The same as --pool.")] = None,
    pool: Pool = None,
    at: At = None,
    every_node: Annotated[bool, typer.Option("--all", help="Map every node.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a pool's resources, a map of its devices, what fits now and what is stranded."""
    pool = name or pool
    moment, reports = journal.moment(at, pool), Reports()
    ledger = choose(journal.ledgers(pool, moment, reports.observe), pool, moment)
    reports.complete(ledger)
    view = pool_view(ledger, reports, journal.clock(moment))
    if as_json:
        print_json(view)
    else:
        show_pool(view, every_node)
