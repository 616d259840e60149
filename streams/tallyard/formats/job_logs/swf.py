"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.job_logs.job import LoggedJob, Part, in_order, warn_of_left_out
from tallyard.formats.text import Path, name_of, read_lines
from tallyard.model.values import excerpt

_FIELDS = 18
_NUMBER = re.compile(r"[+-]?(\d{1,15}\.?\d{0,15}|\.\d{1,15})([eE][+-]?\d{1,2})?", re.ASCII)
_SIZE = re.compile(r";\s*Max(Procs|Nodes)\s*:\s*(\d{1,9})\b", re.ASCII | re.IGNORECASE)
_PART_OF_A_JOB = (2, 3, 4)


class _Line(NamedTuple):
    """Times are in seconds, and a negative value is not known."""

    number: Decimal
    submit: Decimal
    wait: Decimal
    run: Decimal
    processors: Decimal
    cpu_time: Decimal
    memory: Decimal
    asked_processors: Decimal
    limit: Decimal
    asked_memory: Decimal
    status: Decimal
    user: Decimal
    group: Decimal


class Workload(NamedTuple):
    jobs: list[LoggedJob]
    processors: int | None
    """The machine's, if the header gives them."""


def read_swf(path: Path) -> Workload:
    sizes: dict[str, int] = {}
    whole: list[tuple[str, _Line]] = []
    parts: dict[Decimal, list[tuple[str, _Line]]] = defaultdict(list)
    for number, text in read_lines(path):
        if size := _SIZE.match(text):
            sizes[size[1].lower()] = int(size[2])
        elif fields := text.partition(";")[0].split():
            place = f"{name_of(path)}:{number}"
            line = _line(place, fields)
            (parts[line.number] if line.status in _PART_OF_A_JOB else whole).append((place, line))
    for _, line in whole:
        parts.pop(line.number, None)
    # A log with `Preemption: Yes` has a line for each stretch of a job, and none for the whole.
    for stretches in parts.values():
        place, first = stretches[0]
        run = sum(line.run for _, line in stretches if line.run > 0)
        whole.append((place, first._replace(run=Decimal(run))))
    ran = [(place, line) for place, line in whole if _ms(line.run) > 0]
    unrun = [place for place, line in whole if _ms(line.run) <= 0]
    unknown = [place for place, line in ran if not _is_known(line)]
    warn_of_left_out("job(s) with no run time", unrun)
    warn_of_left_out("job(s) with no submit time or no processors", unknown)
    jobs = in_order(_job(place, line) for place, line in ran if _is_known(line))
    return Workload(jobs, sizes.get("procs") or sizes.get("nodes"))


def _line(place: str, fields: list[str]) -> _Line:
    if len(fields) != _FIELDS:
        raise TallyardError(
            f"{place}: {len(fields)} field(s); a job has {_FIELDS}, between spaces, "
            "and a comment starts with `;`"
        )
    read = fields[: len(_Line._fields)]
    for position, field in enumerate(read, 1):
        if not _NUMBER.fullmatch(field):
            raise TallyardError(f"{place}: field {position}: {excerpt(field)} is not a number")
    line = _Line(*map(Decimal, read))
    if _processors(line) != int(_processors(line)):
        raise TallyardError(f"{place}: {_processors(line)} is not a whole number of processors")
    return line


def _is_known(line: _Line) -> bool:
    return line.submit >= 0 and _processors(line) > 0


def _processors(line: _Line) -> Decimal:
    return line.processors if line.processors > 0 else line.asked_processors


def _job(place: str, line: _Line) -> LoggedJob:
    return LoggedJob(
        place=place,
        name=str(int(line.number)),
        account=f"group-{int(line.group)}" if line.group >= 0 else None,
        user=f"user-{int(line.user)}" if line.user >= 0 else None,
        submitted=_ms(line.submit),
        eligible=_ms(line.submit),
        started=_ms(line.submit + line.wait) if line.wait >= 0 else None,
        limit_ms=_ms(line.limit) if line.limit > 0 else None,
        parts=(Part(1, {"cpu": int(_processors(line))}, _ms(line.run)),),
    )


def _ms(seconds: Decimal) -> int:
    return round(seconds * 1000)
