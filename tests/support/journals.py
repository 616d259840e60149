"""Journals for tests of what reads them, and a way to run those commands in this process."""

import json
from functools import cache
from importlib import import_module

from msgspec.structs import replace
from typer.testing import CliRunner

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.model.record import chain_hash
from tests.support.workload import Workload

MINUTE, HOUR = 60_000, 3_600_000


def rounds(*timed, pool="default"):
    """Each argument is a round: its time, and then its events."""
    engine = Engine(pool)
    return [
        engine.round(time, [event_from({"pool": pool, **event}) for event in events])
        for time, *events in timed
    ]


@cache
def random_rounds(seed, count, without=()):
    """`without` names methods of `Workload` that are not to make events."""
    engine = Engine("default")
    workload = Workload(seed, engine.ledger)
    workload.moves = [move for move in workload.moves if move.__name__ not in without]
    records = [engine.round(0, [*map(event_from, workload.first_round())])]
    while len(records) < count:
        events = [*map(event_from, workload.next_round())]
        records.append(engine.round(workload.time, events))
    return tuple(records)


def resealed(records):
    """As a forger who knows how the hashes are made would leave one pool's records."""
    sealed = []
    for record in records:
        sealed.append(replace(record, hash=chain_hash(sealed[-1].hash if sealed else "", record)))
    return sealed


def changed(records, seq, **fields):
    return [replace(record, **fields) if record.seq == seq else record for record in records]


def saved(path, records):
    write_journal(path, records)
    return path


def tallyard(name, *arguments, status=0, stdin=None):
    """What the command prints. A `TallyardError` is raised, not printed."""
    app = import_module(f"tallyard.cli.{name}").app
    result = CliRunner().invoke(app, [*map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def tallyard_json(name, *arguments, **options):
    return json.loads(tallyard(name, *arguments, "--json", **options))


def rows(printed):
    """Its lines, with single spaces."""
    return [" ".join(line.split()) for line in printed.splitlines()]
