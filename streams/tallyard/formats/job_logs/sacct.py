"""The jobs in what Slurm's `sacct` prints."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tallyard.errors import TallyardError
from tallyard.formats.job_logs import slurm_values as values
from tallyard.formats.job_logs.job import LoggedJob, Part, in_order, warn_of_left_out
from tallyard.formats.job_logs.sacct_table import COMMAND, Row, read_rows
from tallyard.formats.text import Path
from tallyard.formats.traces import GPU

log = logging.getLogger(__name__)

T = TypeVar("T")

_TRES = ("AllocTRES", "ReqTRES")
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
_BLANK_IN_STEPS = ("User", "Timelimit", "TimelimitRaw", "Partition")
_JOB_ID = re.compile(r"\d+([_+]\d+)?", re.ASCII)


def read_sacct(paths: Sequence[Path]) -> list[LoggedJob]:
    listed = [row for path in paths for row in read_rows(path)]
    rows = [row for row in listed if _is_a_job(row)]
    if listed and not rows:
        raise listed[0].error(
            _id_column(listed[0]),
            "is a step or a range of waiting tasks, and no row is a job; run sacct with -X",
        )
    _warn_of_gaps(rows)
    times = (
        _read(row, name, values.time_ms) for row in rows for name in ("Submit", "Start", "End")
    )
    latest = max(filter(None, times), default=0)
    runs: dict[tuple[str, str, int], LoggedJob] = {}
    unrun: dict[tuple[str, str, int | None], str] = {}
    for row in rows:
        if job := _job(row, latest):
            # Of a job that is in two periods' files, the later has seen more of its run.
            key = row["Cluster"], job.name, job.submitted
            runs[key] = max(runs.get(key, job), job, key=lambda each: each.parts[0].run_ms)
        else:
            submitted = _read(row, "Submit", values.time_ms)
            unrun.setdefault((row["Cluster"], row[_id_column(row)], submitted), row.place)
    warn_of_left_out(
        "job(s) with no start or no run time", [at for key, at in unrun.items() if key not in runs]
    )
    ranges: dict[tuple[str, str], str] = {}
    for row in listed:
        if "[" in (name := row[_id_column(row)]):
            ranges.setdefault((row["Cluster"], name), row.place)
    warn_of_left_out("range(s) of array tasks that never started", [*ranges.values()])
    return in_order(_with_components_joined(runs))


def _read(row: Row, column: str, reader: Callable[[str], T]) -> T:
    try:
        return reader(row[column])
    except ValueError as error:
        raise row.error(column, str(error)) from None


def _is_a_job(row: Row) -> bool:
    """Steps repeat their job's resources, and a range of tasks never ran."""
    _check_columns(row)
    column = _id_column(row)
    if "." in row[column] or "[" in row[column]:
        return False
    if _JOB_ID.fullmatch(row[column]):
        return True
    is_step = any(name in row for name in _BLANK_IN_STEPS) and not row.first(*_BLANK_IN_STEPS)
    if is_step and row.is_cut(column):
        return False
    raise row.error(column, "is not a job's id")


def _id_column(row: Row) -> str:
    return "JobID" if "JobID" in row else "JobIDRaw"


def _check_columns(row: Row) -> None:
    has_run_time = "Elapsed" in row or "ElapsedRaw" in row or ("Start" in row and "End" in row)
    needed = {
        "Submit": "Submit" in row,
        "ElapsedRaw": has_run_time,
        "AllocTRES": any(name in row for name in (*_TRES, *_CPUS)),
    }
    if missing := [name for name, is_there in needed.items() if not is_there]:
        raise TallyardError(f"{row.place}: no column for {', '.join(missing)}; run `{COMMAND}`")


def _warn_of_gaps(rows: Sequence[Row]) -> None:
    if rows and not any(name in rows[0] for name in (*_TRES, "AllocGRES")):
        log.warning("no column gives GPUs, so no job has any; ask sacct for AllocTRES")
    for column in ("Account", "User"):
        if cut := next((row for row in rows if row.is_cut(column)), None):
            log.warning(
                "%s: `%s` is cut short, so different names may be read as one", cut.place, column
            )


