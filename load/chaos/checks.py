"""What must hold of the topics after a chaos run. Each check gives a list of what does not."""

import subprocess
import sys
from collections import Counter, defaultdict
from itertools import count

from msgspec.structs import replace

from load.chaos.traffic import JOBS_POOL
from rigs.checkout import TALLYARD
from rigs.kafka import flags
from tallyard.formats.json_form import to_json
from tallyard.kafka.commands import published
from tallyard.kafka.journal import records
from tallyard.kafka.reader import blocking
from tallyard.model.commands import Grant, Pending, Reject
from tallyard.model.events import Claim, Decline, Tick


def check_all(kafka, acknowledged, directory, referee, key):
    """`acknowledged` maps an event's id to the number of times that it had to be sent."""
    journal = list(blocking(records(kafka), 500))
    commands = [found.command for found in blocking(published(kafka), 500)]
    problems = _check_events(journal, acknowledged)
    problems += _check_answers(journal, commands)
    problems += _check_seq("round", journal) + _check_seq("command", commands)
    audit = subprocess.run(
        [*TALLYARD, "audit", "--key", key, *flags(kafka)], capture_output=True, text=True
    )
    print(audit.stdout)
    if audit.returncode:
        problems.append(f"audit: {audit.stderr.strip() or audit.stdout.strip()}")
    path = directory / "journal.jsonl"
    path.write_bytes(b"".join(to_json(record) + b"\n" for record in journal))
    if referee:
        path = directory / "valid.jsonl"
        judged = _without_rejects(record for record in journal if record.pool != JOBS_POOL)
        path.write_bytes(b"".join(to_json(one) + b"\n" for one in judged))
        verdict = subprocess.run([sys.executable, referee, path], capture_output=True, text=True)
        if verdict.returncode:
            problems.append(f"referee: {verdict.stderr.strip()[-300:]}")
    kinds = Counter(type(command).__name__.lower() for command in commands)
    print("commands:", ", ".join(f"{n:,} {kind}" for kind, n in kinds.most_common()))
    return problems, len(journal), len(commands)


def _without_rejects(journal):
    """The referee cannot tell which of a round's events was rejected, such as a late `accept`."""
    seqs = defaultdict(lambda: count(1))
    for record in journal:
        events = list(record.events)
        for reject in (one for one in record.commands if type(one) is Reject):
            offers = getattr(events[reject.event], "offers", None)
            declined = offers and Decline(framework=reject.framework, offers=offers)
            events[reject.event] = declined or Tick()
        kept = (one for one in record.commands if type(one) is not Reject)
        commands = [replace(one, seq=next(seqs[record.pool])) for one in kept]
        yield replace(record, events=events, commands=commands)


def _check_events(journal, acknowledged):
    ids = Counter(event.id for record in journal for event in record.events)
    sources = Counter(source for record in journal for source in record.sources if source)
    found = {
        "acknowledged events were lost": [name for name in acknowledged if not ids[name]],
        "events were journalled twice": [n for n, sent in acknowledged.items() if ids[n] > sent],
        "offsets were journalled twice": [source for source, times in sources.items() if times > 1],
    }
    return [f"{len(bad)} {what}, such as {bad[0]}" for what, bad in found.items() if bad]


def _check_answers(journal, commands):
    """No claim's name is used twice, so none may be told the same thing twice."""
    claims = {(e.pool, e.claim) for record in journal for e in record.events if type(e) is Claim}
    answers = [one for one in commands if isinstance(one, Grant | Pending | Reject)]
    grants = [one for one in answers if isinstance(one, Grant)]
    given = Counter((one.pool, one.claim, type(one).__name__, one.attempt) for one in grants)
    found = {
        "claims had no answer": sorted(claims - {(one.pool, one.claim) for one in answers}),
        "grants were repeated": [grant for grant, times in given.items() if times > 1],
    }
    return [f"{len(bad)} {what}, such as {bad[0]}" for what, bad in found.items() if bad]


def _check_seq(what, messages):
    last = defaultdict(int)
    for message in messages:
        if message.seq != last[message.pool] + 1:
            return [f"in pool {message.pool}, {what} {message.seq} follows {last[message.pool]}"]
        last[message.pool] = message.seq
    return []
