"""Alibaba's GPU trace through Kafka, both ways at once, with the worker killed midway."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

from load.kafka_rig import is_decided
from tests.support.kafka import flags, run_tallyard, wait_for
from tests.support.needs import TALLYARD, shared_path

WAYS = {"churn": [], "fill": ["--fill"]}


def test_a_killed_worker_loses_and_repeats_nothing(kafka, start_worker, tmp_path):
    trace = shared_path("data/openb")
    tables = [trace / "openb_node_list_all_node.csv", trace / "openb_pod_list_default.csv"]
    worker, sent = start_worker(ready=False), Counter()
    for pool, options in WAYS.items():
        command = [*TALLYARD, "import", "openb", *tables, f"--pool={pool}", *options]
        events = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        sent[pool] = len(events.splitlines())
        (tmp_path / pool).write_text(events)
    worker.wait_ready()
    senders = [subprocess.Popen([*TALLYARD, "send", tmp_path / p, *flags(kafka)]) for p in WAYS]
    wait_for(lambda: worker.metric("events_total") > 4000)
    worker.kill()
    assert [sender.wait() for sender in senders] == [0, 0]
    start_worker()
    wait_for(lambda: asyncio.run(is_decided(kafka)))

    path = tmp_path / "journal.jsonl"
    run_tallyard(kafka, "export", path)
    referee = subprocess.Popen([sys.executable, shared_path("conformance/follow"), path])
    run_tallyard(kafka, "audit")
    assert referee.wait() == 0
    journal = [json.loads(line) for line in path.read_text().splitlines()]
    events = [(record["pool"], event["type"]) for record in journal for event in record["events"]]
    assert Counter(pool for pool, kind in events if kind != "resume") == sent
    assert any(kind == "resume" for _, kind in events), "the kill came after the last event"
    binds = Counter(c["pool"] for r in journal for c in r["commands"] if c["type"] == "bind")
    assert binds["churn"] > 8100 and 6000 < binds["fill"] < 8152
