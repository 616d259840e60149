"""A month of 156 real services in the closed-loop simulator, with lent batch work beside them."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import count, groupby
from pathlib import Path
from random import Random
from time import process_time

from msgspec.structs import replace

from tallyard.cli.output import progress
from tallyard.formats import traces
from tallyard.formats.traces import GPU, KIND_LABEL, Job
from tallyard.model.commands import Bind
from tallyard.model.events import Claim, Gang, Release
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.resources import Resources
from tallyard.model.settings import Settings
from tallyard.percentiles import percentile
from tallyard.simulation.closed_loop import ClosedLoop
from tallyard.simulation.outcome import Outcome

POOL = "default"
HOUR_MS, DAY_MS = 3_600_000, 86_400_000
STEP_MS = 600_000
"""Batch claims arrive, and end, at these steps, which keeps a month's rounds few."""
GRACE_MS = Settings().grace_ms
USE, LOST = "GPU use, %", "work lost, GPU-hours"
WAIT, LATER_WAIT = "service wait, 99th percentile, s", "  of those that came after the start, s"


class Meter:
    """Integrates, over time, the GPUs that each tier holds, and those of runs that are cut off."""

    def __init__(self) -> None:
        self.held: Counter[str] = Counter()
        self.gpu_time: Counter[str] = Counter()
        self.lost = 0
        self._binds: dict[str, Bind] = {}
        self._run_ms: dict[str, int] = {}
        self._time = 0

    def add(self, record: Record) -> None:
        for tier, amount in self.held.items():
            self.gpu_time[tier] += amount * (record.time - self._time)
        self._time = record.time
        for event in record.events:
            if type(event) is Release and (bind := self._binds.pop(event.claim, None)):
                gpus, ran = bind.resources.amounts[GPU], record.time - bind.time
                self.held[bind.tier] -= gpus
                self.lost += gpus * ran * (ran < self._run_ms.pop(event.claim, 0))
            elif type(event) is Claim and event.run_ms:
                self._run_ms[event.claim] = event.run_ms
        for command in record.commands:
            if type(command) is Bind:
                self._binds[command.claim] = command
                self.held[command.tier] += command.resources.amounts[GPU]


Batch = Iterator[list[Claim]]
"""Jobs without end."""


def openb_batch(data: Path, seed: int) -> Batch:
    """Single pods, most of one GPU or a part of one."""
    pods = _with_gpus(traces.openb_jobs(data / "openb/openb_pod_list_default.csv", POOL))
    random = Random(seed)
    for number in count():
        pod = random.choice(pods)
        yield [_lent(pod.claim, f"batch-{number}", (pod.end or 0) - pod.start)]


def venus_batch(data: Path, seed: int) -> Batch:
    """Training jobs. One of more than 8 GPUs is a gang of whole nodes."""
    with gzip.open(data / "helios-venus/jobs.csv.gz", "rt") as file:
        jobs = [(int(row["gpus"]), int(row["duration_s"])) for row in csv.DictReader(file)]
    random = Random(seed)
    for number in count():
        gpus, seconds = random.choice(jobs)
        name, size = f"batch-{number}", -(-gpus // traces.GPUS_A_NODE)
        member = Claim(
            claim=name,
            resources=Resources.of({GPU: min(gpus, traces.GPUS_A_NODE) * UNIT}),
            gang=Gang(name=name, size=size) if size > 1 else None,
        )
        yield [_lent(member, f"{name}.{rank}", seconds * 1000) for rank in range(size)]


BATCHES = {"openb": openb_batch, "venus": venus_batch}


def _lent(claim: Claim, name: str, run_ms: int) -> Claim:
    return replace(
        claim,
        run_ms=max(round(run_ms / STEP_MS), 1) * STEP_MS,
        claim=name,
        time=None,
        role="batch",
        tier="lent",
        selector={KIND_LABEL: "gpu"},
    )


def _with_gpus(jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if GPU in job.claim.resources.amounts]


def month(
    loop: ClosedLoop, services: list[Job], batch: Batch | None, backlog: int, end: int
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
            wanted = len(events) + backlog - len(waiting)
            while len(events) < wanted:
                events += next(batch)
        if events or time == end:
            yield from loop.step(POOL, time, events)


def measure(data: str, kind: str | None, days: float, backlog: int, seed: int) -> dict[str, float]:
    """With no `kind` of batch work, the services are alone."""
    trace = Path(data) / "alibaba-dlrm/disaggregated_DLRM_trace.csv.gz"
    services = _with_gpus(traces.dlrm_jobs(trace, POOL))
    batch = BATCHES[kind](Path(data), seed) if kind else None
    end = round(days * DAY_MS / STEP_MS) * STEP_MS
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
    capacity, lost = ledger.totals[GPU] * end, meter.lost
    return {
        "GPUs": ledger.totals[GPU] // UNIT,
        USE: 100 * meter.gpu_time.total() / capacity,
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
        LOST: lost / UNIT / HOUR_MS,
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
