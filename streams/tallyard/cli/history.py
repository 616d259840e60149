"""`tallyard history`: everything that happened to a claim."""

import typer

from tallyard.cli.journal_options import AsJson, At, ClaimName, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_history
from tallyard.history.journal import Journal

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def history(
    journal: Journal, claim: ClaimName, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """List everything that happened to a claim, live or ended."""
    view = journal.history(claim, pool, journal.moment(at, pool))
    (print_json if as_json else show_history)(view)
