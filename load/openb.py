"""Alibaba's GPU trace through Kafka, both ways at once, with the worker killed midway.

python -m load.openb FOLDER [--referee PROGRAM]
"""

import argparse
import asyncio
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from load.kafka_rig import scratch, until_decided
from tests.support.kafka import Worker, flags, new_connection, wait_for
from tests.support.needs import TALLYARD

WAYS = {"churn": [], "fill": ["--fill"]}
KILLED_AFTER = 4000


def run(kafka, directory, trace):
    """Returns the audited journal's lines, and the number of binds in each pool."""
    tables = [trace / "openb_node_list_all_node.csv", trace / "openb_pod_list_default.csv"]
    log, sent, path = directory / "worker.log", Counter(), directory / "journal.jsonl"
    worker = Worker(kafka, log)
    try:
        for pool, options in WAYS.items():
            command = [*TALLYARD, "import", "openb", *tables, f"--pool={pool}", *options]
            events = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            sent[pool] = len(events.splitlines())
            (directory / pool).write_bytes(events)
        worker.wait_ready()
        senders = [
            subprocess.Popen([*TALLYARD, "send", directory / p, *flags(kafka)]) for p in WAYS
        ]
        wait_for(lambda: worker.metric("events_total") > KILLED_AFTER)
        worker.kill()
        worker = Worker(kafka, log)
        assert [sender.wait() for sender in senders] == [0, 0]
        asyncio.run(until_decided(kafka))
    finally:
        worker.kill()
    checks = [
        subprocess.Popen([*TALLYARD, *c, *flags(kafka)]) for c in (["audit"], ["export", path])
    ]
    assert [check.wait() for check in checks] == [0, 0]
    lines = path.read_text().splitlines(keepends=True)
    journal = [json.loads(line) for line in lines]
    events = [(record["pool"], event["type"]) for record in journal for event in record["events"]]
    assert Counter(pool for pool, kind in events if kind != "resume") == sent
    assert any(kind == "resume" for _, kind in events), "the kill came after the last event"
    return lines, Counter(c["pool"] for r in journal for c in r["commands"] if c["type"] == "bind")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path, help="The folder with the trace's CSV files.")
    parser.add_argument("--referee", help="A Python program that judges a journal in JSON lines.")
    parser.add_argument("--brokers", help="Use this Kafka, and leave topics behind on it.")
    given = parser.parse_args()
    with scratch(given.brokers) as (directory, brokers, _):
        lines, binds = run(new_connection(brokers), directory, given.trace)
        print(
            f"{len(lines):,} rounds; binds:", *(f"{p} {n:,}" for p, n in binds.items()), flush=True
        )
        if given.referee:
            sys.exit(subprocess.call([sys.executable, given.referee, directory / "journal.jsonl"]))


if __name__ == "__main__":
    main()
