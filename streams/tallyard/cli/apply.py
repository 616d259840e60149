"""`tallyard apply`: roles and pool settings from YAML."""

import asyncio
import sys
from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson
from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json
from tallyard.cli.show.parts import line
from tallyard.cli.show.senders import show_access
from tallyard.errors import TallyardError
from tallyard.formats.human import human_resources, human_time
from tallyard.formats.json_form import to_json
from tallyard.history.journal import Journal
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import TopicMissing
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import SetSender
from tallyard.model.resources import Resources
from tallyard.operations.policy_file import read_policies
from tallyard.operations.policy_plan import Outcome, Plan, carry_out, plan
from tallyard.operations.senders import Access, admit, principal_of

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
    file: Annotated[str, typer.Argument(help="A policy in YAML; - is standard input.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Reset the roles, senders and settings that the file omits."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")] = False,
    wait: Annotated[
        int,
        typer.Option(min=0, max=3600, help="Seconds to wait for a worker to apply the changes."),
    ] = 10,
    as_json: AsJson = False,
) -> None:
    """Set roles, senders and pool settings from YAML, showing the difference first."""
    plans = [plan(policy, _ledger(kafka, policy.pool), prune) for policy in read_policies(file)]
    if not as_json:
        for each in plans:
            _show(each)
    steps = [event for each in plans for event in each.events]
    senders = [one.name for one in steps if isinstance(one, SetSender) and not one.gone]
    for name in senders:
        kafka.sender_topic(name)
    access = Access()
    must_ask = not (yes or as_json) and sys.stdin.isatty() and sys.stdout.isatty()
    if not steps:
        outcome = Outcome("unchanged")
    elif dry_run or (must_ask and not typer.confirm("Apply these changes?")):
        outcome = Outcome("not sent")
    else:
        if senders:
            access = asyncio.run(admit(kafka, {name: principal_of(name) for name in senders}))
        outcome = asyncio.run(carry_out(kafka, steps, wait))
    if as_json:
        result = {"pools": plans, "result": outcome.result, "rejected": outcome.rejected}
        print_json(result | {"acls": access} if senders else result)
    else:
        show_access(access)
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
        whose = whose if change.sender is None else f"sender {change.sender}: "
        whose = whose if change.window is None else f"window {change.window}: "
        if change.field == "gone":
            line(f"  {whose}{'removed' if change.after else 'added'}")
            continue
        before, after = (_words(change.field, value) for value in (change.before, change.after))
        line(f"  {whose}{change.field}: {before} -> {after}")
    for warning in plan.warnings:
        line(f"  warning: {warning}", "yellow")


def _words(field: str, value: object) -> str:
    if value is None:
        return "none"
    if field in ("from", "until") and isinstance(value, int):
        return human_time(value)
    if isinstance(value, Resources):
        return human_resources(value) if value else "none"
    return value if isinstance(value, str) else to_json(value).decode()
