"""Alibaba's public cluster traces as events: `openb` (GPU, 2023) and `dlrm` (GPU, 2025)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from tallyard.formats.events import event_from
from tallyard.formats.tables import Row, read_table
from tallyard.formats.text import Path
from tallyard.model.events import Claim, InputEvent, Invalid, NodeUp, Release, SetRole
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Measures, Resources
from tallyard.model.values import MAX_DURATION_MS, excerpt

GPU = "nvidia.com/gpu"
MODEL_LABEL = "alibabacloud.com/gpu-card-model"
KIND_LABEL = "dlrm/kind"
GPUS_A_NODE = 8

_MIB, _GIB = 2**20, 2**30


class Job(NamedTuple):
    """A claim with its `time`, and when it ends, if it does within the trace."""

    claim: Claim
    end: int | None

    @property
    def start(self) -> int:
        return self.claim.time or 0


def openb_nodes(path: Path, pool: str) -> list[NodeUp]:
    nodes = []
    for row in _distinct(read_table(path, ("sn", "cpu_milli", "memory_mib", "gpu", "model")), "sn"):
        resources = _openb_resources(row, row.whole("gpu"))
        labels = {MODEL_LABEL: model} if (model := row.optional_text("model")) else {}
        fields = {"node": row.text("sn"), "resources": resources, "labels": labels}
        nodes.append(_event(row, type="node_up", pool=pool, **fields))
    return nodes


def openb_jobs(path: Path, pool: str) -> list[Job]:
    jobs = []
    required = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    for row in _distinct(read_table(path, required), "name"):
        count, share = row.whole("num_gpu"), row.whole("gpu_milli")
        if count and not (share == 1000 or (count == 1 and 0 < share < 1000)):
            raise row.error("`gpu_milli` must be 1000, or from 1 to 999 with a `num_gpu` of 1")
        models = sorted({*map(str.strip, row.optional_text("gpu_spec").split("|"))} - {""})
        fields = {
            "claim": row.text("name"),
            "resources": _openb_resources(row, Decimal(count * share) / 1000),
            "selector": {MODEL_LABEL: models} if models else None,
        }
        jobs.append(_job(row, pool, fields))
    return jobs


def _openb_resources(row: Row, gpus: int | Decimal) -> dict[str, object]:
    cpu, memory = Decimal(row.whole("cpu_milli")) / 1000, row.whole("memory_mib") * _MIB
    return {"cpu": cpu, "memory": memory, GPU: gpus}


def dlrm_jobs(path: Path, pool: str) -> list[Job]:
    """A service is a role. Instances with a GPU, and those without, keep to their kind of node."""
    jobs = []
    requests = ("cpu_request", "gpu_request", "memory_request", "disk_request")
    required = ("instance_sn", "app_name", *requests, "creation_time", "deletion_time")
    for row in _distinct(read_table(path, required), "instance_sn"):
        cpu, gpus, memory, disk = map(row.number, requests)
        fields = {
            "claim": row.text("instance_sn"),
            "role": row.text("app_name"),
            "resources": {"cpu": cpu, "memory": memory * _GIB, "disk": disk * _GIB, GPU: gpus},
            "selector": {KIND_LABEL: "gpu" if gpus else "cpu"},
        }
        jobs.append(_job(row, pool, fields))
    return jobs


def dlrm_nodes(jobs: Sequence[Job], pool: str) -> list[NodeUp]:
    """The trace lists no nodes. These are enough for every service to be at its peak at once.

    A GPU node has room for eight of the largest instance. A CPU node has room for four, and only
    three count in sizing the cluster, so that leftovers keep no instance waiting.
    """
    nodes = []
    for kind, holds, counted in (("gpu", GPUS_A_NODE, GPUS_A_NODE), ("cpu", 4, 3)):
        own = [job for job in jobs if job.claim.selector == {KIND_LABEL: kind}]
        largest: Counter[str] = Counter()
        for job in own:
            largest |= Counter(job.claim.resources.amounts)
        if kind == "gpu" and own:
            largest[GPU] = -(-largest[GPU] // UNIT) * UNIT
        needed = sum(peaks(own).values(), Counter[str]())
        count = max((-(-needed[name] // (counted * largest[name])) for name in largest), default=0)
        resources = Resources.of({name: holds * amount for name, amount in largest.items()})
        nodes += [
            NodeUp(pool=pool, node=f"{kind}-{n:04}", resources=resources, labels={KIND_LABEL: kind})
            for n in range(count)
        ]
    return nodes


def peak_guarantees(jobs: Sequence[Job], pool: str) -> list[SetRole]:
    """Guarantees each role the most GPUs that it ever asks for at once."""
    return [
        SetRole(pool=pool, role=role, guarantee=Measures.of({GPU: peak[GPU]}))
        for role, peak in sorted(peaks(jobs).items())
        if peak[GPU]
    ]


def peaks(jobs: Sequence[Job]) -> dict[str, Counter[str]]:
    """By role, the most of each resource that is asked for at once, in thousandths."""
    by_name = {job.claim.claim: job.claim for job in jobs}
    now: dict[str, Counter[str]] = defaultdict(Counter)
    most: dict[str, Counter[str]] = defaultdict(Counter)
    for event in timeline(jobs):
        claim = by_name[event.claim]
        use, peak = now[claim.role], most[claim.role]
        for name, amount in claim.resources.items:
            use[name] += amount if event is claim else -amount
            peak[name] = max(peak[name], use[name])
    return most


def timeline(jobs: Iterable[Job]) -> list[Claim | Release]:
    """Arrivals and deletions in time order. At one time, deletions make room first."""
    steps: list[tuple[int, int, Claim | Release]] = []
    for job in jobs:
        steps.append((job.start, 1, job.claim))
        if job.end is not None:
            release = Release(pool=job.claim.pool, time=job.end, claim=job.claim.claim)
            steps.append((job.end, int(job.end == job.start), release))
    return [event for _, _, event in sorted(steps, key=lambda step: step[:2])]


def arrivals(jobs: Iterable[Job], *, fill: bool, run_times: bool) -> Sequence[InputEvent]:
    """With `fill` nothing ends; with `run_times`, claims carry `run_ms` in place of releases."""
    if run_times:
        jobs = [Job(with_run_time(job), None) for job in jobs]
    return timeline([Job(job.claim, None) for job in jobs] if fill else jobs)


def with_run_time(job: Job) -> Claim:
    return replace(job.claim, run_ms=None if job.end is None else job.end - job.start)


def _job(row: Row, pool: str, fields: dict[str, Any]) -> Job:
    start, end = _time(row, "creation_time") or 0, _time(row, "deletion_time")
    if end is not None and end < start:
        raise row.error("`deletion_time` is before `creation_time`")
    return Job(_event(row, type="claim", pool=pool, time=start, **fields), end)


def _time(row: Row, column: str) -> int | None:
    seconds = row.optional_number(column)
    if seconds is not None and seconds * 1000 > MAX_DURATION_MS:
        raise row.error(f"`{column}` is too large; give seconds")
    return None if seconds is None else round(seconds * 1000)


def _event(row: Row, **fields: object) -> Any:
    event = event_from(fields)
    if isinstance(event, Invalid):
        raise row.error(event.reason)
    return event


def _distinct(rows: Iterable[Row], column: str) -> Iterator[Row]:
    places: dict[str, str] = {}
    for row in rows:
        name = row.text(column)
        if name in places:
            raise row.error(f"{excerpt(name)} is already at {places[name]}")
        places[name] = row.place
        yield row
