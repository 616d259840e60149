"""`tallyard explain`: why a claim waits, or why it was placed or revoked."""

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_explanation
from tallyard.history.explanation import explain
from tallyard.history.journal import Journal, choose
from tallyard.history.views import Step

app = typer.Typer(add_completion=False)


@app.command("explain")
@with_journal
def explain_claim(
    journal: Journal, claim: str, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Say why a claim waits, or why it was placed or revoked, and what would change that."""
    moment = journal.moment(at, pool)
    ledgers = journal.ledgers(pool, moment)
    steps: list[Step] = []
    homes = {name: ledger for name, ledger in ledgers.items() if claim in ledger.claims}
    if not homes:
        steps = journal.history(claim, pool, moment).steps
        homes = {step.pool: ledgers[step.pool] for step in steps if step.pool in ledgers}
    view = explain(choose(homes, pool, moment), claim, steps, journal.before, journal.clock(moment))
    (print_json if as_json else show_explanation)(view)
