"""`tallyard role`: set a role, or list the tree."""

import json
import re
from typing import Annotated, Any

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.options import with_connection
from tallyard.cli.output import errors, print_json
from tallyard.cli.show.parts import line, show_each
from tallyard.cli.show.roles import show_roles
from tallyard.cli.times import length_ms
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.human import human_resources, plain
from tallyard.history.journal import Journal, choose
from tallyard.history.roles import roles_view
from tallyard.history.shortfalls import devices_alone
from tallyard.kafka.connection import Connection
from tallyard.model.events import SetRole
from tallyard.model.resources import Measures
from tallyard.model.values import excerpt

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Set or list roles.")

_SPELLING = "written as cpu=64,memory=256Gi, JSON or a Mesos string; may be repeated."
_FULL_NAMES = {"gpu": "nvidia.com/gpu", "ppu": "alibabacloud.com/ppu"}
"""`role list` leaves vendors' prefixes out, which invites these."""


@app.command("set")
@with_connection
def set_role(
    kafka: Connection,
    role: Annotated[str, typer.Argument(help="The role's name; eng/ml is a child of eng.")],
    weight: Annotated[float, typer.Option(help="Its fair-share weight among its siblings.")] = 1,
    guarantee: Annotated[
        list[str] | None, typer.Option(help=f"What it can always get, {_SPELLING}")
    ] = None,
    limit: Annotated[
        list[str] | None, typer.Option(help=f"The most it may hold, {_SPELLING}")
    ] = None,
    selector: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Confine its guarantee to nodes with this label; may be repeated.",
        ),
    ] = None,
    tolerate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY[=VALUE][:EFFECT]",
            help="Nodes with this taint count towards its guarantee; `none` tolerates no taint.",
        ),
    ] = None,
    max_run: Annotated[
        str | None,
        typer.Option(metavar="4h", help="The default and maximum time limit of its claims."),
    ] = None,
    pool: Annotated[str, typer.Option(help="The role's pool.")] = "default",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the event, and send nothing.")
    ] = False,
) -> None:
    """Create or replace a role. Omitted options return to their defaults."""
    event = event_from(
        {
            "type": "role",
            "pool": pool,
            "role": role,
            "weight": int(weight) if float(weight).is_integer() else weight,
            "guarantee": _quota("--guarantee", guarantee or []),
            "limit": _quota("--limit", limit or []),
            "selector": _selector(selector) if selector else None,
            "tolerations": tolerate and [_toleration(text) for text in tolerate if text != "none"],
            "max_run_ms": max_run and length_ms("--max-run", max_run),
        }
    )
    if not isinstance(event, SetRole):
        raise TallyardError(getattr(event, "reason", "not a role"))
    for name in sorted({*event.guarantee.amounts, *event.limit.amounts} & _FULL_NAMES.keys()):
        errors.print(f"Warning: `{name}` is not short for {_FULL_NAMES[name]}; give the full name.")
    if warning := devices_alone(event):
        errors.print(f"Warning: {plain(warning)}.", soft_wrap=True)
    if dry_run:
        print_json(event)
        return
    from tallyard.client import BlockingClient

    with BlockingClient(kafka) as client:
        client.send(event)
    quotas = (human_resources(part) if part else "none" for part in (event.guarantee, event.limit))
    line(
        f"Sent role {role} to pool {pool}: weight {event.weight}; "
        + "guarantee: {}; limit: {}.".format(*quotas)
    )


def _selector(texts: list[str]) -> dict[str, list[str]]:
    """A key that is given again may have either value."""
    selector: dict[str, list[str]] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise TallyardError(f"--selector {excerpt(text)}: write KEY=VALUE")
        selector.setdefault(key.strip(), []).append(value.strip())
    return selector


def _toleration(text: str) -> dict[str, str]:
    pair, _, effect = text.partition(":")
    key, equals, value = pair.partition("=")
    match = {"value": value} if equals else {"operator": "Exists"}
    return {"key": key, **match} | ({"effect": effect} if effect else {})


def _quota(option: str, texts: list[str]) -> dict[str, Any]:
    amounts: dict[str, Any] = {}
    for text in texts:
        try:
            amounts |= Measures.parse(_read(text.strip())).to_json()
        except (ValueError, RecursionError) as error:
            raise TallyardError(f"{option} {excerpt(text)}: {error}") from None
    return amounts


def _read(text: str) -> object:
    if text.startswith("{"):
        return json.loads(text, parse_float=str)
    if "=" not in text:
        if ":" not in text or "(" in text:
            raise ValueError("write NAME=AMOUNT, as in cpu=64,memory=256Gi")
        return text
    pairs = (part.partition("=") for part in re.split("[,;]", text) if part.strip())
    return {name.strip(): amount for name, _, amount in pairs}


@app.command("list")
@with_journal
def list_roles(journal: Journal, pool: Pool = None, at: At = None, as_json: AsJson = False) -> None:
    """Show the role tree: guarantee, limit, use, lent, borrowed and waiting."""
    moment = journal.moment(at, pool)
    ledgers = journal.ledgers(pool, moment)
    if pool is not None or len(ledgers) < 2 or moment.round is not None:
        choose(ledgers, pool, moment)
    found = (roles_view(ledger, journal.clock(moment)) for _, ledger in sorted(ledgers.items()))
    show_each(found, print_json if as_json else show_roles, apart=not as_json)
