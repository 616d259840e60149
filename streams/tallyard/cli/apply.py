"""`tallyard apply`: roles and pool settings from YAML."""

import asyncio
import sys
from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson
from tallyard.cli.options import with_connection
from tallyard.cli.output import human_resources, print_json
from tallyard.cli.show.parts import line
from tallyard.errors import TallyardError
from tallyard.formats.json_form import to_json
from tallyard.history.journal import Journal
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import TopicMissing
from tallyard.ledger.ledger import Ledger
from tallyard.model.resources import Resources
from tallyard.operations.policy_file import read_policies
from tallyard.operations.policy_plan import Outcome, Plan, carry_out, plan

app = typer.Typer(add_completion=False)

_ENDINGS = {
    "unchanged": "Nothing to change.",
    "not sent": "Nothing was sent.",
    "sent": "Sent. No worker has taken the changes yet; they apply when one does.",
    "applied": "Applied.",
}


@app.command()
@with_connection
def apply(
    kafka: Connection,
    file: Annotated[str, typer.Argument(help="YAML; - is standard input.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Reset the pool's roles and settings that it leaves out."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
    wait: Annotated[
        int, typer.Option(min=0, max=3600, help="Seconds to wait for a worker to take them.")
    ] = 10,
    as_json: AsJson = False,
) -> None:
    """Set roles and pool settings from YAML, showing the difference first."""
    plans = [plan(policy, _ledger(kafka, policy.pool), prune) for policy in read_policies(file)]
    if not as_json:
        for each in plans:
            _show(each)
    steps = [event for each in plans for event in each.events]
    must_ask = not (yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
    if not steps:
        outcome = Outcome("unchanged")
    elif dry_run or (must_ask and not typer.confirm("Apply these changes?")):
        outcome = Outcome("not sent")
    else:
        outcome = asyncio.run(carry_out(kafka, steps, wait))
    if as_json:
        print_json({"pools": plans, "result": outcome.result, "rejected": outcome.rejected})
    if outcome.rejected:
        others = "; the other changes stand" * (len(outcome.rejected) < len(steps))
        raise TallyardError(f"the worker rejected {'; '.join(outcome.rejected[:5])}{others}")
    if not as_json:
        line(_ENDINGS[outcome.result])


def _ledger(kafka: Connection, pool: str) -> Ledger:
    try:
        return Journal(kafka).ledgers(pool).get(pool) or Ledger(pool)
    except TopicMissing:
        return Ledger(pool)


def _show(plan: Plan) -> None:
    if plan.changes or plan.warnings:
        line(f"pool {plan.pool}" + " (new)" * plan.is_new, "bold")
    for change in plan.changes:
        whose = "" if change.role is None else f"role {change.role}: "
        line(f"  {whose}{change.field}: {_words(change.before)} -> {_words(change.after)}")
    for warning in plan.warnings:
        line(f"  warning: {warning}", "yellow")


def _words(value: object) -> str:
    if isinstance(value, Resources):
        return human_resources(value) if value else "none"
    return value if isinstance(value, str) else to_json(value).decode()
