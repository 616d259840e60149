import json
import subprocess
import sys
from collections import Counter

from tests.support.benchmarks import run_benchmark
from tests.support.needs import shared_path

REFEREED_EVENTS = {"churn": 6000, "fill": 1500, "overfilled": 10**6}
"""The referee's time grows with the square of the claims alive; `load.openb` gives it them all."""


def test_a_killed_worker_loses_and_repeats_nothing(broker, tmp_path):
    journal, trace = tmp_path / "journal.jsonl", shared_path("data/openb")
    options = ["--one-in=24", "--waves=3", "--brokers", broker.address, "--journal", journal]
    _, figures = run_benchmark("openb", trace, *options)
    assert figures["churn: binds"] > 8100 and 6000 < figures["fill: binds"] < 8152
    assert figures["overfilled: least backlog"] > 100 and figures["overfilled: victims"] > 0
    lines = journal.read_text().splitlines(keepends=True)
    path, events = tmp_path / "refereed.jsonl", Counter()
    with path.open("w") as refereed:
        for line, record in zip(lines, map(json.loads, lines), strict=True):
            if events[record["pool"]] < REFEREED_EVENTS[record["pool"]]:
                refereed.write(line)
            events[record["pool"]] += len(record["events"])
    subprocess.run([sys.executable, shared_path("conformance/follow"), path], check=True)