def _job(row: Row, latest: int) -> LoggedJob | None:
    submitted, eligible, start, end = (
        _read(row, name, values.time_ms) for name in ("Submit", "Eligible", "Start", "End")
    )
    if (start is None and "Start" in row) or not (run_ms := _run_ms(row, start, end, latest)):
        return None
    if submitted is None:
        raise row.error("Submit", "is not a time, but a job that ran needs one")
    if start is None and end is not None:
        start = end - run_ms
    resources = _resources(row)
    return LoggedJob(
        place=row.place,
        name=row[_id_column(row)],
        account=row["Account"] or None,
        user=row["User"] or None,
        submitted=submitted,
        eligible=max(submitted, eligible or 0),
        started=start,
        limit_ms=_limit_ms(row),
        parts=(Part(resources.pop("node"), resources, run_ms),),
    )


def _run_ms(row: Row, start: int | None, end: int | None, latest: int) -> int:
    if row["ElapsedRaw"]:
        return _read(row, "ElapsedRaw", values.whole) * 1000
    if row["Elapsed"] and not (row.is_cut("Elapsed") and start and end):
        return _read(row, "Elapsed", values.duration_ms)
    if start is None or "End" not in row:
        raise row.error("ElapsedRaw" if "ElapsedRaw" in row else "Elapsed", "is not a run time")
    if end is not None and end < start:
        raise row.error("End", "is before `Start`; ask sacct for ElapsedRaw")
    return (end or latest) - start


def _limit_ms(row: Row) -> int | None:
    column = row.first("TimelimitRaw", "Timelimit")
    if column is None or values.is_no_limit(row[column]):
        return None
    if column == "TimelimitRaw":
        return _read(row, column, values.whole) * 60_000
    return _read(row, column, values.duration_ms)


def _resources(row: Row) -> dict[str, int]:
    """For the whole job, with its count of nodes under `node`."""
    found = _read(row, column, values.tres) if (column := row.first(*_TRES)) else {}
    for name, columns in (("node", ("NNodes", "AllocNodes", "ReqNodes")), ("cpu", _CPUS)):
        if name not in found and (column := row.first(*columns)):
            found[name] = _read(row, column, values.whole)
    if GPU not in found and row["AllocGRES"]:
        found[GPU] = _read(row, "AllocGRES", values.gres_gpus)
    elif GPU not in found and "gpu" in row["ReqGRES"].lower():
        raise row.error(
            "ReqGRES",
            "does not say if it is for each node or the whole job; ask sacct for AllocGRES",
        )
    found["node"] = found.get("node") or 1
    if "memory" not in found and row["ReqMem"]:
        times = {"c": found.get("cpu", 0), "n": found["node"]}.get(row["ReqMem"][-1].lower(), 1)
        each = _read(row, "ReqMem", lambda text: values.memory_bytes(text.rstrip("cCnN?")))
        found["memory"] = each * times
    if not found.get("cpu") and not found.get(GPU):
        column = next(name for name in (*_TRES, *_CPUS) if name in row)
        raise row.error(column, "gives no CPU and no GPU, but a job that ran needs one")
    return found


def _with_components_joined(runs: dict[tuple[str, str, int], LoggedJob]) -> Iterator[LoggedJob]:
    """`12+0` and `12+1` are one heterogeneous job, each time that it runs."""
    components: dict[tuple[str, str, int], list[LoggedJob]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for (cluster, name, _), job in sorted(runs.items(), key=lambda item: item[0][2]):
        seen[cluster, name] += 1
        components[cluster, name.partition("+")[0], seen[cluster, name]].append(job)
    for (_, name, _), jobs in components.items():
        yield jobs[0]._replace(
            name=name,
            limit_ms=_longest(job.limit_ms for job in jobs),
            parts=tuple(part for job in jobs for part in job.parts),
        )


def _longest(limits: Iterable[int | None]) -> int | None:
    return max(limits, key=lambda limit: limit or float("inf"))
