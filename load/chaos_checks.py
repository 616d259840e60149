"""What must hold of the topics after a chaos run. Each check gives a list of what does not."""

import subprocess
import sys
from collections import Counter, defaultdict

from tallyard.formats.json_form import to_json
from tallyard.kafka.commands import published
from tallyard.kafka.journal import records
from tallyard.kafka.reader import blocking
from tests.support.kafka import flags
from tests.support.needs import TALLYARD


def check_all(kafka, acknowledged, directory, referee):
    """`acknowledged` maps an event's id to the number of times that it had to be sent."""
    journal = list(blocking(records(kafka), 500))
    commands = [found.command for found in blocking(published(kafka), 500)]
    problems = _check_events(journal, acknowledged)
    problems += _check_seq("round", journal) + _check_seq("command", commands)
    audit = subprocess.run([*TALLYARD, "audit", *flags(kafka)], capture_output=True, text=True)
    if audit.returncode:
        problems.append(f"audit: {audit.stderr.strip() or audit.stdout.strip()}")
    path = directory / "journal.jsonl"
    path.write_bytes(b"".join(to_json(record) + b"\n" for record in journal))
    if referee:
        verdict = subprocess.run([sys.executable, referee, path], capture_output=True, text=True)
        if verdict.returncode:
            problems.append(f"referee: {verdict.stderr.strip()[-300:]}")
    return problems, len(journal), len(commands)


def _check_events(journal, acknowledged):
    ids = Counter(event.id for record in journal for event in record.events)
    sources = Counter(source for record in journal for source in record.sources if source)
    found = {
        "acknowledged events were lost": [name for name in acknowledged if not ids[name]],
        "events were journalled twice": [n for n, sent in acknowledged.items() if ids[n] > sent],
        "offsets were journalled twice": [source for source, times in sources.items() if times > 1],
    }
    return [f"{len(bad)} {what}, such as {bad[0]}" for what, bad in found.items() if bad]


def _check_seq(what, messages):
    last = defaultdict(int)
    for message in messages:
        if message.seq != last[message.pool] + 1:
            return [f"in pool {message.pool}, {what} {message.seq} follows {last[message.pool]}"]
        last[message.pool] = message.seq
    return []
