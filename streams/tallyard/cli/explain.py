"""`tallyard explain`: why a claim waits, or why it was placed or revoked."""

import typer
from msgspec.structs import replace

from tallyard.cli.journal_options import AsJson, At, ClaimName, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.show.claim import show_explanation
from tallyard.history.explanation import explain
from tallyard.history.journal import Journal, choose
from tallyard.history.views import Step
from tallyard.ledger.names import claims_named

app = typer.Typer(add_completion=False)


@app.command("explain")
@with_journal
def explain_claim(
    journal: Journal, claim: ClaimName, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Say why a claim waits, or why it was placed or revoked, and what would change that."""
    moment = journal.moment(at, pool)
    ledgers = journal.ledgers(pool, moment)
    steps: list[Step] = []
    homes = {name: ledger for name, ledger in ledgers.items() if claims_named(ledger, claim)}
    if not homes:
        steps = journal.history(claim, pool, moment).steps
        homes = {step.pool: ledgers[step.pool] for step in steps if step.pool in ledgers}
    ledger = choose(homes, pool, moment)
    if (members := claims_named(ledger, claim)) and all(member.grant for member in members):
        steps = journal.steps_of_live(ledger, claim)
    view = explain(ledger, claim, steps, journal.before, journal.clock(moment))
    if view.state == "waiting":
        from tallyard.history.estimates import estimate_start  # Loads the kernels.

        view = replace(view, estimate=estimate_start(ledger, view.claim, view.now))
    (print_json if as_json else show_explanation)(view)
