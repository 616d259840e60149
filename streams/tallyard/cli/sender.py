"""`tallyard sender`: add, list or remove those who send on a topic of their own."""

import asyncio
from collections import Counter
from typing import Annotated, Any

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.options import with_connection
from tallyard.cli.output import print_json
from tallyard.cli.show.parts import grid, line
from tallyard.cli.show.senders import show_access
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.history.journal import Journal, choose
from tallyard.jobs.names import with_nearest
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.topics import existing_topics
from tallyard.model.events import DEFAULT_MAX_WAITING, SetSender
from tallyard.model.values import excerpt
from tallyard.operations.policy_plan import carry_out
from tallyard.operations.senders import admit, dismiss, principal_of

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    help="Add, list or remove senders: untrusted users and teams.",
)

_Name = Annotated[str, typer.Argument(help="The sender's name; its topic is PREFIX.from.NAME.")]
_Principal = Annotated[str | None, typer.Option(help="Its Kafka login; User:NAME unless given.")]
_Acls = Annotated[
    bool, typer.Option(help="Change Kafka's ACLs. With --no-acls, print the commands that would.")
]
_Wait = Annotated[int, typer.Option(min=0, max=3600, help="Seconds to wait for a worker.")]


@app.command("add")
@with_connection
def add_sender(
    kafka: Connection,
    name: _Name,
    roles: Annotated[
        list[str],
        typer.Option(
            "--role",
            help="A role that it may use, with its children (* is the default); may be repeated.",
        ),
    ],
    admin: Annotated[
        bool, typer.Option("--admin", help="Let it act on others' claims in its roles.")
    ] = False,
    max_waiting: Annotated[
        int, typer.Option(help="How many of its claims may wait at once.")
    ] = DEFAULT_MAX_WAITING,
    pool: Annotated[
        str, typer.Option(help="The pool to declare it in. For several, run the command for each.")
    ] = "default",
    principal: _Principal = None,
    acls: _Acls = True,
    wait: _Wait = 10,
) -> None:
    """Add or replace a sender, an untrusted user or team, with its topic and ACLs."""
    topic = kafka.sender_topic(name)
    fields = {"name": name, "roles": roles, "admin": admin, "max_waiting": max_waiting}
    event = event_from({"type": "sender", "pool": pool, **fields})
    if not isinstance(event, SetSender):
        raise TallyardError(getattr(event, "reason", "not a sender"))
    principals = {name: principal or principal_of(name)}
    access = asyncio.run(admit(kafka, principals, acls, is_named=bool(principal)))
    ending = _send(kafka, [event], wait)
    line(f"Sender {name} may use {', '.join(roles)} in pool {pool}, through {topic}.{ending}")
    show_access(access)


@app.command("remove")
@with_connection
def remove_sender(
    kafka: Connection,
    name: _Name,
    pool: Annotated[str | None, typer.Option(help="Only from this pool.")] = None,
    principal: _Principal = None,
    acls: _Acls = True,
    wait: _Wait = 10,
) -> None:
    """Remove a sender, and its ACLs once no pool has it. Its claims stay."""
    kafka.sender_topic(name)
    ledgers = Journal(kafka).ledgers(None)
    having = sorted(key for key, ledger in ledgers.items() if name in ledger.senders)
    if pools := [key for key in having if pool in (None, key)]:
        ending = _send(kafka, [SetSender(pool=key, name=name, gone=True) for key in pools], wait)
        left = sum(x.spec.sender == name for key in pools for x in ledgers[key].claims.values())
        where = ", ".join(pools)
        line(f"Sender {name} is removed from {where}; {left:,} of its claims stay.{ending}")
    elif not having and asyncio.run(existing_topics(kafka, [FROM + name])):
        line(f"No pool has sender {name}; only its rights are left to take back.")
    else:
        where = f" in pool {excerpt(pool)}" * bool(having)
        others = {each for ledger in ledgers.values() for each in ledger.senders} - {name}
        missing = f"there is no sender {excerpt(name)}{where}"
        raise TallyardError(
            with_nearest(missing, name, others, "`tallyard sender list` names them")
        )
    if pools == having:
        show_access(asyncio.run(dismiss(kafka, name, principal or principal_of(name), acls)))


def _send(kafka: Connection, events: list[SetSender], wait: int) -> str:
    outcome = asyncio.run(carry_out(kafka, events, wait))
    if outcome.rejected:
        raise TallyardError(f"the worker rejected {outcome.rejected[0]}")
    return " No worker has taken that yet." * (outcome.result == "sent")


@app.command("list")
@with_journal
def list_senders(
    journal: Journal, pool: Pool = None, at: At = None, as_json: AsJson = False
) -> None:
    """Show each pool's senders, with their roles and how many of their claims run and wait."""
    moment = journal.moment(at, pool)
    ledgers = journal.ledgers(pool, moment)
    if pool is not None:
        choose(ledgers, pool, moment)
    rows: list[dict[str, Any]] = []
    for key, ledger in sorted(ledgers.items()):
        live = Counter(claim.spec.sender for claim in ledger.claims.values())
        for name, one in sorted(ledger.senders.items()):
            waiting = ledger.waiting_of[name]
            rows.append(
                {"pool": key, "name": name, "roles": one.roles, "admin": one.admin}
                | {
                    "placed": live[name] - waiting,
                    "waiting": waiting,
                    "max_waiting": one.max_waiting,
                }
            )
    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        shown = (
            row | {"roles": " ".join(row["roles"]), "admin": "yes" if row["admin"] else ""}
            for row in rows
        )
        grid(list(rows[0]), [list(row.values()) for row in shown], right=list(rows[0])[4:])
    else:
        line("There are no senders; `tallyard sender add` declares one.")
