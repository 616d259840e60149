"""`tallyard history`: everything that happened to a claim."""

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_history
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.steps import claim_history
from tallyard.model.values import excerpt

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def history(
    journal: Journal, claim: str, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """List everything that happened to a claim, live or ended."""
    moment = journal.moment(at, pool)
    view = claim_history(
        (record for record in journal.records(pool) if moment.includes(record.seq, record.time)),
        claim,
    )
    if not view.steps:
        hint = "; earlier rounds were trimmed, and --archive FILE adds them" * view.trimmed
        raise TallyardError(f"the journal does not name a claim {excerpt(claim)}{hint}")
    (print_json if as_json else show_history)(view)
