"""What lending idle guarantees gains and costs, on 156 real services and a backlog of batch work.

    python -m load.lending DATA

The same month runs twice in the closed-loop simulator: with the services alone, each guaranteed
its peak, and with lent batch claims beside them. docs/benchmarks/lending.md lists what is invented.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import count, groupby
from pathlib import Path
from random import Random
from time import process_time

from msgspec.structs import replace

from tallyard.cli.output import progress, table
from tallyard.formats import traces
from tallyard.formats.traces import GPU, KIND_LABEL, Job
from tallyard.model.commands import Bind
from tallyard.model.events import Claim, Release
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.settings import Settings
from tallyard.percentiles import percentile
from tallyard.simulation.closed_loop import ClosedLoop
from tallyard.simulation.outcome import Outcome

POOL = "default"
HOUR_MS, DAY_MS = 3_600_000, 86_400_000
STEP_MS = 600_000
"""Batch claims arrive, and end, at these steps, which keeps a month's rounds few."""
GRACE_MS = Settings().grace_ms
TARGET_USE = 0.95
WAIT, LATER_WAIT = "service wait, 99th percentile, s", "  of those that came after the start, s"


class Meter:
    """Integrates, over time, the GPUs that each tier holds."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()
        self.gpu_time: Counter[str] = Counter()
        self._binds: dict[str, Bind] = {}
        self._time = 0

    def add(self, record: Record) -> None:
        for tier, amount in self.held.items():
            self.gpu_time[tier] += amount * (record.time - self._time)
        self._time = record.time
        for event in record.events:
            if type(event) is Release and (bind := self._binds.pop(event.claim, None)):
                self.held[bind.tier] -= bind.resources.amounts[GPU]
        for command in record.commands:
            if type(command) is Bind:
                self._binds[command.claim] = command
                self.held[command.tier] += command.resources.amounts[GPU]


def batch_claims(pods: list[Job], seed: int) -> Iterator[Claim]:
    random = Random(seed)
    for number in count():
        pod = random.choice(pods)
        yield replace(
            pod.claim,
            run_ms=max(round(((pod.end or 0) - pod.start) / STEP_MS), 1) * STEP_MS,
            claim=f"batch-{number}",
            time=None,
            role="batch",
            tier="lent",
            selector={KIND_LABEL: "gpu"},
        )


def month(
    loop: ClosedLoop, services: list[Job], batch: Iterator[Claim] | None, backlog: int, end: int
) -> Iterator[Record]:
    yield from loop.step(
        POOL, 0, [*traces.peak_guarantees(services, POOL), *traces.dlrm_nodes(services, POOL)]
    )
    # The services come and go when the trace says, so their demand never passes their peak.
    steps = [(event.time or 0, event) for event in traces.timeline(services)]
    top_ups = ((time, None) for time in range(0, end + 1, STEP_MS))
    waiting = loop.engine(POOL).ledger.waiting
    for time, group in groupby(merge(steps, top_ups, key=lambda s: s[0]), key=lambda s: s[0]):
        if time > end:
            break
        events = [event for _, event in group if event is not None]
        if batch is not None and time % STEP_MS == 0:
            events += [next(batch) for _ in range(backlog - len(waiting))]
        if events or time == end:
            yield from loop.step(POOL, time, events)


def measure(
    services: list[Job], batch: Iterator[Claim] | None, backlog: int, end: int
) -> dict[str, float]:
    loop, meter = ClosedLoop(resubmit=True, release_after_ms=None), Meter()
    ledger = loop.engine(POOL).ledger
    outcome, started = Outcome(ledger), process_time()
    gave_up = []
    since: dict[str, int] = {}
    with progress("rounds") as advance:
        for record in month(loop, services, batch, backlog, end):
            outcome.add(record)
            meter.add(record)
            gave_up += _withdrawn(record, since)
            advance(1)
    # A service that never got its GPU waited too: leaving it out would flatter the result.
    waits = sorted([*outcome.waits["firm"], *gave_up, *(end - time for time in since.values())])
    later = waits[sum(job.start == 0 for job in services) :]
    capacity, lost = ledger.totals[GPU] * end, outcome.lost[GPU]
    return {
        "GPUs": ledger.totals[GPU] // UNIT,
        "GPU use, %": 100 * meter.gpu_time.total() / capacity,
        "  by services, %": 100 * meter.gpu_time["firm"] / capacity,
        "  less lost work, %": 100 * (meter.gpu_time.total() - lost) / capacity,
        "service instances": len(waits),
        "  that waited at all": sum(wait > 0 for wait in waits),
        "  that ended unbound": len(gave_up),
        WAIT: percentile(waits, 99) / 1000,
        LATER_WAIT: percentile(later, 99) / 1000,
        "service wait, longest, s": waits[-1] / 1000,
        "batch binds": len(outcome.waits["lent"]),
        "revocations": outcome.revoked.total(),
        "work lost, GPU-hours": lost / UNIT / HOUR_MS,
        "  of the batch GPU time, %": 100 * lost / (meter.gpu_time["lent"] or 1),
        "rejects": outcome.commands["reject"],
        "rounds": ledger.round_seq,
        "CPU time, s": process_time() - started,
    }


def _withdrawn(record: Record, since: dict[str, int]) -> list[int]:
    """Follows which services wait, in `since`; gives the waits of those that ended unbound."""
    waits = []
    for event in record.events:
        if type(event) is Claim and event.tier is None:
            since[event.claim] = record.time
        elif type(event) is Release and event.claim in since:
            waits.append(record.time - since.pop(event.claim))
    for command in record.commands:
        if type(command) is Bind:
            since.pop(command.claim, None)
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds alibaba-dlrm/ and openb/")
    parser.add_argument("--days", type=float, default=31, help="how much of the trace to run")
    parser.add_argument("--backlog", type=int, default=300, help="batch claims kept waiting")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    instances = traces.dlrm_jobs(
        options.data / "alibaba-dlrm/disaggregated_DLRM_trace.csv.gz", POOL
    )
    pods = traces.openb_jobs(options.data / "openb/openb_pod_list_default.csv", POOL)
    services, pods = (
        [job for job in jobs if GPU in job.claim.resources.amounts] for jobs in (instances, pods)
    )
    end = round(options.days * DAY_MS / STEP_MS) * STEP_MS
    held = measure(services, None, 0, end)
    lent = measure(services, batch_claims(pods, options.seed), options.backlog, end)
    rows = [(name, round(held[name], 1), round(lent[name], 1)) for name in held]
    table("", ("", "guarantees held idle", "lent"), rows)

    growth = max(lent[wait] - held[wait] for wait in (WAIT, LATER_WAIT))
    for met, claim in (
        (lent["GPU use, %"] >= 100 * TARGET_USE, f"GPU use reaches {TARGET_USE:.0%}"),
        (
            growth <= GRACE_MS / 1000,
            f"the 99th-percentile wait grows by {GRACE_MS // 1000} s at most",
        ),
    ):
        print("met:" if met else "MISSED:", claim)


if __name__ == "__main__":
    main()
