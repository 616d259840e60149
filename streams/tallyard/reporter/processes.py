"""Which of the machine's processes belong to which run, from /proc."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tallyard.reporter.environment import RUN_ID

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


class Identity(NamedTuple):
    """A process id is used again; with the start time it is not, until the machine reboots."""

    pid: int
    started: int


class Status(NamedTuple):
    identity: Identity
    parent: int
    session: int
    alive: bool
    cpu_seconds: float
    """With that of the children that it has waited for."""


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def status_of(pid: int) -> Status | None:
    # psutil's start times follow the wall clock, so they do not survive its being set.
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    ticks, threads = sum(map(int, fields[11:15])), int(fields[17])
    alive = fields[0] not in (b"Z", b"X") or threads > 1
    identity = Identity(pid, int(fields[19]))
    return Status(identity, int(fields[1]), int(fields[3]), alive, ticks / _TICKS_A_SECOND)


def statuses(processes: Iterable[Identity]) -> list[Status]:
    found = ((process, status_of(process.pid)) for process in processes)
    return [status for process, status in found if status and status.identity == process]


def send_signal(processes: Iterable[Identity], number: int) -> None:
    for status in statuses(processes):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(status.identity.pid, number)


def memory_bytes(processes: Iterable[Identity]) -> int:
    """Shared pages are divided among their users, or forked workers would count many times."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += psutil.Process(process.pid).memory_full_info().pss
    return total


class Census:
    """A process belongs to the run of its parent, of its session, or that its environment names.

    So one that detaches itself is still found, and so is one that clears its environment.
    """

    def __init__(self) -> None:
        self._runs: dict[Identity, str | None] = {}
        self._members: dict[str, list[Identity]] = {}

    def enter(self, process: Identity, run_id: str) -> None:
        self._runs[process] = run_id
        self._members.setdefault(run_id, []).append(process)

    def members(self, run_id: str) -> list[Identity]:
        """As of the last `refresh`."""
        return self._members.get(run_id, [])

    def refresh(self) -> None:
        present = sorted(filter(None, map(status_of, psutil.pids())), key=_parents_first)
        runs: dict[Identity, str | None] = {}
        by_pid: dict[int, str | None] = {}
        # The first process may be gone; its session's number is not used again while any stay.
        leaders = {process.pid: run for process, run in self._runs.items() if run}
        members = defaultdict(list)
        for status in present:
            process = status.identity
            if process in self._runs:
                run = self._runs[process]
            else:
                run = by_pid.get(status.parent) or _run_named_by(process.pid)
                if run is None and status.session != process.pid:
                    run = by_pid.get(status.session, leaders.get(status.session))
            runs[process] = by_pid[process.pid] = run
            if run:
                members[run].append(process)
        self._runs, self._members = runs, members


def _parents_first(status: Status) -> tuple[int, int]:
    return status.identity.started, status.identity.pid


def _run_named_by(pid: int) -> str | None:
    try:
        return psutil.Process(pid).environ().get(RUN_ID)
    except (psutil.Error, OSError):
        return None
