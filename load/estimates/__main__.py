"""How far estimated starts are from real ones, on two clusters' logs.

python -m load.estimates DATA [venus] [kth]
"""

import argparse
import csv
import gzip
from pathlib import Path
from random import Random
from time import process_time

from load.results import report
from tallyard.formats.job_logs.job import LoggedJob, Part
from tallyard.formats.job_logs.nodes import described_nodes
from tallyard.formats.job_logs.swf import read_swf
from tallyard.formats.traces import GPU
from tallyard.history.estimates import estimate_start
from tallyard.model.commands import Bind
from tallyard.percentiles import percentile
from tallyard.simulation.closed_loop import ClosedLoop

POOL = "default"


def venus(data):
    """Its jobs have no time limits. On 120 of its 135 nodes they queue."""

    def job(row):
        gpus, submitted = int(row["gpus"]), int(row["submit_s"]) * 1000
        parts = (Part(-(-gpus // 8), {GPU: gpus}, int(row["duration_s"]) * 1000),)
        who = row["job_id"], row["team"], row["user"]
        return LoggedJob("", *who, submitted, submitted, None, None, parts)

    with gzip.open(data / "helios-venus/jobs.csv.gz", "rt") as file:
        jobs = sorted(map(job, csv.DictReader(file)), key=lambda job: job.submitted)
    return jobs, "120:gres/gpu=8"


def kth(data):
    jobs, processors = read_swf(data / "kth-sp2/KTH-SP2.swf.gz")
    return [job._replace(account=None) for job in jobs], f"1:cpu={processors}"


LOGS = {"venus": venus, "kth": kth}


def measure(name, given):
    """A sample of the jobs that are left waiting ask, just after they come."""
    jobs, nodes = LOGS[name](given.data)
    loop, chance = ClosedLoop(release_after_ms=0), Random(given.seed)
    ledger, asked, starts, costs = loop.engine(POOL).ledger, {}, {}, []

    def note(records):
        for record in records:
            starts.update((c.claim, c.time) for c in record.commands if type(c) is Bind)

    note(loop.step(POOL, 0, described_nodes([nodes], POOL)))
    for job in jobs[: given.jobs]:
        first, *_ = claims = job.claims(POOL)
        note(loop.step(POOL, job.submitted, claims))
        if first.claim in ledger.waiting and chance.random() < given.sample:
            began = process_time()
            asked[first.claim] = job.submitted, estimate_start(ledger, first.claim).start
            costs.append(process_time() - began)
    note(loop.run([]))
    known = [
        (came, said, starts[claim]) for claim, (came, said) in asked.items() if said is not None
    ]
    series = {
        "error, s": [abs(said - real) / 1000 for _, said, real in known],
        "real wait, s": [(real - came) / 1000 for came, _, real in known],
        "CPU for an estimate, ms": [cost * 1000 for cost in costs],
    }
    figures = {
        "jobs that asked": len(asked),
        "that got a start, %": 100 * len(known) / len(asked),
        "that started later than it, %": 100
        * sum(real > said for _, said, real in known)
        / len(known),
    }
    for title, values in series.items():
        figures |= {f"{title}, percentile {n}": percentile(sorted(values), n) for n in (50, 90)}
    report([{f"{name}: {title}": figure for title, figure in figures.items()}])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of helios-venus/ and kth-sp2/")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(LOGS)}; by default both")
    parser.add_argument("--sample", type=float, default=0.04, help="the part of them that ask")
    parser.add_argument("--jobs", type=int, help="only so many of each log")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.names) - set(LOGS):
        parser.error(f"there is no log {min(unknown)!r}")
    for name in given.names or LOGS:
        measure(name, given)


if __name__ == "__main__":
    main()
