import json
import subprocess
import sys
from collections import Counter

from load import openb
from tests.support.needs import shared_path

REFEREED_EVENTS = {"churn": 10**6, "fill": 3000}
"""The referee's time grows with the square of the claims alive; `load.openb` gives it them all."""


def test_a_killed_worker_loses_and_repeats_nothing(kafka, tmp_path):
    lines, binds = openb.run(kafka, tmp_path, shared_path("data/openb"))
    assert binds["churn"] > 8100 and 6000 < binds["fill"] < 8152
    path, events = tmp_path / "refereed.jsonl", Counter()
    with path.open("w") as refereed:
        for line, record in zip(lines, map(json.loads, lines), strict=True):
            if events[record["pool"]] < REFEREED_EVENTS[record["pool"]]:
                refereed.write(line)
            events[record["pool"]] += len(record["events"])
    subprocess.run([sys.executable, shared_path("conformance/follow"), path], check=True)
