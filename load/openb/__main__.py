"""Alibaba's GPU trace through Kafka in three pools, with the worker killed midway, and audited.

python -m load.openb FOLDER [--referee PROGRAM]
"""

import argparse
import asyncio
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from load.openb.overfilled import POOL, OverfilledPool
from load.results import report
from rigs.checkout import TALLYARD
from rigs.kafka import flags, new_connection, scratch, until_decided
from rigs.waiting import wait_for
from rigs.worker import Worker
from tallyard.client import BlockingClient

WAYS = {"churn": [], "fill": ["--fill"]}
KILLED_AFTER = 4000


def play(kafka, directory, given):
    """Returns the number of events sent to each pool, and the overfilled one's backlogs."""
    names = ("openb_node_list_all_node.csv", "openb_pod_list_default.csv")
    tables, log, sent = [given.trace / name for name in names], directory / "worker.log", Counter()
    worker = Worker(kafka, log)
    try:
        for pool, options in WAYS.items():
            command = [*TALLYARD, "import", "openb", *tables, f"--pool={pool}", *options]
            events = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            sent[pool] = len(events.splitlines())
            (directory / pool).write_bytes(events)
        worker.wait_ready()
        with BlockingClient(kafka) as client:
            overfilled = OverfilledPool(client, kafka, *tables, given.one_in)
            overfilled.fill()
            senders = [
                subprocess.Popen([*TALLYARD, "send", directory / p, *flags(kafka)]) for p in WAYS
            ]
            wait_for(lambda: worker.metric("events_total") > overfilled.sent + KILLED_AFTER)
            worker.kill()
            worker = Worker(kafka, log)
            assert [sender.wait() for sender in senders] == [0, 0]
            asyncio.run(until_decided(kafka))
            for _ in range(given.waves):
                overfilled.wave()
    finally:
        worker.kill()
    return sent + Counter({POOL: overfilled.sent}), overfilled.backlogs


def audited_journal(kafka, path, sent):
    checks = [
        subprocess.Popen([*TALLYARD, *c, *flags(kafka)]) for c in (["audit"], ["export", path])
    ]
    assert [check.wait() for check in checks] == [0, 0], "the audit or the export failed"
    journal = [json.loads(line) for line in path.read_text().splitlines()]
    events = [(record["pool"], event["type"]) for record in journal for event in record["events"]]
    assert Counter(pool for pool, kind in events if kind != "resume") == sent
    assert (POOL, "resume") in events, "the overfilled pool was never taken over"
    return journal


def figures(journal, sent, backlogs):
    commands = Counter((c["pool"], c["type"]) for record in journal for c in record["commands"])
    found = {"rounds, audited as sound": len(journal)}
    for pool, events in sent.items():
        found |= {f"{pool}: events": events, f"{pool}: binds": commands[pool, "bind"]}
    revoked = {c["claim"] for r in journal for c in r["commands"] if c["type"] == "revoke"}
    return found | {f"{POOL}: victims": len(revoked), f"{POOL}: least backlog": min(backlogs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path, help="The folder with the trace's CSV files.")
    parser.add_argument("--waves", type=int, default=20, help="Of churn in the overfilled pool.")
    parser.add_argument("--one-in", type=int, default=1, help="Thins that pool's pods and nodes.")
    parser.add_argument("--referee", help="A Python program that judges a journal in JSON lines.")
    parser.add_argument("--brokers", help="Use this Kafka, and leave topics behind on it.")
    parser.add_argument("--journal", type=Path, help="Keep the journal in this file.")
    given = parser.parse_args()
    with scratch(given.brokers) as (directory, brokers, _):
        kafka, path = new_connection(brokers), given.journal or directory / "journal.jsonl"
        sent, backlogs = play(kafka, directory, given)
        report([figures(audited_journal(kafka, path, sent), sent, backlogs)])
        if given.referee:
            sys.exit(subprocess.call([sys.executable, given.referee, path]))


if __name__ == "__main__":
    main()
